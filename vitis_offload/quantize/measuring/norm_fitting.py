"""Chooses a norm's int8 steps, by running the candidates on calibration data. It takes as few as will do."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from vitis_offload.fixedpoint import dequantize, quantize
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Input, Norm
from vitis_offload.ops.blocks.norm import FULL_SQUARE, Scaled, Stage, pooled_squares

_PIXELS, _EXTREME_PIXELS = 1024, 2
_MAPS, _MAP_ELEMENTS = 8, 1 << 21
_LOWER, _HIGHER = 2.5, 1.7  # how far new data's variances may stray
_LEAST_SHARE = 1e-3  # of the highest variance, below which a total cannot tell
_GOOD_ENOUGH, _WORTH_A_STAGE = 1.5, 0.7  # of the error of two roundings; of one stage's error
_CLEARLY_LESS = 0.9
_TINY = 1e-30


def _variances(norm: Norm, x: np.ndarray) -> np.ndarray:
    """From [sample, row, column, channel] to [set, group]."""
    if norm.groups:
        return np.square(x, dtype=np.float64).mean((1, 2)).reshape(len(x), norm.groups, -1).mean(2)
    rows = x.reshape(-1, norm.shape[2])
    return (rows.var(1, dtype=np.float64) if norm.about_mean else np.square(rows, dtype=np.float64).mean(1))[:, None]


class NormSamples:
    """Of a norm's input, in the model's own units: pixels, with the largest and smallest; or a few whole maps."""

    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []
        self._each, self._generator = _PIXELS // 2, np.random.default_rng(0)
        self.extremes = np.zeros((0, 1))  # the least and the greatest variance of each group

    def add(self, norm: Norm, *x: np.ndarray) -> None:
        real = (x[0] / norm.inputs[0].scales).astype(np.float32)
        variances = _variances(norm, real)
        seen = np.vstack([self.extremes, variances]) if len(self.extremes) else variances
        self.extremes = np.stack([seen.min(0), seen.max(0)])
        if norm.groups:
            room = max(2, min(_MAPS, _MAP_ELEMENTS // math.prod(norm.shape)))
            maps = [*self._parts, *real]
            faintest = min(maps, key=lambda one: np.square(one).sum())  # which the factor serves worst
            self._parts = [faintest, *(one for one in maps if one is not faintest)][:room]
            return
        order = np.argsort(variances[:, 0])
        picks = [order[-1], order[0], *self._generator.permutation(order)[: self._each]]
        self._parts.append(real.reshape(-1, norm.shape[2])[picks])
        if sum(map(len, self._parts)) > _PIXELS:
            self._each //= 2
            self._parts = [part[: _EXTREME_PIXELS + self._each] for part in self._parts[-_PIXELS // 4 :]]

    def maps(self, norm: Norm) -> np.ndarray:
        """The norm may since have been given twins, as many of each channel."""
        seen = np.stack(self._parts) if norm.groups else np.concatenate(self._parts)[None, None]
        return seen.repeat(norm.shape[2] // seen.shape[3], 3)

    def fit(self, norm: Norm) -> None:
        trial = _Trial(norm, self)
        norm.excess_spread, norm.stages = trial.norm.excess_spread, _stages(trial)


def _better(best: tuple[float, Stage], tried: tuple[float, Stage]) -> tuple[float, Stage]:
    return tried if tried[0] < _CLEARLY_LESS * best[0] else best


class _Trial:
    """The norm alone, on the samples."""

    def __init__(self, norm: Norm, samples: NormSamples) -> None:
        real, source = samples.maps(norm), norm.inputs[0]
        self.input = Input(shape=real.shape[1:], fix=source.fix, scale=source.scale)
        inputs = [self.input, *(Input(shape=self.input.shape, fix=excess.fix) for excess in norm.inputs[1:])]
        self.norm, self.extremes = replace(norm, inputs=list(inputs), shape=real.shape[1:]), samples.extremes
        left, self.x = real * source.scales.astype(np.float32), []
        for half in inputs:
            self.x.append(quantize(left, half.fix))
            left = left - dequantize(self.x[-1], half.fix)
        if inputs[1:] and (sizes := np.abs(self.x[1], dtype=np.float32)).any():
            largest = sizes.max(-1)
            self.norm.excess_spread = max(1.0, float(sizes.sum(-1).ravel()[largest.argmax()] / largest.max()) / 2)
        held = real - left / source.scales
        deviations = np.sqrt(_variances(norm, held) + norm.epsilon)
        spread = (len(held), 1, 1, -1) if norm.groups else (1, 1, -1, 1)
        divisors = deviations.repeat(norm.shape[2] // norm.groups if norm.groups else 1, 1).reshape(spread)
        self.wanted = np.clip(held / (divisors + _TINY) * norm.scales * 2.0**norm.fix, -128, 127)

    def run(self, layer: Layer) -> np.ndarray:
        graph = LayerGraph(self.norm.inputs, [layer])
        return np.stack([graph.reference(*x)[0] for x in zip(*self.x)])

    def first_guess(self, x: Scaled) -> Stage:
        norm, real = self.norm, self.run(x.layer) * x.unit
        variances = _variances(norm, real)
        if x.factor:
            epsilons = np.square(self.run(x.factor.layer) * x.factor.unit) * norm.epsilon
            variances += epsilons.reshape(*variances.shape, -1).mean(2)
        elif x.layer is self.input:
            variances = np.vstack([variances, self.extremes])
        squares = np.square(real, dtype=np.float64).mean(-1).max() * norm.about_mean  # summed before the mean goes
        high = _HIGHER * np.maximum(variances.max(0), squares) + norm.epsilon * _LEAST_SHARE + _TINY
        low = np.maximum(variances.min(0) / _LOWER, high * _LEAST_SHARE)
        return Stage(low, high, mean_peak=2 * float(np.abs(real.mean(-1)).max()) + 0.05 * math.sqrt(high.max()))

    def _with_pool_bits(self, x: Scaled, stage: Stage) -> Stage:
        if not self.norm.groups:
            return stage
        pooled, _ = pooled_squares(x.layer, stage)
        while pooled.aggregates and pooled.inputs[0].aggregates:
            pooled = pooled.inputs[0]
        return stage._replace(pool_bits=max(0, math.floor(math.log2(64 / (self.run(pooled).max() + 1.0)))))

    def error(self, x: Scaled, stage: Stage) -> tuple[float, Stage]:
        """In squared steps, after the last stage's gain has been set."""
        got = self.run(self.norm.stage(x, stage, last=True).layer).astype(np.float64)
        ratio = np.clip((got * self.wanted).sum() / (np.square(self.wanted).sum() + _TINY), 0.8, 1.25)
        corrected = stage._replace(gain=float(ratio) ** 2)
        again = self.run(self.norm.stage(x, corrected, last=True).layer)
        errors = (float(np.square(y - self.wanted).mean()) for y in (got, again))
        return min(zip(errors, (stage, corrected)), key=lambda found: found[0])

    def last_stage(self, x: Scaled) -> tuple[float, Stage]:
        """Finer squares and a finer factor saturate sooner, so each must clearly pay."""
        guess = self.first_guess(x)
        best = self.error(x, self._with_pool_bits(x, guess))
        for shift in range(FULL_SQUARE - 1, FULL_SQUARE - 4, -1):
            best = _better(best, self.error(x, self._with_pool_bits(x, guess._replace(square_shift=shift))))
        return _better(best, self.error(x, best[1]._replace(factor_bits=1, gain=1.0)))


def _stages(trial: _Trial) -> tuple[Stage, ...]:
    entry = trial.norm.entry()
    error, only = trial.last_stage(entry)
    if error > _GOOD_ENOUGH * 2 / 12:
        rough = trial.first_guess(entry)._replace(square_shift=only.square_shift, pool_bits=only.pool_bits)
        less, second = trial.last_stage(trial.norm.stage(entry, rough, last=False))
        if less < _WORTH_A_STAGE * error:
            return rough, second
    return (only,)
