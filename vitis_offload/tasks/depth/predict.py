"""The model's own values at each of the frame's pixels. They are NaN where a crop kept the model from looking."""

from __future__ import annotations

from typing import Any

import numpy as np

from vitis_offload.media.frames import AnyFrame
from vitis_offload.media.images import opencv
from vitis_offload.tasks.framed import FramedArray
from vitis_offload.tasks.raw import predict
from vitis_offload.vision.answers import over_the_frame

_SHOWN_PERCENTILES, _SAMPLED = (1, 99), 100_000
_MOST_STRETCH = 1.5


class DepthMap(FramedArray):
    """An array of floats, with rows and columns, that can be drawn."""

    def known(self) -> np.ndarray:
        """An even sample of its finite values."""
        values = np.asarray(self).ravel()[:: 1 + self.size // _SAMPLED]
        return values[np.isfinite(values)]

    def draw(self, frame: np.ndarray | None = None) -> np.ndarray:
        """In 8-bit BGR: from dark for its low values to bright for its high ones."""
        cv2, known = opencv(), self.known()
        low, high = np.percentile(known, _SHOWN_PERCENTILES).tolist() if known.size else (0, 0)
        levels = np.nan_to_num((np.asarray(self) - low) * (255 / ((high - low) or 1))).clip(0, 255)
        return cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_INFERNO)


class Task(predict.Task):
    name, needs = "depth", "an image, and one map of floats in its proportions, as in (1, 1, rows, columns)"

    def fits(self) -> bool:
        sides = [size for size in self.spec.shape if size > 1]
        if not self.spec.dtype.startswith("float") or len(sides) != 2 or not self.takes_an_image:
            return False
        return 1 / _MOST_STRETCH < sides[0] * self.size[1] / (sides[1] * self.size[0]) < _MOST_STRETCH

    def decode(self, outputs: predict.Outputs, frame: AnyFrame | None = None, options: Any = None) -> DepthMap:
        plane = self.first(outputs).squeeze().astype(np.float32)
        return (plane if frame is None else over_the_frame(plane, self.size, self.placement(frame))).view(DepthMap)
