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

from vitis_offload.bundle import manifest
from vitis_offload.bundle.contents import C_FOLDER, checksum
from vitis_offload.errors import OffloadError
from vitis_offload.files import unclaimed

_STAGING = ".offload-staging-"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def _own_files(folder: Path) -> dict[str, str] | None:
    """The checksums that the bundle in this folder lists, whatever its format version; None if it is not a bundle."""
    try:
        data = json.loads((folder / manifest.NAME).read_bytes())
        ours = isinstance(data["format"], int) and "fingerprint" in data["target"] and "subgraphs" in data
        return {manifest.NAME: "", **data["files"]} if ours else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def _is_fixed(folder: Path) -> bool:
    """A mount point, as `docker run -v` makes, cannot be replaced; nor can a folder in one that is read-only."""
    return folder.is_dir() and (os.path.ismount(folder) or not os.access(folder.parent, os.W_OK))


def check_output(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise OffloadError(f"{folder} is a file. -o takes a folder.")
    entries = folder.iterdir() if folder.is_dir() else ()
    if any(not entry.name.startswith((_STAGING, "lost+found")) for entry in entries) and _own_files(folder) is None:
        raise OffloadError(f"{folder} is not empty and is not a bundle, so it is left alone. Give -o another folder.")
    real = folder.resolve()
    if not _is_fixed(real) and (real == Path.cwd() or real in Path.cwd().parents):
        raise OffloadError(
            f"{folder} is, or holds, the current folder, which a build would replace. Give -o another folder."
        )
    home = real if _is_fixed(real) else next(parent for parent in real.parents if parent.exists())
    if not home.is_dir() or not os.access(home, os.W_OK):
        raise OffloadError(f"Cannot make {folder}: {home} is not a folder that you can write to.")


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
    own = _own_files(old) or {}
    for parent, folders, files in os.walk(old):
        folders[:] = [name for name in folders if not name.startswith(("__pycache__", _STAGING))]
        for path in (Path(parent, name) for name in (*files, *folders)):
            relative = path.relative_to(old)
            if (
                relative.as_posix() not in own
                and (path.is_symlink() or path.is_file())
                and not (new / relative).exists()
            ):
                (new / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, new / relative, follow_symlinks=False)


def _keep_the_users_work(old: Path, new: Path) -> None:
    """Their edits to the C sources, and files of theirs whose names the new bundle takes, stay as NAME.yours."""
    own = _own_files(old) or {}
    for name in _own_files(new) or ():
        path, theirs = old / name, name not in own or name.startswith(f"{C_FOLDER}/")
        if theirs and path.is_file() and checksum(path) not in (own.get(name), checksum(new / name)):
            shutil.copy2(path, unclaimed(path.with_name(f"{path.name}.yours")))


def _swapped(new: Path, folder: Path) -> bool:
    """In one step, which neither a mount point nor NFS can take. Afterwards the old content, if any, is at `new`."""
    if not folder.exists():
        new.rename(folder)
        return True
    _carry_over(folder, new)
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    return exchange is not None and exchange(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(folder), _RENAME_EXCHANGE) == 0


def _move_in(new: Path, folder: Path) -> None:
    """File by file, and undone if one fails. The manifest goes first: after a kill, its checksums refuse the mix."""
    fresh = [manifest.NAME, *sorted(set(_own_files(new) or ()) - {manifest.NAME})]
    # Only what is really there: an old manifest's names are not to be trusted as paths.
    present = {Path(top, name).relative_to(folder).as_posix() for top, _, names in os.walk(folder) for name in names}
    stale = (present & set(_own_files(folder) or ())) - set(fresh)
    with contextlib.ExitStack() as undo:
        for index, name in enumerate([*fresh, *stale]):
            path, aside = folder / name, new.parent / f"old-{index}"
            if name in present:
                path.rename(aside)
                undo.callback(aside.replace, path)
            if name not in stale:
                path.parent.mkdir(parents=True, exist_ok=True)
                (new / name).rename(path)
                undo.callback(path.unlink)
        undo.pop_all()


@contextlib.contextmanager
def _staging(home: Path) -> Iterator[Path]:
    """A name for the new bundle, in a hidden folder that is removed afterwards."""
    with contextlib.ExitStack() as stack:
        with _locked(home):
            _remove_abandoned(home)
            staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=home))
            stack.enter_context(_locked(staging))
            stack.callback(shutil.rmtree, staging, ignore_errors=True)
        yield staging / "bundle"


def _replace(new: Path, folder: Path) -> None:
    if not _swapped(new, folder):
        with _staging(folder) as inside:  # the folder may be on another mount
            _move_in(shutil.copytree(new, inside, symlinks=True), folder)


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields an empty folder to fill, which takes the place of `folder` if all goes well."""
    check_output(folder)
    folder = folder.resolve()
    home = folder if _is_fixed(folder) else folder.parent
    with contextlib.ExitStack() as stack:
        try:
            home.mkdir(parents=True, exist_ok=True)
            new = stack.enter_context(_staging(home))
            new.mkdir()
            yield new
            with _locked(home):
                check_output(folder)
                _keep_the_users_work(folder, new)
                (_move_in if home == folder else _replace)(new, folder)
        except OSError as error:
            raise OffloadError(
                f"Could not write {folder}: {error.strerror or error}. It was left as it was."
            ) from error


def seal(folder: Path, content: manifest.Manifest) -> None:
    """List every file with its checksum, and write the manifest last."""
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / manifest.NAME)
    content.files = {path.relative_to(folder).as_posix(): checksum(path) for path in files}
    (folder / manifest.NAME).write_text(content.to_json())
