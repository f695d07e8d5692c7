"""Calibration data that shows the model too little: ranges fitted to it clip every real input."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from vitis_offload.media.preprocess import takes_images

_FLAT = 1e-4  # of the largest value; resizing a plain picture leaves rounding
_LEAST_DISTINCT = 0.25


def _is_flat(x: np.ndarray) -> bool:
    """A picture of one colour has another value in each channel."""
    values = x.astype(np.float64).reshape(x.shape[-3] if takes_images(x.shape) else 1, -1)
    return x.size > 1 and np.ptp(values, axis=1).max() <= _FLAT * np.abs(values).max()


def monotony_warnings(samples: Sequence[Sequence[np.ndarray]]) -> list[str]:
    """Each sample has an array for each of the model's inputs."""
    way_out = "The int8 ranges will not fit real inputs. Calibrate on varied data, as the model will see it."
    if all(_is_flat(max(sample, key=np.size)) for sample in samples):
        return [f"Each calibration sample is constant, like a blank picture. {way_out}"]
    distinct = len({tuple(zlib.crc32(np.ascontiguousarray(x).data) for x in sample) for sample in samples})
    if distinct == 1 < len(samples):
        return [f"The calibration data is one sample, repeated. {way_out}"]
    if distinct <= _LEAST_DISTINCT * len(samples):
        return [f"Of {len(samples)} calibration samples only {distinct} differ; the rest are repeated. {way_out}"]
    return []
