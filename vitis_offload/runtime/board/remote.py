"""`--host`: copy a bundle to a board and run it there, through the system's ssh and the user's own ssh settings."""

from __future__ import annotations

import contextlib
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Thread
from typing import IO, Any

from vitis_offload.bundle import packing
from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.service_files import PROFILE
from vitis_offload.errors import OffloadError

_SSH_FAILED = 255
_LAST_WORDS_SECONDS = 5  # a shared ssh connection may keep the pipes open
# One connection, so one password prompt. The copy goes into a new folder, which is removed again. /tmp is often RAM.
# Standard input is a line for sudo, then the archive. PYNQ's profile scripts need bash, which other images may lack.
_COPY = (
    'IFS= read -r password; folder=$(mktemp -d "$HOME/offload-XXXXXX") || exit 1; '
    'trap \'rm -rf "$folder"\' EXIT HUP; tar -xmf - -C "$folder" && cd "$folder"/{name} || exit 1; '
    'shell=$(command -v bash || echo sh); {sudo}"$shell" -c {run} "$folder"/{name}'
)
_SUDO = "printf '%s\\n' \"$password\" | sudo -S -p '' "
# Root's cached bytecode could not be removed by the user.
_RUN = PROFILE + "; export PYTHONDONTWRITEBYTECODE=1; {line} < /dev/null"


class Carried(str):
    """An argument that names something in the archive."""


def _started(host: str, name: str, line: str, is_root: bool, options: Sequence[str], out: Any, err: Any) -> Any:
    """`line` is for the shell, whose $0 is the folder."""
    if host.startswith("-") or not host.strip():
        raise OffloadError(f"--host takes USER@BOARD, not {host!r}.")
    if not shutil.which("ssh"):
        raise OffloadError("--host needs the `ssh` command, and it is not on the PATH.")
    script = _COPY.format(name=shlex.quote(name), sudo=_SUDO * is_root, run=shlex.quote(_RUN.format(line=line)))
    command = ["ssh", *options, host, f"sh -c {shlex.quote(script)}"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=err)


def _finished(process: Any, host: str, files: dict[str, Path], name: str, sudo_password: str | None) -> int:
    try:
        with contextlib.suppress(BrokenPipeError), process.stdin:  # if the pipe breaks, ssh has already said why
            process.stdin.write(f"{sudo_password or ''}\n".encode())
            packing.write_archive(files, name, process.stdin)
        if process.wait() == _SSH_FAILED:
            raise OffloadError(f"ssh could not run anything on {host}, or lost it. Check that `ssh {host}` works.")
        return process.returncode
    finally:
        process.terminate()
        process.wait()


def run_on(
    host: str, bundle: Bundle, arguments: list[str], out: IO[str], err: IO[str], sudo_password: str | None = None
) -> int:
    """Returns the exit status of `./offload ARGUMENTS` there. Its output passes straight through.

    With a password, even an empty one, it runs under sudo.
    """
    files, name = packing.board_files(bundle), packing.folder_name(bundle)
    line = f'cd "$0" && ./offload {shlex.join(arguments)}'
    process = _started(host, name, line, sudo_password is not None, (), out, err)
    return _finished(process, host, files, name, sudo_password)


def run_application(
    host: str,
    files: dict[str, Path],
    arguments: Sequence[str],
    streams: tuple[IO[str], IO[str]],
    heard: Callable[[str], str],
    forward: str | None,
    sudo_password: str | None,
) -> int:
    """As `run_on`, from the home folder there. Each line that it prints goes through `heard`. `forward` is ssh's -L."""
    words = " ".join(
        '"$0"/' * isinstance(word, Carried) + shlex.quote(word) for word in (Carried("offload"), *arguments)
    )
    options = ["-o", "ExitOnForwardFailure=yes", "-L", forward] if forward else []
    line, pipe = f'cd "$0"/../.. && {words}', subprocess.PIPE
    process = _started(host, "app", line, sudo_password is not None, options, pipe, pipe)

    def relay(source: IO[bytes], stream: IO[str]) -> None:
        with source, contextlib.suppress(OSError):
            for data in source:
                stream.write(heard(data.decode(errors="replace")))

    relays = [Thread(target=relay, args=pair, daemon=True) for pair in zip((process.stdout, process.stderr), streams)]
    for thread in relays:
        thread.start()
    try:
        return _finished(process, host, files, "app", sudo_password)
    finally:
        for thread in relays:
            thread.join(_LAST_WORDS_SECONDS)
