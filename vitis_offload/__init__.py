"""Compile PyTorch vision models for AMD's DPUCZDX8G.

The names in `__all__` are the public API, which later releases keep working. Everything in the subpackages is internal.
"""

from vitis_offload.api import BuildResult, build, load, partition
from vitis_offload.errors import OffloadError

__version__ = "0.2.0"
__all__ = ["BuildResult", "OffloadError", "__version__", "build", "load", "partition"]
