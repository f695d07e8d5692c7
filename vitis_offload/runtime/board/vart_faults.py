"""VART aborts the process on most faults. This finds them first where it can, and explains them where it cannot."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.manifest import Manifest, SubgraphSpec
from vitis_offload.dpu.target import differences
from vitis_offload.errors import DeviceError
from vitis_offload.runtime import machine
from vitis_offload.runtime.board import dpu_facts, stalls

LOAD_THE_DPU = (
    "On DPU-PYNQ, load the overlay first, as root: python3 -c 'from pynq_dpu import DpuOverlay; "
    'DpuOverlay("dpu.bit")\'. '
    "On a Kria, load a DPU app with `xmutil loadapp`."
)
MISSING = (
    "VART is missing: this Python cannot import `vart` and `xir`. Use a board image with Vitis AI 2.5 or later. "
    "On PYNQ, run `source /etc/profile.d/pynq_venv.sh` first, in bash, as root. "
    "To run without a DPU, pass --device simulator."
)


class DpuTimeout(DeviceError):
    """`stops` says where the engines were, if their counters are known."""

    def __init__(self, counters: stalls.Counters | None = None, stops: Sequence[str] = ()) -> None:
        self.counters, self.stops = counters, list(stops)
        limit = (
            f"the seconds in /{dpu_facts.DRIVER_TIMEOUT_FILE}"
            if dpu_facts.is_vivado_flow()
            else "XLNX_DPU_TIMEOUT (in ms)"
        )
        advice = (
            f"Reset it (load the overlay again, or reboot). If the model is merely slow, raise {limit}. "
            "Otherwise build with --schedule safe, and report all of this, with the file from `offload selftest`."
        )
        raw = [f"Its counters: {' '.join(f'{name} {counters[name]}' for name in stalls.NAMES)}"] if counters else []
        super().__init__("\n".join(["The DPU timed out: it did not finish the program.", *raw, *stops, advice]))


class Unusable(DeviceError):
    """No program of this bundle can run until something else changes."""


def held(process: int) -> Unusable:
    command = machine.text_of(f"/proc/{process}/cmdline").replace("\0", " ").strip()[:120]
    return Unusable(
        f"Another process holds the DPU: process {process} ({command}). VART serves one process at a time, for as long "
        "as that has a model loaded. Stop it first; for a notebook, shut down its kernel."
    )


def mismatch(manifest: Manifest, board: int) -> Unusable:
    ours = manifest.target.fingerprint
    found = differences(ours, board)
    other_kind = ours >> 48 != board >> 48
    command = shlex.join(["offload", *(manifest.command or ["build", "MODEL"]), "--target", hex(board)])
    advice = (
        "Only the DPUCZDX8G with Vitis AI 2.5 or later is supported."
        if other_kind
        else f"Build for this board with:\n  {command}"
    )
    return Unusable(
        f"Wrong fingerprint: the bundle is for {ours:#x}, and this board's DPU is {board:#x}.\n"
        f"They differ in (bundle against board) {'; '.join(found[-2:] if other_kind else found)}.\n{advice}"
    )


def needed_memory(subgraphs: Sequence[SubgraphSpec], first: bool = True) -> int:
    """For a runner of each. Later runners share the first one's code and constants."""
    total = 0
    for subgraph in subgraphs:
        total += sum(size for region, size in subgraph.regions.items() if first or region not in subgraph.constants)
        total += subgraph.code[1] if first else 0
    return total


def out_of_memory(manifest: Manifest) -> DeviceError:
    first, further = (needed_memory(manifest.subgraphs, first) / 1e6 for first in (True, False))
    pool = dpu_facts.memory()
    there = f" CmaFree is {pool.free / 1e6:.1f} MB of {pool.total / 1e6:.1f}." if pool else ""
    return DeviceError(
        f"There is too little contiguous memory for the DPU. This bundle needs {first:.1f} MB, and {further:.1f} more "
        f"for each further thread.{there} Close other models, use fewer --threads, or raise the kernel's cma= size."
    )


def _timed_out(log: str, bundle: Bundle, running: Sequence[SubgraphSpec]) -> DpuTimeout:
    if dpu_facts.is_vivado_flow():
        counters = stalls.kernel_counters(dpu_facts.tool_output(["dmesg"])) if "run dpu failed" in log else None
    else:
        counters = next(reversed(stalls.printed_counters(log)), None)
    stops = [line for subgraph in running for line in stalls.describe(bundle, subgraph, counters)] if counters else []
    if stops and len(running) > 1:
        stops.insert(0, "They are from one of the subgraphs that were running.")
    return DpuTimeout(counters, stops)


def unanswered(log: str, bundle: Bundle, running: Sequence[SubgraphSpec]) -> DeviceError:
    """VART did not return. Another process may have taken the DPU since we looked."""
    if "waiting for process to release" in log.strip().rpartition("\n")[2] and (process := dpu_facts.holder()):
        return held(process)
    return _timed_out(log, bundle, running)


def explain(log: str, bundle: Bundle, running: Sequence[SubgraphSpec] = ()) -> DeviceError:
    """From what VART printed or raised as it failed, and the subgraphs that it was running."""
    lines = [line.strip() for line in log.splitlines() if line.strip() and not line.lstrip().startswith(("@", "***"))]
    said = lines[-1][:300] if lines else "nothing"
    if board := re.search(r"dpu_fingerprint (0x[0-9a-fA-F]+)", log):
        return mismatch(bundle.manifest, int(board[1], 16))
    if re.search(r"time.?out|timed out|run dpu failed", log, re.I):
        return _timed_out(log, bundle, running)
    if re.search(r"permission denied|cannot open (/dev/|file: /tmp/DPU)", log, re.I):
        return Unusable(f"VART may not open the DPU ({said}). Run as root; with --host, add --sudo.")
    if re.search(r"alloc|out of memory", log, re.I):
        return DeviceError(f"{out_of_memory(bundle.manifest)} VART said: {said}")
    return DeviceError(f"VART failed, and said: {said}\nIs the DPU loaded, and are you root? {LOAD_THE_DPU}")
