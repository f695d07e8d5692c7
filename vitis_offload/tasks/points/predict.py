"""`keypoints` has a row of x, y and a score for each point, in the frame's pixels and in the model's order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from vitis_offload.bundle.readings import Points
from vitis_offload.errors import OffloadError
from vitis_offload.media.frames import AnyFrame, as_frame
from vitis_offload.media.images import opencv
from vitis_offload.tasks.raw import predict
from vitis_offload.tasks.result import Result
from vitis_offload.vision.answers import landmarks, peaks

_SMALLEST_HEATMAP, _LARGEST_POINT, _MOST_POINTS = 6, 5, 1000
_SEEN, _DOTS_ACROSS, _SUBPIXEL_BITS = 0.2, 24, 4


def are_heatmaps(shape: tuple[int, ...]) -> bool:
    """Its channels are first."""
    return len(shape) == 4 and min(shape[2:]) >= _SMALLEST_HEATMAP


def point_sizes(shape: tuple[int, ...]) -> list[int]:
    """How many values each point could have, in a row or a table of landmarks."""
    sizes = [size for size in shape if size > 1]
    if len(sizes) == 1:
        return [size for size in range(2, _LARGEST_POINT + 1) if not sizes[0] % size]
    return sizes[1:] if len(sizes) == 2 and sizes[1] <= _LARGEST_POINT and sizes[0] <= _MOST_POINTS else []


class Landmarks(Result):
    def draw(self, frame: np.ndarray | None = None) -> np.ndarray:
        """A BGR copy of the frame, with a dot on each point but the faint ones."""
        if frame is None and self.frame is None:
            raise OffloadError("These points did not come from a frame. Pass one to draw on.")
        cv2, pixels, unit = opencv(), as_frame(self.frame if frame is None else frame).copy(), 1 << _SUBPIXEL_BITS
        radius = max(0.7, min(pixels.shape[:2]) / _DOTS_ACROSS / math.sqrt(len(self) + 8))
        places = np.nan_to_num(self.keypoints[self.scores > _SEEN, :2] - 0.5).clip(-1e5, 1e5)
        for colour, share in (((0, 0, 0), 1.4), ((118, 230, 0), 1)):
            for x, y in (places * unit).round().astype(int).tolist():
                cv2.circle(pixels, (x, y), round(radius * share * unit), colour, -1, cv2.LINE_AA, _SUBPIXEL_BITS)
        return pixels


class Task(predict.Task):
    name = "points"
    needs = "an image, and a row of x, y, x, y..., a table (1, points, 2 to 5) or heatmaps (1, points, rows, columns)"

    def fits(self) -> bool:
        shape = self.spec.shape
        has_points = shape[:1] == (1,) and (are_heatmaps(shape) or bool(point_sizes(shape)))
        return self.spec.dtype.startswith("float") and has_points and self.takes_an_image

    def decode(self, outputs: predict.Outputs, frame: AnyFrame | None = None, options: Any = None) -> Landmarks:
        points = self.manifest.points or Points()
        if points.size:
            found = landmarks(outputs[0][0], points, self.size, self.placement(frame))
        else:
            found = peaks(self.first(outputs)[0], points, self.size, self.placement(frame))
        return Landmarks(frame, keypoints=found, scores=found[:, 2].copy(), names=self.names(np.arange(len(found))))
