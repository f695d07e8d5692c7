"""Frames as OpenCV has them: uint8, with rows, columns, and blue first."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.media.images import opencv, read_image


def as_frame(image: object) -> np.ndarray:
    """From a path or an array. Grey is repeated, and alpha is dropped."""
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
