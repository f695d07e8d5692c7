"""Runs bundles. This package travels to the board: Python 3.9, NumPy 1.21 and tvm_ffi, with no torch and no tvm."""
