"""YOLOv8 to YOLO26: no anchors and no objectness. A row may go on with a mask's coefficients, keypoints or an angle."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vitis_offload.bundle.detection import Defaults, Detection
from vitis_offload.heads import Columns, Head, Shapes
from vitis_offload.heads._maps import MapsHead, Scales, Sheet
from vitis_offload.media.preprocess import Preprocessing

_LARGEST_FRACTION = 1.5  # of the input, for the middle one of some places: in pixels they are far larger
_BINNED_BOX = 64


class Yolov8(Head):
    preprocessing = Preprocessing((0.0,), (1.0,), interpolation="opencv", letterbox="centre", ties_to_even=True)
    defaults = Defaults(iou=0.7, scoring_iou=0.7, scoring_max_det=300)
    stride_is_anchor = True
    grid_forms = ((64, 0), (4, 1), (64, 1), (4, 0))

    def expected(self) -> str:
        return f"(1, 4 + classes, {self.cell_count()})"

    def extra(self, shapes: Shapes) -> tuple[str, tuple[int, ...]]:
        """Its kind and its shape. Masks show by their prototypes, which have the input's proportions."""
        if self.stated.extra in ("keypoints", "angle"):
            return self.stated.extra, self.stated.points or (1,)
        if len(shapes) != 2 or len(shapes[1]) != 4:
            return "", ()
        _, first, middle, last = shapes[1]
        return "masks", (first if middle * self.size[1] == last * self.size[0] else last,)

    def extra_count(self, shapes: Shapes) -> int:
        kind, shape = self.extra(shapes)
        return math.prod(shape) if kind else 0

    def _is_transposed(self, shape: tuple[int, ...]) -> bool:
        """Converters to other runtimes leave a row for each cell. Only the file's word tells that from a YOLOX."""
        return bool(self.stated.classes and self.strides_for(shape[1]) and not self.strides_for(shape[2]))

    def class_count(self, shapes: Shapes) -> int | None:
        if len(shapes[0]) != 3 or shapes[0][0] != 1:
            return None
        width, cells = shapes[0][:0:-1] if self._is_transposed(shapes[0]) else shapes[0][1:]
        count = width - 4 - self.extra_count(shapes)
        return count if count > 0 and self.strides_for(cells) else None

    def columns(self, outputs: Sequence[np.ndarray]) -> Columns:
        rows = outputs[0][0] if self._is_transposed(outputs[0].shape) else outputs[0][0].T
        end = rows.shape[1] - self.extra_count([y.shape for y in outputs])
        return Columns(rows[:, :4], None, rows[:, 4:end], rows[:, end:] if end < rows.shape[1] else None)

    def box_objection(self, box: np.ndarray) -> str:
        """Its cells lie all over the input."""
        reach = box[:, :2].max()
        fits = reach >= min(self.size) / 8 or (reach > 0.5 and np.median(box[:, :2]) < _LARGEST_FRACTION)
        return "" if fits else "its boxes are neither in pixels nor in fractions of the input"

    def described(self, outputs: Sequence[np.ndarray]) -> Detection:
        (box, _, _, values), (extra, shape) = self.columns(outputs), self.extra([y.shape for y in outputs])
        points = values.reshape(-1, shape[1])[:, :2] if values is not None and extra == "keypoints" else None
        return replace(
            super().described(outputs),
            extra=extra,
            extra_shape=shape,
            corners=self.stated.corners and extra != "angle",
            boxes_in_fractions=bool(np.median(np.abs(box)) < _LARGEST_FRACTION),
            points_in_fractions=points is not None and bool(np.median(np.abs(points)) < _LARGEST_FRACTION),
        )


class Cut(MapsHead):
    """For each scale, one map of a box and the classes, or one for each. Rockchip adds the classes' sum, for speed."""

    preprocessing, defaults = Yolov8.preprocessing, Yolov8.defaults

    def expected(self) -> str:
        return f"a map for each scale, as in (1, 64 + classes, {', '.join(map(str, self.sides(8)))})"

    def fields(self, sheets: list[Sheet], scales: Scales) -> list[dict[str, Any]]:
        """YOLO26 has four distances in place of the bins, which in one map only the number of classes can tell."""
        first, classes = sheets[0], self.stated.classes
        if self.stated.extra or first.anchor_pixels:
            return []
        if len(sheets) == 1:
            width = 4 if first.width - classes == 4 or first.width <= _BINNED_BOX else _BINNED_BOX
            return [{"box": first.field(0, width), "scores": first.field(width, first.width - width)}] * (
                first.width > 4
            )
        box = next((x for width in (_BINNED_BOX, 4) for x in sheets if x.width == width), None)
        scores, *sums = sorted((x for x in sheets if x is not box), key=lambda x: -x.width)
        return [{"box": box.whole, "scores": scores.whole}] if box and [x.width for x in sums] in ([], [1]) else []

    def objection(self, outputs: Sequence[np.ndarray]) -> str:
        box = self.columns(outputs).box
        if box.shape[1] == 4 and np.median(box) <= 0:
            return "its boxes are not distances to the four sides"
        return super().objection(outputs)
