"""From a photo to a model's input. Host and board run this same code."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.media.fitting import INTERPOLATIONS, Fitting, fit
from vitis_offload.media.frames import AnyFrame

LETTERBOXES = ("centre", "top-left")
# The usual ranges of an input, by the names that --preprocess takes: mean and std.
PRESETS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "0to1": ((0.0,), (1.0,)),
    "minus1to1": ((0.5,), (0.5,)),
    "0to255": ((0.0,), (1 / 255,)),
}
WAYS_TO_DECLARE = """one of these, as it was trained:
  --preprocess imagenet     ImageNet's mean and std
  --preprocess 0to1         pixels / 255
  --preprocess minus1to1    pixels / 127.5 - 1
  --preprocess 0to255       pixels as they are
  --mean M --std S          (pixels / 255 - M) / S
  --head FAMILY             a detector's own
A model's FILE.py can say it, as in PREPROCESSING = "imagenet". In Python it is preprocessing="imagenet"."""
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_LEVELS = np.arange(256, dtype=np.float32) / 255


def takes_images(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and (shape[1] in (1, 3) or shape[3] in (1, 3))


def image_size(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The rows and columns of an input."""
    if not takes_images(shape):
        raise OffloadError(
            f"An input of shape {'x'.join(map(str, shape))} is not an image. Pass an .npy or .npz of tensors."
        )
    return shape[2:] if shape[1] in (1, 3) else shape[1:3]


@dataclass(frozen=True)
class Preprocessing:
    """input = (pixel / 255 - mean) / std, after resizing.

    With `crop`, the image keeps its proportions and that share of it is cut from the centre. With `letterbox`, it keeps
    them and is padded. With neither, it is squashed. The interpolation "opencv" is cv2.INTER_LINEAR; the others are
    Pillow's.
    """

    mean: tuple[float, ...] = PRESETS["imagenet"][0]
    std: tuple[float, ...] = PRESETS["imagenet"][1]
    crop: float | None = None
    interpolation: str = "bilinear"
    bgr: bool = False
    letterbox: str | None = None
    ties_to_even: bool = False  # a letterbox rounds its size as Ultralytics' does, and not upwards
    crop_rounds_down: bool = False  # its margin, as transformers does
    crop_squashes: bool = False  # the image loses its proportions before it is cropped
    integers: str | None = None  # "int8" or "uint8", for a model whose input is rounded to that
    padding: int = 114  # the grey of a letterbox's bars

    def __post_init__(self) -> None:
        numbers = (*self.mean, *self.std)
        if {len(self.mean), len(self.std)} - {1, 3} or not all(map(math.isfinite, numbers)) or min(self.std) <= 0:
            raise OffloadError("The mean and std each take one or three finite numbers, and std must be above 0.")
        if self.crop is not None and not 0.1 <= self.crop <= 1:
            raise OffloadError(f"The crop is the share of the image that is kept, from 0.1 to 1, not {self.crop}.")
        if self.letterbox not in (None, *LETTERBOXES):
            raise OffloadError(f"Unknown letterbox {self.letterbox!r}. Use one of: {', '.join(LETTERBOXES)}.")
        if self.padding not in range(256) or not isinstance(self.padding, int):
            raise OffloadError(f"A letterbox's padding is a grey from 0 to 255, not {self.padding!r}.")
        if self.letterbox and self.crop is not None:
            raise OffloadError("A letterbox keeps the whole image, and a crop cuts it. Give only one of them.")
        if self.integers not in (None, "int8", "uint8"):
            raise OffloadError(f"A photo can be made int8 or uint8, and not {self.integers!r}.")
        if self.interpolation not in INTERPOLATIONS:
            raise OffloadError(
                f"Unknown interpolation {self.interpolation!r}. Use one of: {', '.join(INTERPOLATIONS)}."
            )

    def geometry(self, before: tuple[int, ...], after: tuple[int, ...]) -> list[tuple[int, range]]:
        """For rows and columns: the size to resize to, and what is kept of that.

        What a letterbox keeps reaches past the image. A crop rounds as torchvision does.
        """
        if self.letterbox:
            scale = min(new / old for new, old in zip(after, before))
            sizes = [
                max(1, round(old * scale) if self.ties_to_even else math.floor(old * scale + 0.5)) for old in before
            ]
            bars = [(kept - size) // 2 if self.letterbox == "centre" else 0 for size, kept in zip(sizes, after)]
            return [(size, range(-bar, kept - bar)) for size, bar, kept in zip(sizes, bars, after)]
        if self.crop is None:
            return [(size, range(size)) for size in after]
        least = [math.floor(size / self.crop + 1e-6) for size in after]
        scale = max(new / old for new, old in zip(least, before))
        sizes = [max(new, int(old * scale + 1e-6)) for new, old in zip(least, before)]
        sizes, whole = least if self.crop_squashes else sizes, math.floor if self.crop_rounds_down else round
        return [(size, range(size)[whole((size - kept) / 2) :][:kept]) for size, kept in zip(sizes, after)]

    def placement(self, before: tuple[int, ...], after: tuple[int, ...]) -> list[tuple[int, int, int]]:
        """For rows and columns: the frame's size, its size in the input, and where it starts there."""
        return [(old, new, -kept.start) for old, (new, kept) in zip(before, self.geometry(before[:2], after))]

    def resized(self, frame: AnyFrame, size: tuple[int, ...]) -> np.ndarray:
        """An array keeps the order of its channels, and YUV becomes BGR."""
        pixels = np.empty((*size, 3), np.uint8)
        fit(frame, Fitting(self.placement(frame.shape, size), self.interpolation, True, None, self.padding), pixels)
        return pixels

    def unpadded(self, picture: np.ndarray, before: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
        """A picture of the whole letterboxed input, at any scale, without the bars."""
        spans = []
        for (size, kept), extent in zip(self.geometry(before, image_size(shape)), picture.shape):
            start, stop = (round((at - kept.start) * extent / len(kept)) for at in (0, size))
            spans.append(slice(min(start, extent - 1), max(stop, start + 1)))
        return picture[tuple(spans)]

    def normalised(self, pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """`pixels` are 8-bit RGB, already resized. A batch is filled with copies of them."""
        values = self._scaled(pixels, shape)
        if self.integers is None:
            return values
        ends = np.iinfo(self.integers)
        return np.floor(values + 0.5).clip(ends.min, ends.max).astype(self.integers)

    def _scaled(self, pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        values = np.empty(shape, np.float32)
        planes = values if shape[1] in (1, 3) else values.transpose(0, 3, 1, 2)
        mean, std = (np.array(numbers, np.float32) for numbers in (self.mean, self.std))
        if planes.shape[1] == 1:
            planes[:, 0] = (pixels.astype(np.float32) / 255 @ _LUMA - mean.mean()) / std.mean()
            return values
        tables = np.broadcast_to((_LEVELS - mean[:, None]) / std[:, None], (3, 256))
        for channel, table in enumerate(tables):
            planes[:, channel] = table.take(pixels[:, :, 2 - channel if self.bgr else channel])
        return values

    def apply(self, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """`image` is 8-bit RGB."""
        return self.normalised(self.resized(image, image_size(shape)), shape)
