"""What a model is for, from what it gives for real inputs."""

from __future__ import annotations

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.media.images import stretched
from vitis_offload.tasks import task_of
from vitis_offload.tasks.image.predict import Task as Image

_LARGEST_LOGIT = 30  # where most values are larger, they are coordinates or the like
_LEAST_CORRELATION = 0.8
_USUAL_LEVELS = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))


def resembles(given: np.ndarray, result: np.ndarray) -> bool:
    """A segmenter's output can have the same shape, but it is no larger than its input, and does not look like it."""
    if given.ndim != 4 or given.shape[1] not in (1, result.shape[1]):
        return False
    if given.shape[1] == result.shape[1] and all(np.greater(result.shape[2:], given.shape[2:])):
        return True
    pairs = ((stretched(given[0, c % given.shape[1]], plane.shape), plane) for c, plane in enumerate(result[0]))
    return all(np.mean((x - x.mean()) * y) > _LEAST_CORRELATION * x.std() * y.std() > 0 for x, y in pairs)


def black_and_white(results: list[np.ndarray]) -> tuple[float, float] | None:
    """The usual range that these outputs fill, give or take some overshoot; None if they fill none."""
    low, high = np.percentile(results, (1, 99))
    return next(((b, w) for b, w in _USUAL_LEVELS if b - w / 8 <= low and w / 8 < high <= w * 9 / 8), None)


def decide(manifest: Manifest, given: np.ndarray, result: np.ndarray) -> str:
    if Image.fits(manifest.outputs[0]) and resembles(given, result):
        return Image.name
    guess = task_of(manifest).name
    return "raw" if guess == "classify" and np.median(np.abs(result)) > _LARGEST_LOGIT else guess


def settle(manifest: Manifest, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
    manifest.task = manifest.task or decide(manifest, inputs[0], outputs[0])
    manifest.levels = black_and_white(outputs) if manifest.task == Image.name else None
