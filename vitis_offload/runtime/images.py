"""Finding, reading and writing image files."""

from __future__ import annotations

import os
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
_PNG_PALETTE = 3


def _opencv() -> Any:
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    try:
        import cv2
    except ImportError:
        raise OffloadError(
            "Reading images needs OpenCV (cv2), and this Python lacks it. Pass an .npy or .npz instead."
        ) from None
    return cv2


def find_images(folder: Path) -> list[Path]:
    """At any depth, in a fixed order. Hidden files, and a data set's masks, are left out."""
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        skipped = ("__MACOSX", "masks") if "images" in folders else ("__MACOSX",)
        if os.path.realpath(parent) in seen:  # a link back to where we have been
            folders[:], files = [], []
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in skipped)
        found += [
            Path(parent, name) for name in sorted(files) if name.lower().endswith(SUFFIXES) and not name.startswith(".")
        ]
    return found


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise OffloadError(f"Cannot read {path}: {error.strerror}.") from None


def _decode(data: bytes, flags: int, path: Path) -> np.ndarray:
    cv2 = _opencv()
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
    except cv2.error:
        image = None
    if image is None:
        raise OffloadError(f"{path} is not a readable image.")
    return image


def read_image(path: Path) -> np.ndarray:
    """Upright 8-bit RGB, as [row, column, channel], whatever the file holds."""
    return _decode(_bytes(path), _opencv().IMREAD_COLOR, path)[:, :, ::-1]


def _with_grey_palette(png: bytes) -> bytes:
    """OpenCV turns palette indices into colours. With this palette, the colours are the indices."""
    start = png.index(b"PLTE")
    (size,) = struct.unpack_from(">I", png, start - 4)
    chunk = b"PLTE" + bytes(index for index in range(size // 3) for _ in range(3))
    return png[:start] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[start + size + 8 :]


def read_mask(path: Path) -> np.ndarray:
    """A class index for each pixel."""
    data = _bytes(path)
    if data.startswith(b"\x89PNG") and data[25:26] == bytes([_PNG_PALETTE]) and b"PLTE" in data:
        data = _with_grey_palette(data)
    mask = _decode(data, _opencv().IMREAD_UNCHANGED, path)
    if mask.ndim == 3 and (mask[:, :, :3] != mask[:, :, :1]).any():
        raise OffloadError(f"{path} is a colour picture. A mask must hold class indices, as grey levels or a palette.")
    return mask[:, :, 0] if mask.ndim == 3 else mask


def stretched(classes: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """A map of classes at another size."""
    rows, columns = (((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(classes.shape, size))
    return classes[rows][:, columns]


def coloured(classes: np.ndarray) -> np.ndarray:
    """Pascal VOC's colours: the bits of the class are dealt out to red, green and blue from the top."""
    bits = [
        [(classes.astype(np.int64) >> (3 * place + channel) & 1) << (7 - place) for place in range(3)]
        for channel in range(3)
    ]
    return np.stack([sum(channel) for channel in bits], -1).astype(np.uint8)


def png(image: np.ndarray) -> bytes:
    return _opencv().imencode(".png", np.ascontiguousarray(image[:, :, ::-1]))[1].tobytes()
