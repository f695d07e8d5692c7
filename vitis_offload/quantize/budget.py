"""Spends a share of the DPU's time on accuracy: on more ramps and on twins, wherever they save the most noise."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vitis_offload.bundle.reports import OutputError, Spent
from vitis_offload.codegen import estimate_on_both
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Curve
from vitis_offload.ops.curves.ramps import Ramps
from vitis_offload.quantize.fitting.ramp_fitting import Fit
from vitis_offload.quantize.fitting.ranges import Ranges, settle
from vitis_offload.quantize.fitting.rounding import shape_only
from vitis_offload.quantize.measuring.activations import Batch, with_rounded_activations
from vitis_offload.quantize.measuring.sensitivity import Gains
from vitis_offload.quantize.remedies import twins
from vitis_offload.quantize.remedies.pairs import PASS_MULTIPLICATIONS
from vitis_offload.quantize.scaling.scales import ScaleClasses

_PRICED_ON = resolve_target("DPUCZDX8G_ISA1_B4096")  # for all DPUs, so that a model gives the same answers on each
_WORTH = 0.8  # the share of the noise that a step must save, over the share of the time that it adds
_MARGIN = 0.85  # of the budget, since the planner's figure is not the program's
_NEGLIGIBLE_NOISE = 5e-4  # 33 dB, past which no answer would gain
_MOST_PLANS = 10
_LEAST_SAVING, _RAMPS_IN_A_STEP = 0.01, 0.02  # shares of the noise and of the work, for a step to be worth planning
_PASSES_IN_A_CURVE, _MULTIPLICATIONS_IN_A_WEIGHT = 3, 64  # a weight takes that long to load, if nothing hides it
_COHERENCE = 0.15  # a larger map is smoother, so its errors average out less: by about this power of its pixels


class Budget(NamedTuple):
    share: float  # of the subgraph's time
    judge: Callable[[Callable[[Batch], Batch]], OutputError]  # the model on held-out samples, with this as the subgraph


@dataclass(frozen=True)
class _Choice:
    twins: dict[str, np.ndarray] = field(default_factory=dict)
    ramps: dict[str, Ramps] = field(default_factory=dict)

    def __or__(self, other: _Choice) -> _Choice:
        return _Choice(self.twins | other.twins, self.ramps | other.ramps)


class _Step(NamedTuple):
    saving: float  # a share of the noise
    work: float  # a share too. It only ranks the steps; the planner prices them.
    choice: _Choice


def _work(layers: list[Layer]) -> float:
    passes = sum(math.prod(x.shape) * (_PASSES_IN_A_CURVE if x.operators else 1) for x in layers)
    sums = sum(max(x.multiplications, _MULTIPLICATIONS_IN_A_WEIGHT * x.weight_count) for x in layers)
    return sums + PASS_MULTIPLICATIONS * passes


def _rounding_noise(layer: Layer, gains: Gains) -> np.ndarray:
    """What each channel is predicted to add at the outputs, over their signal."""
    return gains[layer.name] * (2.0**-layer.fix / layer.scales) ** 2 / 12 * (not layer.shares_fix)


class _Offers:
    """Each sequence that it gives is of steps that build on each other."""

    def __init__(self, settled: LayerGraph, gains: Gains) -> None:
        self.graph, self._whole = settled, _work(settled.layers)
        noises = {x: _rounding_noise(x, gains) * (x.shape[0] * x.shape[1]) ** _COHERENCE for x in settled.layers}
        total = sum(noise.sum() for noise in noises.values())
        self._noises = {layer: noise / total for layer, noise in noises.items()}
        self._classes = ScaleClasses(settled, through_relu6=True)

    def of_twins(self, strand: list[Layer]) -> Iterator[_Step]:
        """To the end of the last line, whose idle lanes cost only their traffic, and then line by line."""
        noises = np.sum([self._noises[x] * (self._classes.of[x] > 0) for x in strand], 0)
        each, line = (
            _work([*strand, *twins.readers(self.graph, strand)]) / len(noises) / self._whole,
            _PRICED_ON.channels,
        )
        now = np.ones(len(noises), int)
        for channels in range((len(noises) // line + 1) * line, twins.most_channels(self.graph, strand) + 1, line):
            counts, added = twins.shared_out(noises, channels), channels - int(now.sum())
            choice = _Choice(twins=dict.fromkeys((layer.name for layer in strand), counts))
            yield _Step(float(noises @ (1 / now - 1 / counts)), each * added * (1 if added == line else 0.25), choice)
            now = counts

    def of_ramps(self, ladders: dict[Curve, list[Fit]]) -> Iterator[_Step]:
        """One is too small a step to plan on its own, so they come several at a time, the best first."""
        singles = []
        for curve, fits in ladders.items():
            for fewer, more in itertools.pairwise(fits):
                saving = 12 * float(self._noises[curve] @ (fewer.errors - more.errors))  # rounding's is 1/12
                work = (len(more.ramps.lines) - len(fewer.ramps.lines)) * PASS_MULTIPLICATIONS * math.prod(curve.shape)
                singles.append(_Step(saving, work / self._whole, _Choice(ramps={curve.name: more.ramps})))
        step = nothing = _Step(0, 0, _Choice())
        for single in sorted((x for x in singles if x.saving > _WORTH * x.work), key=lambda x: -x.saving / x.work):
            step = _Step(step.saving + single.saving, step.work + single.work, step.choice | single.choice)
            if step.work >= _RAMPS_IN_A_STEP:
                yield step
                step = nothing
        yield step


class _Spender:
    def __init__(self, settled: LayerGraph, share: float) -> None:
        self.graph, self.share, self.choice, self.extra_time = settled, share, _Choice(), 0.0

    def applied(self, choice: _Choice, widen: Callable[[LayerGraph, twins.Counts], LayerGraph]) -> LayerGraph:
        graph = self.graph.rebuilt()
        for curve in graph.of(Curve):
            curve.ramps = choice.ramps.get(curve.name, curve.ramps)
        return widen(graph, choice.twins)

    @cached_property
    def _plain_cycles(self) -> tuple[int, int]:
        return estimate_on_both(shape_only(self.graph), _PRICED_ON)

    def takes(self, step: _Step) -> bool:
        """A small DPU's time goes with the multiplications, so the budget bounds those too."""
        graph = self.applied(self.choice | step.choice, twins.widened)
        if graph.multiplications > (1 + self.share) * self.graph.multiplications:
            return False
        extra = float(max(np.divide(estimate_on_both(shape_only(graph), _PRICED_ON), self._plain_cycles))) - 1
        if extra > _MARGIN * self.share or step.saving < _WORTH * (extra - self.extra_time):
            return False
        self.choice, self.extra_time = self.choice | step.choice, max(extra, 0.0)
        return True

    def choose(self, sequences: list[Iterator[_Step]]) -> None:
        heads = {steps: next(steps, None) for steps in sequences}
        for _ in range(_MOST_PLANS):
            worthy = {key: x for key, x in heads.items() if x and x.saving > max(_LEAST_SAVING, _WORTH * x.work / 2)}
            if not worthy:
                return
            steps, step = max(worthy.items(), key=lambda item: item[1].saving / item[1].work)
            heads[steps] = next(steps, None) if self.takes(step) else None


