"""Checks arrays against what a model takes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.errors import OffloadError

_CHECKED_STEP, SATURATED_SHARE = 7, 0.05


def conformed(value: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """The value as the model takes it. A batch axis of 1 may be left out."""
    if value.shape not in (spec.shape, spec.shape[1:] if spec.shape[:1] == (1,) else None):
        raise OffloadError(f"Input {spec.name!r} must have shape {spec.shape}, not {value.shape}.")
    if value.dtype.kind not in ("fiub" if spec.dtype.startswith("float") else "iub"):
        raise OffloadError(f"Input {spec.name!r} must be {spec.dtype}, not {value.dtype}.")
    with np.errstate(over="ignore"):
        value = value.reshape(spec.shape).astype(spec.dtype, copy=False)
    if not np.isfinite(value).all():
        raise OffloadError(f"Input {spec.name!r} holds NaN or infinity.")
    return value


def is_far(values: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """The int8 range of an input reaches at most twice as far as calibration did."""
    return np.abs(values - spec.centre) > 2 * (spec.limit or np.inf)


def check_in_range(inputs: Sequence[np.ndarray], specs: Sequence[TensorSpec]) -> None:
    for x, spec in zip(inputs, specs):
        if spec.limit and x.dtype.kind == "f" and is_far(x.ravel()[::_CHECKED_STEP], spec).mean() > SATURATED_SHARE:
            seen = f"{spec.centre:.6g} ± " * bool(spec.centre) + f"{spec.limit:.3g}"
            raise OffloadError(
                f"Input {spec.name!r} goes far beyond the {seen} seen in calibration, so int8 would give a "
                "wrong answer. Normalise it as the calibration data was, or calibrate on data like it."
            )
