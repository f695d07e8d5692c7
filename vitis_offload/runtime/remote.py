"""`--host`: copy a bundle to a board and run it there, through the system's ssh and the user's own ssh settings."""

from __future__ import annotations

import contextlib
import shlex
import shutil
import subprocess
import tarfile
from typing import IO

from vitis_offload.errors import OffloadError
from vitis_offload.runtime import manifest
from vitis_offload.runtime.bundle import HOST_FOLDER, Bundle

_SSH_FAILED = 255
# One connection, so one password prompt. The copy goes into a new folder, which is removed again. /tmp is often RAM.
_SCRIPT = (
    'folder=$(mktemp -d "$HOME/offload-XXXXXX") || exit 1; trap \'rm -rf "$folder"\' EXIT HUP; '
    'tar -xmf - -C "$folder" && cd "$folder"/{name} || exit 1; '
    "[ ! -r /etc/profile.d/pynq_venv.sh ] || . /etc/profile.d/pynq_venv.sh; "
    "[ ! -r /etc/profile.d/xrt_setup.sh ] || . /etc/profile.d/xrt_setup.sh; "
    "./offload {arguments}"
)


def run_on(host: str, bundle: Bundle, arguments: list[str], out: IO[str], err: IO[str]) -> int:
    """Returns the exit status of `./offload ARGUMENTS` there. Its output passes straight through."""
    if host.startswith("-") or not host.strip():
        raise OffloadError(f"--host takes USER@BOARD, not {host!r}.")
    if not shutil.which("ssh"):
        raise OffloadError("--host needs the `ssh` command, and it is not on the PATH.")
    bundle.verify()
    name = bundle.folder.resolve().name
    files = [
        manifest.NAME,
        *(file for file in bundle.manifest.files if bundle.has(file) and not file.startswith(f"{HOST_FOLDER}/")),
    ]
    script = _SCRIPT.format(name=shlex.quote(name), arguments=shlex.join(arguments))
    process = subprocess.Popen(
        ["ssh", host, f"sh -c {shlex.quote(script)}"], stdin=subprocess.PIPE, stdout=out, stderr=err
    )
    assert process.stdin is not None
    # If the pipe breaks, ssh has already said why.
    with (
        contextlib.suppress(BrokenPipeError),
        process.stdin,
        tarfile.open(fileobj=process.stdin, mode="w|", format=tarfile.GNU_FORMAT) as archive,
    ):
        for file in files:
            entry = archive.gettarinfo(bundle.folder / file, f"{name}/{file}")
            entry.mode, entry.uid, entry.gid, entry.uname, entry.gname = (
                0o755 if file == "offload" else 0o644,
                0,
                0,
                "",
                "",
            )
            with (bundle.folder / file).open("rb") as content:
                archive.addfile(entry, content)
    if process.wait() == _SSH_FAILED:
        raise OffloadError(f"ssh could not run anything on {host}. Check that `ssh {host}` works.")
    return process.returncode
