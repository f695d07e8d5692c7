"""Feeds calibration samples through the float model to each subgraph's quantizer, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.bundle.reports import OutputError
from vitis_offload.data.samples import Samples
from vitis_offload.errors import OffloadError
from vitis_offload.frontend.examples import example_inputs
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.ops import Norm
from vitis_offload.partitioning.logits import logit_channels
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.calibrate.unusual import KINDS, Photos
from vitis_offload.pipeline.calibrate.views import views
from vitis_offload.pipeline.checks.accuracy import Runs
from vitis_offload.pipeline.execution import Function, HostModel
from vitis_offload.quantize.aim import Aim
from vitis_offload.quantize.budget import Budget
from vitis_offload.quantize.measuring.activations import Batch, peak_elements
from vitis_offload.quantize.measuring.attribution import layer_errors
from vitis_offload.quantize.measuring.original import Original
from vitis_offload.quantize.quantizer import Quantized, Quantizer
from vitis_offload.quantize.scaling.ports import (
    with_full_inputs,
    with_inputs_in_own_units,
    with_level_outputs,
    with_mapped_outputs,
)

MOST_KEPT = 64  # samples in memory, for the slow steps
MOST_OBSERVED = 1000  # samples that the ranges see, one at a time
MEMORY_BUDGET = 4 << 30  # for the kept samples and their activations
_BYTES_PER_LIVE_ELEMENT = 10  # float, int8 and temporaries
_LEAST_FOR_FITTING = 4
_GENERATED = _LEAST_UNUSUAL = 4
_MOST_JUDGED = 8
_ENOUGH_FOR_RANGES = 96
_VIEW_MULTIPLICATIONS = 15 * 10**10  # which bounds the views that a step may add for a large model
Compare = Callable[[Runs, Runs], list[OutputError]]


@dataclass
class Calibration:
    subgraphs: dict[str, Quantized]
    judges: list[list[np.ndarray]]  # model inputs for measuring the error: not fitted to, where there were enough
    extremes: list[tuple[float, float]]  # the least and the most seen in each input
    errors: dict[str, dict[str, dict[str, float]]]
    facts: dict[str, int]
    warnings: list[str] = field(default_factory=list)
    unusual: list[str] = field(default_factory=list)  # the kinds of view that it was fitted to, and is to be judged on


def _spread(count: int, most: int) -> list[int]:
    return sorted({index * count // most for index in range(most)})


class _Source:
    def __init__(self, analysis: Analysis, specs: list[TensorSpec]) -> None:
        self.examples, self.skipped = analysis.model.examples, dict[str, None]()
        calib, self._warn = analysis.options.calib, analysis.progress.warn
        self.samples = None if calib is None else Samples(calib, specs, analysis.preprocessing, self._skip)
        generated = 1 if analysis.model.stand_in_weights else _GENERATED  # more could not make stand-ins any better
        self.count = self.samples.count if self.samples else generated

    def _skip(self, message: str) -> None:
        if message not in self.skipped:
            self.skipped[message] = None
            self._warn(message)

    def read(self, most: int) -> Iterator[list[np.ndarray]]:
        indexes = _spread(self.count, most)
        if self.samples:
            yield from map(self.samples.inputs, self.samples.read(indexes))
            return
        for index in indexes:  # the example first: it may be real data, and only it can have sensible integers
            made = example_inputs([x.shape or (1,) for x in self.examples], seed=index)
            yield [
                new.reshape(x.shape).astype(x.dtype) if index and x.dtype.kind == "f" else x
                for x, new in zip(self.examples, made)
            ]


def first_look(analysis: Analysis, specs: list[TensorSpec]) -> list[list[np.ndarray]]:
    """A few samples, for what must be known before calibrating."""
    source = _Source(analysis, specs)
    return list(source.read(_MOST_JUDGED if source.samples else 1)) or [next(source.read(source.count))]


def every_sample(analysis: Analysis, specs: list[TensorSpec]) -> Iterator[list[np.ndarray]]:
    return _Source(analysis, specs).read(MOST_OBSERVED)


def as_photos(analysis: Analysis, samples: Runs) -> Photos:
    are_real = analysis.options.calib is not None and not analysis.model.stand_in_weights
    return Photos(samples, analysis.preprocessing if are_real and analysis.purpose.knows_preprocessing else None)


def _unusual_kinds(photos: Photos, model: HostModel, aim: Aim) -> list[str]:
    """A norm makes a dark frame as large as a bright one, and its rounding errors with it."""
    has_norms = any(graph.of(Norm) for graph in model.graphs.values())
    wanted = {"darker": has_norms, "brighter": photos and photos.leave_light_unseen(), "marked": aim.one_sided}
    return [kind for kind in KINDS if photos and wanted[kind]]


def _mixed(*groups: Runs) -> Runs:
    """Evenly, since some steps read only the first few samples."""
    placed = [(at / len(group), sample) for group in groups for at, sample in enumerate(group)]
    return [sample for _, sample in sorted(placed, key=lambda item: item[0])]


def _most_kept(model: HostModel, specs: list[TensorSpec]) -> int:
    graphs = model.graphs.values()
    shapes = [spec.shape for spec in specs] + [layer.shape for graph in graphs for layer in graph.inputs]
    stored = sum(math.prod(shape) for shape in shapes)
    each = 8 * stored + _BYTES_PER_LIVE_ELEMENT * max(map(peak_elements, graphs), default=0)
    return max(_LEAST_FOR_FITTING, min(MOST_KEPT, MEMORY_BUDGET // each))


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


def _with_port_maps(model: HostModel, batches: dict[str, Batch], aim: Aim) -> dict[str, LayerGraph]:
    """Only the model's own ends are mapped. What passes between two subgraphs would be rounded twice."""
    graphs, subgraphs = dict(model.graphs), model.partition.subgraphs
    for first in (subgraph.name for subgraph in subgraphs[:1]):
        graphs[first] = with_inputs_in_own_units(graphs[first], batches[first]) if aim.maps_inputs else graphs[first]
        graphs[first] = with_full_inputs(graphs[first], batches[first]) if aim.free_ports else graphs[first]
    for last in subgraphs[-1:]:
        graph, batch = graphs[last.name], batches[last.name]
        graph = with_mapped_outputs(graph, batch, logit_channels(model.partition, last)) if aim.free_ports else graph
        graphs[last.name] = with_level_outputs(graph, batch) if aim.level_outputs else graph
    return graphs


