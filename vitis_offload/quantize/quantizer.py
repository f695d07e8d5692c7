"""The steps of quantizing one subgraph, each kept only if it helps on samples that it was not fitted to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vitis_offload.graph.layer import LayerGraph
from vitis_offload.quantize import sensitivity
from vitis_offload.quantize.activations import Batch, float_outputs, output_sqnr
from vitis_offload.quantize.equalize import align, equalize
from vitis_offload.quantize.ranges import Ranges
from vitis_offload.quantize.refit import refit
from vitis_offload.quantize.rounding import round_graph

_SENSITIVITY_SAMPLES = 16


@dataclass
class Quantized:
    graph: LayerGraph
    exact: LayerGraph  # the float graph that it approximates layer for layer, which may be an equalized one
    steps: list[dict[str, Any]]


class Quantizer:
    """Call `prepare` if there is time for the slow steps, `observe` for every sample, then `finish`."""

    def __init__(self, graph: LayerGraph) -> None:
        self._plain = Ranges(graph)
        self._equalized: Ranges | None = None
        self._batch: Batch = []
        self._held_out = 0

    def prepare(self, batch: Batch, held_out: int) -> None:
        """The last `held_out` samples only judge the steps."""
        self._batch, self._held_out = batch, held_out
        stats = sensitivity.measure(self._plain.graph, [x[:-held_out][:_SENSITIVITY_SAMPLES] for x in batch])
        graph, self._stats = equalize(self._plain.graph, stats)
        self._equalized = None if graph is self._plain.graph else Ranges(graph)

    def observe(self, sample: Batch) -> Batch:
        if self._equalized:
            self._equalized.observe(sample)
        return self._plain.observe(sample)

    def finish(self, progress: Callable[[float], None]) -> Quantized:
        fixed = self._plain.fixed()
        best = Quantized(round_graph(fixed), fixed, [])
        if not self._held_out:
            return best
        judges = [x[-self._held_out :] for x in self._batch]
        expected = float_outputs(fixed, judges)
        steps: list[dict[str, Any]] = []

        def consider(name: str, graph: LayerGraph, exact: LayerGraph) -> bool:
            nonlocal best
            decibels = output_sqnr(graph, judges, expected)
            better = all(decibels > step["sqnr_db"] for step in steps)
            steps.append({"step": name, "sqnr_db": decibels, "kept": better})
            best = Quantized(graph, exact, steps) if better else best
            return better

        consider("ranges", best.graph, fixed)
        starts = {"refit": fixed}
        if self._equalized:
            align(self._equalized, self._stats)
            equalized = self._equalized.fixed()
            # Plain rounding is a noisy judge of equalization, so if it says no, refit both and judge again.
            helps = consider("equalize", round_graph(equalized), equalized)
            starts = {"equalize and refit": equalized} | ({} if helps else starts)
        for name, start in starts.items():
            consider(name, refit(start, self._batch, self._held_out, progress), start)
        return best
