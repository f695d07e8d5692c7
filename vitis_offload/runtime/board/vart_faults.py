"""VART aborts the process on most faults. This finds them first where it can, and explains them where it cannot."""

from __future__ import annotations

import re
from collections.abc import Sequence

from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.manifest import Manifest, SubgraphSpec
from vitis_offload.bundle.proof_plan import build_command
from vitis_offload.dpu.target import differences
from vitis_offload.errors import DeviceError
from vitis_offload.runtime import machine
from vitis_offload.runtime.board import dpu_facts, stalls

LOAD_THE_DPU = (
    "On PYNQ, load the overlay after each boot, in bash, as root:\n"
    "  source /etc/profile.d/pynq_venv.sh\n"
    "  python3 -c 'from pynq_dpu import DpuOverlay; DpuOverlay(\"dpu.bit\")'\n"
    "  echo 'firmware: /usr/lib/dpu.xclbin' > /etc/vart.conf\n"
    "On a Kria, `xmutil loadapp` can load a DPU app instead."
)
_REBOOT = (
    "Reboot the board: a hang locks every core, for every process, and loading the overlay again does not clear it."
)
# Our guesses, from the drivers' sources.
_WITHOUT_A_REBOOT = {
    "dev/dpu": "write the DPU's name to `unbind` and then to `bind`, in /sys/bus/platform/drivers/xlnx-dpu",
    "etc/profile.d/pynq_venv.sh": "run `rmmod zocl; modprobe zocl`, and then load the overlay",
    "usr/bin/xmutil": "run `xmutil unloadapp`, and then `xmutil loadapp`",
}
_HUNG = r"cannot execute buffer|resource deadlock|KDS is in bad state"


def recovery() -> str:
    way = next((way for sign, way in _WITHOUT_A_REBOOT.items() if machine.system_path(sign).exists()), None)
    is_loaded_by_hand = dpu_facts.is_pynq() or machine.system_path("usr/bin/xmutil").exists()
    reload = " After the reboot, load the DPU's overlay or app before anything else." * is_loaded_by_hand
    return _REBOOT + reload + f" Without a reboot, it may be enough to {way}." * bool(way)


class DpuTimeout(DeviceError):
    """`stops` says where the engines were, if their counters are known."""

    def __init__(self, counters: stalls.Counters | None = None, stops: Sequence[str] = (), then: str = "") -> None:
        self.counters, self.stops = counters, list(stops)
        limit = (
            f"the seconds in /{dpu_facts.DRIVER_TIMEOUT_FILE}"
            if dpu_facts.is_vivado_flow()
            else "XLNX_DPU_TIMEOUT (in ms)"
        )
        raw = [f"Its counters: {' '.join(f'{name} {counters[name]}' for name in stalls.NAMES)}"] if counters else []
        advice = [f"{recovery()} {then}".strip(), f"If the model is merely slow, raise {limit}."]
        super().__init__("\n".join(["The DPU timed out: it did not finish the program.", *raw, *stops, *advice]))


class Unusable(DeviceError):
    """No program of this bundle can run until something else changes."""


class Hung(Unusable):
    """By an earlier program."""


class BadStatus(DeviceError):
    """VART answered a job with a status other than 0. That is no hang, and VART can go on."""


class TooLittleMemory(DeviceError):
    """Found before VART was asked, which can therefore go on."""


def hung(sign: str) -> Hung:
    return Hung(f"The DPU is still hung from an earlier run. {sign}\n{recovery()}")


def no_overlay() -> Unusable:
    return Unusable(
        f"No DPU is loaded in the FPGA, and starting VART now could freeze the board. {LOAD_THE_DPU}\n"
        "If you loaded one in another way, set OFFLOAD_DPU_IS_LOADED=1."
    )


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
    command = build_command(manifest, hex(board))
    advice = (
        "Only the DPUCZDX8G with Vitis AI 2.5 or later is supported."
        if other_kind
        else f"Build for this board with:\n  {command}"
    )
    return Unusable(
        f"Wrong fingerprint: the bundle is for {ours:#x}, and this board's DPU is {board:#x}.\n"
        f"They differ in (bundle against board) {'; '.join(found[-2:] if other_kind else found)}.\n{advice}"
    )


def needed_memory(subgraphs: Sequence[SubgraphSpec], earlier: int, cores: int) -> int:
    """For one more runner of each. A subgraph's share its code and constants, and those on a core a workspace."""
    total = 0
    for subgraph in subgraphs:
        ports = {port.region for port in subgraph.inputs + subgraph.outputs}
        total += subgraph.code[1] * (earlier == 0)
        for region, size in subgraph.regions.items():
            total += size * (region in ports or earlier < (1 if region in subgraph.constants else cores))
    return total


def out_of_memory(manifest: Manifest) -> TooLittleMemory:
    first, core, thread = (needed_memory(manifest.subgraphs, earlier, 2) / 1e6 for earlier in range(3))
    pool = dpu_facts.memory()
    there = f" CmaFree is {pool.free / 1e6:.1f} MB of {pool.total / 1e6:.1f}." if pool else ""
    return TooLittleMemory(
        f"There is too little contiguous memory for the DPU. This bundle needs {first:.1f} MB, {core - thread:.1f} "
        f"more for each further core, and {thread:.1f} for each further thread.{there} Close other models, use fewer "
        "--threads, or raise the kernel's cma= size."
    )


def _timed_out(log: str, bundle: Bundle, running: SubgraphSpec | None, code: bytes | None) -> DpuTimeout:
    if dpu_facts.is_vivado_flow():
        counters = stalls.kernel_counters(dpu_facts.tool_output(["dmesg"]))
    else:
        counters = next(reversed(stalls.printed_counters(log)), None)
    return DpuTimeout(counters, stalls.describe(bundle, running, counters, code) if running and counters else [])


def explain(
    log: str, bundle: Bundle, running: SubgraphSpec | None = None, code: bytes | None = None, timed_out: bool = False
) -> DeviceError:
    """From what VART printed or raised as it failed, if that is known. `code` ran in place of the subgraph's own."""
    lines = [line.strip() for line in log.splitlines() if line.strip() and not line.lstrip().startswith(("@", "***"))]
    log = "\n".join(lines)  # less the stack trace, whose names would pass for words
    said = lines[-1][:300] if lines else ""
    if "waiting for process to release" in said and (process := dpu_facts.holder()):
        return held(process)
    if board := re.search(r"dpu_fingerprint (0x[0-9a-fA-F]+)", log):
        return mismatch(bundle.manifest, int(board[1], 16))
    if re.search(r"time.?out|timed out|run dpu failed", log, re.I) or (timed_out and not re.search(_HUNG, log, re.I)):
        return _timed_out(log, bundle, running, code)
    if re.search(_HUNG, log or dpu_facts.tool_output(["dmesg"])[-1000:], re.I):
        return hung("Its driver refuses all work.")
    if re.search(r"permission denied|cannot open (/dev/|file: /tmp/DPU)", log, re.I):
        return Unusable(f"VART may not open the DPU ({said}). Run as root; with --host, add --sudo.")
    if re.search(r"alloc|out of memory", log, re.I):
        return DeviceError(f"{out_of_memory(bundle.manifest)} VART said: {said}")
    if not said:
        return DeviceError("VART failed, and said why on stderr. Start the program again: it will examine the board.")
    return DeviceError(f"VART failed, and said: {said}\nIs the DPU loaded, and are you root? {LOAD_THE_DPU}")
