"""Orders the instructions by when they can start, so that no engine waits while it has other work to do.

File order matters on hardware, which fetches instructions in that order into queues of unknown depth. Writing them in
the order in which they start keeps every queue short.
"""

from __future__ import annotations

import math
from collections import deque

from vitis_offload.dpu import timing
from vitis_offload.dpu.isa import CONV, LOAD, MISC, SAVE, Instruction
from vitis_offload.dpu.ruler import Ruler
from vitis_offload.dpu.target import Target

# Instructions of one stream keep their order; an engine takes turns among its streams. Parameters load apart from
# feature maps, and each stage of a task has a stream, so that it can start its next rows while a later stage waits.
_STAGES = 8
PARAMETER_STREAM = 2
_STREAM_ENGINES = (LOAD, SAVE, LOAD, *[CONV, MISC] * _STAGES)


def stream(engine: int, stage: int) -> int:
    return engine if engine in (LOAD, SAVE) else engine + 1 + 2 * (stage % _STAGES)


def _ordering_ruler(target: Target) -> Ruler:
    """The yardstick, whose memory and ALU are the slower, with the cautious ruler's late tokens.

    The conv engine is what binds, and an order that keeps it busy here does so on both.
    """
    cautious = target.cautious_ruler
    return target.ruler._replace(
        transfer_token_cycles=cautious.transfer_token_cycles, compute_token_cycles=cautious.compute_token_cycles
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


class _Sequencer:
    def __init__(self, instructions: list[Instruction], streams: list[int], target: Target) -> None:
        self.instructions, self.order = instructions, list[int]()
        self._ruler = _ordering_ruler(target)
        self._costs, self._engines = timing.costs(instructions, target, self._ruler), timing.Engines(self._ruler)
        self._setups = _setups(instructions)
        self._in_force: dict[str, dict[str, int]] = {}
        self._ends = [math.inf] * len(instructions)
        self._queues: list[deque[int]] = [deque() for _ in _STREAM_ENGINES]
        for position in self._setups:
            self._queues[streams[position]].append(position)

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
        self._ends[position] = self._engines.run(instruction, start, *self._costs[position])
        self.order.append(position)

    def run(self, waits: dict[int, list[int]]) -> list[int]:
        free, queues = self._engines.free, self._queues
        ready: dict[int, float] = {}  # for each stream whose head has nothing unplaced to wait for
        blocked: dict[int, list[int]] = {}  # the other streams, by an instruction that they wait for
        changed = list(range(len(queues)))
        for _ in self._setups:
            for index in (index for index in changed if queues[index]):
                earlier = waits[queues[index][0]]
                missing = [other for other in earlier if self._ends[other] == math.inf]
                if missing:
                    blocked.setdefault(max(missing), []).append(index)
                else:
                    ready[index] = self._ready(_STREAM_ENGINES[index], earlier)
            _, position, index = min((max(at, free[_STREAM_ENGINES[i]]), queues[i][0], i) for i, at in ready.items())
            self._place(queues[index].popleft(), ready.pop(index))
            changed = [index, *blocked.pop(position, ())]
        return self.order


def start_order(
    instructions: list[Instruction], streams: list[int], waits: dict[int, list[int]], target: Target
) -> list[int]:
    """Always start the instruction that can start first; on a tie, the one emitted first. An INIT may recur."""
    return _Sequencer(instructions, streams, target).run(waits)
