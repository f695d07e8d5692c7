"""Stand-in boards: their files and tools, and the emulated processor."""

import os
import shutil
import sys

from support import PROJECT, STAND_IN, command, offload, program

from vitis_offload.pipeline.writing import board_runtime

SHOW_DPU = "device_core_id={0} device= 0 core = {0} fingerprint = {1} batch = 1 full_cu_name=DPUCZDX8G:DPUCZDX8G_{0}\n"
OURS, ANOTHER = "0x101000056010407", "0x101000016010406"


class Board:
    """The stand-in's own files and commands."""

    def __init__(self, root):
        self.root = root
        (root / "tmp").mkdir(parents=True)
        self.env = {
            "OFFLOAD_SYSTEM_ROOT": str(root),
            "OFFLOAD_STATE": str(root / "state"),
            "PYTHONPATH": os.pathsep.join([str(STAND_IN), str(PROJECT)]),
            "XLNX_DPU_TIMEOUT": "100",
            "PATH": f"{root}/bin:{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        }

    def file(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def tool(self, name, script):
        self.file(f"bin/{name}", f"#!/bin/sh\n{script}\n")
        (self.root / "bin" / name).chmod(0o755)

    def memory(self, total, free, cached):
        self.file("proc/meminfo", f"Cached: {cached} kB\nCmaTotal: {total} kB\nCmaFree: {free} kB\n")

    def reboot(self):
        shutil.rmtree(self.root / "run", ignore_errors=True)

    def refusal(self, *words, **env):
        return offload(*words, env={**self.env, **env}, status=2).stderr

    def python(self, *lines, **env):
        """Warnings and an OffloadError are printed."""
        start = "import vitis_offload as v, warnings\nwarnings.showwarning = lambda text, *_: print(text)\ntry:"
        script = "\n ".join([start, *lines]) + "\nexcept v.OffloadError as e: print(e)"
        return command([sys.executable, "-c", script], env={**self.env, **env}).stdout


def emulated():
    """The environment in which `python3` is the emulated board's."""
    program("qemu-aarch64", "qemu-user")
    folder = board_runtime.cache_folder() / "emulated-board"
    command([PROJECT / "board" / "emulate", folder], env={"PYTHON": sys.executable})
    return {"PATH": f"{folder / 'bin'}:/usr/bin:/bin", "STAND_IN_PYTHON": sys.executable, "PYTHONPATH": str(STAND_IN)}
