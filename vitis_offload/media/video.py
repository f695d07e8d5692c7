"""Reading a video or a camera, and writing a video."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.files import replacing
from vitis_offload.media.images import opencv

# The suffixes that can be written, with codecs that OpenCV's own builds have.
CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG", ".webm": "VP80"}
_READ_ONLY = (".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv", ".ogv", ".3gp", ".h264", ".264", ".h265", ".mjpeg")
_USUAL_FPS = 30.0
_COUNT_ERROR = 0.02  # some containers give only a duration, from which OpenCV works out a count of frames


def is_camera(name: str) -> bool:
    return name.startswith(("/dev/video", "/dev/v4l/")) or bool(
        re.fullmatch(r"\d\d?", name) and not Path(name).exists()
    )


def is_stream(name: str) -> bool:
    return is_camera(name) or (Path(name).suffix.lower() in (*CODECS, *_READ_ONLY) and not Path(name).is_dir())


class Source:
    def __init__(self, name: str) -> None:
        cv2, self.name, self.is_camera = opencv(), name, is_camera(name)
        if not self.is_camera and not Path(name).exists():
            raise OffloadError(f"There is no file {name}.")
        self._capture = cv2.VideoCapture(int(name) if name.isdecimal() else os.path.abspath(name))
        if not self._capture.isOpened():
            raise OffloadError(
                f"Cannot open camera {name}. Check `ls /dev/video*`, and that no other program is using it."
                if self.is_camera
                else f"Cannot open {name}: it is cut short or damaged, or this OpenCV lacks its codec."
            )
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0 < fps <= 1000 else _USUAL_FPS
        self.promised = 0 if self.is_camera else max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def frames(self) -> Iterator[np.ndarray]:
        try:
            while (frame := self._capture.read()[1]) is not None:
                yield frame
        finally:
            self._capture.release()

    def ended_early(self, count: int) -> bool:
        return self.is_camera or count < self.promised * (1 - _COUNT_ERROR) - 1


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

    def write(self, frame: np.ndarray) -> None:
        cv2, size = opencv(), (frame.shape[1], frame.shape[0])
        if self._writer is None:
            self._size = size
            self._writer = cv2.VideoWriter(str(self.path), cv2.VideoWriter_fourcc(*self.codec), self.fps, size)
            if not self._writer.isOpened():
                raise OSError(0, "its folder is read-only or full, or this OpenCV lacks the codec; try .avi")
        # OpenCV drops a frame of another size without a word.
        self._writer.write(frame if size == self._size else cv2.resize(frame, self._size))
        self.count += 1

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()


@contextlib.contextmanager
def writing(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that adds a frame. The file takes its name only once it is closed and seen to be whole."""
    with replacing(path) as temporary:
        with contextlib.closing(_Writer(temporary.absolute(), CODECS[path.suffix.lower()], fps)) as writer:
            yield writer.write
        if _frames_in(writer.path) < writer.count * (1 - _COUNT_ERROR):  # OpenCV does not tell of a write that failed
            raise OSError(0, "some frames were lost; is the disk full")
