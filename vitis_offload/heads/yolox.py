"""YOLOX: rows as YOLOv5 has them, but one for each cell, and with the grid and the strides left to the caller."""

from __future__ import annotations

import numpy as np

from vitis_offload.heads.yolov5 import Yolov5
from vitis_offload.media.preprocess import Preprocessing

_USUAL_OFFSET = 4  # in cells: most are far smaller


class Yolox(Yolov5):
    preprocessing = Preprocessing((0.0,), (1 / 255,), interpolation="opencv", bgr=True, letterbox="top-left")
    anchor_counts = (1,)

    def box_objection(self, box: np.ndarray) -> str:
        if box.min() >= 0 and box.max() <= 1:  # as NanoDet has them, whose boxes lie elsewhere
            return "its first four columns are scores, and not boxes"
        decoded = np.median(np.abs(box[:, :2])) > _USUAL_OFFSET
        return "its boxes are already in pixels; export it without --decode_in_inference" if decoded else ""
