"""Whether a row of values is a classifier's. Embeddings, landmarks and a detector's scores have its shape too."""

from __future__ import annotations

import math

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.scoring.columns import small_columns

_LARGEST_LOGIT = 30  # where most values are larger, they are coordinates, pixels or the like
_LARGEST_MEAN_LOGIT = 8  # training leaves logits around 0, so a row that is all above this holds none
_LEAST_COORDINATES = 4
_NARROWEST_EMBEDDING = 64
_USUAL_COUNTS = (100, 200, 365, 1000, 1001)  # of CIFAR, Tiny ImageNet, Places and ImageNet
_SURE, _MOSTLY = 0.9, 0.7
# The best of a row of noise lies as far above the middle as the worst lies below it. A trained class lies further.
_STANDS_OUT, _LEAST_SHARE = 1.5, 0.2


def is_softmax(values: np.ndarray) -> bool:
    """Along axis 1, or the logarithm of one."""
    shares = values if values.min() >= 0 else np.exp(np.minimum(values, 1))
    return np.allclose(shares.sum(1), 1, atol=1e-2)


def are_sure(probabilities: np.ndarray) -> bool:
    return bool(np.mean(np.abs(probabilities - 0.5) > _SURE - 0.5) > _MOSTLY)


def _objection(rows: np.ndarray) -> str:
    """What shows that they are no logits."""
    count, (low, middle, high) = rows.shape[1], np.percentile(rows, (1, 50, 99))
    if np.allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-3):
        return "its row has unit length, as an embedding has"
    if np.median(np.abs(rows)) > _LARGEST_LOGIT or (low > 0 and middle > _LARGEST_MEAN_LOGIT):
        return "its values are too large for scores"
    if count >= _LEAST_COORDINATES and low > -0.1 and high < 1.25 and middle > 0.2 and not are_sure(rows):
        return "its values could be fractions of the input, as landmarks are"
    is_fraction = rows.min() >= 0 and rows.max() <= 1
    if not is_fraction and count < _USUAL_COUNTS[0] and small_columns(rows).any():
        return "its values are in unlike units"
    return ""


def _one_stands_out(rows: np.ndarray) -> bool:
    """Features after a ReLU have a few large values too, but nothing below the rest."""
    low, middle, high = np.percentile(rows, (0, 50, 100), axis=1)
    share = np.exp(high - np.logaddexp.reduce(rows, axis=1))
    is_skewed = np.mean(high - middle) > _STANDS_OUT * np.mean(middle - low)
    return bool(is_skewed and share.mean() > _LEAST_SHARE and low.mean() < -1)


def decided(manifest: Manifest, rows: np.ndarray) -> tuple[str, str]:
    """The task, and the evidence. There is a row for each sample."""
    count = rows.shape[1]
    if len(manifest.classes) == count:
        return "classify", f"it has {count} scores, and as many class names"
    if any(count in y.shape[1:] and math.prod(y.shape[1:]) > count and len(y.shape) < 4 for y in manifest.outputs[1:]):
        return "raw", "another output has a row for each of its scores, as a detector's boxes do"
    if is_softmax(rows):
        return "classify", f"its {count} scores are a softmax"
    if objection := _objection(rows):
        return "raw", objection
    if count < _NARROWEST_EMBEDDING:
        return "classify", f"its {count} values look like scores, and are too few for an embedding"
    if count in _USUAL_COUNTS:
        return "classify", f"its {count} values look like scores, and that is a usual number of classes"
    if _one_stands_out(rows):
        return "classify", f"one of its {count} scores stands out in each sample"
    return "raw", f"its {count} values could as well be an embedding or landmarks"
