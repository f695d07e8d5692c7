"""YOLOv5: several anchors for each cell, and an objectness."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vitis_offload.heads import Columns, Head, Shapes
from vitis_offload.media.preprocess import Preprocessing


class Yolov5(Head):
    preprocessing = Preprocessing((0.0,), (1.0,), interpolation="opencv", letterbox="centre", ties_to_even=True)
    anchor_counts: tuple[int, ...] = (3, 2, 4, 5, 6)  # the usual one first

    def expected(self) -> str:
        return f"(1, {self.anchor_counts[0] * self.cell_count()}, 5 + classes)"

    def class_count(self, shapes: Shapes) -> int | None:
        shape = shapes[0]
        fits = len(shape) == 3 and shape[0] == 1 and shape[2] > 5
        return shape[2] - 5 if fits and any(self.strides_for(shape[1] / n) for n in self.anchor_counts) else None

    def columns(self, outputs: Sequence[np.ndarray]) -> Columns:
        rows = outputs[0][0]
        return Columns(rows[:, :4], rows[:, 4], rows[:, 5:])
