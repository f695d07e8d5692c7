"""From an int8 layer graph to machine code: lower to kernels, plan, emit, then order and add tokens."""

from vitis_offload.codegen.generate import Compiled, compile_graph, estimate_on_both

__all__ = ["Compiled", "compile_graph", "estimate_on_both"]
