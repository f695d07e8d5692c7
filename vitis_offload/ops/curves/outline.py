"""What a formula looks like, found by evaluating it, so that no activation needs a rule of its own."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache

import numpy as np

from vitis_offload.ops.curves.formula import Formula, tabulate

_MAGNITUDES = np.geomspace(1e-4, 1e6, 1000)
_WIDE = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES])
_USUAL = 64  # a function must be well behaved this far from 0
_FLAT = 1 / 128  # of the way from its limit to its middle
_SHUT = 1 / 32  # the same for a gate, whose ramps are 0 from about there on


def leaky_slopes(formula: Formula) -> np.ndarray | None:
    """If it is x above 0 and slope * x below: the slope, or one for each of its constants' channels."""
    x = np.geomspace(1e-9, 1e30, 80)[:, None]
    above, below = tabulate(formula, x) / x, tabulate(formula, -x) / -x
    straight = np.allclose(above, 1, 1e-6, 0) and np.allclose(below, below[0], 1e-6, 1e-9)
    return below[0] if straight else None


def _flat_until(x: np.ndarray, y: np.ndarray, flat: float = _FLAT) -> float:
    """Going from one end of the axis to 0 and on: the last x at which y is still about its limit."""
    change = np.abs(y - y[0])
    moved = change > flat * change[x * x[0] > 0].max()
    last = x[max(0, moved.argmax() - 1)]
    return float(last) if abs(last) < abs(x[0]) / 100 else math.copysign(math.inf, x[0])


class Outline:
    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        y = tabulate(formula, _WIDE)
        # Far out, an exp may overflow on the way to a plain result.
        self.x, self.y = _WIDE[np.isfinite(y)], y[np.isfinite(y)]

    @cached_property
    def flaw(self) -> str | None:
        """Why ramps in int8 cannot follow it."""
        x = np.linspace(-_USUAL, _USUAL, (1 << 16) + 1)
        y = tabulate(self.formula, x)
        if not np.isfinite(y).all():
            return "it is not finite for all inputs"
        if np.abs(np.diff(y)).max() > 0.5 * np.abs(np.diff(y[::16])).max():
            return "it jumps"
        if (np.abs(y) > 16 * np.abs(y[np.abs(x) <= 8]).max() * np.maximum(1, np.abs(x) / 8)).any():
            return "it grows too fast for one int8 scale"
        return None

    @cached_property
    def gain(self) -> float:
        """If it is x times a gate that rises from 0 to some height, as SiLU is: that height. Otherwise 0."""
        gate = self.y / self.x
        top = float(gate[-1])
        margin = 0.02 * top
        return top if top > 1e-3 and abs(gate[0]) < margin and -margin < gate.min() <= gate.max() < top + margin else 0

    @cached_property
    def flat_beyond(self) -> tuple[float, float]:
        """Inputs outside these bounds may saturate, since the function no longer changes."""
        low, high = _flat_until(self.x, self.y), _flat_until(self.x[::-1], self.y[::-1])
        if self.gain and math.isfinite(low):
            low = max(low, _flat_until(self.x, self.y / self.x, _SHUT))
        return (low, high) if low < high else (-math.inf, math.inf)

    @cached_property
    def unit_range(self) -> tuple[int, int] | None:
        """(0, 1) or (-1, 1), if it runs from one of those to the other, as int8 does at fix point 7."""
        extremes = np.array([np.sort(self.y[[0, -1]]), [self.y.min(), self.y.max()]])
        return next((bounds for bounds in ((0, 1), (-1, 1)) if np.allclose(extremes, bounds, 0, 0.01)), None)

    @cached_property
    def step(self) -> np.ndarray | None:
        """At `x`, the part that ramps alone can make, scaled to run between 0 and 1: the gate, or the function."""
        if self.gain:
            return self.y / self.x / self.gain
        return (self.y - self.unit_range[0]) / (1 - self.unit_range[0]) if self.unit_range else None

    @cached_property
    def is_one_ramp(self) -> bool:
        y = self.y if self.step is None else self.step
        sloped = (y > y.min() + 1e-6) & (y < y.max() - 1e-6)
        slopes = np.diff(y[sloped]) / np.diff(self.x[sloped])
        return bool(np.allclose(slopes, slopes[:1], 1e-3, 0))


outline_of = lru_cache(maxsize=256)(Outline)
