"""Finding, reading and writing image files."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.files import read_bytes

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".jp2", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    *(".heic", ".heif"),  # OpenCV reads neither, but a phone's photos must not be passed over without a word
)
# What segmentation data sets call their folders, in lower case: plain, VOC, Cityscapes, ADE20K and MMSegmentation.
PHOTO_FOLDERS = ("images", "image", "imgs", "img", "jpegimages", "leftimg8bit", "img_dir")
MASK_FOLDERS = ("masks", "mask", "segmentationclass", "gtfine", "annotations", "ann_dir", "labels", "gt")
_FEWEST_DEEP_BITS = 12  # cameras store 10 or 12 bits in a 16-bit file without scaling them
Turn = Callable[[np.ndarray], np.ndarray]
UPRIGHT: Turn = np.asarray
_TURNS: list[Turn] = [
    *(UPRIGHT, np.fliplr, np.flipud, np.flip, np.transpose, np.rot90),
    *(lambda x: np.rot90(x, -1), lambda x: np.flip(x.T)),
]


def opencv() -> Any:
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
        has_photos = any(name.lower() in PHOTO_FOLDERS for name in folders)
        skipped = ("__macosx", *((*MASK_FOLDERS, "segmentationobject") if has_photos else ()))
        if os.path.realpath(parent) in seen:  # a link back to where we have been
            folders[:], files = [], []
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name.lower() not in skipped)
        found += [
            Path(parent, name) for name in sorted(files) if name.lower().endswith(SUFFIXES) and not name.startswith(".")
        ]
    return found


def _decode(data: bytes, flags: int, path: Path) -> np.ndarray:
    cv2 = opencv()
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
    except cv2.error:
        image = None
    if image is None:
        other_format = data[4:8] == b"ftyp" or data.startswith(b"GIF")
        way_out = " This OpenCV lacks its format: convert it to JPEG or PNG." * other_format
        raise OffloadError(f"{path} is not a readable image.{way_out}")
    return image


def as_stored(data: bytes, path: Path) -> np.ndarray:
    """With the file's own depth and channels, and not turned."""
    return _decode(data, opencv().IMREAD_UNCHANGED, path)


def orientation(data: bytes, path: Path) -> tuple[Turn, tuple[int, ...]]:
    """What its EXIF tag does to a picture, found by decoding it both ways; and its size when upright."""
    cv2 = opencv()
    grey = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH
    stored, shown = (_decode(data, grey | flag, path) for flag in (cv2.IMREAD_IGNORE_ORIENTATION, 0))
    return next((turn for turn in _TURNS if np.array_equal(turn(stored), shown)), UPRIGHT), shown.shape


def _eight_bit(image: np.ndarray, path: Path) -> np.ndarray:
    """Deeper pixels are scaled from their type's whole range, unless that would leave the picture black."""
    if image.dtype == np.uint8:
        return image
    low, high = image.min(), image.max()
    if image.dtype == np.uint16 and not 0 < high < 1 << _FEWEST_DEEP_BITS:
        return (image >> 8).astype(np.uint8)
    if image.dtype.kind == "f" and low >= 0 and high <= 1:
        return np.round(image * 255).astype(np.uint8)
    raise OffloadError(
        f"{path} holds {image.dtype} pixels from {low:g} to {high:g}, and does not say which value is white. "
        "Save it with 8 bits, or give tensors that are scaled as in training."
    )


def read_image(path: Path) -> np.ndarray:
    """Upright 8-bit RGB, as [row, column, channel], whatever the file holds. Transparency is dropped."""
    cv2 = opencv()
    image = _eight_bit(_decode(read_bytes(path), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH, path), path)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else image[:, :, 2::-1]


def stretched(classes: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """A map of classes at another size."""
    rows, columns = (((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(classes.shape, size))
    return classes.take(columns, 1).take(rows, 0)  # so that the larger step copies whole rows


def coloured(classes: np.ndarray) -> np.ndarray:
    """Pascal VOC's colours: the bits of the class are dealt out to red, green and blue from the top."""
    bits = [
        [(classes.astype(np.int64) >> (3 * place + channel) & 1) << (7 - place) for place in range(3)]
        for channel in range(3)
    ]
    return np.stack([sum(channel) for channel in bits], -1).astype(np.uint8)


def png(image: np.ndarray) -> bytes:
    return opencv().imencode(".png", np.ascontiguousarray(image[:, :, ::-1]))[1].tobytes()
