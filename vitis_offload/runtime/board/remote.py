"""`--host`: copy a bundle to a board and run it there, through the system's ssh and the user's own ssh settings."""

from __future__ import annotations

import contextlib
import shlex
import shutil
import subprocess
from typing import IO

from vitis_offload.bundle import packing
from vitis_offload.bundle.contents import Bundle
from vitis_offload.errors import OffloadError

_SSH_FAILED = 255
# One connection, so one password prompt. The copy goes into a new folder, which is removed again. /tmp is often RAM.
# Standard input is a line for sudo, then the archive. PYNQ's profile scripts need bash, which other images may lack.
_COPY = (
    'IFS= read -r password; folder=$(mktemp -d "$HOME/offload-XXXXXX") || exit 1; '
    'trap \'rm -rf "$folder"\' EXIT HUP; tar -xmf - -C "$folder" && cd "$folder"/{name} || exit 1; '
    'shell=$(command -v bash || echo sh); {sudo}"$shell" -c {run} "$folder"/{name}'
)
_SUDO = "printf '%s\\n' \"$password\" | sudo -S -p '' "
# Root's cached bytecode could not be removed by the user.
_RUN = (
    'for script in pynq_venv.sh xrt_setup.sh; do script="$OFFLOAD_SYSTEM_ROOT/etc/profile.d/$script"; '
    '[ ! -r "$script" ] || . "$script" >&2 < /dev/null; done; '
    'cd "$0" && PYTHONDONTWRITEBYTECODE=1 ./offload {arguments} < /dev/null'
)


def run_on(
    host: str, bundle: Bundle, arguments: list[str], out: IO[str], err: IO[str], sudo_password: str | None = None
) -> int:
    """Returns the exit status of `./offload ARGUMENTS` there. Its output passes straight through.

    With a password, even an empty one, it runs under sudo.
    """
    if host.startswith("-") or not host.strip():
        raise OffloadError(f"--host takes USER@BOARD, not {host!r}.")
    if not shutil.which("ssh"):
        raise OffloadError("--host needs the `ssh` command, and it is not on the PATH.")
    files, name = packing.board_files(bundle), packing.folder_name(bundle)
    script = _COPY.format(
        name=shlex.quote(name),
        sudo="" if sudo_password is None else _SUDO,
        run=shlex.quote(_RUN.format(arguments=shlex.join(arguments))),
    )
    process = subprocess.Popen(
        ["ssh", host, f"sh -c {shlex.quote(script)}"], stdin=subprocess.PIPE, stdout=out, stderr=err
    )
    assert process.stdin is not None
    with contextlib.suppress(BrokenPipeError), process.stdin:  # if the pipe breaks, ssh has already said why
        process.stdin.write(f"{sudo_password or ''}\n".encode())
        packing.write_archive(files, name, process.stdin)
    if process.wait() == _SSH_FAILED:
        raise OffloadError(f"ssh could not run anything on {host}. Check that `ssh {host}` works.")
    return process.returncode
