"""Writes a bundle so that it appears whole or not at all, and never harms what was there."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from vitis_offload.errors import OffloadError
from vitis_offload.runtime import manifest
from vitis_offload.runtime.bundle import checksum

_STAGING = ".offload-staging-"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def _own_files(folder: Path) -> set[str] | None:
    """The files that the bundle in this folder lists, whatever its format version; None if it is not a bundle."""
    try:
        data = json.loads((folder / manifest.NAME).read_bytes())
        ours = isinstance(data["format"], int) and "fingerprint" in data["target"] and "subgraphs" in data
        return {manifest.NAME, *data["files"]} if ours else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def check_output(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise OffloadError(f"{folder} is a file. -o takes a folder.")
    if folder.is_dir() and any(folder.iterdir()) and _own_files(folder) is None:
        raise OffloadError(f"{folder} is not empty and is not a bundle, so it is left alone. Give -o another folder.")
    if folder.resolve() == Path.cwd() or folder.resolve() in Path.cwd().parents:
        raise OffloadError(
            f"{folder} is, or holds, the current folder, which a build would replace. Give -o another folder."
        )
    parent = next(parent for parent in folder.resolve().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise OffloadError(f"Cannot make {folder}: {parent} is not a folder that you can write to.")


@contextlib.contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """The kernel drops the lock when its holder dies, however it dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_STAGING}*"):
        with contextlib.suppress(OSError), _locked(folder, wait=False):
            shutil.rmtree(folder)


def _carry_over(old: Path, new: Path) -> None:
    """The user's own files in the old bundle's folder stay."""
    own = _own_files(old) or set()
    for parent, folders, files in os.walk(old):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for path in (Path(parent, name) for name in (*files, *folders)):
            relative = path.relative_to(old)
            if (
                relative.as_posix() not in own
                and (path.is_symlink() or path.is_file())
                and not (new / relative).exists()
            ):
                (new / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, new / relative, follow_symlinks=False)


def _swap(new: Path, folder: Path) -> None:
    """Afterwards the old content, if any, is at `new`."""
    if not folder.exists():
        new.rename(folder)
        return
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if exchange and exchange(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(folder), _RENAME_EXCHANGE) == 0:
        return
    # This file system cannot exchange. A kill between the two renames leaves the old bundle whole, under this name.
    aside = Path(tempfile.mkdtemp(prefix=f"{folder.name}.previous-", dir=folder.parent))
    folder.rename(aside)
    try:
        new.rename(folder)
    except BaseException:
        aside.rename(folder)
        raise
    aside.rename(new)


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields an empty folder to fill, which takes the place of `folder` if all goes well."""
    check_output(folder)
    folder = folder.resolve()
    with contextlib.ExitStack() as stack:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with _locked(folder.parent):
                _remove_abandoned(folder.parent)
                staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=folder.parent))
                stack.enter_context(_locked(staging))
                stack.callback(shutil.rmtree, staging, ignore_errors=True)
            new = staging / "bundle"
            new.mkdir()
            yield new
            with _locked(folder.parent):
                check_output(folder)
                _carry_over(folder, new)
                _swap(new, folder)
        except OSError as error:
            raise OffloadError(
                f"Could not write {folder}: {error.strerror or error}. It was left as it was."
            ) from error


def seal(folder: Path, content: manifest.Manifest) -> None:
    """List every file with its checksum, and write the manifest last."""
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / manifest.NAME)
    content.files = {path.relative_to(folder).as_posix(): checksum(path) for path in files}
    (folder / manifest.NAME).write_text(content.to_json())
