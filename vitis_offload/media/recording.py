"""Writing a stream to a file. A camera's frames cannot be had again, so whatever stops it, what was written is kept."""

from __future__ import annotations

import abc
import contextlib
import json
import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.files import unclaimed
from vitis_offload.media.images import opencv
from vitis_offload.media.room import reserve

# The suffixes that can be written, with codecs that OpenCV's own builds have.
CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG", ".webm": "VP80"}
_COUNT_ERROR = 0.02  # some containers give only a duration, from which OpenCV works out a count of frames
LONGEST_PAUSE = 60.0  # in seconds. A longer one is a break in the clock.
_BUFFER_BYTES = 1 << 18  # that FFmpeg gathers before it writes
_HEADER_BYTES, _INDEX_BYTES_A_FRAME = 8192, 32
_FRAMES_HELD = {".mkv": 14, ".webm": 14}  # by the muxer, until the next key frame


class _Recorder(abc.ABC):
    def __init__(self, path: Path) -> None:
        self.path, self.count, self.seconds = path, 0, 0.0  # as far as the file goes

    @abc.abstractmethod
    def add(self, content: Any, seconds: float) -> None: ...

    def finish(self) -> None:  # noqa: B027
        """After the last frame, if all has gone well."""

    @abc.abstractmethod
    def close(self) -> None:
        """Leaves a file that opens."""


class _Entries(_Recorder):
    """The file is valid after each entry, which takes the place of the closing brackets and brings its own."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        is_lines = path.suffix.lower() == ".jsonl"
        self._lead, self._between, self._closing = ("", "\n", b"\n") if is_lines else ('{"results": [', ",\n", b"]}\n")
        self._file, self._end = path.open("wb", buffering=0), 0

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]

    def add(self, content: Any, seconds: float) -> None:
        data = (self._lead + json.dumps(content)).encode()
        if self._file.seekable():
            self._file.seek(self._end)
        self._write(data + self._closing * self._file.seekable())
        self._end, self._lead, self.count, self.seconds = self._end + len(data), self._between, self.count + 1, seconds

    def close(self) -> None:
        with self._file:
            if self.path.is_file():
                self._file.truncate(self._file.seek(self._end) + len(self._closing) * bool(self.count))
            if self.count and (self.path.is_file() or not self._file.seekable()):
                self._write(self._closing)


def _frames_in(path: Path, expected: int) -> int:
    """By the header if that agrees, and otherwise one by one."""
    capture = opencv().VideoCapture(str(path))
    agrees = capture.get(opencv().CAP_PROP_FRAME_COUNT) >= expected * (1 - _COUNT_ERROR)
    count = expected if agrees else sum(1 for _ in iter(capture.grab, False))
    capture.release()
    return count


class _Video(_Recorder):
    """OpenCV does not tell of a write that failed, and an MP4 opens only if its index, which comes last, is there.

    So room for the rest of the file is found before each frame.
    """

    def __init__(self, path: Path, name: Path, fps: float) -> None:
        super().__init__(path)
        if path.exists() and not path.is_file():
            raise OSError(0, "a video needs an ordinary file, and not a folder, a pipe or a device")
        self._name, self._fps, self._step = name, fps, 1 / fps
        self._writer: Any = None
        self._size, self._left_out = (0, 0), 0.0
        self._last: tuple[np.ndarray, float] | None = None
        self._on_disk = self._count_on_disk = 0  # the file's size, and the count when it last grew

    def add(self, content: np.ndarray, seconds: float) -> None:
        """The rate is fixed, so a frame is shown until the next one's time comes."""
        seconds -= self._left_out
        if self._last is None:
            self._open(content)
        else:
            if (pause := seconds - self._last[1]) > LONGEST_PAUSE:  # a camera was away, perhaps for hours
                self._left_out, seconds = self._left_out + pause - 1, self._last[1] + 1
            self._step = seconds - self._last[1]
            self._show(self._last[0], seconds)
        self._last = content, seconds

    def finish(self) -> None:
        if self._last is not None:
            self._show(self._last[0], max(self._last[1] + self._step, (self.count + 1) / self._fps))

    def _open(self, frame: np.ndarray) -> None:
        cv2, suffix, self._size = opencv(), self._name.suffix.lower(), (frame.shape[1], frame.shape[0])
        self.path.touch()  # so that a fault of the disk's is told as such
        self._find_room(frame)
        writer = cv2.VideoWriter(str(self.path), cv2.VideoWriter_fourcc(*CODECS[suffix]), self._fps, self._size)
        if not writer.isOpened():
            avi = self._name.with_suffix(".avi")
            command = shlex.join(["ffmpeg", "-i", avi.name, self._name.name])
            way_out = f" Give -o {avi}, and convert that on a PC:\n  {command}" * (suffix != ".avi")
            raise OffloadError(f"Could not write {self._name}: this OpenCV has no encoder for {suffix}.{way_out}")
        self._writer = writer

    def _find_room(self, frame: np.ndarray) -> None:
        if (size := self.path.stat().st_size) != self._on_disk:
            self._on_disk, self._count_on_disk = size, self.count - 1
        held = _FRAMES_HELD.get(self._name.suffix.lower(), 2)

        def final_size(frame_bytes: int) -> int:
            buffered = min(_BUFFER_BYTES, (self.count - self._count_on_disk) * frame_bytes)
            return size + buffered + held * frame_bytes + _HEADER_BYTES + self.count * _INDEX_BYTES_A_FRAME

        try:
            reserve(self.path, final_size(frame.nbytes))
        except OSError:  # near the end, a closer bound is worth its time
            reserve(self.path, final_size(len(opencv().imencode(".jpg", frame)[1])))

    def _show(self, frame: np.ndarray, until: float) -> None:
        if frame.shape[1::-1] != self._size:  # OpenCV would drop it without a word
            frame = opencv().resize(frame, self._size)
        while self.count < round(until * self._fps):
            self._find_room(frame)
            self._writer.write(frame)
            self.count += 1
            self.seconds = self.count / self._fps

    def close(self) -> None:
        if self._writer is None:
            return
        self._writer.release()
        os.truncate(self.path, self.path.stat().st_size)  # gives back the room that was not needed
        written, self.count = self.count, _frames_in(self.path, self.count)
        self.seconds = self.count / self._fps
        if self.count < written * (1 - _COUNT_ERROR):
            raise OSError(0, "some frames did not reach the disk")


