"""Views of the calibration photos as a camera will see them and calibration did not: at night, by day, with a fault."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from vitis_offload.media.preprocess import Preprocessing
from vitis_offload.pipeline.calibrate.views import Inputs, is_picture

_DIMMINGS = (0.1, 0.3)  # a tenth leaves 25 levels, which is about where an 8-bit camera stops being of use
_DAYLIGHT = 0.45  # the mean of ImageNet's pixels
# Photos whose brightest is darker than this on average, or that all keep this far from black or from white, leave much
# of a pixel's range unseen. ImageNet's, COCO's and CamVid's calibration photos are clear of both.
_DIM, _UNSEEN_END = 0.3, 0.15
_STRAY_PERCENT = 0.1  # of the pixels, which may be faults of the sensor
_MOST_MARKS = 4


def _darker(pixels: np.ndarray, index: int, _: np.random.Generator) -> np.ndarray:
    """A photo that is dim already has gone part of the way."""
    return pixels * min(1, _DIMMINGS[index % len(_DIMMINGS)] * _DIM / np.clip(pixels.mean(), 1 / 255, _DIM))


def _levels(pixels: np.ndarray) -> tuple[float, float, float]:
    """The darkest, the mean and the brightest, in the middle, which a letterbox's bars leave alone."""
    middle = pixels[tuple(slice(size // 4, size - size // 4) for size in pixels.shape[:2])]
    dark, bright = np.percentile(middle, (_STRAY_PERCENT, 100 - _STRAY_PERCENT))
    return float(dark), float(middle.mean()), float(bright)


def _brighter(pixels: np.ndarray, index: int, _: np.random.Generator) -> np.ndarray:
    """By turns stretched from black to white, and exposed as by day."""
    dark, mean, bright = _levels(pixels)
    return pixels * _DAYLIGHT / max(mean, 1 / 255) if index % 2 else (pixels - dark) / max(bright - dark, 1 / 255)


def _marked(pixels: np.ndarray, _: int, generator: np.random.Generator) -> np.ndarray:
    """With blots and scratches of strong colours."""
    marked, size = pixels.copy(), np.array(pixels.shape[1::-1])
    for _ in range(generator.integers(1, _MOST_MARKS + 1)):
        colour = np.abs(generator.integers(2, size=3) - generator.uniform(0, 0.2, 3)).tolist()
        here, there = (generator.integers(size).tolist() for _ in range(2))
        radius = max(1, round(size.min() * generator.uniform(0.03, 0.15)))
        if generator.random() < 0.7:
            cv2.circle(marked, here, radius, colour, cv2.FILLED)
        else:
            cv2.line(marked, here, there, colour, max(1, radius // 3))
    return marked


class Kind(NamedTuple):
    change: Callable[[np.ndarray, int, np.random.Generator], np.ndarray]
    share: float  # the views that are fitted to, for each photo
    frames: str  # in a message


KINDS = {
    "darker": Kind(_darker, 1 / 8, "on darker frames"),
    "brighter": Kind(_brighter, 1, "on frames in full light"),
    "marked": Kind(_marked, 1, "on frames with blots and scratches"),
}


class Photos:
    """Samples as pixels from 0 to 1. It is empty unless they are what the preprocessing makes of photos."""

    def __init__(self, samples: list[Inputs], steps: Preprocessing | None) -> None:
        self._samples = samples if steps and is_picture(samples[0]) else []
        if not (steps and self._samples):
            return
        shape = samples[0][0].shape
        self._axis = 0 if shape[1] in (1, 3) else 2
        grey = shape[1 + self._axis] == 1
        self._mean, self._std = (np.array(np.mean(x) if grey else x, np.float32) for x in (steps.mean, steps.std))
        if not all(np.abs(self._pixels(x) - 0.5).max() < 0.51 for x in samples):
            self._samples = []

    def __len__(self) -> int:
        return len(self._samples)

    def _pixels(self, sample: Inputs) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(sample[0][0], self._axis, 2) * self._std + self._mean, np.float32)

    def leave_light_unseen(self) -> bool:
        dark, mean, bright = np.array([_levels(self._pixels(x)) for x in self._samples]).T
        return bool(mean.max() < _DIM or dark.min() > _UNSEEN_END or bright.max() < 1 - _UNSEEN_END)

    def views(self, kind: str, count: int, seed: int = 0) -> Iterator[Inputs]:
        """From each photo in turn."""
        generator = np.random.default_rng(seed)
        for index in range(count if self else 0):
            turn, at = divmod(index, len(self))
            changed = KINDS[kind].change(self._pixels(self._samples[at]), turn + at, generator)
            x = (np.rint(changed.clip(0, 1) * 255) / 255 - self._mean) / self._std
            yield [np.moveaxis(x, 2, self._axis)[None].astype(self._samples[at][0].dtype, order="C")]
