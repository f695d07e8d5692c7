"""Runs a self-test bundle, each tiny program in a process of its own.

A hang takes the DPU with it, and perhaps the board. So the results are saved as they come, and after a reboot the test
goes on from the program after the one that hung.
"""

from __future__ import annotations

import json
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

from vitis_offload.bundle.manifest import SubgraphSpec
from vitis_offload.errors import DeviceError, OffloadError
from vitis_offload.measure.check import first_difference
from vitis_offload.runtime import machine
from vitis_offload.runtime.board import dpu_facts, records, stalls, vart_faults
from vitis_offload.runtime.board.guard import guarded
from vitis_offload.runtime.devices import Device, call

PROBES = "probes.json"  # for each program that is a timing probe, its `repeats` and `ruler_cycles`
_RUNS, _TIMED_RUNS = 3, 30
_DPU_TIMEOUT_MS = "2000"  # each program needs a few milliseconds at most
_SLACK_SECONDS = 8
_STILL_HUNG, _UNUSABLE = "still hung", "unusable"  # outcomes that say nothing of the program
_NEVER_FINISHED = "The board stopped, or the test was killed, while this ran."


class Entry(TypedDict):
    name: str
    tests: str
    result: str  # pass, wrong, hang, error or not run
    detail: str
    counters: stalls.Counters | None  # of the hang, or of the quickest run


class Probe(Entry):
    repeats: int
    ruler_cycles: dict[str, int]
    seconds: float | None  # of the quickest call


class Record(TypedDict):
    """The file to send back. It holds all that is needed to read it."""

    fingerprint: str
    device: str
    stand_in: str | None
    passed: bool
    programs: list[Entry]
    probes: list[Probe]
    stuck_by: str | None  # the hang after which the DPU answered no more, so that the rest was not run
    recovery: str  # from that, on this board
    counters_count: str | None
    version: str
    system: str
    board: dict[str, Any]


class _Outcome(NamedTuple):
    result: str
    detail: str = ""
    counters: stalls.Counters | None = None
    seconds: float | None = None


def prepare_vart() -> None:
    """VART reads these as its libraries load."""
    os.environ.setdefault("XLNX_DPU_TIMEOUT", _DPU_TIMEOUT_MS)
    os.environ["XLNX_SHOW_DPU_COUNTER"] = "1"


def _quickest_call(device: Device, program: SubgraphSpec) -> float:
    handler, inputs = device.open(program), device.bundle.golden_ports(program)[0]
    seconds = []
    for _ in range(_TIMED_RUNS):
        start = time.perf_counter()
        call(handler, program, inputs)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def _failure(error: OffloadError) -> _Outcome:
    if isinstance(error, vart_faults.Unusable):
        return _Outcome(_STILL_HUNG if isinstance(error, vart_faults.Hung) else _UNUSABLE, str(error))
    if isinstance(error, vart_faults.DpuTimeout):
        return _Outcome("hang", "\n".join(error.stops), error.counters)
    return _Outcome("error", str(error))


def _attempt(device: Device, program: SubgraphSpec, timed: bool) -> _Outcome:
    try:
        if difference := first_difference(device, program, _RUNS):
            return _Outcome("wrong", difference)
        return _Outcome("pass", seconds=_quickest_call(device, program) if timed else None)
    except OffloadError as error:
        return _failure(error)


def _run(device: Device, program: SubgraphSpec, timed: bool = False) -> _Outcome:
    with tempfile.TemporaryFile("w+") as note, tempfile.TemporaryFile("w+", errors="replace") as printed:

        def work() -> None:
            os.dup2(printed.fileno(), 1)  # where VART shows the counters
            json.dump(_attempt(device, program, timed), note)
            note.flush()

        try:
            guarded(work, device.bundle, dpu_facts.timeout_seconds() + _SLACK_SECONDS)
        except DeviceError as error:
            return _failure(error)
        note.seek(0)
        printed.seek(0)
        outcome, runs = _Outcome(*json.load(note)), stalls.printed_counters(printed.read())
    return outcome._replace(counters=outcome.counters or min(runs, key=lambda run: run["CYCLES"], default=None))


