"""A model that decodes its boxes itself, as by a `decode` in its FILE.py: corners, scores and perhaps points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vitis_offload.bundle.detection import Detection
from vitis_offload.heads import Columns, Head, Shapes

_LARGEST_FRACTION, _MOSTLY, _FEW = 1.5, 0.9, 16


def _are_fractions(places: np.ndarray) -> bool:
    return bool(np.median(np.abs(places)) < _LARGEST_FRACTION)


class Decoded(Head):
    preprocessing = None
    is_traced = True

    def expected(self) -> str:
        return "(1, boxes, 4), (1, boxes, classes) and perhaps (1, boxes, points, 2 or 3)"

    def class_count(self, shapes: Shapes) -> int | None:
        if shapes[0][2:] == (1, 4):  # as converters from Darknet leave them
            shapes = [(*shapes[0][:2], 4), *shapes[1:]]
        if list(map(len, shapes)) not in ([3, 3], [3, 3, 4]) or {shape[:2] for shape in shapes} != {(1, shapes[0][1])}:
            return None
        return shapes[1][2] if shapes[0][2] == 4 and all(shape[3] in (2, 3) for shape in shapes[2:]) else None

    def columns(self, outputs: Sequence[np.ndarray]) -> Columns:
        box, scores, *points = (y[0].reshape(y.shape[1], -1) for y in outputs)
        return Columns(box, None, scores, *points)

    def box_objection(self, box: np.ndarray) -> str:
        are_corners = (box[:, 2:] >= box[:, :2]).all(1).mean() >= _MOSTLY
        return "" if are_corners else "its boxes are not corners, as x0, y0, x1, y1"

    def objection(self, outputs: Sequence[np.ndarray]) -> str:
        """Cells lie all over the input, unless the model has picked the best of them."""
        if found := super().objection(outputs):
            return found
        box, _, scores, _ = self.columns(outputs)
        centres = (box[:, :2] + box[:, 2:]) / 2 * (self.size[::-1] if _are_fractions(box) else 1)
        reach = np.quantile(centres, 0.95, 0) / self.size[::-1]
        is_spread = (np.diff(scores.max(1)) <= 0).all() or len(box) < _FEW or (reach.min() > 0.4 and reach.max() < 1.5)
        return "" if is_spread else "its boxes are neither in the input's pixels nor in fractions of it"

    def is_likely(self, outputs: Sequence[np.ndarray]) -> bool:
        """A softmax over the classes is an SSD's, whose first is the background."""
        return not np.allclose(outputs[1].sum(2), 1, atol=1e-3)

    def described(self, outputs: Sequence[np.ndarray]) -> Detection:
        found = replace(super().described(outputs), corners=True, boxes_in_fractions=_are_fractions(outputs[0]))
        for points in outputs[2:]:
            found.extra, found.extra_shape = "keypoints", points.shape[2:]
            found.points_in_fractions = _are_fractions(points[..., :2])
        return found
