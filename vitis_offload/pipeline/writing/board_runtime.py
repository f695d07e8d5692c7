"""What a bundle carries so that a board needs nothing installed: a launcher, this package, and TVM's small runtime."""

from __future__ import annotations

import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import vitis_offload
from vitis_offload.bundle.contents import RUNTIME_FOLDER
from vitis_offload.errors import OffloadError
from vitis_offload.files import cache_folder
from vitis_offload.vision_core import compiled_file, file_name

_LAUNCHER = '''#!/usr/bin/env python3
"""Runs this bundle. Try ./offload bench, or ./offload --help."""
import os
import sys

if sys.version_info < (3, 9):
    sys.exit("offload: this needs Python 3.9 or later, as in board images for Vitis AI 2.5 and later.")
folder = os.path.dirname(os.path.realpath(__file__))
sys.path.insert(0, folder)
sys.dont_write_bytecode |= not os.access(folder, os.W_OK)
try:
    from vitis_offload.cli import main
except (ImportError, SyntaxError) as error:
    sys.stderr.write("offload: the bundle's own code is missing or truncated (%s). Copy it again.\\n" % error)
    sys.exit(2)
sys.exit(main(home=folder))
'''
_PACKAGES = ("bundle", "cli", "data", "dpu", "heads", "measure", "media", "runtime", "scoring", "tasks", "vision")
_ON_THE_BOARD = (
    "*.py",
    *(f"{package}/**/*.py" for package in _PACKAGES),
    *(f"selftest/{module}.py" for module in ("__init__", "reading", "runner")),
    "cli/run/viewing/page.*",
    "report/__init__.py",
    "report/text/*.py",
    "report/page.*",
    "report/drawing.py",
    "report/reaching.py",
)
_DOWNLOAD_SECONDS = 900


class Wheel(NamedTuple):
    requirement: str
    python: str
    sha256: str


# TVM's own aarch64 wheels. The versions must be those in pyproject.toml.
WHEELS = (
    Wheel("apache-tvm==0.27.0.post1", "3.10", "4acfdb7653e4e1ba7a707bdf2833db72eb8fda7d04d99141f2a4e1da43171fb7"),
    Wheel("apache-tvm-ffi==0.1.14.post1", "3.9", "fc4f48d7124dc78c9fbb72f240b31b15bf6f3ad5c2f2c0a0be213a6628ccaebb"),
    Wheel("apache-tvm-ffi==0.1.14.post1", "3.10", "79c69493bd607b3e37e69ce542bc551833bfa40d0ba208f37fb87dd30cf86e69"),
    Wheel("apache-tvm-ffi==0.1.14.post1", "3.11", "c7a759781d4fbf2b99fa12f2741f250b882b06acc2747bb02831d491d1ac7d3c"),
    Wheel("apache-tvm-ffi==0.1.14.post1", "3.12", "3fd2255a2e363a40c51ec1eeedb1110a2c74e443f95ae351ee5a81b5ff6808cf"),
    Wheel("typing-extensions==4.16.0", "3.9", "481caa481374e813c1b176ada14e97f1f67a4539ce9cfeb3f350d78d6370c2e8"),
)


def _destination(name: str) -> str | None:
    """Where a wheel's file goes in the runtime folder, if it is needed."""
    if name == "tvm/lib/libtvm_runtime.so":
        return "libtvm_runtime.so"
    project, _, inner = name.partition("/")
    if project.endswith(".dist-info") and inner in ("licenses/LICENSE", "licenses/NOTICE"):
        return f"licenses/{project.split('-')[0]}.{Path(inner).name}"
    unused = any(part in name for part in ("/testing/", "/stub/", "/3rdparty/"))
    return (
        name
        if project in ("tvm_ffi", "typing_extensions.py") and name.endswith((".py", ".so")) and not unused
        else None
    )


def _unpacked(wheel: Wheel) -> Path:
    """The needed files of a wheel, from the cache. pip fetches it, so the user's index and proxy settings apply."""
    folder = cache_folder() / f"wheel-{wheel.sha256[:16]}"
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        work = Path(name)
        (work / "pin.txt").write_text(f"{wheel.requirement} --hash=sha256:{wheel.sha256}\n")
        command = [
            sys.executable,
            "-m",
            "pip",
            "download",
            "--no-deps",
            "--only-binary=:all:",
            "--retries=1",
            "--require-hashes",
        ]
        command += [
            "--platform=manylinux_2_28_aarch64",
            f"--python-version={wheel.python}",
            "-r",
            str(work / "pin.txt"),
            "-d",
            name,
        ]
        result = subprocess.run(command, capture_output=True, text=True, timeout=_DOWNLOAD_SECONDS, check=False)
        if result.returncode:
            errors = [
                line for line in result.stderr.splitlines() if line.startswith("ERROR")
            ] or result.stderr.splitlines()[-1:]
            raise OffloadError(f"pip could not get {wheel.requirement} for aarch64 ({' '.join(errors[:1])[:160]})")
        with zipfile.ZipFile(next(work.glob("*.whl"))) as archive:
            for member in archive.namelist():
                if destination := _destination(member):
                    (work / "files" / destination).parent.mkdir(parents=True, exist_ok=True)
                    (work / "files" / destination).write_bytes(archive.read(member))
        if not folder.is_dir():  # another build may have been quicker
            (work / "files").rename(folder)
    return folder


def add_launcher(folder: Path) -> None:
    package = Path(vitis_offload.__file__).parent
    for file in (file for pattern in _ON_THE_BOARD for file in package.glob(pattern)):
        copy = folder / package.name / file.relative_to(package)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    for machine in {"aarch64", platform.machine()}:
        shutil.copyfile(compiled_file(machine), folder / package.name / file_name(machine))
    (folder / "offload").write_text(_LAUNCHER)
    (folder / "offload").chmod(0o755)


def add_runtime(folder: Path) -> str:
    """Returns what went wrong, or an empty string. The bundle works on the host either way."""
    try:
        parts = [_unpacked(wheel) for wheel in WHEELS]
    except (OffloadError, OSError, subprocess.TimeoutExpired) as error:
        return f"The board's TVM runtime is not in the bundle: {error}."
    for part in parts:
        shutil.copytree(part, folder / RUNTIME_FOLDER, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return ""
