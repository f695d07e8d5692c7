"""Runs the passes on one subgraph."""

from __future__ import annotations

from collections.abc import Callable

from vitis_offload.graph.layer import LayerGraph
from vitis_offload.quantize import passes
from vitis_offload.quantize.aim import Aim
from vitis_offload.quantize.job import Job, Quantized
from vitis_offload.quantize.measuring.activations import Batch
from vitis_offload.quantize.measuring.original import Original
from vitis_offload.quantize.spender import Spender

_FALLBACK_SAMPLES, _FALLBACK_STEP = 16, 8  # the plain graph sees the first samples, and then one in so many


class Quantizer:
    """Call `observe` for every sample, then `finish`. Without `choosers`, only the ranges are fitted."""

    def __init__(
        self,
        graph: LayerGraph,
        batch: Batch | None = None,
        choosers: int = 0,
        aim: Aim | None = None,
        original: Original | None = None,
        time_limit: float | None = None,
    ) -> None:
        original = original if original and original.has_ports_of(graph) else None
        self._job, self._seen = Job(graph, aim or Aim(), batch or [], choosers, Spender(time_limit), original), 0
        for step in passes.BEFORE_RANGES:
            step(self._job)

    def observe(self, sample: Batch) -> Batch:
        job, self._seen = self._job, self._seen + 1
        if job.equalized and (self._seen <= _FALLBACK_SAMPLES or self._seen % _FALLBACK_STEP == 0):
            job.plain.observe(sample)
        return (job.equalized or job.plain).observe(sample)

    def finish(self, progress: Callable[[float], None]) -> Quantized:
        self._job.progress = progress
        for step in passes.AFTER_RANGES:
            step(self._job)
        assert self._job.best
        return self._job.best
