"""A played board: its files, its power, and the other end of driver.cpp. A program is on it if it has its `env`."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

from played import dpu, faults
from played.images import Image
from vitis_offload.bundle import proof_plan
from vitis_offload.bundle.contents import Bundle
from vitis_offload.graph.views import CONSTANTS, OUTPUTS

B4096 = 0x101000056010407
_START, _JOB = range(2)  # as in driver.cpp
_DONE, _STUCK, _REFUSED = range(3)
_REGIONS = 8
_RUNS_UNTIL_IT_TRIPS = 8
_DRIVER = "sys/bus/platform/devices/axi:zyxclmm_drm"


@functools.cache
def installed(*options: str) -> Path:
    script, env = Path(__file__).parents[1] / "install", {**os.environ, "PYTHON": sys.executable}
    return Path(subprocess.check_output([script, *options], env=env, text=True).rstrip("\n"))


def _xclbin(cores: int) -> bytes:
    """Only what VART reads, by XRT's xclbin.h: a list of cores, and an empty list of memories."""
    section, count_at, cores_at, memories_at = struct.Struct("<I20xQQ"), 448, 1024, 2048
    file = bytearray(b"xclbin2".ljust(4096, b"\0"))
    struct.pack_into("<Q", file, count_at, 2)
    section.pack_into(file, count_at + 8, 8, cores_at, 1024)
    section.pack_into(file, count_at + 8 + section.size, 6, memories_at, 1024)
    struct.pack_into("<Q", file, cores_at, cores)
    for core in range(cores):
        name = f"DPUCZDX8G:DPUCZDX8G_{core + 1}".encode()
        struct.pack_into("<QQ64s", file, cores_at + 8 + 80 * core, 1, 0x80000000 + 4096 * core, name)
    return bytes(file)


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


