"""Kernels: the three things that the code generator can schedule. Every layer lowers to them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from vitis_offload.dpu.isa import Activation, AluMode
from vitis_offload.graph.views import View

Pair = tuple[int, int]


@dataclass(eq=False)
class Filters:
    """Filter o reads `weights.shape[3]` input channels from `starts[o]`: dense, grouped, depthwise and gather alike."""

    weights: np.ndarray  # int8 [filter, row, column, channel]
    bias: np.ndarray  # int8 [filter]
    starts: np.ndarray
    shift_cut: int
    shift_bias: int
    activation: Activation = Activation.NONE
    _parts: dict[tuple, Filters] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def is_depthwise(self) -> bool:
        return self.weights.shape[3] == 1 and np.array_equal(self.starts, np.arange(len(self.starts)))

    def reach(self, filters: range) -> range:
        """The input channels that some filters read."""
        starts = self.starts[filters.start : filters.stop]
        return range(int(starts.min()), int(starts.max()) + self.weights.shape[3])

    def part(self, filters: range | None = None, rows: range | None = None, columns: range | None = None) -> Filters:
        """Some filters, or some taps. Equal requests share one object, which is how loaded weights are recognised."""
        picks = tuple(
            range(n) if pick is None else pick for pick, n in zip((filters, rows, columns), self.weights.shape)
        )
        if tuple(map(len, picks)) == self.weights.shape[:3]:
            return self
        if picks not in self._parts:
            cut = tuple(slice(pick.start, pick.stop, pick.step) for pick in picks)
            starts = self.starts[cut[0]] - (0 if filters is None else self.reach(filters).start)
            self._parts[picks] = Filters(
                self.weights[cut], self.bias[cut[0]], starts, self.shift_cut, self.shift_bias, self.activation
            )
        return self._parts[picks]


@dataclass(eq=False, kw_only=True)
class Kernel:
    inputs: list[View]
    output: View
    layer: str = ""


@dataclass(eq=False, kw_only=True)
class Copy(Kernel):
    """DDR to DDR through the banks. `reduce` is SAVE's argmax field."""

    reduce: int = 0


@dataclass(eq=False, kw_only=True)
class Elementwise(Kernel):
    """An ELEW. An input that is one pixel wide is repeated along the row."""

    read_shifts: tuple[int, ...]
    shift: int
    multiply: bool = False
    relu: bool = False


@dataclass(eq=False, kw_only=True)
class Window(Kernel):
    """A sliding window: a convolution if it has filters, otherwise the ALU's `mode`.

    Output i reads input i * stride - pad + tap * dilation. Whatever falls outside the input is padding.
    """

    size: Pair = (1, 1)
    stride: Pair = (1, 1)
    pad: Pair = (0, 0)
    dilation: Pair = (1, 1)
    filters: Filters | None = None
    first_filter_row: int = 0  # the window may use only some rows of the loaded filters
    mode: AluMode = AluMode.DEPTHWISE
    shift: int = 0
    operand: int = 0  # the mode's own constant, such as the average's multiplier
