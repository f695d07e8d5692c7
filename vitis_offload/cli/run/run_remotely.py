"""run --host: a stream on a board, with its page brought here through ssh."""

from __future__ import annotations

import os
import random
import re
import socket
import sys
import tempfile
import threading
import webbrowser
from argparse import Namespace
from pathlib import Path

from vitis_offload.bundle.contents import Bundle
from vitis_offload.cli.console import Console
from vitis_offload.cli.shipping import application_files, sudo_password
from vitis_offload.errors import OffloadError
from vitis_offload.media import capture
from vitis_offload.runtime.board import remote

_PASSED_ON = (
    *("device", "output", "conf", "iou", "classes", "max_det", "agnostic", "track", "frames", "threads", "json"),
    *("then_classes", "margin", "fps", "format", "reconnect"),
)
_UNASSIGNED_PORTS = range(20_000, 32_768)  # below those that a kernel hands out


def _flags(arguments: Namespace) -> list[str]:
    words = ["--size={}x{}".format(*arguments.size)] if arguments.size else []
    for name in _PASSED_ON:
        flag, value = f"--{name.replace('_', '-')}", getattr(arguments, name)
        if value is not None and value is not False:
            words.append(flag if value is True else f"{flag}={','.join(value) if isinstance(value, list) else value}")
    return words


def _free_port(host: str) -> int:
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        return probe.getsockname()[1]


def _open_in_a_browser(link: str) -> None:
    """Not with no display, where a text browser would take the terminal."""
    if sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}:
        threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()


def run_remotely(bundle: Bundle, source: str, arguments: Namespace, console: Console) -> int:
    """A video that is here is copied too. Any other source, and -o, is the board's, from its home folder."""
    if arguments.show:
        raise OffloadError("--show would open its window on the board. With --host, use --serve.")
    bundles = {"first": bundle, **({"then": Bundle(arguments.then)} if arguments.then else {})}
    is_here = not capture.is_live(source) and os.path.isfile(source)
    videos = {f"video/{Path(source).name}": Path(source)} if is_here else {}
    words = ["run", remote.Carried("first"), *(map(remote.Carried, videos) if videos else [source]), *_flags(arguments)]
    words += ["--then", remote.Carried("then")] * bool(arguments.then)
    forward, here, there = None, "", ""
    if arguments.serve:
        host, port = arguments.serve
        host, port = f"[{host}]" if ":" in host else host, port or _free_port(host)
        here, there = f"{host}:{port}", f"127.0.0.1:{random.choice(_UNASSIGNED_PORTS)}"
        forward, words = f"{here}:{there}", [*words, f"--serve={there}"]

    def heard(line: str) -> str:
        if there and (link := re.fullmatch(rf"Watch it at http://{re.escape(there)}(/\?token=\w+)\s*", line)):
            _open_in_a_browser(f"http://{here}{link[1]}")
            return line.replace(there, here)
        return line

    if arguments.output:
        console.warn(f"{arguments.output} will be written on {arguments.host}, and not here.")
    with tempfile.TemporaryDirectory() as work:
        files = application_files(bundles, videos, Path(work))
        streams, password = (console.out, console.err), sudo_password(arguments)
        return remote.run_application(arguments.host, files, words, streams, heard, forward, password)
