"""The cycle yardstick. It is a fixed ruler for comparing programs, and every figure from it is an estimate.

Each engine runs its instructions in order. One starts when its engine is free and its tokens have been posted, and
lasts 8 cycles plus its work. LOAD and SAVE also queue for one memory channel. docs/performance.md has the rules.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

from vitis_offload.dpu.isa import Instruction
from vitis_offload.dpu.target import Target
from vitis_offload.errors import ProgramError

ISSUE_CYCLES = 8
BYTES_PER_CYCLE = 18
SHORTEST_RUN = 64
ALU_FACTOR = 1.5
CROSS_ENGINES = [[[k for k in range(4) if mask >> k & 1 and k != own] for mask in range(16)] for own in range(4)]


def transfer_cycles(length: float, channel: int, step: int) -> float:
    """How long a LOAD or SAVE holds the memory channel."""
    if step <= channel:
        return max(SHORTEST_RUN, (length - 1) * step + channel) / BYTES_PER_CYCLE
    return length * max(SHORTEST_RUN, channel) / BYTES_PER_CYCLE


def costs(instructions: list[Instruction], target: Target) -> list[tuple[float, float]]:
    """Each instruction's cycles of work, and of transfer."""
    result: list[tuple[float, float]] = []
    conv_taps = 0
    alu_work = 0.0
    for instruction in instructions:
        op, f = instruction.op, instruction.fields
        work = transfer = 0.0
        if op in ("LOAD", "SAVE"):
            work = f["length"] * target.lines(f["channel"])
            step = f["jump_read" if op == "LOAD" else "jump_write"]
            transfer = transfer_cycles(f["length"], 1 if f.get("argmax") else f["channel"], step)
        elif op == "CONV":
            work = f["length"] * conv_taps * f["channel_group"]
        elif op == "CONVINIT":
            conv_taps = f["kernel_h"] * f["kernel_w"]
        elif op == "ALU":
            work = alu_work
        elif op == "ALUINIT":
            alu_work = ALU_FACTOR * f["length"] * f["kernel_h"] * f["kernel_w"] * f["channel_group"]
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


def timeline(instructions: list[Instruction], target: Target) -> Timeline:
    cost = costs(instructions, target)
    queues = [deque(i for i, ins in enumerate(instructions) if ins.engine == engine) for engine in range(4)]
    posted: list[list[deque[float]]] = [[deque() for _ in range(4)] for _ in range(4)]  # [to][from]
    starts, ends = [0.0] * len(instructions), [0.0] * len(instructions)
    free = [0.0] * 4
    channel_free = 0.0
    for _ in instructions:
        start, engine = math.inf, -1
        for candidate, queue in enumerate(queues):
            if queue and free[candidate] < start:
                ready = free[candidate]
                for sender in CROSS_ENGINES[candidate][instructions[queue[0]].dpdon]:
                    tokens = posted[candidate][sender]
                    ready = max(ready, tokens[0]) if tokens else math.inf
                if ready < start:
                    start, engine = ready, candidate
        if engine < 0:
            raise ProgramError("The program deadlocks: every engine waits for a token that is never posted.")
        index = queues[engine].popleft()
        work, transfer = cost[index]
        end = start + ISSUE_CYCLES + work
        if transfer:
            channel_free = max(channel_free, start + ISSUE_CYCLES) + transfer
            end = max(end, channel_free)
        starts[index], ends[index], free[engine] = start, end, end
        for sender in CROSS_ENGINES[engine][instructions[index].dpdon]:
            posted[engine][sender].popleft()
        for receiver in CROSS_ENGINES[engine][instructions[index].dpdby]:
            posted[receiver][engine].append(end)
    return Timeline(starts, ends, cost)
