"""SSD: one output of corners, as fractions of the input, and one of softmax scores, with the background first."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vitis_offload.media.preprocess import Preprocessing
from vitis_offload.runtime.detection.head import Columns, Head, Shapes

_CENTRE_VARIANCE, _SIZE_VARIANCE = 0.1, 0.2
_LARGEST_GROWTH = np.float32(np.log(1000 / 16))  # torchvision's limit on a box's size, as a multiple of its anchor's


class Ssd(Head):
    name = "ssd"
    preprocessing = Preprocessing((0.5,), (0.5,), interpolation="opencv")
    background = 1

    def expected(self) -> str:
        return "(1, boxes, 4) and (1, boxes, 1 + classes)"

    def class_count(self, shapes: Shapes) -> int | None:
        if len(shapes) != 2 or any(len(shape) != 3 or shape[:2] != (1, shapes[0][1]) for shape in shapes):
            return None
        box, scores = sorted((shape[2] for shape in shapes), key=lambda width: width != 4)
        return scores if box == 4 and scores > 1 else None

    def columns(self, outputs: Sequence[np.ndarray]) -> Columns:
        first, second = (y[0] for y in outputs)
        # With three classes both are four wide, and only their sums tell them apart.
        scores_first = first.shape[1] != 4 or (second.shape[1] == 4 and np.allclose(first.sum(1), 1, atol=1e-3))
        return Columns(second, None, first) if scores_first else Columns(first, None, second)

    def boxes(self, columns: Columns, rows: np.ndarray) -> np.ndarray:
        corners = columns.box[rows] * np.array(self.size[::-1] * 2, np.float32)
        return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])

    def decoded(self, raw: np.ndarray, cells: np.ndarray, stride: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        growth = np.exp(np.minimum(raw[:, 2:] * _SIZE_VARIANCE, _LARGEST_GROWTH))
        return np.hstack([(cells + 0.5) * stride + raw[:, :2] * _CENTRE_VARIANCE * anchor, growth * anchor])

    def objection(self, outputs: Sequence[np.ndarray]) -> str:
        box, _, scores = self.columns(outputs)
        if not np.allclose(scores.sum(1), 1, atol=1e-3):
            return "its scores are not a softmax"
        corners = (box[:, 2:] >= box[:, :2]).all() and np.median(np.abs(box)) < 2
        return "" if corners else "its boxes are not corners, as fractions of the input"
