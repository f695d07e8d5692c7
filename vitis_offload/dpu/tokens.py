"""The token checker: deadlocks, tokens left over, and races between engines.

There is one counter for each ordered pair of engines. Bit k of `dpdon` takes a token from engine k before the
instruction starts; bit k of `dpdby` sends one to engine k when it ends. An engine's counter to itself starts at one.
This model is inferred from AMD's programs: AMD's simulator ignores the tokens. It takes an engine's own token to keep
its instructions apart, which boards' logs put in doubt; docs/internals/proof.md lists what hangs on that.
"""

from __future__ import annotations

import random
from collections import deque

from vitis_offload.dpu import addressing, hazards
from vitis_offload.dpu.addressing import Operation
from vitis_offload.dpu.in_flight import CONVS_IN_FLIGHT, Footprint
from vitis_offload.dpu.isa import CONV, ENGINE_NAMES, Instruction
from vitis_offload.dpu.target import Target
from vitis_offload.dpu.timing import CROSS_ENGINES
from vitis_offload.errors import ProgramError

_BITS = [[k for k in range(4) if mask >> k & 1] for mask in range(16)]
_MOST_RACES_LISTED = 10


def _fresh_counters() -> list[list[int]]:
    return [[int(sender == receiver) for sender in range(4)] for receiver in range(4)]


def execution_order(instructions: list[Instruction], seed: int = 0) -> list[int]:
    """A random order that the tokens allow. Engines run in bursts, so that each gets as far ahead as it can."""
    generator = random.Random(seed)
    queues = [deque(i for i, ins in enumerate(instructions) if ins.engine == engine) for engine in range(4)]
    counters = _fresh_counters()
    order: list[int] = []
    while len(order) < len(instructions):
        before = len(order)
        for engine in generator.choices(range(4), k=2) + generator.sample(range(4), 4):
            queue, held = queues[engine], counters[engine]
            for _ in range(generator.choice((1, 4, 64, len(queue)))):
                if not queue or not all(held[k] for k in _BITS[instructions[queue[0]].dpdon]):
                    break
                instruction = instructions[queue[0]]
                order.append(queue.popleft())
                for sender in _BITS[instruction.dpdon]:
                    held[sender] -= 1
                for receiver in _BITS[instruction.dpdby]:
                    counters[receiver][engine] += 1
        if len(order) == before:
            stuck = min(queue[0] for queue in queues if queue)
            raise ProgramError(f"deadlock: instruction {stuck} ({instructions[stuck].op}) waits for a token forever")
    return order


def _counter_problems(instructions: list[Instruction], most_outstanding: int | None) -> list[str]:
    counters, peak = _fresh_counters(), 0
    for instruction in instructions:
        for sender in _BITS[instruction.dpdon]:
            counters[instruction.engine][sender] -= 1
        for receiver in _BITS[instruction.dpdby]:
            counters[receiver][instruction.engine] += 1
            peak = max(peak, counters[receiver][instruction.engine])
    problems = [
        f"tokens left over: the counter from {ENGINE_NAMES[sender]} to {ENGINE_NAMES[receiver]} ends at {count}"
        for receiver, row in enumerate(counters)
        for sender, count in enumerate(row)
        if count != (sender == receiver)
    ]
    if most_outstanding is not None and peak > most_outstanding:
        problems.append(f"{peak} tokens are outstanding on one counter, which is over {most_outstanding}")
    return problems


def _finished_before(instructions: list[Instruction]) -> list[list[int]]:
    """For each instruction, the last one of each engine that tokens from the others show to have ended as it starts."""
    known = [[-1] * 4 for _ in range(4)]
    posted: list[list[deque[list[int]]]] = [[deque() for _ in range(4)] for _ in range(4)]
    result: list[list[int]] = [[]] * len(instructions)
    for position in execution_order(instructions):
        instruction = instructions[position]
        engine = instruction.engine
        clock = known[engine][:]
        for sender in CROSS_ENGINES[engine][instruction.dpdon]:
            clock = list(map(max, clock, posted[engine][sender].popleft()))
        result[position] = known[engine] = clock
        clock = [*clock[:engine], position, *clock[engine + 1 :]]
        for receiver in CROSS_ENGINES[engine][instruction.dpdby]:
            posted[receiver][engine].append(clock)
    return result


def check_tokens(
    instructions: list[Instruction],
    target: Target,
    most_outstanding: int | None = None,
    operations: list[Operation] | None = None,
) -> list[str]:
    """Every problem found; an empty list means that any order the tokens allow computes what file order does."""
    if [i for i, instruction in enumerate(instructions) if instruction.op == "END"] != [len(instructions) - 1]:
        return ["the program does not have exactly one END, as its last instruction"]
    try:
        finished = _finished_before(instructions)
    except ProgramError as deadlock:
        return [str(deadlock)]
    problems = _counter_problems(instructions, most_outstanding)
    for position, earlier in hazards.conflicts(instructions, target, operations=operations):
        problems += [
            f"race: instruction {position} ({instructions[position].op}) may start before "
            f"instruction {other} ({instructions[other].op}) ends"
            for other in earlier
            if other > finished[position][instructions[other].engine]
        ]
        if len(problems) >= _MOST_RACES_LISTED:
            break
    return problems


def unordered_convs(
    instructions: list[Instruction], target: Target, operations: list[Operation] | None = None
) -> list[str]:
    """Each CONV that depends on one which may still be in flight. The tokens must be free of deadlocks."""
    finished, problems = _finished_before(instructions), []
    in_flight: deque[tuple[int, Footprint]] = deque(maxlen=CONVS_IN_FLIGHT)
    for operation in operations or addressing.resolve(instructions, target):
        if operation.op == "CONV":
            position, own = operation.position, Footprint.of(operation, target.bank_depth)
            problems += [
                f"instruction {position} (CONV) depends on instruction {other} (CONV), and no token orders them"
                for other, footprint in in_flight
                if other > finished[position][CONV] and own.depends_on(footprint)
            ]
            in_flight.append((position, own))
    return problems


def check_serial(tuned: list[Instruction], serial: list[Instruction], places: list[int | None]) -> list[str]:
    """`places` says where in the tuned program each instruction of the serial one is, if it is there."""
    problems = _counter_problems(serial, 1)
    working = [instruction for instruction in serial if not instruction.op.endswith("INIT")]
    for first, then in zip(working, working[1:]):
        if first.dpdby != then.dpdon or first.dpdby != 1 << first.engine | 1 << then.engine:
            problems.append(f"no single token passes from a {first.op} to the {then.op} after it")
    finished, last = _finished_before(tuned), [-1] * 4
    for instruction, place in zip(serial, places):
        if place is not None:
            is_next, last[instruction.engine] = place > last[instruction.engine], place
            if not is_next or instruction.fields != tuned[place].fields or any(map(int.__gt__, finished[place], last)):
                problems.append(f"instruction {place} is changed, or comes too early")
    return problems + ["it lacks some instructions"] * (len(places) - places.count(None) != len(tuned))
