"""Lets the engines run side by side: orders the instructions by when they can start, then derives the tokens.

File order matters on hardware, which fetches instructions in that order into queues of unknown depth. Writing them in
the order in which they start keeps every queue short.
"""

from __future__ import annotations

import math
from collections import deque

from vitis_offload.dpu import hazards, timing
from vitis_offload.dpu.isa import LOAD, MAX_OUTSTANDING_TOKENS, Instruction
from vitis_offload.dpu.target import Target

# Parameter loads queue apart from feature-map loads, so that neither holds the other up.
_PARAMETERS = 4


def _start_order(
    instructions: list[Instruction], queue_of: list[int], waits: dict[int, list[int]], target: Target
) -> list[int]:
    """Replay the ruler, always starting the instruction that can start first; on a tie, the one emitted first."""
    costs = timing.costs(instructions, target)
    queues = [deque(i for i, queue in enumerate(queue_of) if queue == wanted) for wanted in range(_PARAMETERS + 1)]
    ends = [math.inf] * len(instructions)
    ready = [math.inf] * len(queues)  # when what each queue's head waits for has ended
    engines = timing.Engines(target.ruler)
    held: list[list[int]] = [[] for _ in engines.free]  # INITs are written just before what they set up
    order: list[int] = []
    for _ in instructions:
        first = (math.inf, 0, 0)
        for index, queue in enumerate(queues):
            if queue:
                if ready[index] == math.inf:
                    ready[index] = max([ends[other] for other in waits.get(queue[0], ())], default=0.0)
                first = min(first, (max(ready[index], engines.free[index % _PARAMETERS]), queue[0], index))
        start, position, index = first
        queues[index].popleft()
        engine = index % _PARAMETERS
        ends[position], ready[index] = engines.run(instructions[position], start, *costs[position]), math.inf
        held[engine].append(position)
        if position in waits:
            order += held[engine]
            held[engine] = []
    return order


def _needed_tokens(instructions: list[Instruction], waits: list[list[int]]) -> dict[tuple[int, int], list[list[int]]]:
    """For each (sender, receiver), its [posting, waiting] pairs. A wait that others already imply gets no token."""
    pairs: dict[tuple[int, int], list[list[int]]] = {}
    known = [[-1] * 4 for _ in range(4)]
    clocks: list[list[int]] = []
    for position, instruction in enumerate(instructions):
        engine = instruction.engine
        clock = known[engine][:]
        clock[engine] = position
        for other in sorted(waits[position], reverse=True):
            sender = instructions[other].engine
            if other > clock[sender]:
                pairs.setdefault((sender, engine), []).append([other, position])
                clock = list(map(max, clock, clocks[other]))
        known[engine] = clock
        clocks.append(clock)
    return pairs


def _within_counter(pairs: list[list[int]]) -> list[list[int]]:
    """Where too many tokens would be outstanding, the newest waiter takes the later token instead.

    That is only stricter.
    """
    kept: list[list[int]] = []
    for post, wait in pairs:
        if len(kept) >= MAX_OUTSTANDING_TOKENS and post < kept[-MAX_OUTSTANDING_TOKENS][1]:
            kept[-1][0] = post
        else:
            kept.append([post, wait])
    return kept


def synchronize(instructions: list[Instruction], target: Target) -> list[int]:
    """Set the instructions' tokens, and return the order in which they must be written."""
    queue_of = [
        _PARAMETERS if ins.engine == LOAD and ins.fields["bank_id"] >= target.weight_bank else ins.engine
        for ins in instructions
    ]
    waits = {
        position: [other for other in earlier if other >= 0]
        for position, earlier in hazards.conflicts(instructions, target, queue_of, strict=True)
    }
    order = _start_order(instructions, queue_of, waits, target)
    moved_to = {old: new for new, old in enumerate(order)}
    ordered = [instructions[old] for old in order]
    moved_waits = [[moved_to[other] for other in waits.get(old, ())] for old in order]
    for (sender, receiver), pairs in _needed_tokens(ordered, moved_waits).items():
        for post, wait in _within_counter(pairs):
            ordered[post].dpdby |= 1 << receiver
            ordered[wait].dpdon |= 1 << sender
    return order
