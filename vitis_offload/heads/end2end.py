"""YOLOv10 and YOLO26 end to end: the best rows, each with its corners, score and class, which need no suppression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vitis_offload.bundle.detection import Detection
from vitis_offload.heads import Columns, Head, Shapes
from vitis_offload.heads.yolov8 import Yolov8

_MOSTLY = 0.9


class End2end(Yolov8):
    least_match = 70.0  # one cell wins each object, so a little noise moves a score far more than it does the box

    def expected(self) -> str:
        return "(1, boxes, 6), and needs the class names, from the file's metadata or from --labels"

    def class_count(self, shapes: Shapes) -> int | None:
        fits = len(shapes[0]) == 3 and shapes[0][0] == 1 and shapes[0][2] == 6 + self.extra_count(shapes)
        return self.stated.classes if fits else None

    def columns(self, outputs: Sequence[np.ndarray]) -> Columns:
        rows = outputs[0][0]
        return Columns(rows[:, :4], None, rows[:, 4:5], rows[:, 6:] if rows.shape[1] > 6 else None)

    def box_objection(self, box: np.ndarray) -> str:
        """A DETR has such rows too, with centres and sizes from 0 to 1."""
        are_corners = self.stated.extra == "angle" or (box[:, 2:] >= box[:, :2]).all(1).mean() > _MOSTLY
        return "" if are_corners or box.min() < 0 or box.max() > 1 else "its boxes are not corners"

    def objection(self, outputs: Sequence[np.ndarray]) -> str:
        if not np.isin(outputs[0][0, :, 5], np.arange(self.stated.classes)).all():
            return f"its sixth column is not the number of one of {self.stated.classes} classes"
        return super().objection(outputs)

    def described(self, outputs: Sequence[np.ndarray]) -> Detection:
        found, rows = super().described(outputs), outputs[0].shape[1]
        return replace(found, corners=found.extra != "angle", defaults=replace(found.defaults, max_det=rows))

    def unsorted(self) -> Head:
        return Yolov8(self.size, self.stated)
