"""Fits ramps to a curve, channel by channel, where the calibration data lies. It takes as few as will do.

Everything is in int8 steps: the input is one of 256 levels, and the curve is a table from those to the output's steps.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from vitis_offload.fixedpoint import quantize, quantize_weights
from vitis_offload.ops import Curve
from vitis_offload.ops.curves.curve import GATE_FIX
from vitis_offload.ops.curves.formula import tabulate
from vitis_offload.ops.curves.ramps import Line, Ramps, heights

_LEVELS = np.arange(-128, 128)
_MOST_RAMPS, _MOST_DIRECT_RAMPS = 6, 4  # past the second, a last line is tried before more ramps
TOLERANCE = 1.0  # the ramps' squared error, over that of rounding the input and the output
_CHEAP_ELEMENTS, _CHEAP_TOLERANCE = 4096, 0.25  # on a map this small, another ramp costs next to nothing
_LEAST_TOLERANCE = 0.1
_LEAST_STAKE, _TINY = 0.1, 1e-30  # of the layer's mean: a channel that calibration left idle may matter on other images
_WORTH_A_PASS = 0.8  # a costlier fit must leave no more than this share of the error
_POINTS, _ITERATIONS = 48, 10
_PRIOR_ROWS, _STRETCH, _UNIFORM_SHARE = 64, 1.5, 0.003
_ROUNDING = 1 / 12


class _Table(NamedTuple):
    """Each is [channel, level]."""

    wanted: np.ndarray
    shares: np.ndarray


def _shares(curve: Curve, rows: np.ndarray) -> np.ndarray:
    """How often each level occurs. New data strays further, so stretched copies and other channels count a little."""
    source, channels = curve.inputs[0], curve.shape[2]

    def counted(values: np.ndarray) -> np.ndarray:
        levels = quantize(values * source.scales.astype(np.float32), source.fix) + np.arange(channels) * 256 + 128
        return np.bincount(levels.ravel(), minlength=256 * channels).reshape(channels, 256) / len(values)

    mean = rows.mean(0)
    pooled = np.quantile(rows, (np.arange(256) + 0.5) / 256).astype(np.float32)[:, None]
    own = 0.85 * counted(rows) + 0.15 * counted(mean + _STRETCH * (rows - mean))
    trust = len(rows) / (len(rows) + _PRIOR_ROWS)
    borrowed = counted(pooled)
    borrowed[:, [0, -1]] = 0  # another channel's values may be far outside this one's range
    return trust * own + (1 - trust) * borrowed + _UNIFORM_SHARE / 256


def _table(curve: Curve, rows: np.ndarray) -> _Table:
    source = curve.inputs[0]
    y = tabulate(curve.formula, _LEVELS * 2.0**-source.fix / source.scales[:, None])
    wanted = np.clip(np.nan_to_num(y * curve.scales[:, None] * 2.0**curve.fix), -128, 127)
    shares = _shares(curve, rows)
    return _Table(wanted, shares / shares.sum(1, keepdims=True))


def _crossings(progress: np.ndarray, at: np.ndarray, fraction: float) -> np.ndarray:
    """For each row of `progress`, which rises from 0 to 1 along `at`: where it reaches the fraction."""
    after = np.clip((progress < fraction).sum(1), 1, len(at) - 1)
    low, high = (np.take_along_axis(progress, index[:, None], 1)[:, 0] for index in (after - 1, after))
    return at[after - 1] + (at[after] - at[after - 1]) * np.clip((fraction - low) / (high - low + 1e-12), 0, 1)


def _progress(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of each row's ups and downs that lies before each point, and their total."""
    travelled = np.cumsum(np.abs(np.diff(y, prepend=y[:, :1])) + 1e-9, 1)
    return travelled / travelled[:, -1:], travelled[:, -1]


def _layouts(count: int, general: bool) -> Iterator[list[tuple[float, float]]]:
    """Where the search starts: the part of the curve's rise that each ramp spans."""
    edges = np.cumsum([0, *heights(count)])
    if general or count == 1:
        yield [(low + 0.02 * (high - low), high - 0.02 * (high - low)) for low, high in zip(edges, edges[1:])]
    if count > 1:
        insets = np.geomspace(0.02, 0.14 + 0.01 * count, count)
        yield [(inset, 1 - inset) for inset in insets]  # one inside another, which suits a sigmoid
        if general:  # with one end in common, which suits a bend such as ELU's
            yield [(inset / 2, 1) for inset in insets]
            yield [(0, 1 - inset / 2) for inset in insets]


