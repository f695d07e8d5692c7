"""One file for each operator family: its Relax pattern, its limits, its float and integer functions, its kernels."""

from vitis_offload.ops import activation, convolutions, matmul, normalising, remainder, resize, softmax  # noqa: F401  (they only register patterns)
from vitis_offload.ops.attention import Attention
from vitis_offload.ops.composite import Composite
from vitis_offload.ops.concat import Concat
from vitis_offload.ops.conv import Conv
from vitis_offload.ops.curve import Curve
from vitis_offload.ops.elementwise import Add, Mul
from vitis_offload.ops.gather import Gather
from vitis_offload.ops.hard_sigmoid import HardSigmoid
from vitis_offload.ops.leaves import Constant, Input
from vitis_offload.ops.movement import DepthToSpace, Relabel, Reshape, Select
from vitis_offload.ops.norm import Norm
from vitis_offload.ops.pool import Pool
from vitis_offload.ops.product import Product
from vitis_offload.ops.reduce import ChannelMax
from vitis_offload.ops.remap import Remap

__all__ = [
    "Add",
    "Attention",
    "ChannelMax",
    "Composite",
    "Concat",
    "Constant",
    "Conv",
    "Curve",
    "DepthToSpace",
    "Gather",
    "HardSigmoid",
    "Input",
    "Mul",
    "Norm",
    "Pool",
    "Product",
    "Relabel",
    "Remap",
    "Reshape",
    "Select",
]
