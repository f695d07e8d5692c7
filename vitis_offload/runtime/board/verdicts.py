"""What a proof found, and what to make of one that never ended. c/src/board/verdicts.cpp reads and writes the same."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from vitis_offload.runtime.board import dpu_facts
from vitis_offload.runtime.board.records import Record

TUNED, SERIAL, REFUSED, OPEN = "tuned", "serial", "refused", "open"
LIGHT, FULL = "light", "full"  # the load: a run or a few on one core, or many on all cores at once
_POWER = (
    "A ZCU104's regulator trips under load until AMD's zynqmp_dpu_optimize.sh has raised its limit, so run that after "
    "each boot; on another board, check the power supply"
)
_UNDER_LOAD = "the board went down when all its cores were kept busy, which points to its power"
TRIPPED = f"it ran on one core, but {_UNDER_LOAD}. {_POWER}"
_UNFINISHED = "its last try never finished, so it may have hung the board"
_AFTER_A_RESTART = {
    (SERIAL, LIGHT): (
        "The board went down, or was restarted, during the first few runs of the proof. Check that the design in the "
        f"FPGA is the one that /etc/vart.conf names, and its clocks. Power is less likely. {_POWER}."
    ),
    (SERIAL, FULL): f"In the proof the bundle ran on one core, but {_UNDER_LOAD}. {_POWER}.",
    (TUNED, LIGHT): f"{_UNFINISHED}. Power is less likely, as only one core was at work. {_POWER}",
    (TUNED, FULL): TRIPPED,
}


class Verdict(NamedTuple):
    program: str = OPEN  # until the proof is done
    cores: int = 0
    clock_mhz: int = 0  # if the board tells
    reason: str = ""  # of a refusal; otherwise what speaks against the tuned program
    running: tuple[str, ...] = ()  # a marker's program, load and boot

    def __str__(self) -> str:
        return f"{' '.join([self.program, str(self.cores), str(self.clock_mhz), *self.running])}\n{self.reason}"

    @staticmethod
    def parse(text: str) -> Verdict:
        """A damaged one is as none."""
        head, _, reason = text.partition("\n")
        with contextlib.suppress(ValueError):
            program, cores, clock, *running = head.split()
            is_whole = not running or tuple(running[:2]) in _AFTER_A_RESTART
            if is_whole and program in (TUNED, SERIAL, REFUSED, OPEN) and 0 < int(cores) <= 64 and int(clock) >= 0:
                return Verdict(program, int(cores), int(clock), reason, tuple(running))
        return Verdict()


class Marker(NamedTuple):
    """Says on disk what is about to run, in case the board does not live to tell. An only program counts as serial."""

    record: Record
    known: Verdict
    program: str

    def put(self, load: str) -> bool:
        """Returns whether it will outlast a power cut."""
        return self.record.write(str(self.known._replace(running=(self.program, load, *dpu_facts.boot_id().split()))))


def _concluded(record: Record, left: Verdict, has_restarted: bool) -> Verdict:
    """Replaces a marker. Any end of a tuned try counts against it: who presses Ctrl-C may be looking at a hang."""
    (program, load, *_), verdict = left.running, left._replace(running=())
    if has_restarted:
        reason = _AFTER_A_RESTART[program, load]
        verdict = verdict._replace(program=OPEN if program == TUNED else REFUSED, reason=reason)
    elif program == TUNED:
        verdict = verdict._replace(reason=_UNFINISHED)
    if verdict.reason:
        record.write(str(verdict))
    else:
        record.forget()
    return verdict


def recalled(record: Record) -> Verdict:
    """Where boots cannot be told apart, a marker is taken to be from an earlier one."""
    left = Verdict.parse(record.read())
    return _concluded(record, left, left.running[2:] != (dpu_facts.boot_id(),)) if left.running else left


@contextlib.contextmanager
def stopping_tidily(record: Record) -> Iterator[None]:
    """An error or Ctrl-C leaves no marker, which a later reboot would make look like the board's fault."""
    try:
        yield
    except BaseException:
        if (left := Verdict.parse(record.read())).running:
            _concluded(record, left, has_restarted=False)
        raise