class _Problem:
    """Minimises sum(weights * (offset + gain * mean(clamp(a * u + b, 0, 1)) - targets)**2), u being level / 128."""

    def __init__(self, targets: np.ndarray, weights: np.ndarray, free_gain: bool) -> None:
        # A few points stand for the levels. They are spread by the root of the weights, so that the tails have some.
        density = np.sqrt(weights)
        cumulative = np.cumsum(density, 1) / density.sum(1, keepdims=True)
        rows = np.arange(len(targets))[:, None]
        picks = np.searchsorted((cumulative + rows).ravel(), (np.arange(_POINTS) + 0.5) / _POINTS + rows)
        self.u = ((picks % 256 - 128) / 128).astype(np.float32)
        self.targets = targets.ravel()[picks].astype(np.float32)
        self.weights = (density.ravel()[picks] / density.ravel()[picks].sum(1, keepdims=True)).astype(np.float32)
        self.free_gain = free_gain
        self.noise = 2 * _ROUNDING / 255**2 * free_gain  # of the mean, which the gain amplifies

    def _state(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """`values` is [channel, (a..., b..., gain, offset)]. Gives the lines, their mean, the residual and the loss."""
        count = values.shape[1] // 2 - 1
        lines = values[:, :count, None] * self.u[:, None] + values[:, count:-2, None]
        mean = np.array(heights(count), np.float32) @ np.clip(lines, 0, 1)
        residual = self.targets - values[:, -1:] - values[:, -2:-1] * mean
        return lines, mean, residual, (self.weights * residual**2).sum(1) + self.noise * values[:, -2] ** 2

    def solve(self, start: np.ndarray, limits: np.ndarray, movable: np.ndarray, iterations: int) -> np.ndarray:
        """Levenberg-Marquardt, for all channels at once."""
        values, count = start.astype(np.float32), start.shape[1] // 2 - 1
        state, damping = self._state(values), np.full((len(values), 1), 1e-2, np.float32)
        diagonal = np.arange(values.shape[1])
        for _ in range(iterations):
            lines, mean, residual, loss = state
            sloped = ((lines > 0) & (lines < 1)) * (values[:, -2:-1] * np.array(heights(count), np.float32))[..., None]
            columns = [sloped * self.u[:, None], sloped, mean[:, None], np.ones_like(mean)[:, None]]
            jacobian = np.concatenate(columns, 1) * movable[:, None]
            weighted = jacobian * self.weights[:, None]
            normal, gradient = weighted @ jacobian.swapaxes(1, 2), (weighted @ residual[..., None])[..., 0]
            normal[:, -2, -2] += self.noise
            gradient[:, -2] -= self.noise * values[:, -2]
            sizes = normal[:, diagonal, diagonal]
            normal[:, diagonal, diagonal] += damping * (sizes + 1e-3 * sizes.mean(1, keepdims=True)) + 1e-12
            step = np.linalg.solve(normal.astype(np.float64), gradient[..., None])[..., 0]
            tried = np.clip(values + step, -limits, limits).astype(np.float32)
            new = self._state(tried)
            better = new[3] < loss
            values[better] = tried[better]
            for kept, found in zip(state, new):
                kept[better] = found[better]
            damping = np.where(better[:, None], np.maximum(damping / 4, 1e-4), damping * 8)
        return values

    def fitted(self, start: np.ndarray, signed: bool) -> Ramps:
        """The slopes are rounded to int8 one ramp at a time, and the rest is fitted again to make up for that.

        The steepest goes first: its steps are the coarsest, and may be larger than a gentle channel's whole slope.
        """
        count, span = start.shape[1] // 2 - 1, 255 if signed else 127
        # One channel's steep or distant ramp would cost all the others their precision.
        limits = np.append(2.0 ** np.ceil(np.log2(1.3 * np.abs(start[:, :-2]).max(0) + 1e-9)), [np.inf, np.inf])
        limits[count:-2] = np.maximum(limits[count:-2], 1)
        movable = np.array([True] * 2 * count + [self.free_gain] * 2)
        values = self.solve(start, limits, movable, _ITERATIONS)
        for ramp in np.argsort(-np.abs(values[:, :count]).max(0)):
            slopes = values[:, ramp] * span / 128
            bits = Line(slopes, slopes).slope_bits
            values[:, ramp], movable[ramp] = quantize_weights(slopes, bits) * 2.0**-bits * 128 / span, False
            values = self.solve(values, limits, movable, 2)
        values = values.astype(np.float64)
        lines = [Line(a * span / 128, b * span - 128 * signed) for a, b in zip(values.T[:count], values.T[count:-2])]
        gain, offset = values.T[-2:]
        return Ramps(lines, signed, last=Line(gain / 255, offset + gain * 128 / 255) if self.free_gain else None)


def _start(spans: np.ndarray, gain: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """`spans` is [ramp, (the level where it is 0, the level where it is 1), channel]."""
    widths = spans[:, 1] - spans[:, 0]
    widths = np.copysign(np.maximum(np.abs(widths), 1), widths)
    return np.stack([*(128 / widths), *(-spans[:, 0] / widths), gain, offset], 1)


def _direct_fits(curve: Curve, table: _Table) -> Iterator[list[Ramps]]:
    """For each count of ramps, those whose mean is the gate or the result."""
    source, outline = curve.inputs[0], curve.outline
    assert outline.step is not None
    gate_fix, signed = None, outline.unit_range == (-1, 1)
    if outline.gain:
        gate_fix = GATE_FIX - round(math.log2(outline.gain * (curve.scales / source.scales).max()) + 0.4)
        opened = _LEVELS * 127 * 2.0 ** (curve.fix - source.fix - gate_fix)  # the result if the gate is wide open
        weights = table.shares * opened**2 * (np.abs(table.wanted) < 127) + 1e-12
        problem = _Problem(table.wanted / np.where(opened, opened, 1), weights, free_gain=False)
    else:
        problem = _Problem((table.wanted + 128 * signed) / (127 + 128 * signed), table.shares, free_gain=False)
    (progress, _), ones = _progress(outline.step[None]), np.ones(curve.shape[2])
    order = 1 if outline.step[-1] > outline.step[0] else -1

    def level(fraction: float) -> np.ndarray:
        return _crossings(progress, outline.x, fraction) * source.scales * 2.0**source.fix

    for count in range(1, _MOST_RAMPS + 1):
        starts = [np.array([list(map(level, span[::order])) for span in x]) for x in _layouts(count, False)]
        yield [replace(problem.fitted(_start(x, ones, 0 * ones), signed), gate_fix=gate_fix) for x in starts]


def _general_fits(table: _Table) -> Iterator[list[Ramps]]:
    """For each count of ramps, those that a last line scales and shifts. They can follow anything."""
    problem, (progress, total) = _Problem(table.wanted, table.shares, free_gain=True), _progress(table.wanted)

    def ends(span: tuple[float, float]) -> np.ndarray:
        levels = np.array([_crossings(progress, _LEVELS, fraction) for fraction in span])
        begin, end = np.take_along_axis(table.wanted.T, np.rint(levels).astype(int) + 128, 0)
        return np.where(end >= begin, levels, levels[::-1])

    for count in range(1, _MOST_RAMPS + 1):
        starts = [np.array([ends(span) for span in layout]) for layout in _layouts(count, True)]
        yield [problem.fitted(_start(x, total, table.wanted.min(1)), signed=True) for x in starts]


def _squared_errors(ramps: Ramps, curve: Curve, table: _Table) -> np.ndarray:
    """For each channel, of the integers that the DPU would give."""
    return (table.shares * (replace(curve, ramps=ramps).table().T - table.wanted) ** 2).sum(1)


class Fit(NamedTuple):
    ramps: Ramps
    errors: np.ndarray  # each channel's mean square, in steps of the output


def fit_ramps(curve: Curve, rows: np.ndarray, stakes: np.ndarray | None = None) -> Iterator[Fit]:
    """The fewest that will do, and then ever more, for as long as they are clearly better.

    `rows` are pixels of its input, in the model's own units. The fix points must be final. `stakes` say how much an
    error matters in each channel, 1 being usual. Higher ones are worth more ramps.
    """
    table, stakes = _table(curve, rows), np.ones(curve.shape[2]) if stakes is None else stakes + _TINY
    mean = partial(np.average, weights=stakes + _LEAST_STAKE * stakes.mean())
    rounding = _ROUNDING * (1 + (table.shares * np.gradient(table.wanted, axis=1) ** 2).sum(1))
    tolerance = _CHEAP_TOLERANCE if math.prod(curve.shape) <= _CHEAP_ELEMENTS else TOLERANCE
    enough = _ROUNDING + np.clip(TOLERANCE / stakes.mean(), _LEAST_TOLERANCE, tolerance) * mean(rounding)

    def best_of(candidates: list[Ramps]) -> Fit:
        ramps, errors = min(((x, _squared_errors(x, curve, table)) for x in candidates), key=lambda x: mean(x[1]))
        steps = 2.0**-curve.fix / curve.scales
        own, rounded = (math.sqrt((x * steps**2).mean()) for x in (np.maximum(errors - _ROUNDING, 0), rounding))
        return Fit(replace(ramps, error=own, rounding_error=rounded), errors)

    best, further = Fit(curve.typical_ramps(), np.full(curve.shape[2], np.inf)), iter(list[Fit]())
    kinds = [(_direct_fits(curve, table), _MOST_DIRECT_RAMPS)] * (curve.outline.step is not None)
    for kind, most in [*kinds, (_general_fits(table), _MOST_RAMPS)]:
        fits = map(best_of, kind)
        for fit in itertools.islice(fits, most):
            if mean(fit.errors) < _WORTH_A_PASS * mean(best.errors):
                best, further = fit, fits
            if mean(best.errors) <= enough:
                break
        if mean(best.errors) <= 2 * enough:
            break
    yield best
    for fit in further:
        if mean(fit.errors) > _WORTH_A_PASS * mean(best.errors):
            return
        yield (best := fit)
