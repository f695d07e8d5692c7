"""VART aborts the process on most faults. This finds them first where it can, and explains them where it cannot."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess

from vitis_offload.dpu.target import differences
from vitis_offload.errors import DeviceError
from vitis_offload.runtime.manifest import Manifest

_QUERY_SECONDS = 60
LOAD_THE_DPU = (
    "On DPU-PYNQ, load the overlay first, as root: python3 -c 'from pynq_dpu import DpuOverlay; "
    'DpuOverlay("dpu.bit")\'. '
    "On a Kria, load a DPU app with `xmutil loadapp`."
)
MISSING = (
    "VART is missing: this Python cannot import `vart` and `xir`. Use a board image with Vitis AI 2.5 or later. "
    "On PYNQ, "
    "run `source /etc/profile.d/pynq_venv.sh` first, as root. To run without a DPU, pass --device simulator."
)
TIMED_OUT = (
    "The DPU timed out: it did not finish the program. Reset it (load the overlay again, or reboot). If the model is "
    "merely slow, raise XLNX_DPU_TIMEOUT (in ms). Otherwise build with --schedule safe, and report `offload selftest`."
)


def timeout_seconds() -> float:
    """How long VART waits for the DPU."""
    text = os.environ.get("XLNX_DPU_TIMEOUT", "")
    return int(text) / 1000 if text.isdecimal() else 10.0


def board_fingerprints() -> list[int]:
    """One for each DPU core; none if `xdputil` is missing or cannot tell."""
    if not shutil.which("xdputil"):
        return []
    try:
        result = subprocess.run(
            ["xdputil", "query"], capture_output=True, text=True, errors="replace", timeout=_QUERY_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    codes = [int(code, 16) for code in re.findall(r'"fingerprint"\s*:\s*"(0x[0-9a-fA-F]+)"', result.stdout)]
    return [code for code in codes if code]


def mismatch(manifest: Manifest, board: int) -> DeviceError:
    ours = manifest.target.fingerprint
    found = differences(ours, board)
    other_kind = ours >> 48 != board >> 48
    command = shlex.join(["offload", *(manifest.command or ["build", "MODEL"]), "--target", hex(board)])
    advice = (
        "Only the DPUCZDX8G with Vitis AI 2.5 or later is supported."
        if other_kind
        else f"Build for this board with:\n  {command}"
    )
    return DeviceError(
        f"Wrong fingerprint: the bundle is for {ours:#x}, and this board's DPU is {board:#x}.\n"
        f"They differ in (bundle against board) {'; '.join(found[-2:] if other_kind else found)}.\n{advice}"
    )


def explain(log: str, manifest: Manifest) -> DeviceError:
    """From what VART printed or raised as it failed."""
    board = re.search(r"dpu_fingerprint (0x[0-9a-fA-F]+)", log)
    if board:
        return mismatch(manifest, int(board[1], 16))
    if re.search(r"time.?out|timed out", log, re.I):
        return DeviceError(TIMED_OUT)
    lines = [line.strip() for line in log.splitlines() if line.strip() and not line.lstrip().startswith(("@", "***"))]
    said = lines[-1][:300] if lines else "nothing"
    if re.search(r"alloc|out of memory", log, re.I):
        return DeviceError(
            f"VART could not allocate memory for the DPU ({said}). Use fewer --threads, "
            "or raise the kernel's cma= size."
        )
    return DeviceError(f"VART failed, and said: {said}\nIs the DPU loaded? {LOAD_THE_DPU}")
