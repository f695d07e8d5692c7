"""How the axes of a model's tensors, and the tables laid along them, follow its input from one size to another."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_ROUNDING = 1 / 255  # of a table's range: some exports keep their anchors in 8 bits
_LEAST_SLOPE = 0.9  # an anchor moves by a cell or more, unless it is a fraction of the input


class Inexact(Exception):
    """Why a node cannot follow. The message goes on from the node's name."""


class Size(NamedTuple):
    old: int
    new: int

    @property
    def changes(self) -> bool:
        return self.old != self.new


Factors = tuple[Size, ...]  # axes that a reshape has merged into one, the outermost first
Layout = tuple[Factors, ...]  # such axes, one after another


def _product(factors: Sequence[Size]) -> Size:
    return Size(math.prod(x.old for x in factors), math.prod(x.new for x in factors))


def _regrouped(factors: list[Size], shape: Sequence[int]) -> list[Factors] | None:
    """The factors of each axis of `shape`. Of one that is split, as into blocks, the outer part follows the input."""
    left, axes = [x for x in reversed(factors) if x != (1, 1)], []
    for size in shape:
        taken: list[Size] = []
        while (wanted := size // _product(taken).old) > 1:
            factor = left.pop()
            if factor.old > wanted:
                inner = factor.old // wanted
                if factor.old % wanted or factor.new % inner:
                    return None
                left.append(Size(inner, inner))
                factor = Size(wanted, factor.new // inner)
            elif wanted % factor.old:
                if factor.changes or not left or left[-1].changes:
                    return None
                left.append(_product([factor, left.pop()]))
                continue
            taken.append(factor)
        axes.append(tuple(taken))
    return None if left else axes


def _continued(table: np.ndarray, axis: int, size: int, tolerance: float) -> np.ndarray | None:
    """Cut or carried on along an axis, if it is a straight line along it, as anchors and strides are."""
    lines = np.moveaxis(table, axis, 0).astype(np.float64)
    places = np.arange(max(size, len(lines))).reshape(-1, *[1] * (lines.ndim - 1)) - (len(lines) - 1) / 2
    own = places[: len(lines)]
    slopes = (own * (lines - lines[0])).sum(0) / ((own**2).sum() or 1)
    straight = lines.mean(0) + slopes * places
    in_fractions = (np.ptp(lines, axis=0) > 0) & (np.abs(slopes) < _LEAST_SLOPE)
    if len(lines) < 2 or np.abs(straight[: len(lines)] - lines).max() > tolerance or in_fractions.any():
        return None
    more = straight[len(lines) :] if table.dtype.kind == "f" else np.rint(straight[len(lines) :])
    return np.moveaxis(np.concatenate([lines, more])[:size], 0, axis).astype(table.dtype)


def _laid_out(table: np.ndarray, axis: int, layout: Layout) -> np.ndarray | None:
    tolerance, parts = _ROUNDING * float(np.abs(table).max()), []
    edges = np.cumsum([_product(factors).old for factors in layout])[:-1]
    for part, factors in zip(np.split(np.moveaxis(table, axis, 0), edges), layout):
        grid: np.ndarray | None = part.reshape(*(x.old for x in factors), *part.shape[1:])
        for at, factor in enumerate(factors):
            grid = _continued(grid, at, factor.new, tolerance) if factor.changes and grid is not None else grid
        if grid is None:
            return None
        parts.append(grid.reshape(-1, *part.shape[1:]))
    return np.moveaxis(np.concatenate(parts), 0, axis)


class Axes:
    """An axis is known by its two sizes. Where axes of different make have the same, a result must suit only one."""

    def __init__(self) -> None:
        self._layouts: dict[Size, set[Layout]] = {}

    def _of(self, size: Size) -> set[Layout]:
        return self._layouts.get(size) or {((size,),)}

    def _note(self, size: Size, layout: Layout) -> None:
        if size.changes:
            self._layouts.setdefault(size, set()).add(layout)
        elif any(x.changes for factors in layout for x in factors):
            raise Inexact("has as many cells at both sizes, which hides their order; try another size")

    def note_map(self, size: Size) -> None:
        self._note(size, ((size,),))

    def note_joined(self, parts: Sequence[Size]) -> None:
        whole = Size(sum(x.old for x in parts), sum(x.new for x in parts))
        for layouts in itertools.product(*map(self._of, parts)):
            self._note(whole, tuple(itertools.chain(*layouts)))

    def reshaped(self, sizes: Sequence[Size], old_shape: Sequence[int]) -> list[int]:
        """The new shape, for a reshape that gave `old_shape`."""
        options = [[own[0] if len(own) == 1 else (size,) for own in self._of(size)] for size in sizes]
        found = [_regrouped(list(itertools.chain(*choice)), old_shape) for choice in itertools.product(*options)]
        groupings = [axes for axes in found if axes is not None]
        shapes = {tuple(_product(factors).new for factors in axes) for axes in groupings}
        if len(shapes) != 1:
            raise Inexact("regroups its cells in a way that has no one meaning at that size")
        for factors in (factors for axes in groupings for factors in axes if len(factors) > 1):
            self._note(_product(factors), (factors,))
        return list(shapes.pop())

    def table(self, table: np.ndarray, axis: int, size: Size) -> np.ndarray:
        found = [x for x in (_laid_out(table, axis, layout) for layout in self._of(size)) if x is not None]
        if not found or not all(np.array_equal(found[0], other) for other in found):
            raise Inexact("has a value for each position that is no anchor in cells or pixels, such as a learned one")
        if 0 < table.min() < table.max() < 1:
            raise Inexact("scales by fractions of the input's size")
        return found[0]
