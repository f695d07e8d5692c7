"""The self-test's timing probes: for each constant in which the rulers differ, a program whose time hangs on it.

Each repeats a few instructions, on whatever the banks hold, and then copies its input to its output.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from vitis_offload.dpu import isa
from vitis_offload.dpu.isa import AluMode, Instruction
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.target import Target
from vitis_offload.graph.views import WORKSPACE

_SHORT_REPEATS, _LONG_REPEATS = 2000, 200  # enough to show in the time of a call, where there is no cycle counter
_LONG, _FAR_STEP = 512, 256  # pixels; and bytes between pixels that are runs of their own
_HALF_OF_WORKSPACE = _LONG * _FAR_STEP
# Each use has its own bank, so that no two engines meet, but in reading.
_COPIED, _LOADED, _READ, _WRITTEN = range(4)


class TimingProbe(NamedTuple):
    name: str
    tests: str
    repeats: int
    unit: Callable[[], list[Instruction]]
    in_turn: bool = False  # each instruction waits for the one before it
    alu_length: int = 1


def _load(length: int = 1, channel: int = 1, step: int | None = None) -> Instruction:
    return Instruction(
        "LOAD", bank_id=_LOADED, length=length, channel=channel, jump_read=step or channel, reg_id=WORKSPACE
    )


def _save(length: int = 1, channel: int = 1) -> Instruction:
    place = {"reg_id": WORKSPACE, "ddr_addr": _HALF_OF_WORKSPACE}
    return Instruction("SAVE", bank_id=_READ, length=length, channel=channel, jump_write=channel, **place)


def _conv(length: int = 1) -> Instruction:
    return Instruction("CONV", length=length, bank_id_in=_READ, bank_id_out=_WRITTEN, bank_addr_out=_LONG)


def _alu() -> Instruction:
    return Instruction("ALU", bank_id_in=_READ, bank_id_out=_WRITTEN)


def _elew() -> list[Instruction]:
    return [Instruction("ELEWINIT", bank_id_in=_READ, jump_read=1), Instruction("ELEW", bank_id_out=_WRITTEN)]


def timing_probes(target: Target) -> list[TimingProbe]:
    short, long, line = _SHORT_REPEATS, _LONG_REPEATS, target.channels
    return [
        TimingProbe("time_empty", "what every run costs", 0, list),
        TimingProbe("time_conv", "fixed cycles: a CONV of one pixel", short, lambda: [_conv()]),
        TimingProbe("time_alu", "fixed cycles: an ALU of one pixel", short, lambda: [_alu()]),
        TimingProbe("time_elew", "fixed cycles: an ELEW of one pixel, with its INIT", short // 2, _elew),
        TimingProbe("time_init", "fixed cycles: a CONVINIT", short, lambda: [Instruction("CONVINIT")]),
        TimingProbe("time_load", "fixed cycles: a LOAD of one byte", short, lambda: [_load()]),
        TimingProbe("time_save", "fixed cycles: a SAVE of one byte", short, lambda: [_save()]),
        TimingProbe(
            "time_transfer_token", "tokens: a LOAD and a SAVE in turn", short // 2, lambda: [_load(), _save()], True
        ),
        TimingProbe(
            "time_compute_token", "tokens: a CONV and an ALU in turn", short // 2, lambda: [_conv(), _alu()], True
        ),
        TimingProbe("time_load_work", f"LOAD's factor: {_LONG} pixels of one byte", long, lambda: [_load(_LONG)]),
        TimingProbe("time_alu_work", f"ALU's factor: {_LONG} pixels", long, lambda: [_alu()], alu_length=_LONG),
        TimingProbe(
            "time_read_port",
            f"read ports: a CONV and an ALU at once on one bank, {_LONG} pixels each",
            long,
            lambda: [_conv(_LONG), _alu()],
            alu_length=_LONG,
        ),
        TimingProbe(
            "time_memory_runs",
            f"memory channel: a LOAD of {_LONG} scattered lines",
            long,
            lambda: [_load(_LONG, line, _FAR_STEP)],
        ),
        TimingProbe(
            "time_memory_stream",
            f"memory channel: a LOAD and a SAVE at once, {_LONG} lines each",
            long,
            lambda: [_load(_LONG, line), _save(_LONG, line)],
        ),
    ]


def link(first: Instruction, then: Instruction) -> None:
    if first.engine != then.engine:
        first.dpdby |= 1 << then.engine
        then.dpdon |= 1 << first.engine


def probe_program(probe: TimingProbe, copy: Program) -> Program:
    """`copy` is a program whose input and output are one line each. It lends its ports and regions."""
    (source,), (result,), line = copy.inputs, copy.outputs, copy.target.channels
    inits = [Instruction("CONVINIT"), Instruction("ALUINIT", exec_mode=AluMode.MAX, length=probe.alu_length)]
    body = [instruction for _ in range(probe.repeats) for instruction in probe.unit()]
    if probe.in_turn:
        for first, then in itertools.pairwise(body):
            link(first, then)
    # The last SAVE waits for one more instruction of every other engine, so that END finds them all idle.
    load = Instruction("LOAD", bank_id=_COPIED, channel=line, reg_id=source.region, ddr_addr=source.address)
    save = Instruction("SAVE", bank_id=_COPIED, channel=line, reg_id=result.region, ddr_addr=result.address)
    load.fields["jump_read"] = save.fields["jump_write"] = line
    closing = [_conv(), _alu(), load]
    for instruction in closing:
        link(instruction, save)
    code = isa.encode([*inits, *body, *closing, save, Instruction("END")])
    return replace(copy, code=code, region_sizes={**copy.region_sizes, WORKSPACE: 2 * _HALF_OF_WORKSPACE})
