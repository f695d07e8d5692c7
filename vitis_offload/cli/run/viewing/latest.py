"""The stream as its viewers see it. The stream only leaves each result here; viewers' threads do all the rest."""

from __future__ import annotations

import collections
import os
import threading
import time
from typing import Any

from vitis_offload.errors import OffloadError
from vitis_offload.media.images import opencv
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.stream import Stream
from vitis_offload.tasks.raw.show import Show

MOST_VIEWERS = 8
_FRAMES_AVERAGED, _STALE_SECONDS = 30, 2.0
_WIDEST, _QUALITY, _SNAPSHOT_QUALITY = 1280, 75, 95
_LAST_LOOK_SECONDS = 1.0


class Latest:
    def __init__(self, device: Device, show: Show, stream: Stream) -> None:
        self._device, self._show, self._stream = device, show, stream
        self._changed, self._drawing = threading.Condition(), threading.Lock()
        self._result: Any = None
        self._recent: collections.deque[tuple[float, dict[str, float]]] = collections.deque(maxlen=_FRAMES_AVERAGED)
        self._picture = -1, b""
        self._viewers: list[str] = []
        self._was_asked = self._has_ended = self.is_closed = False

    def add(self, result: Any) -> None:
        with self._changed:
            self._result = result
            self._recent.append((time.monotonic(), result.spent))
            self._changed.notify_all()

    def linger(self, until_stopped: bool) -> None:
        """After the last frame, so that the page can tell of the end."""
        self._has_ended = True
        if until_stopped:
            while not self._stream.stop.wait(0.2):  # a signal's handler cannot wake a wait on its own thread
                pass
        elif self._was_asked:
            self._stream.stop.wait(_LAST_LOOK_SECONDS)

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def admit(self, viewer: str) -> bool:
        with self._changed:
            has_room = len(self._viewers) < MOST_VIEWERS
            self._viewers += [viewer] * has_room
            return has_room

    def dismiss(self, viewer: str) -> None:
        with self._changed:
            self._viewers.remove(viewer)

    def _encoded(self, result: Any, widest: int | None, quality: int) -> bytes:
        """Nothing, for a camera's frame that turns out to be damaged."""
        cv2 = opencv()
        try:
            picture = self._show.view(result, result.frame)
        except OffloadError:
            return b""
        if widest and (scale := widest / picture.shape[1]) < 1:
            picture = cv2.resize(picture, (widest, max(1, round(picture.shape[0] * scale))))
        return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()

    def picture_after(self, index: int, patience: float) -> tuple[int, bytes]:
        """The newest frame's number and JPEG, made once for all viewers. If none comes in time, the last again."""
        with self._changed:
            self._changed.wait_for(
                lambda: self.is_closed or (self._result is not None and self._result.index > index), patience
            )
        with self._drawing:
            if (result := self._result) is not None and result.index > self._picture[0]:
                self._picture = result.index, self._encoded(result, _WIDEST, _QUALITY) or self._picture[1]
            return self._picture

    def snapshot(self) -> tuple[int, bytes]:
        """At the frame's own size."""
        with self._drawing:
            result = self._result
            return (-1, b"") if result is None else (result.index, self._encoded(result, None, _SNAPSHOT_QUALITY))

    def results(self) -> dict[str, Any]:
        """As an entry of `run --json`."""
        if (result := self._result) is None:
            return {"frame": None, "state": self._state()}
        facts = getattr(result, "facts", None) or self._show.facts(result)
        return {"frame": result.index, "seconds": round(result.time, 4), "state": self._state(), **facts}

    @property
    def threshold(self) -> float | None:
        return getattr(self._stream.settings.options, "conf", None)

    def set_threshold(self, value: float) -> None:
        settings = self._stream.settings
        if self.threshold is None or not 0 <= value <= 1:
            raise ValueError(value)
        settings.options = settings.options._replace(conf=value)

    def _state(self) -> str:
        if self._stream.source and self._stream.source.is_lost:
            return "gone" if self._has_ended else "lost"
        return "ended" if self._has_ended else "starting" if self._result is None else "running"

    def status(self, viewer: str) -> dict[str, Any]:
        device, source, self._was_asked = self._device, self._stream.source, True
        with self._changed:
            result, recent, viewers = self._result, list(self._recent), list(self._viewers)
        span = recent[-1][0] - recent[0][0] if recent else 0
        is_fresh = span > 0 and time.monotonic() - recent[-1][0] < _STALE_SECONDS + span / len(recent)
        steps = recent[-1][1] if recent else {}
        milliseconds = {step: 1000 * sum(spent[step] for _, spent in recent) / len(recent) for step in steps}
        return {
            "model": device.bundle.manifest.model,
            "source": source and (source.name if source.is_live else os.path.basename(source.name)),
            "camera": source and source.camera and str(source.camera),
            "device": device.description,
            "hardware": device.name == "dpu" and not device.stand_in,
            "state": self._state(),
            "frame": None if result is None else result.index,
            "fps": (len(recent) - 1) / span if is_fresh and not self._has_ended else 0,
            "dropped": self._stream.dropped,
            "threads": self._stream.settings.threads,
            "milliseconds": {step: round(value, 2) for step, value in milliseconds.items() if value},
            "counted": self._show.counted,
            "counts": [] if result is None else list(self._show.counts(result).items()),
            "threshold": self.threshold,
            "viewers": len(viewers),
            "most_viewers": MOST_VIEWERS,
            "watching": viewer in viewers,
        }
