"""The vision core as a shared library. A bundle's copy of this package has it beside this file; a host compiles it."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.files import cache_folder, write_file

_SOURCES = Path(__file__).parent / "c"
# Fused multiply-adds would round otherwise on a board than on a host.
_FLAGS = "-std=c++17 -O2 -g0 -fPIC -fno-exceptions -fno-rtti -fvisibility=hidden -ffp-contract=off"
_ZIG = (sys.executable, "-m", "ziglang")
_CPUS = {"aarch64": "cortex_a53", "x86_64": "x86_64_v2"}


def file_name(machine: str) -> str:
    return f"core-{machine}.so"


def compiling(machine: str) -> list[str]:
    """The command, less its files."""
    target = [f"--target={machine}-linux-gnu", f"-mcpu={_CPUS[machine]}"]
    return [*_ZIG, "c++", *_FLAGS.split(), *target, f"-I{_SOURCES}", f"-I{_SOURCES / 'src'}"]


def linking(machine: str) -> list[str]:
    """The command for a shared library, less its files. A board's Cortex-A53 can miscompute one ADRP sequence."""
    return [*_ZIG, "ld.lld", "-shared", *["--fix-cortex-a53-843419"] * (machine == "aarch64")]


def _compiled(machine: str) -> bytes:
    """Linked with no sysroot, it records no glibc version, and so loads on old boards."""
    sources = sorted(_SOURCES.glob("src/vision/**/*.cpp"))
    with tempfile.TemporaryDirectory() as work:
        steps = [[*compiling(machine), "-c", str(x), "-o", f"{x.stem}.o"] for x in sources]
        for command in (*steps, [*linking(machine), "-o", "core.so", *(f"{x.stem}.o" for x in sources)]):
            environment = {**os.environ, "ZIG_GLOBAL_CACHE_DIR": work, "ZIG_LOCAL_CACHE_DIR": work}
            result = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True, check=False)
            if result.returncode:
                raise OffloadError(f"Compiling the vision core failed: {result.stderr.strip()[-400:]}")
        return Path(work, "core.so").read_bytes()


@functools.cache
def compiled_file(machine: str) -> Path:
    """In the cache, where its name tells its source, and a checksum at its end tells damage."""
    files = [Path(__file__), _SOURCES / "offload.h", *sorted(_SOURCES.glob("src/vision/**/*.*"))]
    path = cache_folder() / f"vision-{machine}-{hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()[:16]}"
    with contextlib.suppress(OSError):
        kept = path.read_bytes()
        if hashlib.sha256(kept[:-32]).digest() == kept[-32:]:
            return path
    data = _compiled(machine)
    try:
        write_file(path, data + hashlib.sha256(data).digest())
    except OffloadError:  # a read-only cache costs only time
        path = Path(tempfile.mkdtemp(), path.name)
        atexit.register(shutil.rmtree, path.parent, ignore_errors=True)
        write_file(path, data)
    return path


def pointer(array: np.ndarray) -> ctypes.c_void_p:
    """`array.ctypes` as an argument makes a reference cycle, which holds the array until a full collection."""
    found = ctypes.c_void_p(array.ctypes.data)
    vars(found)["owner"] = array
    return found


@functools.cache
def core() -> ctypes.CDLL:
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)  # it names no dependencies
    carried = Path(__file__).with_name(file_name(platform.machine()))
    return ctypes.CDLL(str(compiled_file(platform.machine()) if _SOURCES.is_dir() else carried))
