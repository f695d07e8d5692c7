"""What a board remembers of a bundle, across reboots. c/src/board/records.cpp keeps the same files."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from vitis_offload.bundle import proof_plan
from vitis_offload.bundle.contents import GOLDEN, Bundle
from vitis_offload.runtime import machine
from vitis_offload.runtime.board import dpu_facts

# Their beginnings tell one board, kernel, Vivado design or VART from another, with no tool started.
_TELLING_FILES = (
    "proc/device-tree/model",
    "proc/device-tree/fpga-full/firmware-name",
    "proc/version",
    "usr/lib/libvart-dpu-runner.so",
    "usr/lib/aarch64-linux-gnu/libvart-dpu-runner.so",
)
_TELLING_BYTES = 4096


def _key(bundle: Bundle) -> str:
    digest = hashlib.sha256()
    for name, checksum in sorted(bundle.manifest.files.items()):
        if name == GOLDEN or name.endswith(".xmodel") or name.startswith(f"{proof_plan.FOLDER}/"):
            digest.update(checksum.encode())
    for name in (*_TELLING_FILES, dpu_facts.firmware().lstrip("/")):
        with contextlib.suppress(OSError), machine.system_path(name).open("rb") as file:
            digest.update(file.read(_TELLING_BYTES))
    return digest.hexdigest()[:32]


def _folders(bundle: Bundle) -> list[Path]:
    """The bundle's own is last, since it may be removed, or taken to another board."""
    if chosen := os.environ.get("OFFLOAD_STATE"):
        return [Path(chosen).absolute()]
    home = [Path(os.environ["HOME"], ".local/state/vitis-offload")] if os.environ.get("HOME") else []
    return [machine.system_path("var/lib/vitis-offload"), *home, bundle.folder.resolve() / ".state"]


def _is_writable(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder.is_dir() and os.access(folder, os.W_OK)


def _is_in_memory(folder: Path) -> bool:
    """As the whole of a PetaLinux image may be."""
    device = folder.stat().st_dev
    mount = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - (tmpfs|ramfs|rootfs) "
    return bool(re.search(mount, machine.text_of("/proc/self/mountinfo"), re.M))


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Record:
    """One text, for this bundle on this DPU and runtime."""

    def __init__(self, bundle: Bundle, kind: str) -> None:
        self._name, self._folders = f"{_key(bundle)}.{kind}", _folders(bundle)
        self._spare: Path | None = None
        self._home: Path | None = None
        for folder in filter(_is_writable, self._folders):
            if not _is_in_memory(folder):
                self._home = folder
                break
            self._spare = self._spare or folder

    def _paths(self) -> list[Path]:
        """What we may write overrules what we can only read."""
        own = self._home or self._spare
        return [folder / self._name for folder in sorted(self._folders, key=lambda folder: folder != own)]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Against other processes and threads. The kernel drops the lock when its holder dies."""
        with contextlib.ExitStack() as stack:
            for folder in dict.fromkeys(folder.resolve() for folder in self._folders):
                with contextlib.suppress(OSError):
                    fcntl.flock(stack.enter_context(_opened(folder)), fcntl.LOCK_EX)
            yield

    def read(self) -> str:
        return next(filter(None, map(machine.text_of, self._paths())), "")

    def write(self, text: str) -> bool:
        """Whole or not at all. Returns whether it will outlast a power cut."""
        if not (self._home or self._spare):
            return False
        path = self._paths()[0]
        try:
            with path.with_suffix(".part").open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            path.with_suffix(".part").replace(path)
            for folder in (path.parent, path.parent.parent):  # the folder itself may be new
                with _opened(folder) as descriptor:
                    os.fsync(descriptor)
        except OSError:
            return False
        return self._home is not None

    def forget(self) -> None:
        for path in self._paths():
            with contextlib.suppress(OSError):
                path.unlink()
