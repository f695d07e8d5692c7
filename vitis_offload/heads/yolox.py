"""YOLOX: rows as YOLOv5 has them, but one for each cell, and with the grid and the strides left to the caller."""

from __future__ import annotations

from typing import Any

import numpy as np

from vitis_offload.heads._maps import MapsHead, Scales, Sheet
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


class Cut(MapsHead):
    """For each scale, one map of a box, an objectness and the classes; or a map for each of the three."""

    preprocessing = Yolox.preprocessing

    def expected(self) -> str:
        return f"a map for each scale, as in (1, 5 + classes, {', '.join(map(str, self.sides(8)))})"

    def fields(self, sheets: list[Sheet], scales: Scales) -> list[dict[str, Any]]:
        if len(sheets) == 1 and (x := sheets[0]).width > 5 and not x.anchor_pixels:
            return [{"box": x.field(0, 4), "objectness": x.field(4, 1), "scores": x.field(5, x.width - 5)}]
        box, objectness = (next((x for x in sheets if x.width == width), None) for width in (4, 1))
        others = [x for x in sheets if x not in (box, objectness)]
        if not box or not objectness or len(others) != 1:
            return []
        return [{"box": box.field(0, 4), "objectness": objectness.field(0, 1), "scores": others[0].whole}]
