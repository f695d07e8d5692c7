"""YOLOv8 and YOLO11: no anchors and no objectness. Each side of a box is a distribution over bins."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vitis_offload.heads import Columns, Head, Shapes
from vitis_offload.media.preprocess import Preprocessing


class Yolov8(Head):
    preprocessing = Preprocessing((0.0,), (1.0,), interpolation="opencv", letterbox="centre")
    box_counts = (64, 4)

    def expected(self) -> str:
        return f"(1, 4 + classes, {self.cell_count()})"

    def class_count(self, shapes: Shapes) -> int | None:
        shape = shapes[0]
        fits = len(shape) == 3 and shape[0] == 1 and shape[1] > 4 and self.strides_for(shape[2])
        return shape[1] - 4 if fits else None

    def columns(self, outputs: Sequence[np.ndarray]) -> Columns:
        rows = outputs[0][0].T
        return Columns(rows[:, :4], None, rows[:, 4:])
