"""Opening a camera, an address or a GStreamer pipeline, and taking its frames in the form that they come in."""

from __future__ import annotations

import math
import numbers
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.media.frames import AnyFrame, JpegFrame, YuvFrame
from vitis_offload.media.images import opencv

_FILE_ENDING = r"\.(mp4|m4v|mov|mkv|avi|webm|jpe?g|png)(\?|$)"  # a file on a web server is no camera
_ADDRESS = re.compile(rf"(rtsps?|rtmps?|rtp|udp|srt)://|https?://(?!.*{_FILE_ENDING})", re.IGNORECASE)
_PIPELINE = re.compile(r"!\s*appsink\b")
_PASSWORD = re.compile(r"(?<=://)[^/\s]*@|(?<=user-pw=)\S+|(?<=password=)[^&\s]+|(?<=pwd=)[^&\s]+")
_UNCONVERTED = {"NV12": "nv12", "YUYV": "yuyv", "YUY2": "yuyv", "MJPG": "jpeg", "JPEG": "jpeg"}
_SPELLINGS = {"MJPEG": "MJPG", "YUY2": "YUYV"}
_LARGEST_SIDE, _FASTEST_FPS = 1 << 15, 1000


def is_camera(name: str) -> bool:
    return name.startswith(("/dev/video", "/dev/v4l/")) or bool(
        re.fullmatch(r"\d\d?", name) and not Path(name).exists()
    )


def is_pipeline(name: str) -> bool:
    return bool(_PIPELINE.search(name))


def is_live(name: str) -> bool:
    """A pipeline that reads a file waits for its reader, and so loses no frames."""
    return bool(_ADDRESS.match(name)) or ("filesrc" not in name if is_pipeline(name) else is_camera(name))


def is_endless(name: str) -> bool:
    """Whether its end can only be a loss, so that opening it again would not give the same frames again."""
    if is_pipeline(name):
        return "num-buffers" not in name and bool(re.search(r"\b(v4l2|rtsp|udp|media)src", name))
    return is_live(name)


def shown(name: str) -> str:
    """Without the password that an address may hold."""
    return _PASSWORD.sub("", name)


def has_ffmpeg() -> bool:
    return bool(opencv().videoio_registry.hasBackend(opencv().CAP_FFMPEG))


@dataclass
class Mode:
    """What a camera is asked for, or gives."""

    size: tuple[int, int] | None = None  # width and height
    fps: float | None = None
    format: str | None = None

    def checked(self) -> Mode:
        size, fps, code = self.size, self.fps, self.format
        if size is not None and not (
            isinstance(size, (tuple, list))
            and len(size) == 2
            and all(isinstance(side, numbers.Integral) and 0 < side <= _LARGEST_SIDE for side in size)
        ):
            raise OffloadError(f"A camera's size is its width and height, such as (1280, 720), not {size!r:.40}.")
        if fps is not None and not (isinstance(fps, numbers.Real) and 0 < fps <= _FASTEST_FPS):
            raise OffloadError(f"A camera's fps is a number above 0 and up to {_FASTEST_FPS}, not {fps!r:.40}.")
        if code is not None:
            code = _SPELLINGS.get(str(code).upper(), str(code).upper())
            if not re.fullmatch(r"[A-Z0-9]{3,4}", code):
                raise OffloadError(f"A camera's format is a code such as MJPG, YUYV or NV12, not {self.format!r:.40}.")
        return Mode((int(size[0]), int(size[1])) if size else None, fps, code)

    def is_met_by(self, given: Mode) -> bool:
        same_rate = not self.fps or math.isclose(self.fps, given.fps or 0, rel_tol=0.02)
        return same_rate and self.size in (None, given.size) and self.format in (None, given.format)

    def __str__(self) -> str:
        parts = self.size and "{}x{}".format(*self.size), self.format, self.fps and f"{self.fps:g} frames a second"
        return ", ".join(str(part) for part in parts if part)


