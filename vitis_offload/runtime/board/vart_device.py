"""The DPU as a device. It gives answers only from a program that has proved itself on this board."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np

from vitis_offload.bundle import proof_plan
from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.manifest import SubgraphSpec
from vitis_offload.errors import DeviceError, OffloadError
from vitis_offload.runtime import machine
from vitis_offload.runtime.board import dpu_facts, proof, runners, vart_faults, vart_modules, verdicts
from vitis_offload.runtime.board.records import Record
from vitis_offload.runtime.board.verdicts import OPEN, REFUSED, SERIAL, TUNED, Verdict
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.vm import Handler

_VERDICT = "verdict"


class _Process:
    lock = threading.Lock()
    cores = dpu_facts.Cores([])  # as last seen: once VART runs here, no tool can look again


def _is_held_by_us() -> bool:
    holder = dpu_facts.holder()
    if holder not in (None, os.getpid()):
        raise vart_faults.held(holder)
    return holder is not None


def _proved_in_a_child(bundle: Bundle, record: Record, known: Verdict) -> Verdict:
    """Whatever happens there, this process's VART is untouched."""
    paths = os.pathsep.join([str(Path(__file__).parents[3]), *sys.path])
    script = f"import sys; del sys.path[0]; import {__name__} as device; device._prove_for_the_parent(*sys.argv[1:])"
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, "-c", script, str(bundle.folder), str(known)]
        env = {**os.environ, "PYTHONPATH": paths}
        with verdicts.stopping_tidily(record):
            printed = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=log, check=False).stdout
        try:
            verdict, error = json.loads(printed.splitlines()[-1])
        except (IndexError, ValueError):
            log.seek(0)
            raise vart_faults.explain(log.read().decode(errors="replace"), bundle) from None
    if error:
        raise DeviceError(error)
    return Verdict.parse(verdict)


def _prove_for_the_parent(folder: str, known: str) -> None:
    bundle = Bundle(folder)
    try:
        answer = str(proof.prove(bundle, Record(bundle, _VERDICT), Verdict.parse(known))), ""
    except OffloadError as error:
        answer = "", str(error)
    print(f"\n{json.dumps(answer)}", flush=True)
    os._exit(0)


class DpuDevice(Device):
    """With `retry`, the bundle proves itself again, whatever was recorded."""

    name = "dpu"

    def __init__(self, bundle: Bundle, retry: bool = False) -> None:
        super().__init__(bundle)
        vart, manifest = vart_modules.modules()[0], bundle.manifest
        if manifest.subgraphs and dpu_facts.holder() is None and dpu_facts.lacks_its_overlay():
            raise vart_faults.no_overlay()
        self._plan = proof_plan.read_plan(bundle)
        self._record: Record | None = None
        with _Process.lock:
            if manifest.kind == "model" and manifest.subgraphs:
                self._verdict = self._settled(retry or os.environ.get("OFFLOAD_RETRY") == "1")
                self.program = self._verdict.program
            else:
                self._verdict = self._examined() if manifest.subgraphs else Verdict(cores=manifest.target.cores)
        serial = self._plan["serial"] if self._plan and self.program == SERIAL else []
        self.cores, self._runners = self._verdict.cores, runners.Runners(bundle, self._verdict.cores, serial)
        self.cycles = self._plan["cycles"] if self._plan and serial else None
        manifest.target = replace(manifest.target, clock_mhz=self._verdict.clock_mhz or manifest.target.clock_mhz)
        self.stand_in = getattr(vart, "STAND_IN", "") or (
            "" if machine.is_zynq() else "whatever this VART is: the machine is not a Zynq"
        )
        self.description = (
            f"not hardware: the DPU is stood in for by {self.stand_in}"
            if self.stand_in
            else "the board's DPU, through VART"
        ) + f"; the {self.program} program" * bool(self.program)

    def _examined(self) -> Verdict:
        """By the board's tools."""
        manifest = self.bundle.manifest
        if not _is_held_by_us():
            _Process.cores = dpu_facts.query_cores()
        fingerprints, clock = _Process.cores
        for fingerprint in fingerprints:
            if fingerprint != manifest.target.fingerprint:
                raise vart_faults.mismatch(manifest, fingerprint)
        return Verdict(cores=len(fingerprints) or manifest.target.cores, clock_mhz=clock or 0)

    def _settled(self, retry: bool) -> Verdict:
        self._record = record = Record(self.bundle, _VERDICT)
        with record.locked():
            verdict, held = Verdict() if retry else verdicts.recalled(record), _is_held_by_us()
            if is_new := verdict.program == OPEN:
                known = self._examined()._replace(reason=verdict.reason)
                prove = proof.prove if held else _proved_in_a_child  # a child would wait for our own lock
                verdict = prove(self.bundle, record, known)
        is_worth_saying = verdict.reason and (is_new or verdict.reason == verdicts.TRIPPED)  # which the user can mend
        if self._plan and verdict.program == SERIAL and is_worth_saying:
            self.notice = (
                f"On this board the bundle uses its serial program and not the tuned one: {verdict.reason}. "
                f"The answers are the same. {self._plan['cost']} {proof.RETRY}"
            )
        if verdict.program == REFUSED:
            raise DeviceError(f"This bundle gives no answers on this board.\n{verdict.reason}\n{proof.RETRY}")
        _Process.cores = dpu_facts.Cores([self.bundle.manifest.target.fingerprint] * verdict.cores, verdict.clock_mhz)
        return verdict

    def _doubt(self, error: DeviceError) -> DeviceError:
        """The next load will look at the board again. Returns the error to raise."""
        if not self._record or isinstance(error, vart_faults.TooLittleMemory):
            return error
        with self._record.locked():
            if isinstance(error, vart_faults.DpuTimeout) and self._plan and self.program == TUNED:
                return proof.after_a_hang(self._record, self._verdict, error)
            if Verdict.parse(self._record.read()).program != OPEN:
                self._record.write(str(self._verdict._replace(program=OPEN)))
        return error

    def open(self, subgraph: SubgraphSpec) -> Handler:
        _is_held_by_us()  # for another's, VART would wait without end
        try:
            handler = self._runners.open(subgraph)
        except DeviceError as error:
            raise self._doubt(error) from None

        def run(arrays: list[np.ndarray]) -> None:
            try:
                handler(arrays)
            except DeviceError as error:
                raise self._doubt(error) from None

        return run
