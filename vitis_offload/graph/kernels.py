"""Kernels: the things that the code generator can schedule. Every layer lowers to them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from vitis_offload.dpu.isa import Activation, AluMode
from vitis_offload.graph.views import View

Pair = tuple[int, int]


@dataclass(frozen=True)
class TensorWeights:
    """Weights that the program is given or computes: each pixel of a view one row high is a 1x1 filter."""

    view: View

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.view.width, 1, 1, self.view.shape[2]

    def __getitem__(self, cut: tuple[slice, ...]) -> TensorWeights:
        return TensorWeights(self.view.pick(columns=range(self.view.width)[cut[0]]))


@dataclass(eq=False)
class Filters:
    """Filter o reads `shape[3]` input channels from `starts[o]`: dense, grouped, depthwise and gather alike."""

    source: np.ndarray | TensorWeights  # int8 [filter, row, column, channel]
    bias: np.ndarray  # int8 [filter]
    starts: np.ndarray
    shift_cut: int
    shift_bias: int
    activation: Activation = Activation.NONE
    _parts: dict[tuple, Filters] = field(default_factory=dict, init=False, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def taps(self) -> int:
        return self.shape[1] * self.shape[2]

    @property
    def tensor(self) -> View | None:
        """Where the weights lie, unless they are constant."""
        return self.source.view if isinstance(self.source, TensorWeights) else None

    @property
    def weights(self) -> np.ndarray:
        """Only a kernel of a `Products` lacks them, and no form rewrites those."""
        assert isinstance(self.source, np.ndarray)
        return self.source

    @cached_property
    def is_depthwise(self) -> bool:
        return self.shape[3] == 1 and not self.tensor and np.array_equal(self.starts, np.arange(len(self.starts)))

    def reach(self, filters: range) -> range:
        """The input channels that some filters read."""
        starts = self.starts[filters.start : filters.stop]
        return range(int(starts.min()), int(starts.max()) + self.shape[3])

    def part(self, filters: range | None = None, rows: range | None = None, columns: range | None = None) -> Filters:
        """Some filters, or some taps. Equal requests share one object, which is how loaded weights are recognised."""
        picks = tuple(range(n) if pick is None else pick for pick, n in zip((filters, rows, columns), self.shape))
        if tuple(map(len, picks)) == self.shape[:3]:
            return self
        if picks not in self._parts:
            cut = tuple(slice(pick.start, pick.stop, pick.step) for pick in picks)
            starts = self.starts[cut[0]] - (0 if filters is None else self.reach(filters).start)
            self._parts[picks] = Filters(
                self.source[cut], self.bias[cut[0]], starts, self.shift_cut, self.shift_bias, self.activation
            )
        return self._parts[picks]


@dataclass(eq=False, kw_only=True)
class Kernel:
    inputs: list[View]
    output: View
    layer: str = ""

    @property
    def reads(self) -> list[View]:
        """All that must be in place before it runs."""
        return self.inputs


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

    @property
    def reads(self) -> list[View]:
        return [*self.inputs, self.filters.tensor] if self.filters and self.filters.tensor else self.inputs


@dataclass(eq=False, kw_only=True)
class Products(Kernel):
    """Convolutions of one shape, each with a piece of the first input as image and of the second as weights.

    They run as a task of their own, so whatever makes the weights has saved them by then.
    """

    windows: list[Window]
