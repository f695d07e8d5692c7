"""The objects found in one frame."""

from __future__ import annotations

import colorsys
from dataclasses import dataclass, field

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.media.frames import as_frame
from vitis_offload.media.images import opencv

_HUE_STEP = 0.381966  # the golden angle, so that neighbouring classes differ most
_PIXELS_PER_LINE_WIDTH = 400


def _colour(index: int) -> tuple[int, ...]:
    """Blue first, and light enough for black letters."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.3 + index * _HUE_STEP) % 1, 0.65, 1))[::-1]


@dataclass(eq=False)
class Detections:
    """Best first. `boxes` has a row of x0, y0, x1, y1 for each, in the frame's pixels."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    names: list[str]  # of each box's class; its number, where the bundle has no names
    frame: np.ndarray | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def draw(self, frame: np.ndarray | None = None) -> np.ndarray:
        """A BGR copy of the frame that they were found in, or of another of its size, with the boxes on it."""
        if frame is None and self.frame is None:
            raise OffloadError("These boxes did not come from a frame. Pass one to draw on.")
        cv2, canvas = opencv(), as_frame(self.frame if frame is None else frame).copy()
        thickness = max(1, round(max(canvas.shape) / _PIXELS_PER_LINE_WIDTH))
        font, size, weight = cv2.FONT_HERSHEY_SIMPLEX, max(0.4, thickness / 4), max(1, thickness // 2)
        for at in reversed(range(len(self))):  # the best end up on top
            (x0, y0, x1, y1), colour = np.rint(self.boxes[at]).astype(int).tolist(), _colour(int(self.classes[at]))
            cv2.rectangle(canvas, (x0, y0), (x1, y1), colour, thickness)
            label = f"{self.names[at]} {self.scores[at]:.2f}"
            (width, height), below = cv2.getTextSize(label, font, size, weight)
            left, top = max(0, min(x0, canvas.shape[1] - width)), max(0, y0 - height - below)
            cv2.rectangle(canvas, (left, top), (left + width, top + height + below), colour, cv2.FILLED)
            cv2.putText(canvas, label, (left, top + height), font, size, (0, 0, 0), weight, cv2.LINE_AA)
        return canvas
