"""Reading a video, a camera or a network stream."""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.media import capture, containers
from vitis_offload.media.capture import Capture, Mode
from vitis_offload.media.frames import AnyFrame, Frame
from vitis_offload.media.images import opencv
from vitis_offload.media.live import RETRY_SECONDS, Live
from vitis_offload.media.recording import CODECS, LONGEST_PAUSE

_READ_ONLY = (".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv", ".ogv", ".3gp", ".h264", ".264", ".h265", ".mjpeg")
_USUAL_FPS = 30.0
_COUNT_ERROR = 0.02  # some containers give only a duration, from which OpenCV works out a count of frames
_SLACK_SECONDS = 0.3  # by which a whole file's last frame may fall short of its duration
_MOST_FAILED_READS = 3000  # in a row. OpenCV answers alike for a damaged frame and for the end of the file.
_FRAMES_TIMED, _FASTEST_FPS = 20_000, 120.0


def is_stream(name: str) -> bool:
    is_file = Path(name).suffix.lower() in (*CODECS, *_READ_ONLY) and not os.path.isdir(name)
    return is_file or capture.is_live(name) or capture.is_pipeline(name)


def _unreadable(name: str) -> OffloadError:
    """PetaLinux's OpenCV has no FFmpeg. It reads WebM through GStreamer, and every OpenCV reads MJPEG in an AVI."""
    path, cause = Path(name), "it is cut short or damaged, or this OpenCV lacks its codec"
    if not capture.has_ffmpeg():
        cause = "this OpenCV has no FFmpeg, and so reads few formats: on PetaLinux, no MP4 and no H.264"
    codec, suffix = ("mjpeg -q:v 3", ".avi") if path.suffix.lower() == ".webm" else ("libvpx -b:v 4M", ".webm")
    command = shlex.join(["ffmpeg", "-i", path.name, "-an", "-c:v", *codec.split(), path.stem + suffix])
    return OffloadError(f"Cannot read {name}: {cause}. To convert it, on a PC:\n  {command}")


class Source:
    """`wanted` is for a camera. A live source that is lost is tried for `retry` seconds, and `tell` hears of it."""

    def __init__(
        self,
        name: str,
        wanted: Mode | None = None,
        retry: float = RETRY_SECONDS,
        tell: Callable[[str], None] = lambda _: None,
    ) -> None:
        cv2, wanted, self.is_live = opencv(), wanted or Mode(), capture.is_live(name)
        self._is_file = not self.is_live and not capture.is_pipeline(name)
        self.name = name if self._is_file else capture.shown(name)
        if wanted != Mode() and not capture.is_camera(name):
            raise OffloadError(f"Only a camera can be asked for a size, a rate or a format, and {self.name} is none.")
        if self._is_file and not Path(name).exists():
            raise OffloadError(f"There is no file {name}.")
        self._live = Live(name, wanted, retry, tell) if self.is_live else None
        self._capture: Any = None
        if self._is_file:
            self._capture = cv2.VideoCapture(os.path.abspath(name))
            if not self._capture.isOpened():
                raise _unreadable(name)
        elif not self._live:
            self._capture = Capture(name, wanted)
        self.camera = self._live.mode if self._live and capture.is_camera(name) else None
        if self.camera and not wanted.is_met_by(self.camera):
            tell(f"Camera {name} was asked for {wanted}, and gives {self.camera}.")
        fps = (self._live.mode.fps or 0) if self._live else self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0 < fps <= 1000 else _USUAL_FPS
        self.promised = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))) if self._is_file else 0
        self._seconds_promised = self.promised / fps if fps > 0 else 0.0
        self._count, self._end, self._damaged = 0, 0.0, list[float]()

    @property
    def dropped(self) -> int:
        return self._live.dropped if self._live else 0

    @property
    def is_lost(self) -> bool:
        return bool(self._live and self._live.is_lost)

    def _next(self) -> AnyFrame | None:
        if not self._is_file:
            return self._capture.read()
        for failures in range(_MOST_FAILED_READS):
            if (pixels := self._capture.read()[1]) is not None:
                self._damaged += [self._end] * bool(failures)
                return pixels
        if not self._count:
            raise _unreadable(self.name)
        return None

    def _every_frame(self) -> Generator[Frame, None, None]:
        stamp, seconds, step = 0.0, 0.0, 1 / self.fps
        try:
            while (pixels := self._next()) is not None:
                before, stamp = stamp, self._capture.get(opencv().CAP_PROP_POS_MSEC) / 1000
                if self._count:
                    step = stamp - before if 0 < stamp - before <= LONGEST_PAUSE else 1 / self.fps
                    seconds += step
                self._count, self._end = self._count + 1, seconds + step
                yield Frame(pixels, seconds)
        finally:
            self._capture.release()

    def frames(self) -> Generator[Frame, None, None]:
        """Past any damage. Of a live source, the newest each time that one is asked for."""
        return self._live.frames() if self._live else self._every_frame()

    def close(self) -> None:
        """Frees a live source, even while another thread waits for its next frame."""
        if self._live:
            self._live.close()

    def steady_fps(self) -> float:
        """For a copy. A file whose rate varies gives its mean, at which its quick stretches would lose frames."""
        if not self._is_file:
            return self.fps
        cv2 = opencv()
        packets = cv2.VideoCapture(os.path.abspath(self.name), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])  # undecoded
        grabbed = itertools.islice(iter(packets.grab, False), _FRAMES_TIMED)
        stamps = [packets.get(cv2.CAP_PROP_POS_MSEC) for _ in grabbed]
        packets.release()
        steps = np.diff(np.unique(stamps))
        quick = min(_FASTEST_FPS, 1000 / float(np.quantile(steps, 0.1))) if len(steps) else self.fps
        return quick if quick > 1.1 * self.fps else self.fps

    def damage(self) -> list[str]:
        """In the frames that have been read."""
        spots = f" and in {len(self._damaged) - 1} more places" * (len(self._damaged) > 1)
        return [f"{self.name} is damaged at {at:.1f} s{spots}. Frames were skipped." for at in self._damaged[:1]]

    def ended_early(self) -> bool:
        """By time as well as by count: a trimmed file, or one whose rate varies, has fewer frames than it counts."""
        if not self._is_file or self._count >= self.promised * (1 - _COUNT_ERROR) - 1:
            return self.is_lost
        seconds = containers.played_seconds(Path(self.name)) or self._seconds_promised
        return self._end < seconds - _SLACK_SECONDS and not containers.is_whole_matroska(Path(self.name))
