"""YOLOX: rows as YOLOv5 has them, but one for each cell, and with the grid and the strides left to the caller."""

from __future__ import annotations

import math

import numpy as np

from vitis_offload.media.preprocess import Preprocessing
from vitis_offload.runtime.detection.head import Columns
from vitis_offload.runtime.detection.yolov5 import Yolov5

_LARGEST_LOG_SIZE = 20
_USUAL_OFFSET = 4  # in cells: most are far smaller


class Yolox(Yolov5):
    name = "yolox"
    preprocessing = Preprocessing((0.0,), (1 / 255,), interpolation="opencv", bgr=True, letterbox="top-left")
    anchor_counts = (1,)

    def decoded(self, raw: np.ndarray, cells: np.ndarray, stride: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        return np.hstack([(cells + raw[:, :2]) * stride, np.exp(np.minimum(raw[:, 2:], _LARGEST_LOG_SIZE)) * anchor])

    def boxes(self, columns: Columns, rows: np.ndarray) -> np.ndarray:
        strides = self.strides_for(len(columns.box))
        starts = np.cumsum([0, *(self.cell_count([stride]) for stride in strides)])
        levels = np.searchsorted(starts, rows, "right") - 1
        widths = np.array([math.ceil(self.size[1] / stride) for stride in strides])
        y, x = np.divmod(rows - starts[levels], widths[levels])
        stride = np.array(strides, np.float32)[levels, None]
        return self.decoded(columns.box[rows], np.stack([x, y], 1).astype(np.float32), stride, stride)

    def box_objection(self, box: np.ndarray) -> str:
        decoded = np.median(np.abs(box[:, :2])) > _USUAL_OFFSET
        return "its boxes are already in pixels; export it without --decode_in_inference" if decoded else ""
