"""The played DPU. Like a real one, it is given only machine code and the DDR that its registers point to."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence

from played import faults
from vitis_offload.dpu import addressing, timing
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.target import Target
from vitis_offload.graph.views import CONSTANTS, INPUTS, OUTPUTS

_COUNTED_ENGINES = (0, 2, 1, 3)  # in the order of their registers: load, conv, save, misc
_MOST_ANSWERS = 512
_answers: dict[tuple, bytes] = {}  # a proof repeats two runs many times


def identity(code: bytes, constants: bytes) -> bytes:
    return hashlib.sha256(code + constants.rstrip(b"\0")).digest()


def program_of(code: bytes, regions: Sequence[bytes], fingerprint: int, names: dict[bytes, str]) -> Program:
    """Its inputs count among its constants. Its workspace and outputs start as the simulator's noise."""
    name, sizes = names.get(identity(code, regions[CONSTANTS]), "?"), dict(enumerate(map(len, regions)))
    return Program(name, Target(fingerprint), code, sizes, {key: regions[key] for key in (CONSTANTS, INPUTS)}, [], [])


def outputs(program: Program, met: set[str]) -> bytes:
    """The whole of their region."""
    key = (identity(program.code, b"".join(program.constants.values())), *sorted(met & faults.OF_ARITHMETIC))
    if (answer := _answers.get(key)) is None:
        dpu = faults.FaultyDpu(program, met)
        dpu.run({})
        if len(_answers) > _MOST_ANSWERS:
            _answers.clear()
        answer = _answers[key] = dpu.regions[OUTPUTS][: program.region_sizes[OUTPUTS]].tobytes()
    return answer


def an_output_byte(program: Program) -> int:
    """In their region, which has margins too: the middle one of the pixels' first bytes."""
    operations = addressing.resolve(program.instructions, program.target)
    saves = [addressing.ddr_pixels(x) for x in operations if x.op == "SAVE" and x.fields["reg_id"] == OUTPUTS]
    places = sorted(address + step * pixel for address, pixels, step, _ in saves for pixel in range(pixels))
    return places[len(places) // 2]


@functools.lru_cache
def counters(code: bytes, fingerprint: int, ruler: str, is_stuck: bool) -> list[int]:
    """A stuck DPU is inside its first instruction that computes, with all that comes before it done."""
    target = Target(fingerprint)
    instructions = Program("", target, code, {}, {}, [], []).instructions
    working = (place for place, x in enumerate(instructions) if x.op in ("CONV", "ALU", "ELEW", "END"))
    ended = next(working) if is_stuck else len(instructions)
    engines = [instruction.engine for instruction in instructions]
    counts = [engines[:last].count(engine) for engine in _COUNTED_ENGINES for last in (ended + 1, ended)]
    cycles = sum(timing.timeline(instructions, target, x).cycles for x in target.rulers if x.name == ruler)
    return [*counts, cycles % 2**32, cycles >> 32]
