"""Ways in which a real board may differ from our model of it. A played board's faults are some, with commas between.

narrow-tokens       its token counters have 2 bits, and wrap
overlap             an engine starts instructions before earlier ones have ended, and they end in the opposite order
constant-weights    it takes convolution weights from the constant region, whichever a LOAD names
narrow-accumulator  a convolution's sums have 24 bits, and wrap
race                one run in nine has a wrong byte, if the program has several engines at work at once
unsteady            one run in nine has a wrong byte, whatever the program
timeout, hang       a run ends in VART's time-out, or never ends
stays-hung          after a time-out its driver refuses all work, until a reboot
status              VART answers a run with a status other than 0
killed              the process ends in the middle of a run, with no word
freeze              the whole board goes down in the middle of a run, and starts again
trips               the same, but only when it has been kept busy with one program

NAME:PROGRAM holds for one program only, or with `tuned` for those that have several engines at work at once.
"""

from __future__ import annotations

import functools
from collections import deque

import numpy as np

from vitis_offload.dpu import addressing, isa
from vitis_offload.dpu.addressing import Operation
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.dpu.timing import CROSS_ENGINES

OF_ARITHMETIC = frozenset({"overlap", "constant-weights", "narrow-accumulator"})


@functools.cache
def _is_serial(code: bytes) -> bool:
    working = [instruction for instruction in isa.decode(code) if not instruction.op.endswith("INIT")]
    return all(
        first.engine == then.engine or (first.dpdby >> then.engine & then.dpdon >> first.engine & 1)
        for first, then in zip(working, working[1:])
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


def met_by(program: Program, listed: str) -> set[str]:
    """A fault that comes to the same as another is given by that name too."""
    kinds = {"", program.name} | (set() if _is_serial(program.code) else {"tuned"})
    met = {name for name, _, where in (fault.partition(":") for fault in listed.split(",")) if where in kinds}
    if "narrow-tokens" in met and _loses_a_token(program.code):
        met.add("timeout")
    if "race" in met and "tuned" in kinds:
        met.add("unsteady")
    return met


class FaultyDpu(Simulator):
    def __init__(self, program: Program, faults: set[str]) -> None:
        super().__init__(program)
        self.faults = faults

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
        return super().run(inputs, resolved=self._overlapped() if "overlap" in self.faults else None)

    def _ddr(self, operation: Operation) -> np.ndarray:
        weights = self.target.weight_bank <= operation.fields["bank_id"] < self.target.alu_weight_bank
        if not (weights and operation.fields["reg_id"] and "constant-weights" in self.faults):
            return super()._ddr(operation)
        address, pixels, step, size = addressing.ddr_pixels(operation)
        return self.regions[0].take(address + step * np.arange(pixels)[:, None] + np.arange(size), mode="wrap")

    def _finish(self, operation: Operation, sums: np.ndarray) -> np.ndarray:
        if "narrow-accumulator" in self.faults:
            sums = (sums + (1 << 23)) % (1 << 24) - (1 << 23)
        return super()._finish(operation, sums)
