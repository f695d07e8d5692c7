"""The serial form of a program: its instructions, ordered so as to ask the least of the hardware.

One engine works at a time, and one token passes from it to the next. No instruction depends on another of its own
engine unless the token has been to another engine between the two, so an engine may overlap its instructions freely.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

import numpy as np

from vitis_offload.dpu import addressing
from vitis_offload.dpu.addressing import Operation
from vitis_offload.dpu.in_flight import Footprint, meet
from vitis_offload.dpu.isa import CONV, LOAD, MISC, SAVE, Instruction
from vitis_offload.dpu.target import Target
from vitis_offload.dpu.timing import CROSS_ENGINES
from vitis_offload.graph.views import WORKSPACE


def _same_bytes(a: Operation, b: Operation) -> bool:
    """Whether two SAVEs meet in DDR."""
    (first, pixels, step, size), (second, others, other_step, other_size) = map(addressing.ddr_pixels, (a, b))
    if first + pixels * step + size <= second or second + others * other_step + other_size <= first:
        return False
    starts, other_starts = first + step * np.arange(pixels), second + other_step * np.arange(others)
    reached = np.searchsorted(other_starts, starts + size) > np.searchsorted(other_starts + other_size, starts, "right")
    return a.fields["reg_id"] == b.fields["reg_id"] and bool(reached.any())


class _Turn:
    """What an engine has done since the token came to it, all of which may still be under way."""

    _MOST_SAVES = 32  # each is compared with all before it

    def __init__(self, target: Target) -> None:
        self._depth = target.bank_depth
        self._written: dict[int, int] = {}  # from a bit for each of some banks to a bit for each of their lines
        self._used: dict[int, int] = {}
        self._saves: list[Operation] = []

    def admits(self, operation: Operation) -> bool:
        """Adds it, unless it depends on the rest."""
        if operation.op == "SAVE":
            if len(self._saves) == self._MOST_SAVES or any(_same_bytes(operation, other) for other in self._saves):
                return False
            self._saves.append(operation)
            return True
        read, written = Footprint.of(operation, self._depth)
        if meet(read, self._written.items()) or meet(written, self._used.items()):
            return False
        for added, taken in ((written, self._written), (read + written, self._used)):
            for banks, lines in added:
                taken[banks] = taken.get(banks, 0) | lines
        return True


def _spacers(engine: int, target: Target) -> list[Instruction]:
    """Work for the token where no other engine has any: a line goes into the workspace's margin, and maybe back."""
    line = {"channel": target.channels, "reg_id": WORKSPACE}
    save, load = (
        Instruction("SAVE", jump_write=target.channels, **line),
        Instruction("LOAD", jump_read=target.channels, **line),
    )
    return [save, load] if engine == SAVE else [save]


class _Merger:
    """Merges the four engines' queues, each in its own order, as the given tokens allow."""

    def __init__(self, instructions: list[Instruction], target: Target) -> None:
        self._instructions, self._target = instructions, target
        self._queues: list[deque[Operation]] = [deque() for _ in range(4)]
        self._inits: list[deque[int]] = [deque() for _ in range(4)]
        for operation in addressing.resolve(instructions, target):
            self._queues[instructions[operation.position].engine].append(operation)
        for position, instruction in enumerate(instructions):
            if instruction.op.endswith("INIT"):
                self._inits[instruction.engine].append(position)
        self._tokens = [[0] * 4 for _ in range(4)]  # [to][from]
        self._turn, self._last = _Turn(target), Instruction("END")  # as yet, none
        self._merged: list[tuple[Instruction, int | None]] = []

    def _append(self, instruction: Instruction, position: int | None) -> None:
        if self._last.op != "END" and instruction.engine != self._last.engine:
            self._last.dpdby |= 1 << instruction.engine
            instruction.dpdon |= 1 << self._last.engine
        self._merged.append((instruction, position))
        self._last = instruction

    def _awaited(self, engine: int) -> int | None:
        """An engine whose token this one's next instruction lacks."""
        senders = CROSS_ENGINES[engine][self._instructions[self._queues[engine][0].position].dpdon]
        return next((sender for sender in senders if not self._tokens[engine][sender]), None)

    def _is_ready(self, engine: int) -> bool:
        return bool(self._queues[engine]) and self._awaited(engine) is None

    def _oldest(self, engines: Iterable[int]) -> int:
        """The one whose next instruction is first in the given order."""
        return min((self._queues[engine][0].position, engine) for engine in engines if self._queues[engine])[1]

    def _take(self, engine: int) -> bool:
        """The engine's next instruction, unless the token must first leave the engine."""
        if engine != self._last.engine:
            self._turn = _Turn(self._target)
        if not self._turn.admits(self._queues[engine][0]):
            return False
        position, inits = self._queues[engine].popleft().position, self._inits[engine]
        while inits and inits[0] < position:
            init = self._instructions[inits[0]]
            self._merged.append((Instruction(init.op, **init.fields), inits.popleft()))
        given = self._instructions[position]
        self._append(Instruction(given.op, **given.fields), position)
        for sender in CROSS_ENGINES[engine][given.dpdon]:
            self._tokens[engine][sender] -= 1
        for receiver in CROSS_ENGINES[engine][given.dpdby]:
            self._tokens[receiver][engine] += 1
        return True

    def _leave(self, engine: int) -> None:
        """One instruction is enough, and the rest may serve for the next time."""
        other = next((other for other in (CONV, MISC, SAVE, LOAD) if other != engine and self._is_ready(other)), None)
        if other is not None:
            self._take(other)
            return
        for spacer in _spacers(engine, self._target):
            self._append(spacer, None)

    def run(self) -> list[tuple[Instruction, int | None]]:
        while any(self._queues):
            engine = self._oldest(range(4))
            while self._is_ready(engine):
                if not self._take(engine):
                    self._leave(engine)
                elif engine == CONV and self._is_ready(MISC) and self._oldest((CONV, MISC)) == MISC:
                    break  # the misc engine needs the most spacers, and CONVs are the cheapest
        if self._last.engine != SAVE:  # END is the save engine's, and must find the others idle
            self._append(_spacers(self._last.engine, self._target)[0], None)
        return [*self._merged, (Instruction("END"), len(self._instructions) - 1)]


def serial_form(instructions: list[Instruction], target: Target) -> tuple[list[Instruction], list[int | None]]:
    """From a program whose tokens are right. With it comes where each instruction was; a spacer was nowhere."""
    merged = _Merger(instructions, target).run()
    return [instruction for instruction, _ in merged], [position for _, position in merged]
