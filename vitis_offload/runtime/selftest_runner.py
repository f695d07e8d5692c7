"""Runs a self-test bundle: each tiny program in a process of its own, so that one that hangs takes nothing with it."""

from __future__ import annotations

import os
import platform
import tempfile
from collections.abc import Callable

from vitis_offload.errors import DeviceError, OffloadError
from vitis_offload.runtime import vart_faults
from vitis_offload.runtime.check import first_difference
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.guard import guarded
from vitis_offload.runtime.manifest import SubgraphSpec
from vitis_offload.runtime.reports import Selftested

_RUNS = 3
_DPU_TIMEOUT_MS = "2000"  # each program needs about a millisecond
_SLACK_SECONDS = 8


def _run(device: Device, program: SubgraphSpec) -> tuple[str, str]:
    with tempfile.TemporaryFile("w+", buffering=1) as note:

        def work() -> int:
            try:
                return int(bool(note.write(first_difference(device, program, _RUNS))))
            except OffloadError as error:
                note.write(str(error))
                return 2
            finally:
                note.flush()

        try:
            status = guarded(work, device.bundle.manifest, vart_faults.timeout_seconds() + _SLACK_SECONDS)
            note.seek(0)
            detail = note.read()
        except DeviceError as error:
            status, detail = 2, str(error)
    if detail.startswith("Wrong fingerprint"):
        raise DeviceError(detail)
    return ("hang", "") if vart_faults.TIMED_OUT in detail else (("pass", "wrong", "error")[min(status, 2)], detail)


def run_selftest(device: Device, skip: list[str], report: Callable[[dict[str, str]], None]) -> Selftested:
    """The first program is the plainest. After a failure it is run again, to see whether the DPU still answers."""
    os.environ.setdefault("XLNX_DPU_TIMEOUT", _DPU_TIMEOUT_MS)
    manifest = device.bundle.manifest
    unknown = set(skip) - {program.name for program in manifest.subgraphs}
    if unknown:
        raise OffloadError(f"This self-test has no program {min(unknown)!r} to skip.")
    results, stuck_by = [], ""
    for program in manifest.subgraphs:
        outcome, detail = ("not run", "") if stuck_by or program.name in skip else _run(device, program)
        results.append({"name": program.name, "tests": program.description, "result": outcome, "detail": detail})
        report(results[-1])
        if outcome in ("hang", "error") and _run(device, manifest.subgraphs[0])[0] in ("hang", "error"):
            stuck_by = program.name
    return {
        "passed": all(entry["result"] == "pass" or entry["name"] in skip for entry in results),
        "programs": results,
        "stuck_by": stuck_by or None,
        "version": manifest.version,
        "system": f"{platform.platform()}, Python {platform.python_version()}",
    }