def _as_many(fits: Iterator[Fit], planned: Ramps) -> Ramps:
    ramps = next(fits).ramps
    while len(ramps.lines) < len(planned.lines) and (fit := next(fits, None)):
        ramps = fit.ramps
    return ramps


def _is_closer(after: OutputError, before: OutputError) -> bool:
    """By the task's own measure and the SQNR together. On a few samples the first is too much a matter of luck."""

    def error(x: OutputError) -> float:
        return (100.01 - (x["match"] or 0)) * 10 ** (-(x["sqnr_db"] or 0) / 20)

    return error(after) < error(before)


def spend(ranges: Ranges, gains: Gains, budget: Budget, with_twins: bool) -> tuple[LayerGraph, Spent | None]:
    """The graph, ready to be rounded. Nothing is spent unless the held-out samples gain by it."""
    plain = ranges.settled()
    if not _NEGLIGIBLE_NOISE < sum(_rounding_noise(x, gains).sum() for x in plain.layers) < math.inf:
        return ranges.fixed(gains), None
    ladders = {curve: list(itertools.islice(fits, 2)) for curve, fits in ranges.fits(plain, gains).items()}
    for curve, fits in ladders.items():
        curve.ramps = fits[0].ramps
    offers, spender = _Offers(plain, gains), _Spender(plain, budget.share)
    strands = twins.strands(plain, ranges.pairs) if with_twins else []
    spender.choose([offers.of_ramps(ladders), *map(offers.of_twins, strands)])
    if not (choice := spender.choice).twins and not choice.ramps:
        return ranges.completed(plain, gains), None
    better, shared = spender.applied(choice, twins.with_twins), twins.repeated(gains, choice.twins)
    settle(better, ranges.loose)
    for old, (curve, refits) in zip(ladders, ranges.fits(better, shared, choice.twins).items()):
        if any((a.shape, a.fix) != (b.shape, b.fix) for a, b in zip((old, *old.inputs), (curve, *curve.inputs))):
            curve.ramps = _as_many(refits, choice.ramps.get(old.name, ladders[old][0].ramps))
    before, after = (budget.judge(with_rounded_activations(ranges.paired(graph))) for graph in (plain, better))
    if not _is_closer(after, before):
        return ranges.completed(plain, gains), None
    counts = {old.name: [len(fit.ramps.lines) for fit in fits] for old, fits in ladders.items()}
    return ranges.completed(better, shared), {
        "extra_time": 100 * spender.extra_time,
        "twins": {name: int(each.sum()) - len(each) for name, each in choice.twins.items()},
        "ramps": {name: counts[name][1] - counts[name][0] for name in choice.ramps},
        "before": before,
        "after": after,
    }
