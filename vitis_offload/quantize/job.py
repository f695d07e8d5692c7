"""One subgraph on its way to int8: what is known of it, and the best result so far."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from vitis_offload.bundle.reports import Spent, Step
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.quantize.aim import Aim
from vitis_offload.quantize.fitting.ranges import Ranges
from vitis_offload.quantize.measuring.activations import Batch, float_outputs, output_sqnr
from vitis_offload.quantize.measuring.original import Original
from vitis_offload.quantize.measuring.sensitivity import Channels, Gains
from vitis_offload.quantize.remedies.pairs import Tail
from vitis_offload.quantize.remedies.pixels import Levels
from vitis_offload.quantize.spender import Spender


@dataclass
class Quantized:
    graph: LayerGraph
    exact: LayerGraph  # the float graph that it approximates layer for layer, which may be an equalized one
    steps: list[Step]
    spent: Spent | None = None


@dataclass
class Job:
    graph: LayerGraph  # in float, as the passes so far have left it
    aim: Aim
    batch: Batch
    choosers: int  # so many of the last samples are not fitted to, and choose between results. With 0, nothing is.
    spender: Spender
    original: Original | None = None
    progress: Callable[[float], None] = lambda _: None
    loose: frozenset[str] = frozenset()
    stats: dict[str, Channels] = field(default_factory=dict)
    gains: Gains = field(default_factory=dict)
    pixels: dict[str, Levels] = field(default_factory=dict)
    pairs: dict[str, Tail] = field(default_factory=dict)
    remainders: list[str] = field(default_factory=list)
    plain: Ranges = field(init=False)  # of the graph before it was equalized, which is the fallback
    equalized: Ranges | None = None
    fixed: LayerGraph | None = None  # the equalized graph with its fix points and remedies, ready to be rounded
    widening: Spent | None = None  # the twins and ramps in that
    best: Quantized | None = None

    @property
    def surveyed(self) -> Batch:
        return [x[: -self.choosers] for x in self.batch]

    @cached_property
    def plainly_fixed(self) -> LayerGraph:
        return self.plain.fixed(self.gains, self.remainders)

    @cached_property
    def wanted(self) -> tuple[Batch, Batch]:
        """The choosers, and their outputs in float."""
        teacher = self.original or Original(self.plain.graph, self.batch)
        ours, theirs = ([x[-self.choosers :] for x in batch] for batch in (self.batch, teacher.batch))
        return ours, float_outputs(teacher.graph, theirs)

    def _spent(self, exact: LayerGraph) -> Spent | None:
        widening = self.widening if exact is self.fixed else None
        remedies = ["pixels", "pairs", "remainders", *["twins", "ramps"] * bool(widening)]
        spent: Spent = {
            "twins": {},
            "ramps": {},
            **(widening or {}),
            "extra_time": 100 * sum(self.spender.shares.get(remedy, 0) for remedy in remedies),
            "pixels": dict.fromkeys(self.pixels, 1),
            "pairs": dict.fromkeys(self.pairs, 1),
            "remainders": dict.fromkeys(self.remainders, 1),
        }
        return spent if widening or self.pixels or self.pairs or self.remainders else None

    def consider(self, step: str, graph: LayerGraph, exact: LayerGraph) -> None:
        """It becomes the result if the choosers like it better than all before it."""
        new, steps = Quantized(graph, exact, [], self._spent(exact)), self.best.steps if self.best else []
        if not self.choosers:
            self.best = new
            return
        decibels = output_sqnr(graph, *self.wanted)
        is_better = all(decibels > earlier["sqnr_db"] for earlier in steps)
        kept = new if is_better or self.best is None else self.best
        self.best = replace(kept, steps=[*steps, {"step": step, "sqnr_db": decibels, "kept": is_better}])
