"""Where a resize's outputs lie in its input, for each of Relax's conventions."""

from __future__ import annotations

import numpy as np

MODES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


def source_positions(size: int, count: int, method: str, mode: str, rounding: str) -> np.ndarray:
    """Fractional for a linear resize, whole for a nearest one."""
    outputs = np.arange(count)
    if mode == "align_corners" or (mode == "pytorch_half_pixel" and count == 1):
        at = outputs * (size - 1) / max(1, count - 1)
    elif mode == "asymmetric":
        at = outputs * size / count
    else:
        at = (outputs + 0.5) * size / count - 0.5
    at = np.round(at, 9)
    if method == "nearest_neighbor":
        rounders = {
            "floor": np.floor(at),
            "ceil": np.ceil(at),
            "round": np.round(at),
            "round_prefer_floor": np.ceil(at - 0.5),
        }
        at = rounders.get(rounding, np.floor(at + 0.5))
    return np.clip(at, 0, size - 1)
