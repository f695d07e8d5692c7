"""Calibration data that shows the model too little, or the wrong thing: ranges fitted to it fit no real input."""

from __future__ import annotations

import zlib

import numpy as np

from vitis_offload.data.samples import Sample, Samples
from vitis_offload.media.preprocess import takes_images

LEAST_SAMPLES = 4  # so that one can be held out
_MOST_READ = 64
_LEAST_LEVELS = 32  # between a photo's darkest and brightest
_FLAT_IMAGE, _FLAT = 0.15, 1e-4  # of a tensor's largest value
_LEAST_DISTINCT, _LEAST_VARIED = 0.25, 0.5
_FAR_OFF = 16


def _is_blank(sample: Sample, is_photo: bool) -> bool:
    """A picture of one colour has another value in each channel. A few bright pixels may be faults of the sensor."""
    if sample.frame is not None:
        step = max(1, min(sample.frame.shape[:2]) // 128)
        dark, bright = np.percentile(sample.frame[::step, ::step], (0.1, 99.9), (0, 1))
        return (bright - dark).max() < _LEAST_LEVELS
    x = max(sample.tensors, key=np.size).astype(np.float64)
    if not takes_images(x.shape):
        return x.size > 1 and np.ptp(x) <= _FLAT * np.abs(x).max()
    share = _FLAT_IMAGE if is_photo else _FLAT  # a thermal camera's counts vary by a hundredth of their size
    return np.ptp(x, (2, 3) if x.shape[1] in (1, 3) else (1, 2)).max() <= share * np.abs(x).max()


def _mismatch(samples: Samples, peak: float) -> str:
    """Between tensors, and the photos that the bundle would later be given."""
    mean, std = (np.array(numbers) for numbers in (samples.preprocessing.mean, samples.preprocessing.std))
    reach = float((np.maximum(np.abs(mean), np.abs(1 - mean)) / std).max())
    if not takes_images(samples.specs[0].shape) or 1 / _FAR_OFF < peak / reach < _FAR_OFF:
        return ""
    return f"The calibration tensors reach {peak:.3g}, and this model's preprocessing makes photos reach {reach:.3g}."


def problem(samples: Samples, preprocessing_is_known: bool) -> str:
    """Empty if the data will do."""
    count = blank = 0
    distinct, peak = set(), 0.0
    for sample in samples.read(sorted({index * samples.count // _MOST_READ for index in range(_MOST_READ)})):
        arrays = sample.tensors if sample.frame is None else [sample.frame]
        distinct.add(tuple(zlib.crc32(np.ascontiguousarray(x).data) for x in arrays))
        count, blank = count + 1, blank + _is_blank(sample, preprocessing_is_known)
        peak = max([peak, *(float(np.abs(x).max()) for x in sample.tensors[:1])])
    if blank > (1 - _LEAST_VARIED) * count:
        return f"Of {count} calibration samples, {blank} are black, blank or nearly so."
    if len(distinct) < count and (len(distinct) < LEAST_SAMPLES or len(distinct) <= _LEAST_DISTINCT * count):
        return f"Of {count} calibration samples only {len(distinct)} differ; the rest are repeated."
    if count - blank < LEAST_SAMPLES:
        return (
            f"The calibration data has only {count - blank} usable of the {LEAST_SAMPLES} samples that a build needs."
        )
    return _mismatch(samples, peak) if samples.file and preprocessing_is_known else ""
