"""Feeds calibration samples through the float model to each subgraph's quantizer, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.errors import OffloadError
from vitis_offload.ops import Norm
from vitis_offload.partitioning.logits import logit_channels
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.calibrate.samples import LEAST_FOR_FITTING, MOST_OBSERVED, Shares, Source, as_photos
from vitis_offload.pipeline.calibrate.unusual import KINDS, Photos
from vitis_offload.pipeline.execution import Function, HostModel
from vitis_offload.quantize.aim import Aim
from vitis_offload.quantize.job import Quantized
from vitis_offload.quantize.measuring.activations import Batch, peak_elements
from vitis_offload.quantize.measuring.attribution import layer_errors
from vitis_offload.quantize.measuring.original import Original
from vitis_offload.quantize.quantizer import Quantizer

MOST_KEPT = 64  # samples in memory, for the slow steps
MEMORY_BUDGET = 4 << 30  # for the kept samples and their activations
_BYTES_PER_LIVE_ELEMENT = 10  # float, int8 and temporaries
_ENOUGH_FOR_RANGES = 96
_VIEW_MULTIPLICATIONS = 15 * 10**10  # which bounds the views that a step may add for a large model


@dataclass
class Calibration:
    subgraphs: dict[str, Quantized]
    judges: list[list[np.ndarray]]  # model inputs for measuring the error: not fitted to, where there were enough
    extremes: list[tuple[float, float]]  # the least and the most seen in each input
    errors: dict[str, dict[str, dict[str, float]]]
    facts: dict[str, int]
    warnings: list[str] = field(default_factory=list)
    unusual: list[str] = field(default_factory=list)  # the kinds of view that it was fitted to, and is to be judged on


def _unusual_kinds(photos: Photos, model: HostModel, aim: Aim) -> list[str]:
    """A norm makes a dark frame as large as a bright one, and its rounding errors with it."""
    has_norms = any(graph.of(Norm) for graph in model.graphs.values())
    wanted = {"darker": has_norms, "brighter": photos and photos.leave_light_unseen(), "marked": aim.one_sided}
    return [kind for kind in KINDS if photos and wanted[kind]]


def _most_kept(model: HostModel, specs: list[TensorSpec]) -> int:
    graphs = model.graphs.values()
    shapes = [spec.shape for spec in specs] + [layer.shape for graph in graphs for layer in graph.inputs]
    stored = sum(math.prod(shape) for shape in shapes)
    each = 8 * stored + _BYTES_PER_LIVE_ELEMENT * max(map(peak_elements, graphs), default=0)
    return max(LEAST_FOR_FITTING, min(MOST_KEPT, MEMORY_BUDGET // each))


def _subgraph_inputs(model: HostModel, samples: list[list[np.ndarray]]) -> dict[str, Batch]:
    batches = {
        name: [np.empty((len(samples), *x.shape), np.float32) for x in graph.inputs]
        for name, graph in model.graphs.items()
    }
    position = 0

    def recording(name: str) -> Function:
        def run(inputs: list[np.ndarray]) -> list[np.ndarray]:
            for batch, x in zip(batches[name], inputs):
                batch[position] = x[0]
            # The last subgraph's outputs feed no other.
            last = name == list(batches)[-1]
            return [np.zeros(1)] * len(model.graphs[name].outputs) if last else model.functions[name](inputs)

        return run

    run = model.bound({name: recording(name) for name in batches})
    for position in range(len(samples)):
        run(samples[position])
    return batches


def _originals(original: HostModel, samples: list[list[np.ndarray]]) -> dict[str, Original]:
    return {name: Original(original.graphs[name], x) for name, x in _subgraph_inputs(original, samples).items()}


def _quantizers(
    analysis: Analysis,
    model: HostModel,
    aim: Aim,
    batches: dict[str, Batch],
    choosers: int,
    originals: dict[str, Original],
) -> dict[str, Quantizer]:
    options, subgraphs, found = analysis.options, model.partition.subgraphs, {}
    limit = 0.0 if aim.for_amd_compiler else None if options.extra_time is None else options.extra_time / 100
    with analysis.progress.step("Balancing the channels" if choosers else "Preparing the layers") as advance:
        for index, subgraph in enumerate(subgraphs, 1):
            own, name = aim.within(index == 1, index == len(subgraphs)), subgraph.name
            own = own._replace(logits=logit_channels(model.partition, subgraph)) if own.maps_outputs else own
            found[name] = Quantizer(model.graphs[name], batches[name], choosers, own, originals.get(name), limit)
            advance(index / len(subgraphs))
    return found


def _observe(
    source: Source, shares: Shares, run: Function, advance: Callable[[float], None]
) -> tuple[int, list[tuple[float, float]]]:
    """Returns how many samples there were, and the extremes of each input."""
    ends, seen = list[list[tuple[float, float]]](), 0
    for sample in chain(*shares.unusual):  # first, so that the quantizer's fallback sees them too
        run(sample)
        ends.append([(float(x.min()), float(x.max())) for x in sample])
    for seen, sample in enumerate(source.read(MOST_OBSERVED), 1):
        if not shares.only_judges(sample):
            run(sample)
        ends.append([(float(x.min()), float(x.max())) for x in sample])
        advance(seen / min(source.count, MOST_OBSERVED))
    spared = [] if shares.judges_chose else shares.choosers
    for sample in chain(shares.views(shares.fitted, _ENOUGH_FOR_RANGES - seen), spared):
        run(sample)
    return seen, [(min(low for low, _ in x), max(high for _, high in x)) for x in zip(*ends)]


def calibrate(
    analysis: Analysis,
    model: HostModel,
    specs: list[TensorSpec],
    aim: Aim,
    original: HostModel | None = None,
) -> Calibration:
    """`original` is the model without --allow."""
    options, progress, source = analysis.options, analysis.progress, Source(analysis, specs)
    thorough = options.effort != "fast" and source.samples is not None and not analysis.model.stand_in_weights
    with progress.step("Reading the calibration data"):
        most_views = _VIEW_MULTIPLICATIONS // max(1, sum(x.multiplications for x in model.graphs.values()))
        shares = Shares(source, thorough, _most_kept(model, specs), most_views)
        photos = as_photos(analysis, shares.fitted or shares.judges)
        shares.add_unusual(photos, kinds := _unusual_kinds(photos, model, aim))
        samples, choosers = shares.batch(), len(shares.choosers) * bool(shares.held_out)
        batches = _subgraph_inputs(model, samples)
        originals = _originals(original, samples) if choosers and original and original is not model else {}
    quantizers = _quantizers(analysis, model, aim, batches, choosers, originals)
    with progress.step("Measuring ranges") as advance:
        run = model.bound({name: quantizer.observe for name, quantizer in quantizers.items()})
        seen, extremes = _observe(source, shares, run, advance)
    if not seen:
        raise OffloadError(f"None of the images in {options.calib} could be read.")
    with progress.step("Tuning the int8 weights" if choosers else "Rounding") as advance:
        results: dict[str, Quantized] = {}
        for name, quantizer in quantizers.items():
            results[name] = quantizer.finish(lambda done: advance((len(results) + done) / len(quantizers)))
    with progress.step("Tracing the error to its layers"):
        errors = {
            name: layer_errors(r.exact, r.graph, [x[-2:] for x in batches[name]], not analysis.model.stand_in_weights)
            for name, r in results.items()
        }
    facts = {
        "samples": seen,
        "generated": source.samples is None,
        "fitted": len(shares.fitted),
        "views": len(samples) - len(shares.fitted) - choosers if choosers else 0,
        "held_out": shares.held_out,
        "judges_chose": shares.judges_chose,
    }
    return Calibration(results, shares.judges, extremes, errors, facts, list(source.skipped), kinds)
