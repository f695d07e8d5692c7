"""The passes that take each remedy's offers to the spender, and put what it buys into the graph."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

from vitis_offload.bundle.reports import OutputError
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.ops import Curve, Norm
from vitis_offload.ops.curves.ramps import Ramps
from vitis_offload.quantize.fitting.ramp_fitting import Fit
from vitis_offload.quantize.fitting.ranges import Ranges, settle
from vitis_offload.quantize.job import Job
from vitis_offload.quantize.measuring import sensitivity
from vitis_offload.quantize.measuring.activations import output_sqnr, with_rounded_activations
from vitis_offload.quantize.remedies import pairs, pixels, remainders, twins
from vitis_offload.quantize.remedies.offers import Offer, all_or_the_better_half, best_first, merged, predicted_noise
from vitis_offload.quantize.widening import Widenings

_NEGLIGIBLE_NOISE = 5e-4  # 33 dB, past which no answer would gain


def buy_exact_pixels(job: Job) -> None:
    if not (job.choosers and job.spender.has_time and job.aim.fills_inputs):
        return
    offers = pixels.offers(job.graph, job.batch, job.stats)
    job.pixels = merged(job.spender.buy(offers, lambda x: pixels.with_exact_pixels(job.graph, merged(x)), 0.0))
    if job.pixels:
        job.graph = pixels.with_exact_pixels(job.graph, job.pixels)
        job.stats = pixels.carried_over(job.stats, job.graph, job.surveyed)
        job.gains = sensitivity.own_gains(job.graph, job.stats)


def buy_pairs(job: Job) -> None:
    if not (job.choosers and job.spender.has_time and job.graph.of(Norm)):
        return
    search = pairs.Search(job.graph, job.surveyed, job.gains)
    offers = all_or_the_better_half(search.offers())
    job.pairs = merged(job.spender.buy(offers, lambda x: pairs.for_pricing(job.graph, merged(x)), search.predicted))
    if job.pairs:
        job.graph = pairs.with_bulk_ranges(job.graph, job.pairs)
        job.stats = sensitivity.measure(job.graph, job.surveyed)


def buy_remainders(job: Job) -> None:
    if not (job.choosers and job.spender.has_time and job.graph.of(Norm)):
        return
    ranges = job.equalized or job.plain
    graph = ranges.paired(ranges.settled())
    offers, noise = all_or_the_better_half(remainders.offers(graph, job.gains)), predicted_noise(graph, job.gains)
    bought = job.spender.buy(offers, lambda x: remainders.with_remainders(graph, merged(x)), noise)
    job.remainders = list(merged(bought))


def _as_many(fits: Iterator[Fit], planned: Ramps) -> Ramps:
    ramps = next(fits).ramps
    while len(ramps.lines) < len(planned.lines) and (fit := next(fits, None)):
        ramps = fit.ramps
    return ramps


def _before_refitting(job: Job, settled: LayerGraph) -> OutputError:
    """Not by the task's own measure, which on so few samples is a matter of luck."""
    decibels = output_sqnr(settled, *job.wanted, with_rounded_activations(settled))
    return {"name": settled.outputs[0].name, "sqnr_db": decibels, "agreement": None, "match": None}


def _widened(plain: LayerGraph, bought: list[Offer], widen: Callable[..., LayerGraph] = twins.widened) -> LayerGraph:
    graph, ramps = plain.rebuilt(), merged(bought, "ramps")
    for curve in graph.of(Curve):
        curve.ramps = ramps.get(curve.name, curve.ramps)
    return widen(graph, merged(bought, "twins"))


def _with_twins_and_ramps(
    job: Job, ranges: Ranges, plain: LayerGraph, ladders: dict[Curve, list[Fit]], noise: float
) -> LayerGraph:
    """Or `plain` itself, if the spender takes nothing, or the choosers do not gain by it."""
    widenings = Widenings(plain, job.gains, len(job.batch[0]))
    # An original has no twins to aim at.
    strands, stretches = ([] if job.original else x(plain, ranges.pairs) for x in (twins.strands, twins.stretches))
    others = best_first([widenings.of_ramps(ladders), *map(widenings.of_twins, strands)])
    offers = itertools.chain(widenings.of_stretches(stretches), others)
    if not (bought := job.spender.buy(offers, lambda x: _widened(plain, x), noise)):
        return plain
    better, counts, ramps = _widened(plain, bought, twins.with_twins), merged(bought, "twins"), merged(bought, "ramps")
    settle(better, ranges.loose)
    for old, (curve, refits) in zip(ladders, ranges.fits(better, twins.repeated(job.gains, counts), counts).items()):
        if any((a.shape, a.fix) != (b.shape, b.fix) for a, b in zip((old, *old.inputs), (curve, *curve.inputs))):
            curve.ramps = _as_many(refits, ramps.get(old.name, ladders[old][0].ramps))
    before, after = (_before_refitting(job, ranges.paired(graph)) for graph in (plain, better))
    if (after["sqnr_db"] or 0) <= (before["sqnr_db"] or 0):
        return plain
    fewest = {old.name: len(fits[0].ramps.lines) for old, fits in ladders.items()}
    job.widening = {
        "twins": {name: int(each.sum()) - len(each) for name, each in counts.items()},
        "ramps": {name: len(more.lines) - fewest[name] for name, more in ramps.items()},
        "before": before,
        "after": after,
    }
    return better


def buy_twins_and_ramps(job: Job) -> None:
    if not (ranges := job.equalized):
        return
    graph = ranges.settled()
    noise = predicted_noise(graph, job.gains)
    is_buying = job.spender.has_time and _NEGLIGIBLE_NOISE < noise < math.inf
    ladders = {x: list(itertools.islice(fits, 1 + is_buying)) for x, fits in ranges.fits(graph, job.gains).items()}
    for curve, fits in ladders.items():
        curve.ramps = fits[0].ramps
    graph = _with_twins_and_ramps(job, ranges, graph, ladders, noise) if is_buying else graph
    job.fixed = ranges.completed(graph, job.remainders)
