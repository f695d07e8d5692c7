"""What a tiling would cost on each ruler, without emitting it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from vitis_offload.codegen.parameters import block_reaches, blocks_per_load
from vitis_offload.codegen.planning.dataflow import Buffer, Dataflow, Step
from vitis_offload.codegen.planning.planes import likely_step
from vitis_offload.codegen.planning.ports import Readers
from vitis_offload.codegen.planning.tiling import Rounds, Strips
from vitis_offload.dpu.in_flight import CONVS_IN_FLIGHT
from vitis_offload.dpu.isa import CONV, LOAD, MISC, SAVE
from vitis_offload.dpu.ruler import Ruler
from vitis_offload.graph.kernels import Copy, Filters, Window

# The share of a task's first fetch and last store that its neighbours cannot hide.
_EXPOSED = 0.5
# Engines never overlap perfectly. This also prefers less traffic among tilings that are otherwise equal.
_FRICTION = 0.06
# The share of the weight banks that the task before is taken to be using still.
_STILL_IN_USE = 0.3
# For how many rounds' time only one of the conv and misc engines has work, as a task starts and ends.
_FILL_ROUNDS = 0.5
# What the busier of them loses for each cycle in which both want one group of banks.
_PORT_WAIT = 1.5


class Repeats(NamedTuple):
    """How often a dataflow runs: it is one chunk of one instance."""

    instances: int
    chunks: int
    share: float  # how many whole chunks' worth of channels there are

    @property
    def times(self) -> float:
        return self.instances * self.share


@dataclass
class Parameters:
    """One set of a dataflow's weights."""

    lines: int = 0  # of each conv weight bank
    largest_filter: int = 0
    blocks: int = 0
    loads: int = 0
    loaded_lines: int = 0


@dataclass
class Load:
    """Busy cycles on one ruler."""

    conv: float = 0
    misc: float = 0
    fetch: float = 0
    weights: float = 0
    store: float = 0
    channel: float = 0
    stalls: float = 0  # of the busier of the conv and misc engines
    edges: float = 0

    def __add__(self, other: Load) -> Load:
        total = Load(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))
        total.edges = max(self.edges, other.edges)
        return total

    @property
    def arithmetic(self) -> float:
        return max(self.conv, self.misc)

    @property
    def cycles(self) -> float:
        engines = (self.fetch + self.weights, self.store, self.channel, min(self.conv, self.misc))
        busy = (self.arithmetic + self.stalls, *engines)
        return max(busy) + _EXPOSED * self.edges + _FRICTION * (sum(busy) - max(busy))


class Work(NamedTuple):
    """Of one pass of a step."""

    per_pixel: int
    instructions: int = 1
    inits: int = 1

    def cycles(self, step: Step, ruler: Ruler, pixels: float, passes: float) -> float:
        op = "CONV" if step.engine == CONV else "ALU" if isinstance(step.kernel, Window) else "ELEW"
        fixed = self.instructions * ruler.issue(op) + self.inits * ruler.issue_cycles
        return pixels * self.per_pixel * (ruler.alu_factor if op == "ALU" else 1) + passes * fixed


def step_work(step: Step, flow: Dataflow) -> Work:
    kernel, lines = step.kernel, flow.target.lines(step.view.shape[2])
    if not isinstance(kernel, Window):
        return Work(lines * len(step.reads), inits=len(step.reads))
    taps = kernel.size[0] * kernel.size[1]
    return Work(taps * sum(flow.reaches(kernel)[1]), lines) if step.engine == CONV else Work(taps * lines)


