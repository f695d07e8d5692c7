"""Boards for tests: the played one, with AMD's real VART, and the emulated processor."""

import sys
from pathlib import Path

from played.board import PlayedBoard
from support import PROJECT, STAND_IN, command, need, offload, program

from vitis_offload.pipeline.writing import board_runtime

SHOW_DPU = "device_core_id={0} device= 0 core = {0} fingerprint = {1} batch = 1 full_cu_name=DPUCZDX8G:DPUCZDX8G_{0}\n"
OURS, ANOTHER = "0x101000056010407", "0x101000016010406"


def need_vart():
    headers = ("vart/runner.hpp", "xrt/xrt.h", "UniLog")
    need(all(Path("/usr/include", name).exists() for name in headers), "Debian's VART: run board/install as root")


class Board(PlayedBoard):
    def __init__(self, root, image=None, cores=2):
        need_vart()
        super().__init__(root, image, cores)

    def offload(self, *words, status=0, **env):
        return offload(*words, env={**self.env, **env}, status=status)

    def refusal(self, *words, **env):
        return self.offload(*words, status=2, **env).stderr

    def python(self, *lines, **env):
        """Warnings and an OffloadError are printed."""
        start = "import vitis_offload as v, warnings\nwarnings.showwarning = lambda text, *_: print(text)\ntry:"
        script = "\n ".join([start, *lines]) + "\nexcept v.OffloadError as e: print(e)"
        return command([sys.executable, "-c", script], env={**self.env, **env}).stdout


def emulated():
    """The environment in which `python3` is the emulated board's, with the stand-in for its VART."""
    program("qemu-aarch64", "qemu-user")
    folder = board_runtime.cache_folder() / "emulated-board"
    command([PROJECT / "board" / "emulate", folder], env={"PYTHON": sys.executable})
    paths = {"PATH": f"{folder / 'bin'}:/usr/bin:/bin", "PYTHONPATH": str(STAND_IN)}
    return {**paths, "STAND_IN_PYTHON": sys.executable, "LD_PRELOAD": ""}
