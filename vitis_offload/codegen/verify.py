"""No program leaves the compiler unchecked."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from vitis_offload.dpu import addressing
from vitis_offload.dpu.isa import MAX_OUTSTANDING_TOKENS, Instruction
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.dpu.tokens import check_serial, check_tokens, unordered_convs
from vitis_offload.errors import VerificationError

_ADVICE = "This is a fault in the compiler. Please report it; --schedule safe may avoid it."


def verify(
    program: Program,
    inputs: Mapping[str, np.ndarray],
    expected: Mapping[str, np.ndarray],
    progress: Callable[[float], None] | None = None,
    ours: bool = True,
) -> None:
    """Check the tokens, then run the decoded machine code, engines in a random order, against the expected bytes."""
    advice = _ADVICE if ours else "Use --compiler native."
    operations = list(addressing.resolve(program.instructions, program.target))
    problems = check_tokens(program.instructions, program.target, MAX_OUTSTANDING_TOKENS if ours else None, operations)
    if ours and not problems:
        problems = unordered_convs(program.instructions, program.target, operations)
    if problems:
        raise VerificationError(f"The tokens of {program.name} are wrong: {problems[0]}. {advice}")
    actual = Simulator(program).run(inputs, shuffle=0, progress=progress, resolved=operations)
    for name, wanted in expected.items():
        wrong = np.count_nonzero(actual[name].ravel() != wanted.ravel())
        if wrong:
            raise VerificationError(
                f"On the simulator, {wrong} of {wanted.size} bytes of {name!r} in {program.name} are wrong. {advice}"
            )


def verify_serial(tuned: Program, serial: list[Instruction], places: list[int | None]) -> None:
    """It needs no run, if its tokens force an order that the verified program's allow."""
    if problems := check_serial(tuned.instructions, serial, places):
        raise VerificationError(f"The serial form of {tuned.name} is wrong: {problems[0]}. {_ADVICE}")