def _opened(name: str) -> Any:
    cv2 = opencv()
    if is_pipeline(name):
        if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise OffloadError(
                "This OpenCV has no GStreamer. A board's own has it, and so has Debian's python3-opencv."
            )
        capture, advice = cv2.VideoCapture(name, cv2.CAP_GSTREAMER), "Try it with gst-launch-1.0, ending in fakesink."
    elif is_camera(name):
        # GStreamer would come first, and convert every pixel. But it alone opens a camera with several planes.
        device = int(name) if name.isdecimal() else name
        capture = cv2.VideoCapture(device, cv2.CAP_V4L2)
        capture = capture if capture.isOpened() else cv2.VideoCapture(device)
        advice = "Check `ls /dev/video*`, and that no other program is using it."
    else:
        capture, advice = cv2.VideoCapture(name), "Check the address and the password."
        advice += " This OpenCV has no FFmpeg, and may not decode H.264: set the camera to MJPEG." * (not has_ffmpeg())
    if not capture.isOpened():
        raise OffloadError(f"Cannot open {'camera ' * is_camera(name)}{shown(name)}. {advice}")
    return capture


class Capture:
    """NV12, YUYV and MJPEG stay as they come, which spares converting the pixels that the model never sees."""

    def __init__(self, name: str, wanted: Mode) -> None:
        cv2, self._name, self._capture = opencv(), name, _opened(name)
        self.get, self.release, ask = self._capture.get, self._capture.release, self._ask
        # In this order: a format has its own sizes, and a size its own rates.
        ask(cv2.CAP_PROP_FOURCC, wanted.format and cv2.VideoWriter_fourcc(*wanted.format.ljust(4)))
        for key, side in zip((cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT), wanted.size or ()):
            ask(key, side)
        ask(cv2.CAP_PROP_FPS, wanted.fps)
        code = (int(self.get(cv2.CAP_PROP_FOURCC)) % (1 << 32)).to_bytes(4, "little").decode("latin-1").strip("\0 ")
        code = ["", *re.findall(r"format=(?:\(string\))?(\w+)", name)][-1] if is_pipeline(name) else code
        width, height = (int(self.get(key)) for key in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT))
        fps = self.get(cv2.CAP_PROP_FPS)
        self.mode = Mode(
            (width, height) if width > 0 else None,
            fps if 0 < fps <= _FASTEST_FPS else None,
            code if code.isalnum() and code.isascii() else None,
        )
        self._order = _UNCONVERTED.get(code, "") if is_camera(name) or is_pipeline(name) else ""
        if self._order and is_camera(name):
            self._capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)

    def _ask(self, key: int, value: Any) -> None:
        if value:
            self._capture.set(key, value)

    def read(self) -> AnyFrame | None:
        """None if it cannot be read. The next one then may."""
        try:
            pixels = self._capture.read()[1]
        except opencv().error:  # as for an empty buffer from a USB camera
            return None
        if pixels is None or pixels.shape[2:] in ((3,), (4,)):
            return None if pixels is None else pixels[:, :, :3]
        if not self._order:
            if is_pipeline(self._name) and self.mode.format != "GRAY8":
                raise OffloadError("End the pipeline in `video/x-raw,format=NV12 ! appsink`, or with YUY2 or BGR.")
            return np.atleast_3d(pixels).repeat(3, 2)
        columns, rows = self.mode.size or (0, 0)
        if self._order == "jpeg" and rows:
            return JpegFrame(pixels, (rows, columns, 3))
        shape = (rows * 3 // 2, columns) if self._order == "nv12" else (rows, columns, 2)
        if is_pipeline(self._name) or pixels.size == np.prod(shape):
            return YuvFrame(pixels if is_pipeline(self._name) else pixels.reshape(shape), self._order)
        self._capture.set(opencv().CAP_PROP_CONVERT_RGB, 1)  # its rows have gaps, which only OpenCV knows of
        return None
