"""One file for each operator family: its Relax pattern, its limits, its float and integer functions, its kernels."""

from vitis_offload.ops.arithmetic import activation, convolutions, extremes, pools, resize  # noqa: F401  (for their patterns)
from vitis_offload.ops.arithmetic.conv import Conv
from vitis_offload.ops.arithmetic.elementwise import Add, Mul
from vitis_offload.ops.arithmetic.pool import Pool
from vitis_offload.ops.arithmetic.product import Product
from vitis_offload.ops.arithmetic.reduce import ChannelMax
from vitis_offload.ops.base.composite import Composite
from vitis_offload.ops.base.leaves import Constant, Input
from vitis_offload.ops.blocks import matmul, normalising, remainder, softmax, spelled_softmax  # noqa: F401  (likewise)
from vitis_offload.ops.blocks.attention import Attention
from vitis_offload.ops.blocks.magnitude import Magnitude
from vitis_offload.ops.blocks.norm import Norm
from vitis_offload.ops.blocks.retouching import Retouch
from vitis_offload.ops.curves.curve import Curve
from vitis_offload.ops.curves.hard_sigmoid import HardSigmoid
from vitis_offload.ops.moving.concat import Concat
from vitis_offload.ops.moving.gather import Gather
from vitis_offload.ops.moving.movement import DepthToSpace, Relabel, Reshape, Select
from vitis_offload.ops.moving.remap import Remap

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
    "Magnitude",
    "Mul",
    "Norm",
    "Pool",
    "Product",
    "Relabel",
    "Remap",
    "Reshape",
    "Retouch",
    "Select",
]
