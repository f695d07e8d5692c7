"""The steps of quantizing one subgraph, each kept only if it helps on samples that it was not fitted to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from vitis_offload.bundle.reports import Spent, Step
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.quantize.aim import Aim
from vitis_offload.quantize.budget import Budget, spend
from vitis_offload.quantize.fitting.align import align
from vitis_offload.quantize.fitting.ranges import Ranges
from vitis_offload.quantize.fitting.refit import refit
from vitis_offload.quantize.fitting.rounding import round_graph
from vitis_offload.quantize.measuring import sensitivity
from vitis_offload.quantize.measuring.activations import Batch, float_outputs, output_sqnr
from vitis_offload.quantize.measuring.original import Original
from vitis_offload.quantize.remedies.pairs import choose_pairs, with_bulk_ranges
from vitis_offload.quantize.scaling.balance import with_balanced_attention
from vitis_offload.quantize.scaling.concats import loose_concats
from vitis_offload.quantize.scaling.equalize import equalize
from vitis_offload.quantize.scaling.scales import with_full_relu6, with_unit_gates, with_whole_biases

_SENSITIVITY_SAMPLES = 24
_FALLBACK_SAMPLES, _FALLBACK_STEP = 16, 8
_QUICK_MULTIPLICATIONS = 10**10


@dataclass
class Quantized:
    graph: LayerGraph
    exact: LayerGraph  # the float graph that it approximates layer for layer, which may be an equalized one
    steps: list[Step]
    spent: Spent | None = None


def _better_of(best: Quantized, name: str, new: Quantized, decibels: float) -> Quantized:
    better = all(decibels > step["sqnr_db"] for step in best.steps)
    return replace(new if better else best, steps=[*best.steps, {"step": name, "sqnr_db": decibels, "kept": better}])


class Quantizer:
    """Call `prepare` if there is time for the slow steps, `observe` for every sample, then `finish`."""

    def __init__(self, graph: LayerGraph, for_amd_compiler: bool = False, aim: Aim | None = None) -> None:
        self._ranges = partial(Ranges, room=1.5 if aim and aim.one_sided else 0.0)
        self._plain = self._ranges(with_unit_gates(graph if for_amd_compiler else with_full_relu6(graph)))
        self._loose = frozenset[str]() if for_amd_compiler else loose_concats(graph)
        self._equalized: Ranges | None = None
        self._batch: Batch = []
        self._gains: sensitivity.Gains = {}
        self._original: Original | None = None
        self._held_out = self._seen = 0

    def prepare(self, batch: Batch, held_out: int, original: Original | None = None) -> None:
        """The last `held_out` samples only judge the steps."""
        self._batch, self._held_out = batch, held_out
        self._plain = self._ranges(with_balanced_attention(self._plain.graph, batch))
        self._original = original if original and original.has_ports_of(self._plain.graph) else None
        fitted = [x[:-held_out][:_SENSITIVITY_SAMPLES] for x in batch]
        stats = sensitivity.measure(self._plain.graph, fitted)
        self._gains = sensitivity.own_gains(self._plain.graph, stats)
        if pairs := choose_pairs(self._plain.graph, fitted, self._gains):
            self._plain = self._ranges(with_bulk_ranges(self._plain.graph, pairs), pairs=pairs)
            stats = sensitivity.measure(self._plain.graph, fitted)
        graph, self._stats = equalize(self._plain.graph, stats, self._loose)
        self._equalized = None if graph is self._plain.graph else self._ranges(graph, self._loose, pairs)

    def observe(self, sample: Batch) -> Batch:
        self._seen += 1
        if self._equalized is None:
            return self._plain.observe(sample)
        if (
            self._seen <= _FALLBACK_SAMPLES or self._seen % _FALLBACK_STEP == 0
        ):  # the plain graph is now only a fallback
            self._plain.observe(sample)
        return self._equalized.observe(sample)

    @cached_property
    def _judges(self) -> tuple[Batch, Batch]:
        """The held-out samples, and the outputs that they should give."""
        teacher = self._original or Original(self._plain.graph, self._batch)
        ours, theirs = ([x[-self._held_out :] for x in batch] for batch in (self._batch, teacher.batch))
        return ours, float_outputs(teacher.graph, theirs)

    def finish(self, progress: Callable[[float], None], budget: Budget | None = None) -> Quantized:
        fixed = self._plain.fixed(self._gains)
        best = Quantized(round_graph(fixed), fixed, [])
        if not self._held_out:
            return best

        def consider(name: str, graph: LayerGraph, exact: LayerGraph, spent: Spent | None = None) -> bool:
            nonlocal best
            best = _better_of(best, name, Quantized(graph, exact, [], spent), output_sqnr(graph, *self._judges))
            return best.steps[-1]["kept"]

        def refitted(graph: LayerGraph) -> LayerGraph:
            original = None if self._plain.pairs else self._original  # which has no halves to aim at
            return refit(graph, self._batch, self._held_out, progress, original)

        consider("ranges", best.graph, fixed)
        if self._equalized:
            self._equalized.price_crests(self._stats)
            align(self._equalized, self._stats)
            self._equalized.graph = with_whole_biases(self._equalized.graph)
            if budget:  # an original has no twins to aim at
                equalized, spent = spend(self._equalized, self._gains, budget, with_twins=not self._original)
            else:
                equalized, spent = self._equalized.fixed(self._gains), None
            helps_alone = consider("equalize", round_graph(equalized), equalized, spent)
            helps = consider("equalize and refit", refitted(equalized), equalized, spent)
            # Plain rounding is a noisy judge of equalization. If it says no, and refitting is quick, judge again with
            # it.
            if helps and (helps_alone or fixed.multiplications * len(self._batch[0]) > _QUICK_MULTIPLICATIONS):
                return best
        consider("refit", refitted(fixed), fixed)
        return best
