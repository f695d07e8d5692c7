"""Where a rearranged value's elements lie in the tensor that it came from, so that a kernel can read them there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Digits = tuple[tuple[int, int], ...]  # the size and the stride of each axis that one was merged from, innermost first


def _digits(offsets: np.ndarray) -> Digits:
    """A guess, which `Strides.of` checks."""
    found = []
    while len(offsets) > 1:
        breaks = np.flatnonzero(offsets != offsets[1] * np.arange(len(offsets)))
        size = int(breaks[0]) if len(breaks) else len(offsets)
        found.append((size, int(offsets[1])))
        offsets = offsets[::size]
    return tuple(found)


class Strides(NamedTuple):
    start: int
    axes: tuple[Digits, ...]

    @staticmethod
    def of(places: np.ndarray) -> Strides | None:
        """From the place of each element, if they are regular."""
        if not places.size:
            return None
        start, rank = int(places.flat[0]), places.ndim
        lines = (places[(0,) * axis + (slice(None),) + (0,) * (rank - axis - 1)] for axis in range(rank))
        found = Strides(start, tuple(_digits(line - start) for line in lines))
        is_whole = found.shape == places.shape
        return found if is_whole and (found.place(np.indices(places.shape, np.int32, True)) == places).all() else None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(size for size, _ in digits) for digits in self.axes)

    def step(self, axis: int) -> int | None:
        """From each element to the next, if that is always the same."""
        digits = self.axes[axis] or ((1, 0),)
        return digits[0][1] if len(digits) == 1 else None

    def place(self, at: Sequence[Any]) -> Any:
        """For indices in NumPy or in TVM."""
        total = self.start
        for index, digits in zip(at, self.axes, strict=True):
            for size, stride in digits[:-1]:
                total, index = total + index % size * stride, index // size
            total = total + index * digits[-1][1] if digits else total
        return total
