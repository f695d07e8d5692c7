"""How far upright boxes overlap."""

from __future__ import annotations

import numpy as np


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union of each pair. Boxes are rows of x0, y0, x1, y1."""
    (a_x0, a_y0, a_x1, a_y1), (b_x0, b_y0, b_x1, b_y1) = first.T[:, :, None], second.T[:, None]
    width = np.maximum(np.minimum(a_x1, b_x1) - np.maximum(a_x0, b_x0), 0)
    common = width * np.maximum(np.minimum(a_y1, b_y1) - np.maximum(a_y0, b_y0), 0)
    return common / np.maximum((a_x1 - a_x0) * (a_y1 - a_y0) + (b_x1 - b_x0) * (b_y1 - b_y0) - common, 1e-9)