class CostModel:
    def __init__(self, flow: Dataflow) -> None:
        self.flow, self._depth = flow, flow.target.bank_depth
        self._work = {step: step_work(step, flow) for step in flow.steps if step.engine in (CONV, MISC)}
        self.readers = Readers(flow, {step: work.per_pixel for step, work in self._work.items()})
        self._spacers = sum(map(self.is_chained, self._work, [None, *self._work]))
        weighted = [(s, s.kernel.filters) for s in self._work if isinstance(s.kernel, Window) and s.kernel.filters]
        self.parameters = self._parameters({filters: (step, filters) for step, filters in weighted}.values())
        self._users_of_a_filter = len(weighted) / max(1, len({filters for _, filters in weighted}))
        if self.streams_weights:  # then steps that share their filters each load them
            self.parameters = self._parameters(weighted)

    def is_chained(self, step: Step, before: Step | None) -> bool:
        """Whether its first CONV reads what one that is still in flight writes."""
        if not (before and step.engine == before.engine == CONV and before in step.reads[0].producers):
            return False
        assert isinstance(step.kernel, Window)
        return self._work[before].instructions - self.flow.reaches(step.kernel)[1][0] < CONVS_IN_FLIGHT

    def _parameters(self, weighted: Iterable[tuple[Step, Filters]]) -> Parameters:
        parameters = Parameters()
        for step, filters in weighted:
            self._count(parameters, step, filters)
        return parameters

    def _count(self, parameters: Parameters, step: Step, filters: Filters) -> None:
        target = self.flow.target
        count, taps = filters.shape[0], filters.taps
        blocks = target.lines(count)
        parameters.loads += 1  # the bias
        parameters.loaded_lines += blocks
        if step.engine == MISC:
            parameters.loads += 1
            parameters.loaded_lines += taps * blocks
            return
        reaches = block_reaches(filters, target.channels)[1]
        together = blocks_per_load(filters, taps * max(reaches), target)
        parameters.loads += count if together == 1 else min(count, target.channels) * -(-blocks // together)
        parameters.loaded_lines += taps * sum(reaches) * count // blocks
        parameters.lines += taps * sum(reaches)
        parameters.largest_filter = max(parameters.largest_filter, taps * max(reaches))
        parameters.blocks += blocks

    @property
    def streams_weights(self) -> bool:
        """Whether the weights outgrow their banks, and are loaded again for every round."""
        return self.parameters.lines > self._depth

    def _weights(self, ruler: Ruler, times: float) -> Load:
        lines = self.parameters.loaded_lines
        transfer = lines * self.flow.target.channels / ruler.bytes_per_cycle
        cycles = self.parameters.loads * ruler.issue_cycles + max(lines * ruler.load_factor, transfer)
        # A filter that fills over half of its bank cannot all load beside the one before it.
        stalls = cycles * max(0, 2 - self._depth / max(1, self.parameters.largest_filter))
        return Load(weights=cycles * times, channel=transfer * times, stalls=stalls * times)

    def _transfer(self, ruler: Ruler, step: Step, rows: int, strips: Strips) -> tuple[float, float]:
        """Cycles on the step's engine, and on the memory channel."""
        view, length = step.view, strips.total_columns[step] / strips.count
        held = step.reads[0].view if isinstance(step.kernel, Copy) and step.engine == SAVE else view
        transfer = ruler.transfer_cycles(length, len(view.channels), likely_step(view, self.flow.target))
        work = length * self.flow.target.lines(len(held.channels)) * (ruler.load_factor if step.engine == LOAD else 1)
        return rows * strips.count * (ruler.issue_cycles + max(work, transfer)), rows * strips.count * transfer

    def _arithmetic(self, ruler: Ruler, step: Step, rows: int, strips: Strips) -> float:
        (bands, rest), lanes = divmod(rows, self.flow.target.rows), self.flow.lanes(step)
        passes = bands * -(-self.flow.target.rows // lanes) + -(-rest // lanes)
        return passes * self._work[step].cycles(step, ruler, strips.total_columns[step], strips.count)

    def step_cycles(self, strips: Strips, rounds: Rounds) -> dict[Step, float]:
        """How long each step keeps its engine busy, on the yardstick."""
        ruler = self.flow.target.ruler
        return {
            step: self._arithmetic(ruler, step, rows, strips)
            if step in self._work
            else self._transfer(ruler, step, rows, strips)[0]
            for step, rows in rounds.total.items()
        }

    def load(
        self,
        ruler: Ruler,
        strips: Strips,
        rounds: Rounds,
        overlap: bool,
        kept: list[Buffer],
        repeats: Repeats,
        meeting: float,
    ) -> Load:
        """Loading weights that stay in their banks is left to `resident_weights`, since parts share it.

        `meeting` is the chance that the conv and misc engines want the same group of banks.
        """
        turns, busy = strips.count * rounds.storing, [0.0] * 4
        channel = stalls = 0.0
        edges = ruler.token_cycles(LOAD) + ruler.token_cycles(SAVE) + 0.0
        for step in self.flow.steps:
            if step.engine in (CONV, MISC):
                busy[step.engine] += self._arithmetic(ruler, step, rounds.total[step], strips) * repeats.times
                continue
            cycles, transfer = self._transfer(ruler, step, rounds.total[step], strips)
            # A short last chunk saves no time where every run of bytes is rounded up.
            whole = step.engine == LOAD or len(step.view.channels) <= ruler.shortest_run
            times = 1 if step.buffer in kept else repeats.instances * repeats.chunks if whole else repeats.times
            busy[step.engine] += cycles * times
            channel += transfer * times
            edges += cycles / turns
            if not overlap and step.buffer not in kept:
                stalls += (cycles + turns * ruler.token_cycles(step.engine)) * (times - 1 / turns)
        alone = min(1, _FILL_ROUNDS / (turns * repeats.times)) if overlap else 1
        alone += (1 - alone) * min(1, _PORT_WAIT * meeting) * ruler.read_ports
        stalls += alone * min(busy[CONV], busy[MISC])
        spacer = ruler.issue("ELEW") + 2 * ruler.token_cycles(CONV)
        stalls += self._spacers * turns * repeats.times * spacer
        load = Load(busy[CONV], busy[MISC], busy[LOAD], 0, busy[SAVE], channel, stalls, edges)
        if self.streams_weights:
            return load + self._weights(ruler, repeats.times * strips.count * rounds.count)
        if any(step.kernel.reads != step.kernel.inputs for step in self._work):  # each instance has its own weights
            return load + self._weights(ruler, repeats.times - repeats.share)
        return load

    def resident_weights(self, ruler: Ruler, share: float, round_cycles: float) -> Load:
        """Weights that fill over half of their banks cannot all be loaded while the set before them is in use."""
        if self.streams_weights:
            return Load()
        load, parameters = self._weights(ruler, share), self.parameters
        in_use = parameters.lines if share > 1 else _STILL_IN_USE * self._depth
        late = load.weights * max(0, parameters.lines + in_use - self._depth) / max(1, parameters.lines)
        freeing = round_cycles / max(1, self._users_of_a_filter)  # only the last step to use a filter frees its lines
        load.stalls = max(load.stalls, late - share * freeing * (1 - 1 / max(1, parameters.blocks)))
        return load
