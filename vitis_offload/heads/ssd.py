"""SSD: one output of corners, as fractions of the input, and one of softmax scores, with the background first."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vitis_offload.heads import Columns, Head, Shapes
from vitis_offload.media.preprocess import Preprocessing


class Ssd(Head):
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

    def objection(self, outputs: Sequence[np.ndarray]) -> str:
        box, _, scores, _ = self.columns(outputs)
        if not np.allclose(scores.sum(1), 1, atol=1e-3):
            return "its scores are not a softmax"
        corners = (box[:, 2:] >= box[:, :2]).all() and np.median(np.abs(box)) < 2
        return "" if corners else "its boxes are not corners, as fractions of the input"
