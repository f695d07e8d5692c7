"""One file for each operator family: its Relax pattern, its limits, its float and integer functions, its kernels."""

from vitis_offload.ops import activation, dense, resize  # noqa: F401  (they only register patterns)
from vitis_offload.ops.concat import Concat
from vitis_offload.ops.conv import Conv
from vitis_offload.ops.curve import Curve
from vitis_offload.ops.elementwise import Add, Mul
from vitis_offload.ops.hard_sigmoid import HardSigmoid
from vitis_offload.ops.leaves import Constant, Input
from vitis_offload.ops.movement import DepthToSpace, Relabel, Reshape, Select
from vitis_offload.ops.pool import Pool
from vitis_offload.ops.reduce import ChannelMax
from vitis_offload.ops.remap import Remap

__all__ = [
    "Add",
    "ChannelMax",
    "Concat",
    "Constant",
    "Conv",
    "Curve",
    "DepthToSpace",
    "HardSigmoid",
    "Input",
    "Mul",
    "Pool",
    "Relabel",
    "Remap",
    "Reshape",
    "Select",
]
