"""XIR's conventions, shared by the readers and the writers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from vitis_offload.dpu import xir
from vitis_offload.dpu.isa import Activation
from vitis_offload.ops.base.xir_reading import height_first

NONLINEAR = {"NONE": Activation.NONE, "RELU": Activation.RELU, "RELU6": Activation.RELU6, "LEAKYRELU": Activation.LEAKY}
ACTIVATION_OPS = {"relu": Activation.RELU, "relu6": Activation.RELU6, "leaky-relu": Activation.LEAKY}
# Layers that have no operator in XIR 2.5 are written as this one, which takes one input, computes nothing, and which no
# runner looks at. Some stored files have a name of our own instead, which XIR warns of at every load.
OWN_OP, FORMER_OWN_OP = "placeholder", "offload-layer"
JOINT = "offload_joint"  # marks an operator that only ties the operands of such a layer together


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


def ddr_tap_order(op: xir.Op) -> list[int]:
    """In DDR, the taps of a transposed convolution's filter are grouped by output phase."""
    (height, width), (rows, columns) = height_first(op.attrs["kernel"]), height_first(op.attrs["stride"])
    taps = sorted(itertools.product(range(height), range(width)), key=lambda tap: (tap[0] % rows, tap[1] % columns))
    return [row * width + column for row, column in taps]
