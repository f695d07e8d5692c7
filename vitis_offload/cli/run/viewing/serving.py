"""Starts and ends the server for one run."""

from __future__ import annotations

import contextlib
import errno
import select
import socket
import threading
from collections.abc import Iterator

from vitis_offload.cli.console import Console
from vitis_offload.cli.run.viewing.latest import Latest
from vitis_offload.cli.run.viewing.server import Server
from vitis_offload.errors import OffloadError
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.stream import Stream
from vitis_offload.tasks.raw.show import Show

_USUAL_PORT, _LOOK_SECONDS = 8080, 0.1


def _listening(host: str, port: int | None, latest: Latest) -> Server:
    """With no port named, any will do if the usual one is taken."""
    try:
        return Server(host, _USUAL_PORT if port is None else port, latest)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listening(host, 0, latest)
        where = host if port is None else f"{host}, port {port}"
        raise OffloadError(f"--serve cannot listen on {where}: {error.strerror}.") from None


def _link(host: str, server: Server) -> str:
    name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{name}:{server.server_address[1]}/?token={server.token}"


def _stop_with_the_listener(console: Console, stream: Stream, latest: Latest) -> None:
    """Nothing is printed, so no write would tell that ssh has gone, and the camera would stay on for good."""
    watch = select.poll()
    watch.register(console.out, 0)
    while not latest.is_closed:
        if watch.poll(1000 * _LOOK_SECONDS):
            return stream.stop.set()


@contextlib.contextmanager
def serving(
    address: tuple[str, int | None], device: Device, show: Show, stream: Stream, console: Console
) -> Iterator[Latest]:
    latest = Latest(device, show, stream)
    with _listening(*address, latest) as server:
        threading.Thread(target=server.serve_forever, args=(_LOOK_SECONDS,), daemon=True).start()
        threading.Thread(target=_stop_with_the_listener, args=(console, stream, latest), daemon=True).start()
        try:
            print(f"Watch it at {_link(address[0], server)}", file=console.err if console.as_json else console.out)
            yield latest
        finally:
            latest.close()
            server.shutdown()
