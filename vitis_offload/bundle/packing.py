"""What a board needs of a bundle, as a tar archive."""

from __future__ import annotations

import os
import shlex
import stat
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from vitis_offload.bundle import manifest
from vitis_offload.bundle.contents import C_FOLDER, HOST_FOLDER, INSTRUCTION_LAYERS, RUNTIME_FOLDER, Bundle, checksum
from vitis_offload.errors import OffloadError
from vitis_offload.files import replacing, unclaimed


def folder_name(bundle: Bundle) -> str:
    """The one folder that the archive holds."""
    return bundle.folder.resolve().name


def file_to_copy(bundle: Bundle, name: str) -> Path:
    """Checked, unless it is C source, which its user may have edited."""
    path = bundle.folder / name
    editable = name.startswith(f"{C_FOLDER}/") and bundle.folder.resolve() in path.resolve().parents
    return path if editable else bundle.file(name)


def board_files(bundle: Bundle) -> dict[str, Path]:
    """Of the host's files, a board has use only for the layers' names, in the report of a hang."""
    bundle.verify()
    names = [
        name
        for name in filter(bundle.has, bundle.manifest.files)
        if name == INSTRUCTION_LAYERS or not name.startswith(f"{HOST_FOLDER}/")
    ]
    if bundle.manifest.kind == "model" and not any(name.startswith(f"{RUNTIME_FOLDER}/") for name in names):
        raise OffloadError(f"{bundle.folder} lacks the board's TVM runtime. First run: offload finish {bundle.folder}")
    return {manifest.NAME: bundle.folder / manifest.NAME, **{name: file_to_copy(bundle, name) for name in names}}


def joined(bundles: Mapping[str, Bundle], launcher: Path) -> dict[str, Path]:
    """Whole bundles in folders of those names, beside what `launcher` holds. What they have in common is one file."""
    beside = {path.relative_to(launcher).as_posix(): path for path in sorted(launcher.rglob("*")) if path.is_file()}
    common, files = {(name, checksum(path)): path for name, path in beside.items()}, {}
    for folder, bundle in bundles.items():
        for name, path in board_files(bundle).items():
            is_common = name in beside or name.startswith(f"{RUNTIME_FOLDER}/")
            files[f"{folder}/{name}"] = (
                common.setdefault((name, bundle.manifest.files[name]), path) if is_common else path
            )
    return {**files, **beside}


def write_archive(files: dict[str, Path], folder: str, stream: IO[bytes], compressed: bool = False) -> None:
    """A file that comes under several names is stored once, and the others are hard links to it."""
    stored: dict[Path, str] = {}
    # BusyBox's tar reads GNU's long names, and may lack POSIX's.
    with tarfile.open(fileobj=stream, mode="w|gz" if compressed else "w|", format=tarfile.GNU_FORMAT) as archive:
        for name, path in files.items():
            entry, status = tarfile.TarInfo(f"{folder}/{name}"), path.stat()
            entry.mtime = int(status.st_mtime)
            entry.mode = 0o755 if path.name == "offload" or status.st_mode & stat.S_IXUSR else 0o644
            if stored.setdefault(path, entry.name) != entry.name:
                entry.type, entry.linkname = tarfile.LNKTYPE, stored[path]
                archive.addfile(entry)
                continue
            entry.size = status.st_size
            with path.open("rb") as content:
                archive.addfile(entry, content)


def is_compressed(archive: Path) -> bool:
    return archive.suffix in (".gz", ".tgz")


def _is_free(path: Path) -> bool:
    """Or an archive that we wrote, which starts with a manifest and names no owner."""
    try:
        with tarfile.open(path) as archive:
            first = archive.next()
    except (OSError, EOFError, tarfile.TarError):
        return not os.path.lexists(path)
    return first is not None and first.name.endswith(f"/{manifest.NAME}") and not first.uname


def default_archive(folder: Path) -> Path:
    return unclaimed(Path(f"{folder.resolve().name}.tar"), _is_free)


def pack_files(files: dict[str, Path], folder: str, output: Path) -> int:
    """Returns the archive's size."""
    with replacing(output) as temporary, temporary.open("wb") as stream:
        write_archive(files, folder, stream, is_compressed(output))
        return stream.tell() if stream.seekable() else 0


def pack(bundle: Bundle, output: Path) -> int:
    return pack_files(board_files(bundle), folder_name(bundle), output)


def _through_ssh(archive: Path, line: str, before: str = "") -> str:
    """Through ssh alone: scp speaks SFTP, which PetaLinux's Dropbear may lack. -m is for a board's wrong date."""
    unpack = "tar -xzmf -" if is_compressed(archive) else "tar -xmf -"
    return f"ssh root@BOARD {shlex.quote(f'{before}{unpack} && {line}')} < {shlex.quote(str(archive))}"


def copy_and_run(archive: Path, folder: str, command: str = "bench", program: str = "./offload") -> str:
    place = shlex.quote(f"./{folder}" if folder.startswith("-") else folder)
    return _through_ssh(archive, f"cd {place} && {program} {command}")


def copy_and_install(archive: Path, place: str, line: str) -> str:
    return _through_ssh(archive, line, f"mkdir -p {place} && cd {place} && ")


def way_to_the_board(folder: Path, command: str = "bench") -> str:
    """What to type next, for a bundle that has just been written."""
    name = folder.resolve().name
    archive = default_archive(folder)
    pack = shlex.join(["offload", "pack", str(folder), "-o", str(archive)])
    return f"To run it on a board:\n  {pack}\n  {copy_and_run(archive, name, command)}"
