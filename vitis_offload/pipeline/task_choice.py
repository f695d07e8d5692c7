"""What a model is for, from what it gives for real inputs. Where that leaves it open, the task is raw."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.media.images import stretched
from vitis_offload.media.preprocess import takes_images
from vitis_offload.scoring.columns import small_columns
from vitis_offload.tasks import task_of
from vitis_offload.tasks.image.predict import Task as Image

_LARGEST_LOGIT = 30  # where most values are larger, they are coordinates, pixels or the like
_LEAST_CORRELATION = 0.8
_USUAL_LEVELS = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
_SURE_PROBABILITY, _SURE_LOGIT, _MOSTLY = 0.9, 2.0, 0.7
_MANY_CLASSES = 100


def _planes(x: np.ndarray) -> np.ndarray:
    """An input with its channels first."""
    return x.transpose(0, 3, 1, 2) if takes_images(x.shape) and x.shape[1] not in (1, 3) else x


def _channels_last(given: np.ndarray, shape: tuple[int, ...]) -> bool | None:
    """A map has the input's proportions in its rows and columns. None if two pairs of its axes have."""
    if len(shape) != 4 or shape[2:] == (1, 1):
        return False
    if shape[1:3] == (1, 1) or given.ndim != 4:
        return shape[1:3] == (1, 1)
    rows, columns = _planes(given).shape[2:]
    first, last = (abs(math.log(a * columns / (b * rows))) for a, b in (shape[2:], shape[1:3]))
    return None if math.isclose(first, last, abs_tol=1e-9) else last < min(first, math.log(1.5))


def channel_count(given: np.ndarray, shape: tuple[int, ...]) -> int:
    return shape[-1] if _channels_last(given, shape) else shape[1] if len(shape) > 1 else 0


def resembles(given: np.ndarray, result: np.ndarray) -> bool:
    """A segmenter's output can have the same shape, but it is no larger than its input, and does not look like it."""
    if given.ndim != 4 or given.shape[1] not in (1, result.shape[1]):
        return False
    if given.shape[1] == result.shape[1] and all(np.greater(result.shape[2:], given.shape[2:])):
        return True
    pairs = ((stretched(given[0, c % given.shape[1]], plane.shape), plane) for c, plane in enumerate(result[0]))
    return all(np.mean((x - x.mean()) * y) > _LEAST_CORRELATION * x.std() * y.std() > 0 for x, y in pairs)


def black_and_white(results: np.ndarray) -> tuple[float, float] | None:
    """The usual range that these outputs fill, give or take some overshoot; None if they fill none."""
    low, high = np.percentile(results, (1, 99))
    return next(((b, w) for b, w in _USUAL_LEVELS if b - w / 8 <= low and w / 8 < high <= w * 9 / 8), None)


def _holds_classes(manifest: Manifest, maps: np.ndarray) -> bool:
    """Pictures, depths, heat maps and pyramids of features have a segmenter's shape too."""
    channels, sizes = maps.shape[1], {math.prod(y.shape) // min(y.shape[1:]) for y in manifest.outputs if y.shape[3:]}
    if maps.dtype.kind != "f" or len(manifest.classes) == max(2, channels):
        return True
    if channels == 1:  # a mask is mostly sure of its pixels
        if maps.min() >= 0:
            return bool(maps.max() <= 1 and np.mean(np.abs(maps - 0.5) > _SURE_PROBABILITY - 0.5) > _MOSTLY)
        return bool(np.mean(np.abs(maps) > _SURE_LOGIT) > _MOSTLY and np.mean(maps < 0) > 1 - _MOSTLY)
    if any(np.allclose(shares.sum(1), 1, atol=1e-2) for shares in (np.abs(maps), np.exp(np.minimum(maps, 1)))):
        return True
    is_pyramid = len(sizes) > 1 and len(manifest.outputs) > 2
    return channels != 3 and maps.min() < 0 and not is_pyramid


def _decided(manifest: Manifest, given: np.ndarray, results: np.ndarray) -> str:
    shaped_as = task_of(manifest).name
    in_pixels = np.median(np.abs(results)) > _LARGEST_LOGIT
    if shaped_as == "classify":
        scores = results.reshape(len(results), -1)
        is_softmax = scores.min() >= 0 and scores.max() <= 1
        mixed = not is_softmax and scores.shape[1] < _MANY_CLASSES and small_columns(scores).any()
        return "raw" if (in_pixels or mixed) and len(manifest.classes) != scores.shape[1] else shaped_as
    if Image(manifest).fits():
        is_picture = results.shape[1] == 3 and in_pixels and black_and_white(results)
        if is_picture or resembles(_planes(given), results[:1]):
            return Image.name
    return shaped_as if shaped_as == "segment" and _holds_classes(manifest, results) else "raw"


def settle(manifest: Manifest, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> str:
    """From some first inputs, and the float model's first outputs for them. Returns advice, if the task is open."""
    last, named = _channels_last(inputs[0], outputs[0].shape), manifest.task
    manifest.channels_last = _planes(inputs[0]) is not inputs[0] if last is None else last
    shaped = task_of(replace(manifest, task=""))
    results = np.concatenate([np.atleast_1d(shaped.first([y])) for y in outputs])
    manifest.task = named or ("raw" if last is None else _decided(replace(manifest, task=""), inputs[0], results))
    task_of(manifest)  # one that does not fit should not wait for the calibration
    manifest.levels = black_and_white(results) if manifest.task == Image.name else None
    could_be = [shaped.name] * (shaped.name != "raw") + [Image.name] * Image(manifest).fits()
    if named or manifest.task != "raw" or not could_be:
        return ""
    flags = " or ".join(f"--task {name}" for name in could_be)
    return f"Its outputs do not show what this model is for, so they are left raw. If you know, build with {flags}."
