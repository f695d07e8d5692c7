"""Whether a map is a mask or a picture. Depths, heat maps, features and a detector's cells have their shape too."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.media.images import stretched
from vitis_offload.pipeline.task_choice.rows import are_sure, is_softmax

_LARGEST_LOGIT = 30  # where most values are larger, they are pixels or the like
_LEAST_CORRELATION = 0.8
_USUAL_LEVELS = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
_SURE_LOGIT, _MOSTLY, _SOME = 2.0, 0.7, 0.1
_OVERSHOOT = 0.3  # of a probability that a cubic resize has enlarged
_MOST_INDICES = 64  # more levels than this in 8 bits are a quantized picture's
# In the input's pixels to a cell. Segmenters stop at 8 at most, which is where a detector's grids begin.
_FINE, _COARSEST = 3, 9
_MOST_COARSE_CLASSES = 64


def _resembles(given: np.ndarray, result: np.ndarray) -> bool:
    if given.ndim != 4 or given.shape[1] not in (1, result.shape[1]):
        return False
    pairs = ((stretched(given[0, c % given.shape[1]], plane.shape), plane) for c, plane in enumerate(result[0]))
    return all(np.mean((x - x.mean()) * y) > _LEAST_CORRELATION * x.std() * y.std() > 0 for x, y in pairs)


def black_and_white(results: np.ndarray) -> tuple[float, float] | None:
    """The usual range that these outputs fill, give or take some overshoot; None if they fill none."""
    low, high = np.percentile(results, (1, 99))
    return next(((b, w) for b, w in _USUAL_LEVELS if b - w / 8 <= low and w / 8 < high <= w * 9 / 8), None)


def _are_probabilities(maps: np.ndarray) -> bool:
    """An overshoot is rare, and small logits are often below 0."""
    return bool(maps.min() > -_OVERSHOOT and maps.max() < 1 + _OVERSHOOT and np.mean(maps < -0.05) < _SOME)


def threshold(maps: np.ndarray) -> float:
    """Between the background and the foreground of one channel: a probability, one out of 255, or else a logit."""
    if _are_probabilities(maps):
        return 0.5
    return 127.5 if maps.max() > 127.5 and _are_probabilities(maps / 255) else 0.0


def _is_mask(maps: np.ndarray) -> bool:
    """Of one channel. A mask is mostly sure of its pixels."""
    if _are_probabilities(maps):
        return are_sure(maps)
    return bool(np.mean(np.abs(maps) > _SURE_LOGIT) > _MOSTLY and np.mean(maps < -_SURE_LOGIT) > _SOME)


def _in_the_units_of(given: np.ndarray, result: np.ndarray) -> bool:
    spread = given.std()
    return bool(result.std() < 1.5 * spread and abs(result.mean() - given.mean()) < spread)


def _picture(given: np.ndarray, maps: np.ndarray) -> str:
    """The evidence that they are pictures, if any. A grey input's mask may look like it too, but in other units."""
    is_larger = given.ndim == 4 and all(np.greater(maps.shape[2:], given.shape[2:]))
    if is_larger and given.shape[1] == maps.shape[1]:
        return "its output is its input's shape, enlarged"
    if maps.shape[1] == 3 and np.median(np.abs(maps)) > _LARGEST_LOGIT and black_and_white(maps):
        return "its output has three channels from 0 to 255"
    if not _resembles(given, maps[:1]):
        return ""
    if maps.shape[1] == 1:
        is_surer = _is_mask(maps[:1]) and not _is_mask(given[:1])
        if is_surer or not (_in_the_units_of(given[0], maps[0]) or black_and_white(maps)):
            return ""
    return "its output looks like its input"


def _objection(manifest: Manifest, given: np.ndarray, maps: np.ndarray) -> str:
    """What shows that several channels need not be the logits of classes."""
    channels, lows, highs = maps.shape[1], maps.min((0, 2, 3)), maps.max((0, 2, 3))
    stride = math.sqrt(math.prod(given.shape[2:]) / math.prod(maps.shape[2:])) if given.ndim == 4 else 1
    others = [y.shape for y in manifest.outputs[1:] if y.shape != manifest.outputs[0].shape and len(y.shape) > 2]
    if channels == 3:
        return "its three channels could be a picture's"
    if lows.min() >= 0 or (highs.max() < 1 + _OVERSHOOT and lows.min() > -highs.max() / 4 and are_sure(maps)):
        return "its channels could be heat maps or features"
    if stride > _FINE and others:
        return "it gives several coarse maps, as a detector or a backbone does"
    if stride > _COARSEST or (stride > 2 * _FINE and channels > _MOST_COARSE_CLASSES):
        return "its map is as coarse as a detector's grid"
    if stride > _FINE and np.mean((lows >= 0) & (highs <= 1)) > _MOSTLY:
        return "its channels are of unlike kinds, as a detector's are"
    return ""


def decided(manifest: Manifest, fitting: Collection[str], given: np.ndarray, maps: np.ndarray) -> tuple[str, str]:
    """The task, and the evidence. Both arrays have their channels first."""
    channels, may_segment = maps.shape[1], "segment" in fitting
    if maps.dtype.kind != "f":
        if maps.itemsize == 1 and len(np.unique(maps)) > _MOST_INDICES:
            return "raw", "its map of whole numbers could be a quantized picture"
        return "segment", "its output is a map of whole numbers"
    if may_segment and len(manifest.classes) == max(2, channels):
        return "segment", f"it has {len(manifest.classes)} classes, and as many class names"
    if "image" in fitting and (evidence := _picture(given, maps)):
        return "image", evidence
    if not may_segment:
        return "raw", "its map is too small for a mask"
    if channels == 1:
        if _is_mask(maps):
            return "segment", "its one channel is sure of most pixels"
        return "raw", "its one channel could as well be a depth or a picture"
    if is_softmax(maps):
        return "segment", f"its {channels} channels are a softmax"
    if objection := _objection(manifest, given, maps):
        return "raw", objection
    return "segment", f"its {channels} channels look like a score for each class of each pixel"
