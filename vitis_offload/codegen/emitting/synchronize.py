"""Lets the engines run side by side: finds the hazards, orders the instructions, then derives the tokens."""

from __future__ import annotations

from vitis_offload.codegen.emitting.ordering import start_order
from vitis_offload.dpu import addressing, hazards
from vitis_offload.dpu.isa import MAX_OUTSTANDING_TOKENS, Instruction
from vitis_offload.dpu.target import Target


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


def synchronize(instructions: list[Instruction], streams: list[int], target: Target) -> list[int]:
    """Set the instructions' tokens, and return the order in which they must be written. Spacers join their end."""
    operations = list(addressing.resolve(instructions, target))
    waits = dict(hazards.conflicts(instructions, target, streams, strict=True, operations=operations))
    order = start_order(instructions, operations, streams, waits, target)
    moved_to = {old: new for new, old in enumerate(order)}
    ordered = [instructions[old] for old in order]
    moved_waits = [[moved_to[other] for other in waits.get(old, ())] for old in order]
    for (sender, receiver), pairs in _needed_tokens(ordered, moved_waits).items():
        for post, wait in _within_counter(pairs):
            ordered[post].dpdby |= 1 << receiver
            ordered[wait].dpdon |= 1 << sender
    return order
