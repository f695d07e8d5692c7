"""What a board tells about its DPU without VART being started here. The facts come from AMD's open VART and driver."""

from __future__ import annotations

import os
import re
import subprocess
from typing import NamedTuple

from vitis_offload.dpu.boards import reported_clock, reported_fingerprints
from vitis_offload.runtime import machine

_TOOL_SECONDS = 60
# xdputil is first, because only it tells the clock. It is a Python script, and broken or missing on some images.
_QUERIES = (["xdputil", "query"], ["show_dpu"])
_DRIVER_LISTS = ("ip_layout", "kds_custat_raw")  # in each, XRT's driver names the cores of the loaded design
LOCK_FILE = "tmp/DPU_0"
DRIVER_TIMEOUT_FILE = "sys/module/xlnx_dpu/parameters/timeout"


class Cores(NamedTuple):
    fingerprints: list[int]  # one for each core; none if the board does not tell
    clock_mhz: int | None = None


class Memory(NamedTuple):
    """The kernel's contiguous pool, from which VART takes every buffer, in bytes."""

    total: int
    free: int
    reachable: int  # cached files borrow from the pool, and the kernel can often move them out


def tool_output(command: list[str]) -> str:
    """Empty if the tool is missing or hangs."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TOOL_SECONDS, check=False
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def query_cores() -> Cores:
    """Both tools start VART, so they would wait for as long as any process holds the DPU."""
    for command in _QUERIES:
        text = tool_output(command)
        if fingerprints := reported_fingerprints(text):
            return Cores(fingerprints, reported_clock(text))
    return Cores([])


def holder() -> int | None:
    """The process that has VART's lock. To open and close the file here would drop a lock of our own."""
    try:
        status = machine.system_path(LOCK_FILE).stat()
    except OSError:
        return None
    file = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
    lock = re.search(rf"^\d+: POSIX .* (\d+) {file} ", machine.text_of("/proc/locks"), re.M)
    return int(lock[1]) if lock else None


def is_vivado_flow() -> bool:
    """There a kernel driver runs the DPU, and not XRT."""
    return machine.system_path("dev/dpu").exists()


def is_pynq() -> bool:
    return machine.system_path("etc/profile.d/pynq_venv.sh").exists()


def firmware() -> str:
    """The xclbin that VART loads."""
    named = re.search(r"firmware:\s*(\S+)", machine.text_of(machine.system_path("etc/vart.conf")))
    return os.environ.get("XLNX_VART_FIRMWARE") or (named[1] if named else "/usr/lib/dpu.xclbin")


def lacks_its_overlay() -> bool:
    """PYNQ boots with a driver for the FPGA and no DPU in it. There VART, and its tools, could freeze the board.

    PYNQ tells the driver what an overlay holds. `xmutil loadapp` does not, but names its app in the device tree.
    """
    if not is_pynq() or is_vivado_flow() or os.environ.get("OFFLOAD_DPU_IS_LOADED") == "1":
        return False
    devices = machine.system_path("sys/bus/platform/devices")
    listed = (machine.text_of(path) for name in _DRIVER_LISTS for path in devices.glob(f"*/{name}"))
    app = machine.text_of(machine.system_path("proc/device-tree/fpga-full/firmware-name")).rstrip("\0")
    stems = [os.path.basename(path).partition(".")[0] for path in (app, firmware())]
    return stems[0] != stems[1] and not any("dpu" in text.lower() for text in listed)


def boot_id() -> str:
    """It is new after each start of the board. Empty if the kernel does not tell."""
    return machine.text_of(machine.system_path("proc/sys/kernel/random/boot_id")).strip()


def timeout_seconds() -> float:
    """How long VART, or the Vivado flow's driver, waits for the DPU."""
    if is_vivado_flow():
        seconds = machine.text_of(machine.system_path(DRIVER_TIMEOUT_FILE)).strip()
        return int(seconds) if seconds.isdecimal() else 5.0
    milliseconds = os.environ.get("XLNX_DPU_TIMEOUT", "")
    return int(milliseconds) / 1000 if milliseconds.isdecimal() else 10.0


def memory() -> Memory | None:
    """None if the kernel has no such pool."""
    listed = re.findall(r"^(\w+): +(\d+) kB", machine.text_of(machine.system_path("proc/meminfo")), re.M)
    sizes = {name: 1024 * int(kilobytes) for name, kilobytes in listed}
    total, free, cached = (sizes.get(name, 0) for name in ("CmaTotal", "CmaFree", "Cached"))
    return Memory(total, free, min(total, free + cached)) if total else None
