"""A program's time on a ruler. An instruction starts when its engine is free and its tokens have come."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

from vitis_offload.dpu.isa import Instruction
from vitis_offload.dpu.ruler import Ruler
from vitis_offload.dpu.target import Target
from vitis_offload.errors import ProgramError

CROSS_ENGINES = [[[k for k in range(4) if mask >> k & 1 and k != own] for mask in range(16)] for own in range(4)]


class Engines:
    """When each engine, the memory channel and each group's read port is next free."""

    def __init__(self, ruler: Ruler) -> None:
        self.ruler, self.free, self._channel_free = ruler, [0.0] * 4, 0.0
        self.port_free = [0.0, 0.0]

    def run(
        self, instruction: Instruction, start: float, work: float, transfer: float, groups: tuple[int, ...] = ()
    ) -> float:
        """Instructions must come in the order in which they start. Returns when this one ends."""
        engine, issued = instruction.engine, start + self.ruler.issue(instruction.op)
        self.free[engine] = issued + work
        if transfer:
            self._channel_free = max(self._channel_free, issued) + transfer
            self.free[engine] = max(self.free[engine], self._channel_free)
        for group in groups if self.ruler.read_ports else ():
            self.port_free[group] = max(self.port_free[group], issued) + work / len(groups)
            self.free[engine] = max(self.free[engine], self.port_free[group])
        return self.free[engine]


def groups_read(instructions: list[Instruction], target: Target) -> list[tuple[int, ...]]:
    """For each instruction, the group of feature-map banks that holds each operand of its arithmetic."""
    result: list[tuple[int, ...]] = []
    operands: tuple[int, ...] = ()
    for instruction in instructions:
        op = instruction.op
        group = instruction.fields.get("bank_id_in", 0) // target.rows % 2
        if op == "ELEWINIT":
            operands += (group,)
        result.append(operands if op == "ELEW" else (group,) if op in ("CONV", "ALU") else ())
        if op == "ELEW":
            operands = ()
    return result


def costs(instructions: list[Instruction], target: Target, ruler: Ruler | None = None) -> list[tuple[float, float]]:
    """Each instruction's cycles of work, and of transfer."""
    ruler = ruler or target.ruler
    result: list[tuple[float, float]] = []
    conv_taps = 0
    alu_work = 0.0
    for instruction in instructions:
        op, f = instruction.op, instruction.fields
        work = transfer = 0.0
        if op in ("LOAD", "SAVE"):
            work = f["length"] * target.lines(f["channel"]) * (ruler.load_factor if op == "LOAD" else 1)
            step = f["jump_read" if op == "LOAD" else "jump_write"]
            transfer = ruler.transfer_cycles(f["length"], 1 if f.get("argmax") else f["channel"], step)
        elif op == "CONV":
            work = f["length"] * conv_taps * f["channel_group"]
        elif op == "CONVINIT":
            conv_taps = f["kernel_h"] * f["kernel_w"]
        elif op == "ALU":
            work = alu_work
        elif op == "ALUINIT":
            alu_work = ruler.alu_factor * f["length"] * f["kernel_h"] * f["kernel_w"] * f["channel_group"]
        elif op == "ELEW":
            work = f["length"] * f["channel_group"] * f["num"]
        result.append((work, transfer))
    return result


@dataclass
class Timeline:
    """When each instruction starts and ends, in cycles."""

    starts: list[float]
    ends: list[float]
    costs: list[tuple[float, float]]

    @property
    def cycles(self) -> int:
        return round(max(self.ends, default=0))


def timeline(instructions: list[Instruction], target: Target, ruler: Ruler | None = None) -> Timeline:
    """On the yardstick, unless another ruler is given."""
    ruler = ruler or target.ruler
    cost, groups = costs(instructions, target, ruler), groups_read(instructions, target)
    queues = [deque(i for i, ins in enumerate(instructions) if ins.engine == engine) for engine in range(4)]
    posted: list[list[deque[float]]] = [[deque() for _ in range(4)] for _ in range(4)]  # [to][from]
    starts, ends = [0.0] * len(instructions), [0.0] * len(instructions)
    engines = Engines(ruler)
    for _ in instructions:
        start, engine = math.inf, -1
        for candidate, queue in enumerate(queues):
            if queue and engines.free[candidate] < start:
                ready = engines.free[candidate]
                for sender in CROSS_ENGINES[candidate][instructions[queue[0]].dpdon]:
                    tokens = posted[candidate][sender]
                    ready = max(ready, tokens[0]) if tokens else math.inf
                if ready < start:
                    start, engine = ready, candidate
        if engine < 0:
            raise ProgramError("The program deadlocks: every engine waits for a token that is never posted.")
        index = queues[engine].popleft()
        starts[index], ends[index] = start, engines.run(instructions[index], start, *cost[index], groups[index])
        for sender in CROSS_ENGINES[engine][instructions[index].dpdon]:
            posted[engine][sender].popleft()
        for receiver in CROSS_ENGINES[engine][instructions[index].dpdby]:
            posted[receiver][engine].append(ends[index] + ruler.token_cycles(engine))
    return Timeline(starts, ends, cost)


def cycles_on_both(instructions: list[Instruction], target: Target) -> tuple[int, int]:
    """On the yardstick, and on the cautious ruler."""
    first, second = (timeline(instructions, target, ruler).cycles for ruler in target.rulers)
    return first, second
