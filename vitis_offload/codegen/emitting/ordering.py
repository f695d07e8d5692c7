"""Orders the instructions by when they can start, so that no engine waits while it has other work to do.

File order matters on hardware, which fetches instructions in that order into queues of unknown depth. Writing them in
the order in which they start keeps every queue short.

A CONV that depends on one still in flight lets other CONVs go first. Where none is ready, another engine moves one line
between the two, so that a token leaves the conv engine and comes back. That is a spacer.
"""

from __future__ import annotations

import math
from collections import deque

from vitis_offload.dpu import timing
from vitis_offload.dpu.addressing import Operation
from vitis_offload.dpu.in_flight import CONVS_IN_FLIGHT, Footprint
from vitis_offload.dpu.isa import CONV, LOAD, MISC, SAVE, Instruction
from vitis_offload.dpu.ruler import Ruler
from vitis_offload.dpu.target import Target
from vitis_offload.graph.views import CONSTANTS

# Instructions of one stream keep their order; an engine takes turns among its streams. Parameters load apart from
# feature maps, and each stage of a task has a stream, so that it can start its next rows while a later stage waits.
_STAGES = 8
PARAMETER_STREAM = 2
_STREAM_ENGINES = (LOAD, SAVE, LOAD, *[CONV, MISC] * _STAGES)


def stream(engine: int, stage: int) -> int:
    return engine if engine in (LOAD, SAVE) else engine + 1 + 2 * (stage % _STAGES)


def _ordering_ruler(target: Target) -> Ruler:
    """The yardstick, whose memory and ALU are the slower, with the cautious ruler's late tokens and read ports.

    The conv engine is what binds, and an order that keeps it busy here does so on both.
    """
    cautious = target.cautious_ruler
    return target.ruler._replace(
        read_ports=cautious.read_ports,
        transfer_token_cycles=cautious.transfer_token_cycles,
        compute_token_cycles=cautious.compute_token_cycles,
    )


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

    def hold_back(self, position: int, earlier: list[int]) -> bool:
        flying = self.placed[max(self._ended_before(CONV, earlier), len(self.placed) - CONVS_IN_FLIGHT) :]
        return any(self._footprints[position].depends_on(self._footprints[other]) for other in flying)

    def add(self, position: int, engine: int, earlier: list[int]) -> None:
        self._ended[engine] = self._ended_before(engine, earlier)
        if engine == CONV:
            self.placed.append(position)
        self._told[position] = engine, len(self.placed) if engine == CONV else self._ended[engine]


class _Sequencer:
    def __init__(
        self, instructions: list[Instruction], operations: list[Operation], waits: dict[int, list[int]], target: Target
    ) -> None:
        self.instructions, self.waits, self.order, self._target = instructions, waits, list[int](), target
        self._ruler = _ordering_ruler(target)
        self._costs, self._engines = timing.costs(instructions, target, self._ruler), timing.Engines(self._ruler)
        self._groups = timing.groups_read(instructions, target)
        self._operations = {operation.position: operation for operation in operations}
        self._convs = _ConvsInFlight(self._operations, target)
        self._setups = _setups(instructions)
        self._in_force: dict[str, dict[str, int]] = {}
        self._ends = [math.inf] * len(instructions)

    def _ready(self, engine: int, earlier: list[int]) -> float:
        senders = ((self._ends[other], self.instructions[other].engine) for other in earlier)
        return max([end + self._ruler.token_cycles(sender) * (sender != engine) for end, sender in senders], default=0)

    def _place(self, position: int, ready: float) -> None:
        """An INIT is written again only if another has replaced it."""
        instruction, free = self.instructions[position], self._engines.free
        for setup in self._setups[position]:
            init = self.instructions[setup]
            if init.op == "ELEWINIT" or self._in_force.get(init.op) != init.fields:
                self._in_force[init.op] = init.fields
                self._engines.run(init, free[init.engine], 0, 0)
                self.order.append(setup)
        start = max(ready, free[instruction.engine])
        self._ends[position] = self._engines.run(instruction, start, *self._costs[position], self._groups[position])
        self._convs.add(position, instruction.engine, self.waits[position])
        self.order.append(position)

    def _spacer_engine(self, ready: float) -> int:
        """The one whose token would be back first."""
        free = self._engines.free
        return min((MISC, LOAD), key=lambda engine: max(ready, free[engine]) + self._ruler.token_cycles(engine))

    def _place_spacer(self, conv: int, ready: float) -> None:
        engine, first = self._spacer_engine(ready), len(self.instructions)
        spacer = _spacer(engine, self._operations[conv], self._target)
        self.instructions += spacer
        self._costs += timing.costs(spacer, self._target, self._ruler)
        self._groups += timing.groups_read(spacer, self._target)
        self._ends += [math.inf] * len(spacer)
        *self._setups[len(self.instructions) - 1], position = range(first, len(self.instructions))
        self.waits[position] = [*self.waits[conv], self._convs.placed[-1]]
        self._place(position, self._ready(engine, self.waits[position]))
        self.waits[conv].append(position)

    def run(self, streams: list[int]) -> list[int]:
        free, waits = self._engines.free, self.waits
        queues: list[deque[int]] = [deque() for _ in _STREAM_ENGINES]
        for position in self._setups:
            queues[streams[position]].append(position)
        ready: dict[int, float] = {}  # for each stream whose head has nothing unplaced to wait for
        blocked: dict[int, list[int]] = {}  # the other streams, by an instruction that they wait for
        held: dict[int, float] = {}  # when a spacer could start, for ready CONVs that were found to need one
        changed = list(range(len(queues)))
        while True:
            for index in (index for index in changed if queues[index]):
                earlier = waits[queues[index][0]]
                missing = [other for other in earlier if self._ends[other] == math.inf]
                if missing:
                    blocked.setdefault(max(missing), []).append(index)
                else:
                    ready[index] = self._ready(_STREAM_ENGINES[index], earlier)
            if not ready:
                return self.order
            _, position, index = min(
                (held[i] if i in held else max(at, free[_STREAM_ENGINES[i]]), queues[i][0], i)
                for i, at in ready.items()
            )
            is_conv = _STREAM_ENGINES[index] == CONV
            if index in held:
                self._place_spacer(position, held.pop(index))
                changed = [index]
            elif is_conv and self._convs.hold_back(position, waits[position]):
                held[index], changed = max(ready[index], free[CONV] + self._ruler.token_cycles(CONV)), []
            else:
                self._place(queues[index].popleft(), ready.pop(index))
                changed = [index, *blocked.pop(position, ())]
                if is_conv:
                    held.clear()


def start_order(
    instructions: list[Instruction],
    operations: list[Operation],
    streams: list[int],
    waits: dict[int, list[int]],
    target: Target,
) -> list[int]:
    """Always start the instruction that can start first; on a tie, the one emitted first. An INIT may recur.

    Spacers are added to `instructions` and `waits`.
    """
    return _Sequencer(instructions, operations, waits, target).run(streams)
