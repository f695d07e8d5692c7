"""Sources that do not wait: cameras, network streams and GStreamer pipelines."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator
from typing import Any

from vitis_offload.errors import OffloadError
from vitis_offload.media import capture
from vitis_offload.media.capture import Capture, Mode
from vitis_offload.media.frames import Frame

RETRY_SECONDS = 30.0
_SILENT_SECONDS, _OPENING_SECONDS = 10.0, 35.0  # FFmpeg gives up an address after 30
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 4.0
_PATIENCE_SECONDS = 0.5  # for the reader to end
_MOST_FAILED_READS, _MOST_STUCK = 3, 16


class _Connection(threading.Thread):
    """Reads all the time, so that nothing queues up.

    GStreamer's calls have no time-out and cannot be interrupted, so a connection that falls silent is left behind.
    """

    def __init__(self, name: str, wanted: Mode, changed: threading.Condition) -> None:
        super().__init__(name="camera", daemon=True)
        self._source, self._wanted, self._changed = name, wanted, changed
        self.mode: Mode | None = None  # once it is open
        self.newest: tuple[Any, float] | None = None  # a frame that has not been taken, and when it came
        self.count, self.heard = 0, time.monotonic()
        self.ended = self.abandoned = False
        self.error: Exception | None = None
        self.start()

    def _tell(self, **news: Any) -> None:
        with self._changed:
            vars(self).update(news, heard=time.monotonic())
            self._changed.notify_all()

    def _read(self, opened: Capture) -> None:
        self._tell(mode=opened.mode)
        failures = 0
        while not self.abandoned and failures < _MOST_FAILED_READS:
            pixels = opened.read()
            failures = failures + 1 if pixels is None else 0
            if pixels is not None:
                self._tell(newest=(pixels, time.monotonic()), count=self.count + 1)

    def run(self) -> None:
        try:
            opened = Capture(self._source, self._wanted)
            try:
                self._read(opened)
            finally:
                opened.release()
        except Exception as error:
            self.error = error
        self._tell(ended=True)

    def patience(self) -> float:
        """The seconds that are left until its silence counts as a loss."""
        return self.heard + (_SILENT_SECONDS if self.mode else _OPENING_SECONDS) - time.monotonic()


class Live:
    """One that is lost is opened again, for `retry` seconds. `tell` hears of that."""

    def __init__(self, name: str, wanted: Mode, retry: float, tell: Callable[[str], None]) -> None:
        self._name, self._wanted, self._tell = name, wanted, tell
        self._retry = retry if capture.is_endless(name) else 0
        self._changed, self._closed = threading.Condition(), False
        self._stuck: list[_Connection] = []
        self.dropped, self.is_lost = 0, False
        self._connection = first = _Connection(name, wanted, self._changed)
        try:
            self._wait_until(lambda: first.mode)
        except BaseException:
            self.close()
            raise
        if not first.mode:
            first.abandoned = True
            raise first.error or OffloadError(f"Cannot open {capture.shown(name)}: it does not answer.")
        self.mode = first.mode

    def _wait_until(self, ready: Callable[[], object]) -> None:
        """Or until the connection ends or falls silent."""
        connection = self._connection
        with self._changed:
            while not (ready() or connection.ended or self._closed) and connection.patience() > 0:
                self._changed.wait(connection.patience())

    def _taken(self) -> tuple[Any, float, int] | None:
        connection = self._connection
        with self._changed:
            self._wait_until(lambda: connection.newest)
            newest, connection.newest = connection.newest, None
            count, connection.count = connection.count, 0
        return (*newest, count) if newest and not self._closed else None

    def _reconnected(self, lost_for: float) -> bool:
        self._connection.abandoned = True
        self._stuck = [each for each in (*self._stuck, self._connection) if not each.ended]
        if lost_for >= self._retry or len(self._stuck) > _MOST_STUCK:
            return False
        pause = min(max(lost_for, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS, self._retry - lost_for)
        with self._changed:
            if not self._changed.wait_for(lambda: self._closed, pause):
                self._connection = _Connection(self._name, self._wanted, self._changed)
        return not self._closed

    def frames(self) -> Generator[Frame, None, None]:
        """The newest, each time that one is asked for."""
        start, lost_at, name = None, 0.0, capture.shown(self._name)
        try:
            while not self._closed:
                if taken := self._taken():
                    pixels, arrived, count = taken
                    if self.is_lost:
                        self.is_lost, self.mode = False, self._connection.mode or self.mode
                        self._tell(f"{name} is back.")
                    start, self.dropped = start or arrived, self.dropped + count - 1
                    yield Frame(pixels, arrived - start)
                    continue
                if self._connection.error and self._connection.mode:  # it opened, so trying again would not help
                    raise self._connection.error
                if self._closed or (self._connection.ended and not capture.is_endless(self._name)):
                    return
                if not self.is_lost:
                    self.is_lost, lost_at = True, time.monotonic()
                    if self._retry:
                        self._tell(f"{name} is lost. Trying again.")
                if not self._reconnected(time.monotonic() - lost_at):
                    return
        finally:
            self.close()

    def close(self) -> None:
        """From any thread."""
        with self._changed:
            was_closed = self._closed
            self._closed = self._connection.abandoned = True
            self._changed.notify_all()
        if not was_closed:
            self._connection.join(_PATIENCE_SECONDS)
