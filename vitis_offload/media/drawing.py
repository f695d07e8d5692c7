"""Draws a result's rows on a frame."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping
from typing import Any

import numpy as np

from vitis_offload.media.frames import as_frame
from vitis_offload.media.images import opencv

_HUE_STEP = 0.381966  # the golden angle, so that neighbouring classes differ most
_PIXELS_PER_LINE_WIDTH = 400


def _colour(index: int) -> tuple[int, ...]:
    """Blue first, and light enough for black letters."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.3 + index * _HUE_STEP) % 1, 0.65, 1))[::-1]


def drawn(frame: object, rows: Mapping[str, Any]) -> np.ndarray:
    cv2, canvas = opencv(), as_frame(frame).copy()
    thickness = max(1, round(max(canvas.shape) / _PIXELS_PER_LINE_WIDTH))
    font, size, weight = cv2.FONT_HERSHEY_SIMPLEX, max(0.4, thickness / 4), max(1, thickness // 2)
    for at in reversed(range(len(rows["boxes"]))):  # the best end up on top
        (x0, y0, x1, y1), colour = np.rint(rows["boxes"][at]).astype(int).tolist(), _colour(int(rows["classes"][at]))
        cv2.rectangle(canvas, (x0, y0), (x1, y1), colour, thickness)
        label = f"{rows['names'][at]} {rows['scores'][at]:.2f}"
        (width, height), below = cv2.getTextSize(label, font, size, weight)
        left, top = max(0, min(x0, canvas.shape[1] - width)), max(0, y0 - height - below)
        cv2.rectangle(canvas, (left, top), (left + width, top + height + below), colour, cv2.FILLED)
        cv2.putText(canvas, label, (left, top + height), font, size, (0, 0, 0), weight, cv2.LINE_AA)
    return canvas
