"""Sources that do not wait: cameras, network streams and GStreamer pipelines."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.media.frames import AnyFrame, YuvFrame
from vitis_offload.media.images import opencv

_ADDRESS = re.compile(r"(rtsps?|rtmps?|rtp|udp|srt)://", re.IGNORECASE)
_PIPELINE = re.compile(r"!\s*appsink\b")
_PASSWORD = re.compile(r"(?<=://)[^/\s]*@|(?<=user-pw=)\S+")
_YUV = {"NV12": "nv12", "YUYV": "yuyv", "YUY2": "yuyv"}
_PATIENCE_SECONDS = 0.5  # for the reader to end. A camera that has stalled may never answer.


def is_camera(name: str) -> bool:
    return name.startswith(("/dev/video", "/dev/v4l/")) or bool(
        re.fullmatch(r"\d\d?", name) and not Path(name).exists()
    )


def is_pipeline(name: str) -> bool:
    return bool(_PIPELINE.search(name))


def is_live(name: str) -> bool:
    """A pipeline that reads a file waits for its reader, and so loses no frames."""
    return bool(_ADDRESS.match(name)) or ("filesrc" not in name if is_pipeline(name) else is_camera(name))


def shown(name: str) -> str:
    """Without the password that an address may hold."""
    return _PASSWORD.sub("", name)


def opened(name: str) -> Any:
    cv2 = opencv()
    if is_pipeline(name):
        if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise OffloadError(
                "This OpenCV has no GStreamer. A board's own has it, and so has Debian's python3-opencv."
            )
        capture, advice = cv2.VideoCapture(name, cv2.CAP_GSTREAMER), "Try it with gst-launch-1.0, ending in fakesink."
    elif is_camera(name):
        capture = cv2.VideoCapture(int(name) if name.isdecimal() else name)
        advice = "Check `ls /dev/video*`, and that no other program is using it."
    else:
        capture, advice = cv2.VideoCapture(name), "Check the address and the password, and that OpenCV has FFmpeg."
    if not capture.isOpened():
        raise OffloadError(f"Cannot open {'camera ' * is_camera(name)}{shown(name)}. {advice}")
    return capture


class Unconverted:
    """Takes NV12 and YUYV as they come, which spares converting the pixels that the model never sees."""

    def __init__(self, capture: Any, name: str) -> None:
        cv2, self._capture, self._name = opencv(), capture, name
        code = (int(capture.get(cv2.CAP_PROP_FOURCC)) % (1 << 32)).to_bytes(4, "little").decode("latin-1")
        self._format = ["", *re.findall(r"format=(?:\(string\))?(\w+)", name)][-1] if is_pipeline(name) else code
        self._order = _YUV.get(self._format, "") if is_camera(name) or is_pipeline(name) else ""
        if self._order and is_camera(name):
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)

    def frame(self, pixels: np.ndarray) -> AnyFrame | None:
        """None if it cannot be read. The next one then can."""
        cv2 = opencv()
        if pixels.shape[2:] in ((3,), (4,)):
            return pixels[:, :, :3]
        if not self._order:
            if is_pipeline(self._name) and self._format != "GRAY8":
                raise OffloadError("End the pipeline in `video/x-raw,format=NV12 ! appsink`, or with YUY2 or BGR.")
            return np.atleast_3d(pixels).repeat(3, 2)
        rows, columns = (int(self._capture.get(key)) for key in (cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH))
        shape = (rows * 3 // 2, columns) if self._order == "nv12" else (rows, columns, 2)
        if is_pipeline(self._name) or pixels.size == np.prod(shape):
            return YuvFrame(pixels if is_pipeline(self._name) else pixels.reshape(shape), self._order)
        self._capture.set(cv2.CAP_PROP_CONVERT_RGB, 1)  # its rows have gaps, which only OpenCV knows of
        return None


def newest(frames: Generator[Any, None, None]) -> Generator[tuple[int, Any, float], None, None]:
    """Reads all the time, so that nothing queues up. Gives the latest frame, with its number and when it came."""
    changed, waiting, closed = threading.Condition(), list[Any](), threading.Event()

    def read() -> None:
        end: BaseException = StopIteration()
        try:
            with contextlib.closing(frames):
                for number, frame in enumerate(frames):
                    if closed.is_set():
                        break
                    with changed:
                        waiting[:] = [(number, frame, time.monotonic())]
                        changed.notify()
        except BaseException as error:
            end = error
        with changed:
            waiting.append(end)
            changed.notify()

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting)
                entry = waiting.pop(0)
            if isinstance(entry, StopIteration):
                return
            if isinstance(entry, BaseException):
                raise entry
            yield entry
    finally:
        closed.set()
        reader.join(_PATIENCE_SECONDS)