def _originals(original: HostModel, samples: list[list[np.ndarray]]) -> dict[str, Original]:
    return {name: Original(original.graphs[name], x) for name, x in _subgraph_inputs(original, samples).items()}


class _Judge:
    """By the task's own measure, which needs no labels."""

    def __init__(self, model: HostModel, samples: Runs, compare: Compare) -> None:
        self._model, self._samples, self._compare = model, samples, compare

    @cached_property
    def _expected(self) -> Runs:
        return list(map(self._model.bound(), self._samples))

    def __call__(self, subgraph: str, function: Function) -> OutputError:
        run = self._model.bound(self._model.functions | {subgraph: function})
        return self._compare(self._expected, list(map(run, self._samples)))[0]


def calibrate(
    analysis: Analysis,
    model: HostModel,
    specs: list[TensorSpec],
    aim: Aim,
    original: HostModel | None = None,
    compare: Compare | None = None,
) -> Calibration:
    """`original` is the model without --allow. Without `compare`, no time is spent on accuracy."""
    options, progress, source = analysis.options, analysis.progress, _Source(analysis, specs)
    thorough = options.effort != "fast" and source.samples is not None and not analysis.model.stand_in_weights
    with progress.step("Reading the calibration data"):
        most_kept = _most_kept(model, specs)
        kept = list(source.read(most_kept if thorough else _MOST_JUDGED if source.samples else 1))
        kept = kept or [next(source.read(source.count))]
        # Folders are often sorted by class or by scene, so those held out must not be the last few.
        kept = [kept[index] for index in np.random.default_rng(0).permutation(len(kept))]
        held_out = min(_MOST_JUDGED, len(kept) // 4) if thorough and len(kept) >= _LEAST_FOR_FITTING else 0
        fitted, judges = kept[:-held_out], kept[-held_out:]
        affordable = _VIEW_MULTIPLICATIONS // max(1, sum(x.multiplications for x in model.graphs.values()))

        def more(photos: Runs, most: int) -> Iterator[list[np.ndarray]]:
            has_views = held_out and source.samples and source.samples.images
            return views(photos, min(most, affordable)) if has_views else iter(())

        photos = as_photos(analysis, fitted or judges)
        kinds = _unusual_kinds(photos, model, aim)
        counts = {kind: max(_LEAST_UNUSUAL, round(KINDS[kind].share * len(photos))) for kind in kinds}
        unusual = [list(photos.views(kind, count)) for kind, count in counts.items()]
        taught = [*_mixed(fitted, *unusual), *more(fitted, most_kept - len(kept))]
        samples = [*taught[: most_kept - held_out], *judges]
        batches = _subgraph_inputs(model, samples)
        originals = _originals(original, samples) if held_out and original and original is not model else {}
        graphs = _with_port_maps(model, batches, aim)
    quantizers = {name: Quantizer(graph, options.compiler != "native", aim) for name, graph in graphs.items()}
    if held_out:
        with progress.step("Equalizing channels") as advance:
            for index, (name, quantizer) in enumerate(quantizers.items()):
                quantizer.prepare(batches[name], held_out, originals.get(name))
                advance((index + 1) / len(quantizers))
    extremes, seen = [(math.inf, -math.inf)] * len(specs), 0
    with progress.step("Measuring ranges") as advance:
        run = model.bound({name: quantizer.observe for name, quantizer in quantizers.items()})

        def observe(sample: list[np.ndarray]) -> None:
            run(sample)
            extremes[:] = [(min(a, float(x.min())), max(b, float(x.max()))) for (a, b), x in zip(extremes, sample)]

        for sample in _mixed(*unusual):  # first, so that the quantizer's fallback sees them too
            observe(sample)
        for seen, sample in enumerate(source.read(MOST_OBSERVED), 1):
            observe(sample)
            advance(seen / min(source.count, MOST_OBSERVED))
        for sample in more(fitted, _ENOUGH_FOR_RANGES - seen):
            run(sample)
    if not seen:
        raise OffloadError(f"None of the images in {options.calib} could be read.")
    with progress.step("Refitting and rounding" if held_out else "Rounding") as advance:
        results: dict[str, Quantized] = {}
        spends = held_out and options.extra_time and options.compiler == "native"
        judge = _Judge(model, [*judges, *more(judges, MOST_KEPT)], compare) if spends and compare else None
        for name, quantizer in quantizers.items():
            budget = Budget(options.extra_time / 100, partial(judge, name)) if judge else None
            results[name] = quantizer.finish(lambda done: advance((len(results) + done) / len(quantizers)), budget)
    with progress.step("Tracing the error to its layers"):
        errors = {
            name: layer_errors(r.exact, r.graph, [x[-2:] for x in batches[name]], not analysis.model.stand_in_weights)
            for name, r in results.items()
        }
    facts = {
        "samples": seen,
        "generated": source.samples is None,
        "fitted": len(kept) - held_out if held_out else 0,
        "views": len(samples) - len(kept) if held_out else 0,
        "held_out": held_out,
    }
    return Calibration(results, judges, extremes, errors, facts, list(source.skipped), kinds)
