"""Made-up inputs: for tracing, for checking the import, and for calibrating a trial build."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from vitis_offload.errors import OffloadError

MAX_INPUT_ELEMENTS = 1 << 26  # 3x4096x4096 fits


def check_shape(shape: tuple[int, ...]) -> None:
    text = "x".join(map(str, shape))
    if not shape or min(shape) < 1:
        raise OffloadError(f"Input shape {text!r} is empty. Every size must be at least 1.")
    if math.prod(shape) > MAX_INPUT_ELEMENTS:
        raise OffloadError(
            f"Input shape {text} has {math.prod(shape):,} elements, and the limit is {MAX_INPUT_ELEMENTS:,}."
        )


def generated(shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    """Unit variance. An image has detail at every scale, as photos do."""
    if len(shape) != 4 or shape[1] not in (1, 3) or min(shape[2:]) < 32:
        return generator.standard_normal(shape, np.float32)
    total = np.zeros(shape, np.float32)
    for plane in total.reshape(-1, *shape[2:]):
        for cell in (1, 4, 16, 64):
            coarse = generator.standard_normal((shape[2] // cell + 1, shape[3] // cell + 1), np.float32)
            plane += cv2.resize(coarse, (shape[3], shape[2]))
    return np.clip(total / total.std(), -2.5, 2.5)


def example_inputs(shapes: Sequence[tuple[int, ...]], seed: int = 0) -> list[np.ndarray]:
    for shape in shapes:
        check_shape(shape)
    generator = np.random.default_rng(seed)
    return [generated(shape, generator) for shape in shapes]