class _Progress:
    """The outcomes so far. On a DPU they are kept on disk, until the test is complete."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._record = records.Record(device.bundle, "selftest") if device.name == "dpu" else None
        saved = json.loads((self._record and self._record.read()) or "{}")
        self.outcomes = {name: _Outcome(*outcome) for name, outcome in saved.items()}
        self.lasts = self._save()

    def _save(self, **more: _Outcome) -> bool:
        return bool(self._record and self._record.write(json.dumps({**self.outcomes, **more})))

    def run(self, program: SubgraphSpec, timed: bool) -> None:
        self._save(**{program.name: _Outcome("hang", _NEVER_FINISHED)})
        try:
            outcome = _run(self._device, program, timed)
            if outcome.result in (_STILL_HUNG, _UNUSABLE):
                raise vart_faults.Unusable(outcome.detail)
            self.outcomes[program.name] = outcome
        finally:
            self._save()

    def close(self) -> None:
        if self._record:
            self._record.forget()


def _answers(device: Device) -> bool:
    """To the first program, which is the plainest."""
    outcome = _run(device, device.bundle.manifest.subgraphs[0])
    if outcome.result == _UNUSABLE:
        raise vart_faults.Unusable(outcome.detail)
    return outcome.result in ("pass", "wrong")


def _board(device: Device) -> dict[str, Any]:
    pool = dpu_facts.memory()
    return {
        "model": machine.text_of("/proc/device-tree/model").rstrip("\0"),
        "image": machine.text_of("/etc/os-release").partition('PRETTY_NAME="')[2].partition('"')[0],
        "flow": "Vivado" if dpu_facts.is_vivado_flow() else "Vitis",
        "vart": getattr(sys.modules.get("vart"), "__file__", None),
        "cores": getattr(device, "cores", 1),
        "clock_mhz": device.bundle.manifest.target.clock_mhz,
        "cma_bytes": pool._asdict() if pool else None,
    }


def _counters_count(device: Device, first: Entry) -> str | None:
    if first["result"] != "pass" or not first["counters"]:
        return None
    plainest = device.bundle.program(device.bundle.manifest.subgraphs[0])
    return stalls.what_is_counted(plainest.instructions, first["counters"])


def run_selftest(device: Device, skip: list[str], report: Callable[[Entry], None]) -> Record:
    bundle, manifest = device.bundle, device.bundle.manifest
    unknown = set(skip) - {program.name for program in manifest.subgraphs}
    if unknown:
        raise OffloadError(f"This self-test has no program {min(unknown)!r} to skip.")
    timed = json.loads(bundle.file(PROBES).read_bytes()) if bundle.has(PROBES) else {}
    programs: list[Entry] = []
    probes: list[Probe] = []
    stuck_by, progress = None, _Progress(device)
    if progress.outcomes and not _answers(device):
        raise vart_faults.hung("The self-test will go on from where it stopped.")
    for program in manifest.subgraphs:
        name = program.name
        if name in timed and device.name != "dpu":  # how long a simulation takes says nothing
            continue
        is_due = not (stuck_by or name in skip or name in progress.outcomes)
        if is_due:
            progress.run(program, name in timed)
        result, detail, counters, seconds = progress.outcomes.get(name, _Outcome("not run"))
        entry = Entry(name=name, tests=program.description, result=result, detail=detail, counters=counters)
        if name in timed:
            repeats, cycles = timed[name]["repeats"], timed[name]["ruler_cycles"]
            probes.append({**entry, "repeats": repeats, "ruler_cycles": cycles, "seconds": seconds})
        else:
            programs.append(entry)
            report(entry)
        if is_due and result in ("hang", "error") and not _answers(device):
            stuck_by = name
    if stuck_by in (None, manifest.subgraphs[0].name):
        progress.close()
    hung = [entry["name"] for entry in (*programs, *probes) if entry["result"] == "hang"]
    then = "It goes on from there." if progress.lasts else f"Add {' '.join(f'--skip {x}' for x in [*skip, *hung])}."
    return Record(
        fingerprint=hex(manifest.target.fingerprint),
        device=device.name,
        stand_in=device.stand_in or None,
        passed=all(entry["result"] == "pass" or entry["name"] in skip for entry in (*programs, *probes)),
        programs=programs,
        probes=probes,
        stuck_by=stuck_by,
        recovery=f"{vart_faults.recovery()} Then run the self-test again. {then}" if stuck_by else "",
        counters_count=_counters_count(device, programs[0]),
        version=manifest.version,
        system=f"{platform.platform()}, Python {platform.python_version()}",
        board=_board(device),
    )
