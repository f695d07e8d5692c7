"""What an image processor of transformers does to a photo. Each reads its settings its own way, so it is tried."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from vitis_offload.media.fitting import INTERPOLATIONS
from vitis_offload.media.preprocess import Preprocessing

# Of a photo: the usual proportions, and others at which a crop's margins are odd.
# They are under 640x480, from which size on our resize is a quicker one that only comes near Pillow's.
_SIZE, _ODD_SIZES = (468, 624), ((468, 627), (468, 630), (468, 633))
_WHOLE = 0.99  # a share of a side that is as good as all of it
_DOUBT = 3  # in pixels, of a size that is read from a ramp
_SAME = 1.0  # the mean difference, in levels out of 255


def _processed(processor: Any, rgb: np.ndarray) -> np.ndarray:
    return np.asarray(processor(images=rgb, return_tensors="pt")["pixel_values"], np.float32)


def _levels(processor: Any) -> Preprocessing:
    """The mean, the std and the order of the channels."""
    colours = ((0, 0, 0), (255, 255, 255), (255, 0, 0))
    flat = (_processed(processor, np.full((*_SIZE, 3), colour, np.uint8))[0] for colour in colours)
    black, white, red = (x[:, x.shape[1] // 2, x.shape[2] // 2].astype(float) for x in flat)
    std = 1 / (white - black)
    mean, std = (tuple(float(f"{x:.6g}") + 0 for x in numbers) for numbers in (-black * std, std))
    return Preprocessing(mean, std, bgr=bool(np.argmax((red - black) * std) == 2))


def _kept_share(processor: Any, steps: Preprocessing, axis: int) -> float:
    """Of a photo's rows or columns, from the slope that is left of a ramp along them."""
    ramp = np.rint(255 * (np.indices((*_SIZE, 3))[axis] + 0.5) / _SIZE[axis]).astype(np.uint8)
    plane = _processed(processor, ramp)[0, 0] * steps.std[0]
    line = plane.take(plane.shape[1 - axis] // 2, 1 - axis)
    return float(np.polyfit(np.arange(len(line)) / len(line), line, 1)[0])


def _candidates(processor: Any, size: tuple[int, ...]) -> list[Preprocessing]:
    steps = _levels(processor)
    down, across = (_kept_share(processor, steps, axis) for axis in (0, 1))
    shapes = [steps]
    if 0.1 < across < _WHOLE and down > 0.1:
        steps, rows = replace(steps, crop_squashes=abs(down - across) < 1 - _WHOLE), round(size[0] / down)
        crops = [size[0] / max(size[0], rows + off) for off in range(-_DOUBT, _DOUBT + 1)]
        shapes = [replace(steps, crop=crop, crop_rounds_down=floors) for crop in crops for floors in (True, False)]
    return [replace(each, interpolation=name) for each in shapes for name in INTERPOLATIONS]


def described(processor: Any, name: str) -> tuple[Preprocessing, tuple[int, ...], list[str]]:
    """Our nearest steps, the shape that it gives a usual photo, and a warning if they differ from it."""
    generator = np.random.default_rng(0)
    photos = [cv2.resize(generator.integers(0, 256, (90, 120, 3), np.uint8), x[::-1]) for x in (_SIZE, *_ODD_SIZES)]
    wanted = [_processed(processor, photo) for photo in photos]

    def error(steps: Preprocessing) -> float:
        errors = [np.abs(steps.apply(photo, x.shape) - x).mean() for photo, x in zip(photos, wanted)]
        return float(255 * np.mean(steps.std) * max(errors))

    best = min(_candidates(processor, wanted[0].shape[2:]), key=error)
    differs = f"The image processor of {name} resizes or pads in a way that a bundle cannot, so its answers may differ."
    return best, wanted[0].shape, [differs] * (error(best) > _SAME)
