"""YOLOv8 and YOLO11: no anchors and no objectness. Each side of a box is a distribution over bins."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vitis_offload.media.preprocess import Preprocessing
from vitis_offload.runtime.detection.head import Columns, Head, Shapes, softmax


class Yolov8(Head):
    name = "yolov8"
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

    def decoded(self, raw: np.ndarray, cells: np.ndarray, stride: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        bins = raw.shape[1] // 4
        sides = (softmax(raw.reshape(-1, 4, bins)) * np.arange(bins, dtype=np.float32)).sum(2) if bins > 1 else raw
        before, after = sides[:, :2], sides[:, 2:]
        return np.hstack([(cells + 0.5 + (after - before) / 2) * stride, (before + after) * anchor])
