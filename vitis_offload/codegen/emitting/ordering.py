"""Orders the instructions by when they can start, so that no engine waits while it has other work to do.

File order matters on hardware, which fetches instructions in that order into queues of unknown depth. Writing them in
the order in which they start keeps every queue short. Times are summed over both rulers, since an order that is made
for one of them stalls on the other.

A CONV that depends on one still in flight lets other CONVs go first. Where none is ready, another engine moves one line
between the two, so that a token leaves the conv engine and comes back. That is a spacer.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from vitis_offload.dpu import timing
from vitis_offload.dpu.addressing import Operation
from vitis_offload.dpu.in_flight import CONVS_IN_FLIGHT, Footprint
from vitis_offload.dpu.isa import CONV, LOAD, MISC, SAVE, Instruction
from vitis_offload.dpu.ruler import Ruler
from vitis_offload.dpu.target import Target
from vitis_offload.graph.views import CONSTANTS

# Instructions of one stream keep their order; an engine takes turns among its streams. Parameters load apart from
# feature maps, and each stage of a task has a stream, so that it can start its next rows while a later stage waits.
_STAGES = 16
PARAMETER_STREAM = 2
_STREAM_ENGINES = (LOAD, SAVE, LOAD, *[CONV, MISC] * _STAGES)


def stream(engine: int, stage: int) -> int:
    return engine if engine in (LOAD, SAVE) else engine + 1 + 2 * (stage % _STAGES)


def _setups(instructions: list[Instruction]) -> dict[int, list[int]]:
    """For each instruction that does work, the INITs that govern it."""
    setups: dict[int, list[int]] = {}
    latest: dict[str, list[int]] = {"ELEW": []}
    for position, instruction in enumerate(instructions):
        op = instruction.op
        if op == "ELEWINIT":
            latest["ELEW"].append(position)
        elif op.endswith("INIT"):
            latest[op.removesuffix("INIT")] = [position]
        else:
            setups[position] = latest.get(op, [])
            latest["ELEW"] = []
    return setups


def _spacer(engine: int, conv: Operation, target: Target) -> list[Instruction]:
    """It writes only a line that the CONV is about to overwrite."""
    bank, line, size = conv.outputs[0].banks.start, conv.outputs[0].start % target.bank_depth, target.channels
    if engine == MISC:
        init = Instruction("ELEWINIT", bank_id_in=bank, bank_addr_in=line, jump_read=1)
        return [init, Instruction("ELEW", bank_id_out=bank, bank_addr_out=line)]
    return [Instruction("LOAD", bank_id=bank, bank_addr=line, channel=size, jump_read=size, reg_id=CONSTANTS)]


class _ConvsInFlight:
    """CONVs are counted from 1, as they are placed."""

    def __init__(self, operations: dict[int, Operation], target: Target) -> None:
        self._footprints = {p: Footprint.of(x, target.bank_depth) for p, x in operations.items() if x.op == "CONV"}
        self.placed: list[int] = []
        self._ended = [0] * 4  # how many each engine knows to have ended, by tokens
        self._told: dict[int, tuple[int, int]] = {}  # each instruction's engine, and how many its token tells of

    def _ended_before(self, engine: int, earlier: list[int]) -> int:
        ended = self._ended[engine]
        for other in earlier:
            sender, count = self._told[other]
            if count > ended and sender != engine:
                ended = count
        return ended

    def holding_back(self, position: int, earlier: list[int]) -> int | None:
        """The latest CONV in flight that this one depends on."""
        flying = self.placed[max(self._ended_before(CONV, earlier), len(self.placed) - CONVS_IN_FLIGHT) :]
        own = self._footprints[position]
        return next((other for other in reversed(flying) if own.depends_on(self._footprints[other])), None)

    def add(self, position: int, engine: int, earlier: list[int]) -> None:
        self._ended[engine] = self._ended_before(engine, earlier)
        if engine == CONV:
            self.placed.append(position)
        self._told[position] = engine, len(self.placed) if engine == CONV else self._ended[engine]


class _Clock:
    """The instructions placed so far, on one ruler."""

    def __init__(self, instructions: list[Instruction], target: Target, ruler: Ruler) -> None:
        self.ruler, self.engines, self._instructions = ruler, timing.Engines(ruler), instructions
        self.costs = timing.costs(instructions, target, ruler)
        self.ends: dict[int, float] = {}
        self._delays = [ruler.token_cycles(engine) for engine in range(4)]

    def ready(self, engine: int, earlier: list[int]) -> float:
        """When the last token arrives."""
        time = 0.0
        for other in earlier:
            if (sender := self._instructions[other].engine) != engine:
                time = max(time, self.ends[other] + self._delays[sender])
        return time


class _Move(NamedTuple):
    """What an engine would do next."""

    time: float
    rank: float
    stream: int
    spacer: tuple[int, list[int]] | None = None  # if one must come first: its engine, and what it waits for


_NO_MOVE = _Move(math.inf, 0, 0)


class _Sequencer:
    """Always starts the instruction that can start first; on a tie, the one of lowest rank."""

    def __init__(
        self, instructions: list[Instruction], operations: list[Operation], waits: dict[int, list[int]], target: Target
    ) -> None:
        self.instructions, self.waits, self.order, self._target = instructions, waits, list[int](), target
        self._clocks = [_Clock(instructions, target, ruler) for ruler in target.rulers]
        self._groups = timing.groups_read(instructions, target)
        self._operations = {operation.position: operation for operation in operations}
        self._convs = _ConvsInFlight(self._operations, target)
        self._setups = _setups(instructions)
        self._in_force: dict[str, dict[str, int]] = {}
        self._queues: list[deque[int]] = [deque() for _ in _STREAM_ENGINES]
        # For each engine, its streams whose heads wait for nothing unplaced, with when they are ready on each ruler.
        self._ready: list[dict[int, list[float]]] = [{} for _ in range(4)]
        self._blocked: dict[int, list[int]] = {}  # the other streams, by an instruction that they wait for

    @property
    def cycles(self) -> float:
        """On the slower ruler."""
        return max(max(clock.engines.free) for clock in self._clocks)

    def ranks_by_urgency(self, streams: list[int]) -> list[float]:
        """The longer the chain of work that waits for an instruction, the lower its rank."""
        ranks, behind = [0.0] * len(streams), [0.0] * len(_STREAM_ENGINES)
        delays = self._clocks[-1].ruler.token_cycles
        for position in reversed(self._setups):
            op, own = self.instructions[position].op, streams[position]
            cycles = sum(max(clock.costs[position]) + clock.ruler.issue(op) for clock in self._clocks)
            ranks[position] = behind[own] = min(ranks[position], behind[own]) - cycles
            for other in self.waits[position]:
                ranks[other] = min(ranks[other], ranks[position] - delays(self.instructions[other].engine))
        # Neighbours under one INIT stay together, or it would be written again for each.
        for first, then in itertools.pairwise(p for p in self._setups if streams[p] != PARAMETER_STREAM):
            if streams[first] == streams[then] and self._setups[then] and self._setups[first] == self._setups[then]:
                ranks[then] = ranks[first]
        return ranks

    def _place(self, position: int, ready: list[float]) -> None:
        """An INIT is written again only if another has replaced it."""
        instruction = self.instructions[position]
        for setup in self._setups[position]:
            init = self.instructions[setup]
            if init.op == "ELEWINIT" or self._in_force.get(init.op) != init.fields:
                self._in_force[init.op] = init.fields
                for clock in self._clocks:
                    clock.engines.free[init.engine] += clock.ruler.issue(init.op)
                self.order.append(setup)
        for clock, at in zip(self._clocks, ready):
            start = max(at, clock.engines.free[instruction.engine])
            clock.ends[position] = clock.engines.run(instruction, start, *clock.costs[position], self._groups[position])
        self._convs.add(position, instruction.engine, self.waits[position])
        self.order.append(position)

    def _place_spacer(self, conv: int, engine: int, earlier: list[int]) -> None:
        first, spacer = len(self.instructions), _spacer(engine, self._operations[conv], self._target)
        self.instructions += spacer
        for clock in self._clocks:
            clock.costs += timing.costs(spacer, self._target, clock.ruler)
        self._groups += timing.groups_read(spacer, self._target)
        *self._setups[len(self.instructions) - 1], position = range(first, len(self.instructions))
        self.waits[position] = earlier
        self._place(position, [clock.ready(engine, earlier) for clock in self._clocks])
        self.waits[conv] = [*self.waits[conv], position]

    def _look_at(self, stream: int) -> None:
        if self._queues[stream]:
            engine, earlier = _STREAM_ENGINES[stream], self.waits[self._queues[stream][0]]
            if missing := [other for other in earlier if other not in self._clocks[0].ends]:
                self._blocked.setdefault(max(missing), []).append(stream)
            else:
                self._ready[engine][stream] = [clock.ready(engine, earlier) for clock in self._clocks]

    def _with_spacer(self, move: _Move, earlier: list[int]) -> tuple[float, _Move]:
        """By the engine whose token would be back first: when the CONV could start, and the move."""
        options = []
        for engine, op in ((MISC, "ELEW"), (LOAD, "LOAD")):
            start = back = 0.0
            for clock in self._clocks:
                at = max(clock.ready(engine, earlier), clock.engines.free[engine])
                start += at
                back += max(at + clock.ruler.issue(op) + clock.ruler.token_cycles(engine), clock.engines.free[CONV])
            options.append((back, move._replace(time=start, spacer=(engine, earlier))))
        return min(options)

    def _next_move(self, engine: int, ranks: Sequence[float]) -> _Move:
        first, second = (clock.engines.free[engine] for clock in self._clocks)
        moves = [
            _Move(max(first, one) + max(second, other), ranks[self._queues[stream][0]], stream)
            for stream, (one, other) in self._ready[engine].items()
        ]
        if engine != CONV:
            return min(moves, default=_NO_MOVE)
        soonest, best = math.inf, _NO_MOVE
        for move in sorted(moves):
            if move.time >= soonest:
                break
            position = self._queues[move.stream][0]
            other = self._convs.holding_back(position, self.waits[position])
            if other is None:
                return move
            # A CONV's waits leave out those of its stream's earlier ones, and one of these may be later than `other`.
            later = self._convs.placed[-CONVS_IN_FLIGHT:]
            waiting = [position, *later[later.index(other) + 1 :]]
            start, spaced = self._with_spacer(move, [other, *(x for conv in waiting for x in self.waits[conv])])
            if start < soonest:
                soonest, best = start, spaced
        return best

    def run(self, streams: list[int], ranks: Sequence[float]) -> None:
        for position in self._setups:
            self._queues[streams[position]].append(position)
        moves, changed = [_NO_MOVE] * 4, list(range(len(self._queues)))
        while True:
            for stream in changed:
                self._look_at(stream)
            for engine in {_STREAM_ENGINES[stream] for stream in changed} | ({CONV} if moves[CONV].spacer else set()):
                moves[engine] = self._next_move(engine, ranks)
            time, _, stream, spacer = min(moves)
            if time == math.inf:
                return
            ready, changed = self._ready[_STREAM_ENGINES[stream]].pop(stream), [stream]
            if spacer:
                self._place_spacer(self._queues[stream][0], *spacer)
                moves[spacer[0]] = self._next_move(spacer[0], ranks)
            else:
                position = self._queues[stream].popleft()
                self._place(position, ready)
                changed += self._blocked.pop(position, ())


def start_order(
    instructions: list[Instruction],
    operations: list[Operation],
    streams: list[int],
    waits: dict[int, list[int]],
    target: Target,
) -> list[int]:
    """The quicker of two: with ties going to the instruction emitted first, or to the most urgent. An INIT may recur.

    Spacers are added to `instructions` and `waits`.
    """

    def sequenced(by_urgency: bool) -> tuple[float, list[int], list[Instruction], dict[int, list[int]]]:
        own = _Sequencer(list(instructions), operations, dict(waits), target)
        own.run(streams, own.ranks_by_urgency(streams) if by_urgency else range(len(streams)))
        return own.cycles, own.order, own.instructions, own.waits

    _, order, instructions[:], spaced = min(map(sequenced, (False, True)), key=lambda result: result[0])
    waits.update(spaced)
    return order
