"""A bundle proves itself on a board, the plainest program first. c/src/board/proof.cpp takes the same steps."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from vitis_offload.bundle import proof_plan
from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.manifest import SubgraphSpec
from vitis_offload.bundle.proof_plan import Plan, Trial
from vitis_offload.runtime.board import vart_faults
from vitis_offload.runtime.board.records import Record
from vitis_offload.runtime.board.runners import Runners
from vitis_offload.runtime.board.vart_faults import BadStatus, DpuTimeout
from vitis_offload.runtime.board.verdicts import (
    FULL,
    LIGHT,
    OPEN,
    REFUSED,
    SERIAL,
    TUNED,
    Marker,
    Verdict,
    stopping_tidily,
)
from vitis_offload.runtime.devices import call
from vitis_offload.runtime.vm import Handler

RETRY = "To try again, run `./offload check --retry`, or set OFFLOAD_RETRY=1 for one run."
_RUNS, _TRIAL_RUNS = 64, 4  # a fault in one run of ten passes about one proof in a thousand
_NOWHERE = "a hang could not be remembered, as no writable folder outlasts a reboot (OFFLOAD_STATE names one)"
_UNSTEADY = (
    "It is right in some runs and wrong in others, which points to the hardware. Lower the DPU's clock, or check the "
    "board's power supply and cooling."
)


class _Difference(NamedTuple):
    tensor: str
    steady: bool  # the golden inputs never gave the golden bytes


def _difference(runners: Runners, subgraph: SubgraphSpec, cores: int, runs: int) -> _Difference | None:
    """Every other run has the inputs inverted, so that what is left from the last cannot pass for the answer."""
    given, golden = runners.bundle.golden_ports(subgraph)
    inputs = given, [~x for x in given]

    def wrong_tensors(handler: Handler) -> list[str]:
        expected, found = [golden], []
        for run in range(max(_TRIAL_RUNS, -(-runs // len(handlers)) + 1)):
            outputs = call(handler, subgraph, inputs[run % 2])
            expected += [outputs] * (run == 1)
            pairs = zip(subgraph.outputs, outputs, expected[run % 2])
            found.append(next((port.name for port, y, z in pairs if not np.array_equal(y.ravel(), z.ravel())), ""))
        return found

    handlers = [runners.open(subgraph)]
    with contextlib.suppress(vart_faults.TooLittleMemory):  # then no application can use those cores either
        while len(handlers) < cores:
            handlers.append(runners.open(subgraph))
    with ThreadPoolExecutor(len(handlers)) as pool:
        by_core = list(pool.map(wrong_tensors, handlers))
    tensor = next((tensor for found in by_core for tensor in found if tensor), "")
    return _Difference(tensor, all(all(found[::2]) for found in by_core)) if tensor else None


def _run_each_once(runners: Runners) -> None:
    for subgraph in runners.bundle.manifest.subgraphs:
        call(runners.open(subgraph), subgraph, runners.bundle.golden_ports(subgraph)[0])


def _first_difference(bundle: Bundle, marker: Marker, code: Sequence[str] = ()) -> _Difference | None:
    """A program that takes the board down should do so in one run, and too little power only under the full load."""
    cores = marker.known.cores
    marker.put(LIGHT)
    _run_each_once(Runners(bundle, cores, code))
    runners = Runners(bundle, cores, code)
    marker.put(FULL)
    return next(filter(None, (_difference(runners, s, cores, _RUNS) for s in bundle.manifest.subgraphs)), None)


class _Trials:
    def __init__(self, bundle: Bundle, plan: Plan, cores: int) -> None:
        self._plan, self._runners = plan, Runners(Bundle(bundle.folder / proof_plan.FOLDER), cores)

    def fails(self, index: int) -> bool:
        found = _difference(self._runners, self._runners.bundle.manifest.subgraphs[index], 1, _TRIAL_RUNS)
        return bool(found and found.steady)

    def findings(self, everything: bool) -> str:
        """What the trials that fail show, and the way out; empty if none does."""
        failed: list[Trial] = []
        hang = []
        for index, trial in enumerate(self._plan["trials"]):
            try:
                failed += [trial] * ((everything or trial["always"]) and self.fails(index))
            except DpuTimeout:
                failed, hang = [*failed, trial], [f"That trial hung the DPU. {vart_faults.recovery()}"]
                break
        flags = " ".join(dict.fromkeys(flag for trial in failed for flag in trial["flags"]))
        way_out = f"This build avoids it:\n  {self._plan['command']} {flags}"
        avoidable = all(trial["flags"] for trial in failed)
        lines = [*(trial["finding"] for trial in failed), *hang, way_out if avoidable else self._plan["otherwise"]]
        return "\n".join(lines) if failed else ""


def _objection_to_an_only_program(bundle: Bundle, marker: Marker) -> str:
    manifest = bundle.manifest
    command = proof_plan.build_command(manifest, hex(manifest.target.fingerprint))
    way_out = (
        "AMD's compiler made this program, so suspect the board: run `offload selftest` on it."
        if "vai_c_xir" in manifest.command
        else f"A new build has a serial program to fall back on, and names the cause:\n  {command}"
    )
    try:
        found = _first_difference(bundle, marker)
    except DpuTimeout as error:
        return f"{error}\n{way_out}"
    return f"The tensor {found.tensor} differs from its golden bytes. {way_out}" if found else ""


def _objection_to_the_serial_program(bundle: Bundle, plan: Plan, marker: Marker) -> str:
    trials = _Trials(bundle, plan, marker.known.cores)
    marker.put(LIGHT)
    try:
        trials.fails(0)  # if even that hangs, the bundle is not to blame
    except DpuTimeout as error:
        raise vart_faults.hung("\n".join(["Even the plainest program timed out.", *error.stops])) from None
    try:
        found = _first_difference(bundle, marker, plan["serial"])
    except DpuTimeout as error:
        return f"The serial program hung. {error}\n{plan['otherwise']}"
    marker.put(LIGHT)
    if not found:
        return trials.findings(everything=False)
    layer = plan["makers"].get(found.tensor)
    wrong = f"Even from the serial program, the tensor {found.tensor}{f' (layer {layer})' * bool(layer)} is wrong."
    return f"{wrong}\n{(trials.findings(everything=True) or plan['otherwise']) if found.steady else _UNSTEADY}"


def _tuned_or_serial(bundle: Bundle, record: Record, known: Verdict) -> Verdict:
    marker = Marker(record, known, TUNED)
    if known.reason or not marker.put(LIGHT):
        return known._replace(program=SERIAL, reason=known.reason or _NOWHERE)
    try:
        found = _first_difference(bundle, marker)
    except DpuTimeout as error:
        raise after_a_hang(record, known, error) from None
    except BadStatus as error:
        return known._replace(program=SERIAL, reason=str(error))
    reason = f"it gave wrong bytes in {found.tensor}" if found else ""
    return known._replace(program=SERIAL if found else TUNED, reason=reason)


def after_a_hang(record: Record, known: Verdict, error: DpuTimeout) -> DpuTimeout:
    """Of a tuned program that has a serial one beside it."""
    record.write(str(known._replace(program=OPEN, reason="it hung the DPU")))
    return DpuTimeout(error.counters, error.stops, "Then start again: the bundle will use its serial program.")


def prove(bundle: Bundle, record: Record, known: Verdict) -> Verdict:
    """Raises what says nothing of the bundle, such as a DPU that is absent, or hung already."""
    plan, marker = proof_plan.read_plan(bundle), Marker(record, known, SERIAL)
    with stopping_tidily(record):
        if plan:
            objection = _objection_to_the_serial_program(bundle, plan, marker)
        else:
            objection = _objection_to_an_only_program(bundle, marker)
        if objection:
            verdict = known._replace(program=REFUSED, reason=objection)
        elif plan and plan["serial"]:
            verdict = _tuned_or_serial(bundle, record, known)
        else:
            verdict = known._replace(program=SERIAL if plan else TUNED, reason="")
    record.write(str(verdict))
    return verdict
