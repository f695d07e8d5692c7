"""Ways in which a real DPU may differ from our model of it. STAND_IN_FAULT lists some, with commas between.

narrow-tokens       its token counters have 2 bits, and wrap
overlap             an engine starts instructions before earlier ones have ended, and they end in the opposite order
constant-weights    it takes convolution weights from the constant region, whichever a LOAD names
narrow-accumulator  a convolution's sums have 24 bits, and wrap
race                one run in ten has a wrong byte, if the program has several engines at work at once
unsteady            one run in ten has a wrong byte, whatever the program
timeout, hang       a run ends in VART's time-out, or never ends
freeze              the process ends in the middle of a run, with no word, as when the whole board goes down
stays-hung          after a time-out it runs nothing, until run/dpu-hung under OFFLOAD_SYSTEM_ROOT is removed

NAME:PROGRAM holds for one program only, or with `tuned` for those that have several engines at work at once.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections import deque
from pathlib import Path

import numpy as np

from vitis_offload.dpu import addressing, isa
from vitis_offload.dpu.addressing import Operation
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.dpu.timing import CROSS_ENGINES

_runs = itertools.count(1)


@functools.cache
def _is_serial(code: bytes) -> bool:
    working = [instruction for instruction in isa.decode(code) if not instruction.op.endswith("INIT")]
    return all(
        first.engine == then.engine or (first.dpdby >> then.engine & then.dpdon >> first.engine & 1)
        for first, then in zip(working, working[1:])
    )


def has(fault: str, program: Program) -> bool:
    listed = os.environ.get("STAND_IN_FAULT", "").split(",")
    return bool({fault, f"{fault}:{program.name}"} & set(listed)) or (
        f"{fault}:tuned" in listed and not _is_serial(program.code)
    )


@functools.cache
def _loses_a_token(code: bytes) -> bool:
    """Each engine in turn runs as far as it can."""
    instructions, tokens = isa.decode(code), [[0] * 4 for _ in range(4)]
    queues = [deque(instruction for instruction in instructions if instruction.engine == e) for e in range(4)]
    while any(queues):
        left = sum(map(len, queues))
        for engine, queue in enumerate(queues):
            while queue and all(tokens[engine][sender] for sender in CROSS_ENGINES[engine][queue[0].dpdon]):
                for sender in CROSS_ENGINES[engine][queue[0].dpdon]:
                    tokens[engine][sender] -= 1
                for receiver in CROSS_ENGINES[engine][queue.popleft().dpdby]:
                    tokens[receiver][engine] = (tokens[receiver][engine] + 1) % 4
        if left == sum(map(len, queues)):
            return True
    return False


def _hung_mark() -> Path:
    return Path(os.environ.get("OFFLOAD_SYSTEM_ROOT", "/nonexistent"), "run/dpu-hung")


def is_hung() -> bool:
    return _hung_mark().exists()


def times_out(program: Program) -> bool:
    if has("freeze", program):
        os._exit(137)
    stuck = has("timeout", program) or (has("narrow-tokens", program) and _loses_a_token(program.code))
    if stuck and has("stays-hung", program):
        _hung_mark().parent.mkdir(exist_ok=True)
        _hung_mark().touch()
    return stuck


def spoils_this_run(program: Program) -> bool:
    flaky = has("unsteady", program) or (has("race", program) and not _is_serial(program.code))
    return flaky and next(_runs) % 10 == 9


class FaultyDpu(Simulator):
    def _overlapped(self) -> list[Operation]:
        """Only a token to another engine waits for what its own engine has under way."""
        instructions, order = self.program.instructions, []
        under_way: list[list[Operation]] = [[] for _ in range(4)]
        for operation in addressing.resolve(instructions, self.target):
            engine, posts = instructions[operation.position].engine, instructions[operation.position].dpdby
            under_way[engine].insert(0, operation)
            if CROSS_ENGINES[engine][posts]:
                order += under_way[engine]
                under_way[engine] = []
        return order + [operation for left in under_way for operation in left]

    def run(self, inputs):
        return super().run(inputs, resolved=self._overlapped() if has("overlap", self.program) else None)

    def _ddr(self, operation: Operation) -> np.ndarray:
        weights = self.target.weight_bank <= operation.fields["bank_id"] < self.target.alu_weight_bank
        if not (weights and operation.fields["reg_id"] and has("constant-weights", self.program)):
            return super()._ddr(operation)
        address, pixels, step, size = addressing.ddr_pixels(operation)
        return self.regions[0].take(address + step * np.arange(pixels)[:, None] + np.arange(size), mode="wrap")

    def _finish(self, operation: Operation, sums: np.ndarray) -> np.ndarray:
        if has("narrow-accumulator", self.program):
            sums = (sums + (1 << 23)) % (1 << 24) - (1 << 23)
        return super()._finish(operation, sums)
