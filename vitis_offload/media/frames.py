"""Frames as OpenCV has them: uint8, with rows, columns, and blue first. Or as a camera or a decoder has them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple, Union

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.media.images import opencv, read_image

ORDERS = ("bgr", "rgb", "nv12", "yuyv")  # as offload.h numbers them


class YuvFrame:
    """NV12, as (rows * 3 / 2, columns), or YUYV, as (rows, columns, 2). It is made BGR only to be drawn on."""

    def __init__(self, pixels: np.ndarray, order: str) -> None:
        shape, is_planar = pixels.shape, order == "nv12"
        fits = len(shape) == 2 and not shape[0] % 3 if is_planar else shape[2:] == (2,)
        if not fits or pixels.dtype != np.uint8 or shape[1] % 2 or not pixels.size:
            wanted = "(rows * 3 / 2, columns)" if is_planar else "(rows, columns, 2)"
            raise OffloadError(f"A frame in {order.upper()} is uint8 of shape {wanted}, with even sides, not {shape}.")
        self.pixels, self.order, self.shape = pixels, order, (shape[0] * 2 // 3 if is_planar else shape[0], shape[1], 3)


class DamagedFrame(OffloadError):
    """As a USB camera gives now and then. A stream passes over it."""


class JpegFrame:
    """A camera's MJPEG, which is decoded by the thread that needs it, and at no larger a size than it needs."""

    def __init__(self, data: np.ndarray, shape: tuple[int, int, int]) -> None:
        self._data, self.shape = data.reshape(-1), shape
        self._whole: np.ndarray | None = None

    def decoded(self, reduction: int = 1) -> np.ndarray:
        """Its sides are divided by 1, 2, 4 or 8, unless it has been decoded whole already."""
        if self._whole is not None:
            return self._whole
        cv2 = opencv()
        flags = cv2.IMREAD_COLOR if reduction == 1 else getattr(cv2, f"IMREAD_REDUCED_COLOR_{reduction}")
        pixels = cv2.imdecode(self._data, flags | cv2.IMREAD_IGNORE_ORIENTATION) if self._data.size else None
        if pixels is None or pixels.shape[:2] != tuple(-(-side // reduction) for side in self.shape[:2]):
            raise DamagedFrame("The camera's frames are not the JPEG that it says they are. Ask for another format.")
        self._whole = pixels if reduction == 1 else None
        return pixels


AnyFrame = Union[np.ndarray, YuvFrame, JpegFrame]


class Frame(NamedTuple):
    pixels: Any  # an AnyFrame
    seconds: float  # from the start of its stream


def copied(frame: AnyFrame) -> AnyFrame:
    """Of a caller's buffer, which may soon hold the next frame."""
    if isinstance(frame, np.ndarray):  # a view with its channels reversed is copied quickest as it lies
        return frame[:, :, ::-1].copy()[:, :, ::-1] if frame.strides[2] < 0 else frame.copy()
    return YuvFrame(frame.pixels.copy(), frame.order) if isinstance(frame, YuvFrame) else frame


def frame_in(image: object, order: str) -> AnyFrame:
    """With no conversion. A file says its own order."""
    if not isinstance(order, str) or order.lower() not in ORDERS:
        raise OffloadError(f"Unknown order {order!r}. Use one of: {', '.join(ORDERS)}.")
    if not isinstance(image, np.ndarray) or order.lower() == "bgr":
        return as_frame(image)
    return as_frame(image)[:, :, ::-1] if order.lower() == "rgb" else YuvFrame(image, order.lower())


def as_frame(image: object) -> np.ndarray:
    """From a path or an array. Grey is repeated, and alpha is dropped."""
    if isinstance(image, JpegFrame):
        return image.decoded()
    if isinstance(image, YuvFrame):
        return opencv().cvtColor(image.pixels, getattr(opencv(), f"COLOR_YUV2BGR_{image.order.upper()}"))
    if isinstance(image, (str, os.PathLike)) and "\0" not in str(image):
        return np.ascontiguousarray(read_image(Path(image))[:, :, ::-1])
    if not isinstance(image, np.ndarray):
        hint = " cv2.imread gives None for a file that it cannot read." if image is None else ""
        raise OffloadError(f"An image is a path or a NumPy array, not a {type(image).__name__}.{hint}")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)) or not image.size:
        raise OffloadError(f"An image must be uint8 of shape (rows, columns, 3), not {image.dtype} {image.shape}.")
    pixels = np.atleast_3d(image)
    return pixels.repeat(3, 2) if pixels.shape[2] == 1 else pixels[:, :, :3]


def encoded(frame: np.ndarray, path: Path) -> bytes:
    """In the format that the name's suffix stands for."""
    cv2 = opencv()
    try:
        done, data = cv2.imencode(path.suffix, np.ascontiguousarray(frame))
    except cv2.error:
        done = False
    if not done:
        raise OffloadError(f"OpenCV cannot write this picture as {path.suffix}. Use .png or .jpg.")
    return data.tobytes()
