"""A sum with a leaky ReLU or a ReLU6 before its one rounding, which the elementwise engine does not have.

A convolution has both. So the operands' rows are interleaved, and a depthwise convolution adds each set of rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Builder, Layer
from vitis_offload.ops.arithmetic.conv import Conv
from vitis_offload.ops.base.patterns import require
from vitis_offload.ops.base.xir_reading import KEEP, same_fix
from vitis_offload.ops.moving.concat import Concat
from vitis_offload.ops.moving.movement import Movement, Reshape
from vitis_offload.ops.moving.remap import Remap

_LARGEST_POWER = 6  # of two, that an int8 weight holds


@dataclass(eq=False, repr=False, kw_only=True)
class Reinterpret(Movement):
    """The same integers, read at another fix point. It occurs only in int8."""

    def forward(self, *x: Any) -> Any:
        return x[0] * 2.0**self._shift

    to_relax = forward

    def reference(self, *x: np.ndarray) -> np.ndarray:
        return x[0]

    def place_inputs(self, builder: Builder) -> None:
        if self in builder.homes:
            builder.homes.setdefault(self.inputs[0], builder.homes[self])

    def lower(self, builder: Builder) -> None:
        builder.alias(self, builder.home(self.inputs[0]))


def activated_sum(add: Layer, activation: Activation, target: Target) -> Conv:
    """Takes an Add of int8 layers. The result has the same bytes in pixels of another length, and no fix point yet."""
    (height, width, channels), count = add.shape, len(add.inputs)
    fixes = np.array([x.fix for x in add.inputs])
    coarsest, apart = int(fixes.min()), int(np.ptp(fixes))
    require(apart <= _LARGEST_POWER, f"its operands' fix points are {apart} apart, over {_LARGEST_POWER}", KEEP)

    def prepared(x: Layer) -> Layer:
        whole = same_fix(Remap.of(x, np.arange(height) % x.shape[0], np.arange(width) % x.shape[1]), x)
        return whole if x.fix == coarsest else Reinterpret(inputs=[whole], shape=add.shape, fix=coarsest)

    side_by_side = Concat(inputs=list(map(prepared, add.inputs)), shape=(height, count * width, channels), axis=1)
    side_by_side.fix = coarsest
    # All channels are treated alike, so a pixel can be one line of a bank. AMD's programs never read part of a pixel.
    lanes = max(n for n in range(1, target.channels + 1) if width * channels % n == 0)
    row = (width * channels // lanes, lanes)
    taps = (2 ** (_LARGEST_POWER + coarsest - fixes)).astype(np.int8)
    return Conv(
        inputs=[Reshape(inputs=[side_by_side], shape=(count * height, *row), fix=coarsest)],
        shape=(height, *row),
        weights=np.tile(taps.reshape(1, count, 1, 1), (lanes, 1, 1, 1)),
        weight_fix=_LARGEST_POWER,
        bias=np.zeros(lanes, np.int8),
        bias_fix=coarsest + _LARGEST_POWER,
        groups=lanes,
        stride=(count, 1),
        activation=activation,
    )
