"""What a tiling would cost, from the ruler's constants, without emitting it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from vitis_offload.codegen.dataflow import Buffer, Dataflow, Step, block_reaches
from vitis_offload.codegen.tiling import Rounds, Strips
from vitis_offload.dpu.isa import CONV, LOAD, MISC, SAVE
from vitis_offload.graph.kernels import Copy, Filters, Window

# The share of a task's first fetch and last store that its neighbours cannot hide.
_EXPOSED = 0.8
# Engines never overlap perfectly. This also prefers less traffic among tilings that are otherwise equal.
_FRICTION = 0.06


class Repeats(NamedTuple):
    """How often a dataflow runs: it is one chunk of one instance."""

    instances: int
    chunks: int
    share: float  # how many whole chunks' worth of channels there are

    def of(self, engine: int) -> float:
        return self.instances * (self.chunks if engine == LOAD else self.share)


@dataclass
class Parameters:
    """One set of a dataflow's weights."""

    lines: int = 0
    largest_filter: int = 0
    blocks: int = 0
    cycles: float = 0
    transfer: float = 0


@dataclass
class Load:
    """Busy cycles. `chain` is the conv engine plus the misc work that it has to wait for."""

    chain: float = 0
    misc: float = 0
    fetch: float = 0
    weights: float = 0
    store: float = 0
    channel: float = 0
    stalls: float = 0
    edges: float = 0
    streamed: float = 0  # the part of `weights` that is loaded more than once

    def __add__(self, other: Load) -> Load:
        total = Load(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))
        total.edges = max(self.edges, other.edges)
        return total

    def add_transfer(self, engine: int, cycles: float, channel: float, times: float, turns: int, hidden: bool) -> None:
        self.fetch += cycles * times * (engine == LOAD)
        self.store += cycles * times * (engine == SAVE)
        self.channel += channel * times
        self.edges += cycles / turns
        if not hidden:
            self.stalls += cycles * (times - 1 / turns)

    def add_arithmetic(self, engine: int, cycles: float, times: float, turns: int, chained: bool) -> None:
        self.misc += cycles * times * (engine == MISC)
        if chained:
            self.chain += cycles * times
        else:
            self.edges += cycles / turns

    @property
    def cycles(self) -> float:
        busy = (self.chain + self.stalls, self.misc, self.fetch + self.weights, self.store, self.channel)
        return max(busy) + _EXPOSED * self.edges + _FRICTION * (sum(busy) - max(busy))


class CostModel:
    def __init__(self, flow: Dataflow) -> None:
        self.flow, self._ruler, self._depth = flow, flow.target.ruler, flow.target.bank_depth
        self.parameters = Parameters()
        self._pixel_cycles: dict[Step, float] = {}
        self._pass_cycles: dict[Step, int] = {}
        self._feeds_conv: set[Step] = set()
        counted: set[Filters] = set()
        for step in reversed(flow.steps):
            if step.engine == CONV or step in self._feeds_conv:
                self._feeds_conv.update(producer for port in step.reads for producer in port.producers)
            if step.engine in (CONV, MISC):
                self._count(step, counted)

    def _count(self, step: Step, counted: set[Filters]) -> None:
        kernel, target, parameters = step.kernel, self.flow.target, self.parameters
        lines, issue = target.lines(step.view.shape[2]), self._ruler.issue_cycles
        if not isinstance(kernel, Window):
            self._pixel_cycles[step] = lines * len(step.reads)
            self._pass_cycles[step] = issue * (1 + len(step.reads))
            return
        taps = kernel.size[0] * kernel.size[1]
        self._pixel_cycles[step], self._pass_cycles[step] = self._ruler.alu_factor * taps * lines, issue
        if kernel.filters is None:
            return
        loaded_taps = kernel.filters.weights.shape[1] * kernel.filters.weights.shape[2]
        loads, loaded = 1, loaded_taps * lines
        if step.engine == CONV:
            reach = block_reaches(kernel, target)[1]
            self._pixel_cycles[step], self._pass_cycles[step] = taps * int(reach.sum()), issue * lines
            loads, loaded = step.view.shape[2], round(loaded_taps * reach.mean() * step.view.shape[2])
            if kernel.filters not in counted:
                parameters.lines += loaded_taps * int(reach.sum())
                parameters.largest_filter = max(parameters.largest_filter, loaded_taps * int(reach.max()))
                parameters.blocks += lines
        if kernel.filters not in counted:
            counted.add(kernel.filters)
            parameters.cycles += issue * (loads + 1) + loaded + lines
            parameters.transfer += loaded * target.channels / self._ruler.bytes_per_cycle

    @property
    def streams_weights(self) -> bool:
        """Whether the weights outgrow their banks, and are loaded again for every round."""
        return self.parameters.lines > self._depth

    def _transfer(self, step: Step, rows: int, strips: Strips) -> tuple[float, float]:
        """Cycles on the step's engine, and on the memory channel."""
        view, length = step.view, strips.total_columns[step] / strips.count
        held = step.reads[0].view if isinstance(step.kernel, Copy) and step.engine == SAVE else view
        transfer = self._ruler.transfer_cycles(length, view.shape[2], view.step * view.pitch)
        work = length * self.flow.target.lines(held.shape[2])
        return rows * strips.count * (self._ruler.issue_cycles + max(work, transfer)), rows * strips.count * transfer

    def _arithmetic(self, step: Step, rows: int, strips: Strips) -> float:
        (bands, rest), lanes = divmod(rows, self.flow.target.rows), self.flow.lanes(step)
        passes = bands * -(-self.flow.target.rows // lanes) + -(-rest // lanes)
        return passes * (strips.total_columns[step] * self._pixel_cycles[step] + strips.count * self._pass_cycles[step])

    def load(self, strips: Strips, rounds: Rounds, overlap: bool, kept: list[Buffer], repeats: Repeats) -> Load:
        """Loading weights that stay in their banks is left to `resident_weights`, since parts share it."""
        load, turns = Load(), strips.count * rounds.count
        for step in self.flow.steps:
            rows = int(rounds.done[step][-1])
            if step.engine in (LOAD, SAVE):
                times = 1 if step.buffer in kept else repeats.of(step.engine)
                hidden = overlap or step.buffer in kept
                load.add_transfer(step.engine, *self._transfer(step, rows, strips), times, turns, hidden)
            else:
                chained = step.engine == CONV or step in self._feeds_conv or not overlap
                cycles = self._arithmetic(step, rows, strips)
                load.add_arithmetic(step.engine, cycles, repeats.of(step.engine), turns, chained)
        if self.streams_weights:
            load.weights = load.streamed = self.parameters.cycles * repeats.of(CONV) * turns
            load.channel += self.parameters.transfer * repeats.of(CONV) * turns
            if 2 * self.parameters.largest_filter > self._depth:
                load.stalls += load.weights
        return load

    def resident_weights(self, share: float, round_cycles: float) -> Load:
        """Weights that fill over half of their banks cannot all be loaded while the set before them is in use."""
        if self.streams_weights:
            return Load()
        parameters = self.parameters
        late = parameters.cycles * max(0, 2 - self._depth / max(1, parameters.lines))
        stall = max(0, late - round_cycles * (1 - 1 / max(1, parameters.blocks)))
        if 2 * parameters.largest_filter > self._depth:
            stall = parameters.cycles
        return Load(weights=parameters.cycles * share, channel=parameters.transfer * share, stalls=stall * share)