def _kept(recorder: _Recorder, path: Path) -> str:
    """Of a recording that was stopped. It does not take the place of an older file, which may be whole."""
    if recorder.path == path:
        return ""
    if not recorder.count:
        recorder.path.unlink(missing_ok=True)
        return ""
    with contextlib.suppress(OSError):
        recorder.path = recorder.path.rename(unclaimed(path))
    ends = f"frame {recorder.count - 1}, at {recorder.seconds:.1f} s"
    return f" What was recorded is kept in {path.with_name(recorder.path.name)}, which ends with {ends}."


@contextlib.contextmanager
def recording(path: Path, fps: float) -> Iterator[Callable[[Any, float], None]]:
    """Yields a function that adds a picture to a video, or an entry to a .json or .jsonl, with its time in seconds."""

    @contextlib.contextmanager
    def writing() -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise OffloadError(f"Could not write {path}: {error.strerror}.") from error

    def add(content: Any, seconds: float) -> None:
        with writing():
            recorder.add(content, seconds)

    is_special = path.exists() and not path.is_file()  # a pipe or a device, or a folder, which gives the right error
    file = path if is_special else path.with_name(f".{path.stem}.{os.getpid()}.part{path.suffix}").absolute()
    with writing():
        path.parent.mkdir(parents=True, exist_ok=True)
        recorder = _Video(file, path, fps) if path.suffix.lower() in CODECS else _Entries(file)
    try:
        try:
            yield add
            with writing():
                recorder.finish()
        except BaseException:
            with contextlib.suppress(OSError):
                recorder.close()
            raise
        with writing():
            recorder.close()
            if not is_special:
                file.replace(path)
    except BaseException as error:
        kept = _kept(recorder, path)
        if isinstance(error, OffloadError):
            error.args = (f"{error}{kept}",)
        raise
