"""The page, its pictures and its JSON, for whoever has the token."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import hmac
import json
import secrets
import socket
import socketserver
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from vitis_offload.cli.run.viewing.latest import MOST_VIEWERS, Latest

_MOST_CONNECTIONS = 8 * MOST_VIEWERS
_STALL_SECONDS = 10  # after which a viewer that takes nothing is dropped
_REPEAT_SECONDS = 1.0  # a still picture is sent again, which is how a viewer is found to have left
_MOST_PICTURES_A_SECOND = 30
_SEND_BUFFER_BYTES = 1 << 16  # so that a slow viewer gets few pictures, and not old ones
_PART = b"--picture\r\nContent-Type: image/jpeg\r\n"


def _page() -> tuple[bytes, str]:
    """One file, and a policy that lets it run its own script and load nothing from elsewhere."""
    page, style, script = (
        Path(__file__).with_name(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    style_hash, script_hash = (base64.b64encode(hashlib.sha256(x.encode()).digest()).decode() for x in (style, script))
    policy = (
        f"default-src 'none'; img-src 'self' data:; connect-src 'self'; style-src 'sha256-{style_hash}'; "
        f"script-src 'sha256-{script_hash}'; frame-ancestors 'none'; base-uri 'none'"
    )
    return page.replace("STYLE", style).replace("SCRIPT", script).encode(), policy


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout, disable_nagle_algorithm = _STALL_SECONDS, True

    def log_message(self, *_: Any) -> None:
        """A request's line holds the token."""

    def _begin(self, status: HTTPStatus, kind: str, **headers: str) -> None:
        self.send_response(status)
        always = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}
        own = {"Content-Type": kind, "Content-Security-Policy": self.server.policy}
        for name, value in {**always, **own, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def _send(self, body: bytes, kind: str, status: HTTPStatus = HTTPStatus.OK, **headers: str) -> None:
        self._begin(status, kind, Content_Length=str(len(body)), **headers)
        self.wfile.write(body)

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self._send(f"{reason}\n".encode(), "text/plain; charset=utf-8", status)

    def _json(self, data: object) -> None:
        self._send(json.dumps(data).encode(), "application/json")

    def _pictures(self, viewer: str) -> None:
        latest, index = self.server.latest, -1
        if not latest.admit(viewer):
            return self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, f"There are {MOST_VIEWERS} viewers already.")
        try:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
            self._begin(HTTPStatus.OK, "multipart/x-mixed-replace; boundary=picture")
            self.wfile.write(_PART)
            while not latest.is_closed:
                due = time.monotonic() + 1 / _MOST_PICTURES_A_SECOND
                index, picture = latest.picture_after(index, _REPEAT_SECONDS)
                if picture:  # a browser shows a part only once the next has begun
                    self.wfile.write(b"Content-Length: %d\r\n\r\n%s\r\n%s" % (len(picture), picture, _PART))
                time.sleep(max(0, due - time.monotonic()))
        finally:
            latest.dismiss(viewer)

    def _snapshot(self) -> None:
        index, picture = self.server.latest.snapshot()
        if not picture:
            return self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, "There is no picture yet.")
        self._send(picture, "image/jpeg", Content_Disposition=f'attachment; filename="frame-{index}.jpg"')

    def _threshold(self, value: str) -> None:
        try:
            self.server.latest.set_threshold(float(value))
        except ValueError:
            return self._refuse(HTTPStatus.BAD_REQUEST, "The threshold is a detector's, and a number from 0 to 1.")
        self._json({"threshold": self.server.latest.threshold})

    def _answer(self) -> None:
        address, latest = urlsplit(self.path), self.server.latest
        query = dict(parse_qsl(address.query))
        if not hmac.compare_digest(query.get("token", "").encode(), self.server.token.encode()):
            return self._refuse(HTTPStatus.FORBIDDEN, "Open the whole link that `offload run` printed, with its token.")
        viewer = query.get("viewer", "")
        routes = {
            "GET /": lambda: self._send(self.server.page, "text/html; charset=utf-8"),
            "GET /stream.mjpg": lambda: self._pictures(viewer),
            "GET /snapshot.jpg": self._snapshot,
            "GET /results.json": lambda: self._json(latest.results()),
            "GET /status.json": lambda: self._json(latest.status(viewer)),
            "POST /threshold": lambda: self._threshold(query.get("value", "")),
        }
        unknown = f"There is only: {', '.join(routes)}."
        routes.get(f"{self.command} {address.path}", lambda: self._refuse(HTTPStatus.NOT_FOUND, unknown))()

    do_GET = do_POST = _answer

    def handle(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # the viewer has left or stalled, or sent no address
            super().handle()


class Server(socketserver.ThreadingTCPServer):
    """Not HTTPServer, which looks its own name up, and so waits long on a board with no DNS."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = _MOST_CONNECTIONS

    def __init__(self, host: str, port: int, latest: Latest) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.latest, self.token = latest, secrets.token_hex(16)
        self.page, self.policy = _page()
        self._room = threading.Semaphore(_MOST_CONNECTIONS)
        super().__init__((host, port), _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        finally:
            self._room.release()
