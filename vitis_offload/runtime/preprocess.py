"""From a photo to a model's input. Host and board run this same code."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from vitis_offload.errors import OffloadError

INTERPOLATIONS = ("bilinear", "bicubic")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def _resampled(image: np.ndarray, size: int, kept: range, cubic: bool) -> np.ndarray:
    """Resize axis 0 to `size`, and keep some rows.

    The filter widens when shrinking, as Pillow's does; OpenCV's does not.
    """
    if size == len(image):
        return image[kept.start : kept.stop]
    scale = len(image) / size
    width = max(scale, 1.0)
    reach = width * (2 if cubic else 1)
    centres = (np.array(kept) + 0.5) * scale
    taps = np.floor(centres - reach + 0.5).astype(int)[:, None] + np.arange(2 * math.ceil(reach) + 1)
    x = np.abs(taps + 0.5 - centres[:, None]) / width
    keys = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((-0.5 * x + 2.5) * x - 4) * x + 2, 0))
    weights = (keys if cubic else np.maximum(0, 1 - x)) * ((taps >= 0) & (taps < len(image)))
    weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    total = np.full((len(kept), *image.shape[1:]), 0.5, np.float32)
    for rows, shares in zip(np.clip(taps, 0, len(image) - 1).T, weights.T):
        total += image[rows] * shares[:, None, None]
    return np.clip(total, 0, 255).astype(np.uint8)


def takes_images(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and (shape[1] in (1, 3) or shape[3] in (1, 3))


@dataclass(frozen=True)
class Preprocessing:
    """input = (pixel / 255 - mean) / std, after resizing.

    With `crop`, the image keeps its proportions and that share of it is cut from the centre; without, it is squashed.
    """

    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    crop: float | None = None
    interpolation: str = "bilinear"
    bgr: bool = False

    def __post_init__(self) -> None:
        numbers = (*self.mean, *self.std)
        if {len(self.mean), len(self.std)} - {1, 3} or not all(map(math.isfinite, numbers)) or min(self.std) <= 0:
            raise OffloadError("The mean and std each take one or three finite numbers, and std must be above 0.")
        if self.crop is not None and not 0.1 <= self.crop <= 1:
            raise OffloadError(f"The crop is the share of the image that is kept, from 0.1 to 1, not {self.crop}.")
        if self.interpolation not in INTERPOLATIONS:
            raise OffloadError(
                f"Unknown interpolation {self.interpolation!r}. Use one of: {', '.join(INTERPOLATIONS)}."
            )

    def geometry(self, before: tuple[int, ...], after: tuple[int, ...]) -> list[tuple[int, range]]:
        """For rows and columns: the size to resize to, and what is kept of that. It rounds as torchvision does."""
        if self.crop is None:
            return [(size, range(size)) for size in after]
        least = [math.floor(size / self.crop + 1e-6) for size in after]
        scale = max(new / old for new, old in zip(least, before))
        sizes = [max(new, int(old * scale + 1e-6)) for new, old in zip(least, before)]
        return [(size, range(size)[round((size - kept) / 2) :][:kept]) for size, kept in zip(sizes, after)]

    def resized(self, image: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        rows, columns = self.geometry(image.shape[:2], size)
        cubic = self.interpolation == "bicubic"
        image = _resampled(np.ascontiguousarray(image.swapaxes(0, 1)), *columns, cubic)
        return _resampled(np.ascontiguousarray(image.swapaxes(0, 1)), *rows, cubic)

    def apply(self, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """`image` is 8-bit RGB. A batch is filled with copies of it."""
        if not takes_images(shape):
            raise OffloadError(
                f"An input of shape {'x'.join(map(str, shape))} is not an image. Pass an .npy or .npz of tensors."
            )
        channels_first = shape[1] in (1, 3)
        pixels = self.resized(image, shape[2:] if channels_first else shape[1:3]).astype(np.float32) / 255
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        if shape[1 if channels_first else 3] == 1:
            pixels, mean, std = (pixels @ _LUMA)[:, :, None], mean.mean(), std.mean()
        values = ((pixels[:, :, ::-1] if self.bgr else pixels) - mean) / std
        return np.broadcast_to(values.transpose(2, 0, 1) if channels_first else values, shape).astype(
            np.float32, order="C"
        )
