"""Self-test programs for what the tuned programs rely on, and no tiny layer graph is sure to show."""

from __future__ import annotations

import itertools
from dataclasses import replace

from vitis_offload.dpu import isa
from vitis_offload.dpu.isa import MAX_OUTSTANDING_TOKENS, AluMode, Instruction
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.target import Target
from vitis_offload.selftest.timing_probes import link

PIXELS = 256
_LAST = PIXELS - 1
_GIVEN, _MIDDLE, _RESULT = range(3)  # banks
_CONV_SHIFT = 8  # so that sums of noise seldom saturate


def _long_copy(source: int, destination: int) -> list[Instruction]:
    init = Instruction("ALUINIT", exec_mode=AluMode.MAX, length=PIXELS)
    return [init, Instruction("ALU", bank_id_in=source, bank_id_out=destination)]


def _short_copy(source: int, source_line: int, destination: int, line: int) -> list[Instruction]:
    init = Instruction("ELEWINIT", bank_id_in=source, bank_addr_in=source_line, jump_read=1)
    return [init, Instruction("ELEW", bank_id_out=destination, bank_addr_out=line)]


def _conv(source: int, source_line: int, destination: int, pixels: int) -> list[Instruction]:
    """Its weights are the input's first lines, and its bias the first."""
    init = Instruction("CONVINIT", shift_cut=_CONV_SHIFT)
    places = {"bank_id_in": source, "bank_addr_in": source_line, "bank_id_out": destination}
    return [init, Instruction("CONV", length=pixels, **places)]


def _transfer(op: str, bank: int, target: Target, pixels: int = PIXELS, line: int = 0, pixel: int = 0) -> Instruction:
    """Its DDR address counts from the input's start, or the output's."""
    size = target.channels
    step = {"jump_read" if op == "LOAD" else "jump_write": size}
    return Instruction(op, bank_id=bank, bank_addr=line, length=pixels, channel=size, ddr_addr=pixel * size, **step)


def neighbours(target: Target) -> dict[str, tuple[str, list[Instruction]]]:
    """The dependences on one engine that AMD's programs never have.

    In each, a long instruction is followed by a short one at its last pixel, which would overtake it if it could.
    """

    def load(bank: int) -> Instruction:
        return _transfer("LOAD", bank, target)

    def around(*work: Instruction) -> list[Instruction]:
        return [load(_GIVEN), load(_RESULT), *work, _transfer("SAVE", _RESULT, target)]

    parameter_banks = [*range(target.weight_bank, target.alu_weight_bank), target.bias_bank]
    parameters = [_transfer("LOAD", bank, target, 1, pixel=at) for at, bank in enumerate(parameter_banks)]
    # With no INIT between them, as where one CONV follows another most closely.
    convs = [*_conv(_GIVEN, 0, _MIDDLE, PIXELS), _conv(_MIDDLE, _LAST, _RESULT, 1)[1]]
    return {
        "conv_read_after_write": (
            "a CONV reads what the CONV just before it writes, with no token between (no tuned program does)",
            [*parameters, load(_MIDDLE), *around(*convs)],
        ),
        "misc_read_after_write": (
            "an ELEW reads what the ALU just before it writes",
            around(*_long_copy(_GIVEN, _MIDDLE), *_short_copy(_MIDDLE, _LAST, _RESULT, 0)),
        ),
        "misc_write_after_read": (
            "an ELEW overwrites what the ALU just before it reads",
            around(*_long_copy(_GIVEN, _RESULT), *_short_copy(_GIVEN, 0, _GIVEN, _LAST)),
        ),
        "misc_write_after_write": (
            "an ELEW overwrites what the ALU just before it writes",
            around(*_long_copy(_GIVEN, _RESULT), *_short_copy(_GIVEN, 0, _RESULT, _LAST)),
        ),
        "load_write_after_write": (
            "a LOAD overwrites a line of the LOAD just before it",
            [load(_GIVEN), _transfer("LOAD", _GIVEN, target, 1, line=_LAST), _transfer("SAVE", _GIVEN, target)],
        ),
        "save_write_after_write": (
            "a SAVE overwrites bytes of the SAVE just before it",
            [load(_GIVEN), _transfer("SAVE", _GIVEN, target), _transfer("SAVE", _GIVEN, target, 1, pixel=_LAST)],
        ),
    }


def many_tokens(target: Target) -> list[Instruction]:
    """Each SAVE takes the token of one LOAD, but the first also waits, by way of the misc engine, for the last."""
    size = PIXELS // MAX_OUTSTANDING_TOKENS
    parts = [(start, size) for start in range(0, size * (MAX_OUTSTANDING_TOKENS - 1), size)]
    parts.append((sum(parts[-1]), PIXELS - sum(parts[-1])))
    loads, saves = ([_transfer(op, _GIVEN, target, n, at, at) for at, n in parts] for op in ("LOAD", "SAVE"))
    for load, save in zip(loads, saves):
        link(load, save)
    return [*loads, *_short_copy(_GIVEN, 0, _MIDDLE, 0), *saves]


def program(body: list[Instruction], copy: Program) -> Program:
    """`copy` lends its ports and regions. Each engine waits for the one before it."""
    working = [instruction for instruction in body if not instruction.op.endswith("INIT")]
    for instruction in working:
        if port := {"LOAD": copy.inputs[0], "SAVE": copy.outputs[0]}.get(instruction.op):
            instruction.fields |= {"reg_id": port.region, "ddr_addr": port.address + instruction.fields["ddr_addr"]}
    for first, then in itertools.pairwise(working):
        link(first, then)
    return replace(copy, code=isa.encode([*body, Instruction("END")]))
