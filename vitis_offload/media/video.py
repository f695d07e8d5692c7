"""Reading a video, a camera or a network stream, and writing a video."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.files import replacing
from vitis_offload.media import containers, live
from vitis_offload.media.frames import AnyFrame
from vitis_offload.media.images import opencv

# The suffixes that can be written, with codecs that OpenCV's own builds have.
CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG", ".webm": "VP80"}
_READ_ONLY = (".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv", ".ogv", ".3gp", ".h264", ".264", ".h265", ".mjpeg")
_USUAL_FPS = 30.0
_COUNT_ERROR = 0.02  # some containers give only a duration, from which OpenCV works out a count of frames
_SLACK_SECONDS = 0.3  # by which a whole file's last frame may fall short of its duration
_MOST_FAILED_READS = 3000  # in a row. OpenCV answers alike for a damaged frame and for the end of the file.
_MOST_FAILED_WAITS = 3  # for any other source, where each may last until a time-out
_LONGEST_PAUSE = 60.0  # in seconds. A longer one is a break in the file's clock.
_FRAMES_TIMED, _FASTEST_FPS = 20_000, 120.0


class Frame(NamedTuple):
    pixels: Any  # BGR, or a YuvFrame from a camera or a pipeline
    seconds: float  # from the start


def is_stream(name: str) -> bool:
    is_file = Path(name).suffix.lower() in (*CODECS, *_READ_ONLY) and not os.path.isdir(name)
    return is_file or live.is_live(name) or live.is_pipeline(name)


class Source:
    def __init__(self, name: str) -> None:
        cv2, self.is_live, self.dropped = opencv(), live.is_live(name), 0
        self._is_file = not self.is_live and not live.is_pipeline(name)
        self.name = name if self._is_file else live.shown(name)
        if self._is_file and not Path(name).exists():
            raise OffloadError(f"There is no file {name}.")
        self._capture = cv2.VideoCapture(os.path.abspath(name)) if self._is_file else live.opened(name)
        if not self._capture.isOpened():
            raise OffloadError(f"Cannot open {name}: it is cut short or damaged, or this OpenCV lacks its codec.")
        self._unconverted = None if self._is_file else live.Unconverted(self._capture, name)
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0 < fps <= 1000 else _USUAL_FPS
        self.promised = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))) if self._is_file else 0
        self._seconds_promised = self.promised / fps if fps > 0 else 0.0
        self._count, self._end, self._damaged = 0, 0.0, list[float]()

    def _next(self) -> AnyFrame | None:
        for failures in range(_MOST_FAILED_READS if self._is_file else _MOST_FAILED_WAITS):
            pixels = self._capture.read()[1]
            if pixels is not None and self._unconverted:
                pixels = self._unconverted.frame(pixels)
            if pixels is not None:
                self._damaged += [self._end] * (bool(failures) and self._is_file)
                return pixels
        return None

    def _every_frame(self) -> Generator[Frame, None, None]:
        stamp, seconds, step = 0.0, 0.0, 1 / self.fps
        try:
            while (pixels := self._next()) is not None:
                before, stamp = stamp, self._capture.get(opencv().CAP_PROP_POS_MSEC) / 1000
                if self._count:
                    step = stamp - before if 0 < stamp - before <= _LONGEST_PAUSE else 1 / self.fps
                    seconds += step
                self._count, self._end = self._count + 1, seconds + step
                yield Frame(pixels, seconds)
        finally:
            self._capture.release()

    def frames(self) -> Generator[Frame, None, None]:
        """Past any damage. Of a live source, the newest each time that one is asked for."""
        if not self.is_live:
            yield from self._every_frame()
            return
        start = None
        with contextlib.closing(live.newest(self._every_frame())) as newest:
            for given, (number, frame, arrived) in enumerate(newest):
                start, self.dropped = start or arrived, number - given
                yield Frame(frame.pixels, arrived - start)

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
            return self.is_live
        seconds = containers.played_seconds(Path(self.name)) or self._seconds_promised
        return self._end < seconds - _SLACK_SECONDS and not containers.is_whole_matroska(Path(self.name))


def _frames_in(path: Path) -> int:
    capture = opencv().VideoCapture(str(path))
    count = int(capture.get(opencv().CAP_PROP_FRAME_COUNT))
    capture.release()
    return count


class _Writer:
    """It opens at the first frame, which tells the size."""

    def __init__(self, path: Path, codec: str, fps: float) -> None:
        self.path, self.codec, self.fps = path, codec, fps
        self.count, self._size = 0, (0, 0)
        self._writer: Any = None
        self._last: Frame | None = None
        self._step = 1 / fps

    def write(self, frame: Frame) -> None:
        """The rate is fixed, so a frame is shown until the next one's time comes."""
        if self._last is not None:
            self._step = frame.seconds - self._last.seconds
            self._show(self._last.pixels, frame.seconds)
        self._last = frame

    def finish(self) -> None:
        if self._last is not None:
            self._show(self._last.pixels, max(self._last.seconds + self._step, (self.count + 1) / self.fps))

    def _show(self, frame: np.ndarray, until: float) -> None:
        cv2, size = opencv(), (frame.shape[1], frame.shape[0])
        if self._writer is None:
            self._size = size
            self._writer = cv2.VideoWriter(str(self.path), cv2.VideoWriter_fourcc(*self.codec), self.fps, size)
            if not self._writer.isOpened():
                raise OSError(0, "its folder is read-only or full, or this OpenCV lacks the codec; try .avi")
        # OpenCV drops a frame of another size without a word.
        frame = frame if size == self._size else cv2.resize(frame, self._size)
        while self.count < round(until * self.fps):
            self._writer.write(frame)
            self.count += 1

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()


@contextlib.contextmanager
def writing(path: Path, fps: float) -> Iterator[Callable[[Frame], None]]:
    """Yields a function that adds a frame. The file takes its name only once it is closed and seen to be whole."""
    with replacing(path) as temporary:
        with contextlib.closing(_Writer(temporary.absolute(), CODECS[path.suffix.lower()], fps)) as writer:
            yield writer.write
            writer.finish()
        if _frames_in(writer.path) < writer.count * (1 - _COUNT_ERROR):  # OpenCV does not tell of a write that failed
            raise OSError(0, "some frames were lost; is the disk full")
