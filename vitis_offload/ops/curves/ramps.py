"""How a curve is computed in int8: as the mean of a few ramps, clamp(a * x + b), with a and b for each channel.

A ramp is one 1x1 depthwise convolution, whose ReLU and saturation are the two clamps. The ramps are added in pairs, so
each has a height that is a power of two. Only instruction modes that AMD's own programs use are needed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.fixedpoint import quantize_weights, widest_fix
from vitis_offload.graph.layer import Layer
from vitis_offload.ops.arithmetic.conv import MAX_SHIFT_BIAS, Conv
from vitis_offload.ops.arithmetic.elementwise import Add, Mul

_MOST_SLOPE_BITS = 14


@dataclass
class Line:
    """slope * q + offset for each channel, from one int8 tensor's steps to the next one's."""

    slope: np.ndarray
    offset: np.ndarray

    @property
    def slope_bits(self) -> int:
        """After the binary point."""
        return min(max(widest_fix(float(np.abs(self.slope).max())), 0), _MOST_SLOPE_BITS)

    def layer(self, source: Layer, fix: int, activation: Activation = Activation.NONE) -> Conv:
        cut = self.slope_bits
        offset_bits = min(max(widest_fix(float(np.abs(self.offset).max())), cut - MAX_SHIFT_BIAS), cut)
        return replace(
            Conv.affine(source, activation=activation),
            weights=quantize_weights(self.slope, cut).reshape(-1, 1, 1, 1),
            weight_fix=cut + fix - source.fix,
            bias=quantize_weights(self.offset, offset_bits),
            bias_fix=offset_bits + fix,
            fix=fix,
        )


def heights(count: int) -> list[float]:
    """Of each ramp in the mean."""
    return (
        [1.0] if count == 1 else [height / 2 for half in (count - count // 2, count // 2) for height in heights(half)]
    )


@dataclass
class Ramps:
    """The mean of the ramps is the result, or a gate on the input, or the input of a last line."""

    lines: list[Line]
    signed: bool = False  # they stop at -128, not at 0
    gate_fix: int | None = None
    last: Line | None = None
    # Root mean squares, in the model's own units: of the ramps' error, and of rounding alone.
    error: float = 0.0
    rounding_error: float = 0.0

    def repeated(self, counts: np.ndarray) -> Ramps:
        """For a tensor that has each channel so many times."""
        lines = [Line(np.repeat(x.slope, counts), np.repeat(x.offset, counts)) for x in [*self.lines, self.last] if x]
        return replace(self, lines=lines[: len(self.lines)], last=self.last and lines[-1])

    def _mean(self, lines: list[Line], x: Layer, fix: int) -> Layer:
        if len(lines) == 1:
            return lines[0].layer(x, fix, Activation.NONE if self.signed else Activation.RELU)
        middle = len(lines) - len(lines) // 2
        halves = [self._mean(half, x, fix + 1) for half in (lines[:middle], lines[middle:])]
        return Add(inputs=halves, shape=x.shape, fix=fix)

    def layer(self, x: Layer, fix: int) -> Layer:
        """The last of the int8 layers that take `x` to the result, at this fix point."""
        if self.gate_fix is not None:
            return Mul(inputs=[x, self._mean(self.lines, x, self.gate_fix)], shape=x.shape, fix=fix)
        mean = self._mean(self.lines, x, fix)
        return self.last.layer(mean, fix) if self.last else mean