class PlayedBoard:
    """With no image, it has this Python's NumPy and OpenCV, and VART on the path."""

    def __init__(self, root: Path, image: Image | None = None, cores: int = 2) -> None:
        self.root, self.image, self.cores = root, image, cores
        self.fingerprint, self.faults = B4096, ""
        self.ruler, self.job_seconds = "", 0.0  # by which it counts cycles, and the least that a job takes
        self.runs: list[tuple[str, int]] = []  # each job's program and core
        self.starts = self.boots = 0  # of VART, and of the board
        self._boot_of_vart = 0  # in which it last started
        self._names: dict[bytes, str] = {}
        self._streak: list[bytes] = []  # the code of the last few jobs
        self._pool, self._lock, self._closed = 1 << 30, threading.Lock(), threading.Event()
        self._address = f"played-board-{uuid.uuid4().hex}"
        self._lay_out()
        self.reboot()
        self.load_overlay()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{self._address}")
        self._listener.listen()
        threading.Thread(target=self._serve, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)

    def _lay_out(self) -> None:
        (self.root / "tmp").mkdir(parents=True, exist_ok=True)
        (self.root / "dpu.xclbin").write_bytes(_xclbin(self.cores))
        self.tool("dmesg", 'cat "$OFFLOAD_SYSTEM_ROOT/kernel.log"')
        if self.image:
            (self.root / self.image.vart).parent.mkdir(parents=True)
            (self.root / self.image.vart).symlink_to(installed() / "modules")
            if self.image.is_pynq:
                self.file("etc/profile.d/pynq_venv.sh", "")
            if self.image.has_xmutil:
                self.file("usr/bin/xmutil", "")

    @property
    def env(self) -> dict[str, str]:
        """Take it after `faults` is set: VART's patience is short only where a run may time out."""
        folder, image = installed(), self.image
        modules = [] if image and image.is_pynq else [self.root / image.vart if image else folder / "modules"]
        old = [folder / "numpy-1"] if image and image.numpy.startswith("1.") else []
        may_time_out = {"timeout", "hang", "narrow-tokens"} & {x.partition(":")[0] for x in self.faults.split(",")}
        return {
            "PLAYED_BOARD": self._address,
            "OFFLOAD_SYSTEM_ROOT": str(self.root),
            "OFFLOAD_STATE": str(self.root / "state"),
            "PATH": f"{self.root}/bin:{folder}/bin:{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(map(str, [*old, *modules, Path(__file__).parents[2]])),
            # Under qemu, each program's loader passes over the other processor's driver.
            "LD_PRELOAD": "libplayed.so",
            "LD_LIBRARY_PATH": f"{folder}/driver/{platform.machine()}:{folder}/driver/aarch64",
            "XLNX_VART_FIRMWARE": str(self.root / "dpu.xclbin"),
            "XLNX_TENSOR_BUFFER_LOCATION": "1",  # cached buffers, as VART's build for a board has
            "XLNX_DPU_TIMEOUT": "100" if may_time_out else "600000",
        }

    def file(self, name: str, text: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def tool(self, name: str, script: str) -> None:
        self.file(f"bin/{name}", f"#!/bin/sh\n{script}\n")
        (self.root / "bin" / name).chmod(0o755)

    def memory(self, total: int, free: int, cached: int) -> None:
        """In kB. The cached files never make room."""
        self.file("proc/meminfo", f"Cached: {cached} kB\nCmaTotal: {total} kB\nCmaFree: {free} kB\n")
        self._pool = 1024 * free

    def learn_names(self, folder: os.PathLike) -> None:
        """Of a bundle's programs, for `runs` and for faults that name one."""
        bundle = Bundle(folder)
        plan = proof_plan.read_plan(bundle)
        serial = dict(zip((x.name for x in bundle.manifest.subgraphs), plan["serial"] if plan else []))
        for program in map(bundle.program, bundle.manifest.subgraphs):
            name, constants = program.name, program.constants.get(CONSTANTS, b"")
            if name in serial:
                self._names[dpu.identity(bundle.file(serial[name]).read_bytes(), constants)] = f"{name}.serial"
            self._names[dpu.identity(program.code, constants)] = name
        if plan:
            self.learn_names(bundle.folder / proof_plan.FOLDER)

    def reboot(self) -> None:
        self.boots += 1
        self.is_hung, self.has_dpu = False, not (self.image and self.image.is_pynq)
        for name, text in (("proc/sys/kernel/random/boot_id", f"{uuid.uuid4()}\n"), ("kernel.log", "")):
            self.file(name, text)
        self.file(f"{_DRIVER}/kds_custat_raw", "")  # even with a DPU in the FPGA, until an xclbin is loaded

    def load_overlay(self) -> None:
        """As PYNQ does."""
        self.has_dpu = True
        self.file(f"{_DRIVER}/kds_custat_raw", "0,0,DPUCZDX8G:DPUCZDX8G_1,0x80000000,0x4,0\n")

    def _go_down(self, caller: socket.socket) -> None:
        """A caller that was started in a session of its own takes its parents and children with it."""
        self.reboot()
        process = struct.unpack("3i", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        if os.getsid(process) != os.getsid(0):
            os.killpg(os.getpgid(process), signal.SIGKILL)

    def _serve(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._answer, args=(self._listener.accept()[0],), daemon=True).start()

    def _answer(self, caller: socket.socket) -> None:
        """The caller may have ended meanwhile. If it is left without an answer, it ends."""
        with caller, caller.makefile("rb") as stream, contextlib.suppress(OSError, struct.error):
            request, core = struct.unpack("<2Q", stream.read(16))
            if request == _START:
                self.starts, self._streak, self._boot_of_vart = self.starts + 1, [], self.boots
                caller.sendall(_words(self.fingerprint, self._pool)) if self.has_dpu else self._go_down(caller)
                return
            sizes = struct.unpack(f"<{1 + _REGIONS}Q", stream.read(8 * (1 + _REGIONS)))
            code, *regions = [struct.unpack(f"{size}s", stream.read(size))[0] for size in sizes]
            caller.sendall(self._job(caller, core, code, regions))

    def _job(self, caller: socket.socket, core: int, code: bytes, regions: list[bytes]) -> bytes:
        end = time.monotonic() + self.job_seconds
        program = dpu.program_of(code, regions, self.fingerprint, self._names)
        met = faults.met_by(program, self.faults)
        with self._lock:
            if self._boot_of_vart != self.boots:  # another core's job has taken the board down meanwhile
                return b""
            if self.is_hung:
                self.file("kernel.log", "[   99.5] [drm:zocl_command_ioctl] *ERROR* KDS is in bad state\n")
                return _words(_REFUSED, 0, *[0] * 10)
            self.runs.append((program.name, core))
            self._streak = [*self._streak[1 - _RUNS_UNTIL_IT_TRIPS :], code]
            if "freeze" in met or ("trips" in met and self._streak.count(code) == _RUNS_UNTIL_IT_TRIPS):
                self._go_down(caller)
                return b""
            self.is_hung = met >= {"timeout", "stays-hung"}
            is_spoilt = "unsteady" in met and len(self.runs) % 9 == 0  # odd, since runs with two inputs take turns
        if "killed" in met or ("hang" in met and self._closed.wait()):
            return b""
        counters = dpu.counters(code, self.fingerprint, self.ruler, "timeout" in met)
        if "timeout" in met:
            return _words(_STUCK, 0, *counters)
        answer = bytearray(dpu.outputs(program, met))
        if is_spoilt:
            answer[dpu.an_output_byte(program)] ^= 1
        time.sleep(max(0.0, end - time.monotonic()))
        return _words(_DONE, "status" in met, *counters, OUTPUTS) + answer
