"""XIR's conventions, shared by the readers and the writers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from vitis_offload.dpu import xir
from vitis_offload.dpu.isa import Activation
from vitis_offload.graph.kernels import Pair
from vitis_offload.graph.views import Shape
from vitis_offload.ops import Conv
from vitis_offload.ops.sliding import Sliding

NONLINEAR = {"NONE": Activation.NONE, "RELU": Activation.RELU, "RELU6": Activation.RELU6, "LEAKYRELU": Activation.LEAKY}
ACTIVATION_OPS = {"relu": Activation.RELU, "relu6": Activation.RELU6, "leaky-relu": Activation.LEAKY}
# Layers that have no operator in XIR 2.5 are written as this custom one, which every XIR loads and no runner looks at.
OWN_OP = "offload-layer"
HARD_SIGMOID_GAIN = 6 * 2731 / 16384


def map_shape(dims: Sequence[int]) -> Shape:
    """Any tensor as a feature map with the same bytes."""
    *leading, width, channels = (1, 1, *dims)
    return math.prod(leading), width, channels


def height_first(values: Sequence[int]) -> Pair:
    """XIR lists kernels, strides and dilations as [width, height]."""
    width, height = values
    return int(height), int(width)


def fix_attributes(fix: int) -> xir.Attributes:
    return xir.Attributes(fix_point=fix, bit_width=8, if_signed=True, round_mode="DPU_ROUND")


def add_op(
    graph: xir.Graph,
    name: str,
    kind: str,
    args: dict[str, list[str]],
    dims: Sequence[int],
    fix: int | None,
    **attrs: object,
) -> str:
    """Add an operator whose tensor is int8, or float if `fix` is None. Returns its name, which is made unique."""
    name = graph.unused_name(name)
    shape = tuple(dims)
    tensor = (
        xir.Tensor(name, shape, xir.FLOAT, 32) if fix is None else xir.Tensor(name, shape, attrs=fix_attributes(fix))
    )
    return graph.add(xir.Op(name, kind, args, xir.Attributes(**attrs), tensor)).name


def window_attributes(layer: Sliding) -> dict[str, object]:
    # XIR works the output's size out from the padding, so a window that stops a whole stride short needs a negative
    # one.
    far = [over if over <= -step else max(0, over) for over, step in zip(layer.overhang, layer.stride)]
    near, stride = list(layer.pad), layer.stride
    if isinstance(layer, Conv) and layer.is_transposed:
        reach = [(size - 1) * step for size, step in zip(layer.size, layer.dilation)]
        near, far, stride = [r - p for r, p in zip(reach, near)], [r - p for r, p in zip(reach, far)], layer.upsample
    pad = [near[1], far[1], near[0], far[0]]
    return {"kernel": list(layer.size[::-1]), "stride": list(stride[::-1]), "pad": pad, "pad_mode": "FLOOR"}


def conv_form(conv: Conv) -> tuple[str, np.ndarray, dict[str, object]]:
    """Its operator type, its weights in XIR's order of axes, and its attributes."""
    kind = "transposed-" * conv.is_transposed + "depthwise-" * conv.is_depthwise + "conv2d"
    attrs = window_attributes(conv) | {"dilation": list(conv.dilation[::-1]), "group": conv.groups}
    return kind, conv.weights.swapaxes(0, 3) if conv.is_depthwise else conv.weights, attrs


def ddr_tap_order(op: xir.Op) -> list[int]:
    """In DDR, the taps of a transposed convolution's filter are grouped by output phase."""
    (height, width), (rows, columns) = height_first(op.attrs["kernel"]), height_first(op.attrs["stride"])
    taps = sorted(itertools.product(range(height), range(width)), key=lambda tap: (tap[0] % rows, tap[1] % columns))
    return [row * width + column for row, column in taps]
