"""YOLOv5: several anchors for each cell, and an objectness."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vitis_offload.data.anchors import Anchors
from vitis_offload.errors import OffloadError
from vitis_offload.heads import Columns, Head, Shapes, Stated
from vitis_offload.heads._maps import MapsHead, Scales, Sheet
from vitis_offload.media.preprocess import Preprocessing

# Those of YOLOv5's own models, by their strides.
_OWN_ANCHORS = {
    (8, 16, 32): (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326),
    (8, 16, 32, 64): (
        *(19, 27, 44, 40, 38, 94, 96, 68, 86, 152, 180, 137),
        *(140, 301, 303, 264, 238, 542, 436, 615, 739, 380, 925, 792),
    ),
}
_USUAL_ANCHORS = 3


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


class Cut(MapsHead):
    """One map for each scale, with each anchor's box, objectness and classes in turn."""

    preprocessing = Yolov5.preprocessing

    def __init__(self, size: tuple[int, ...], stated: Stated | None = None) -> None:
        super().__init__(size, stated)
        self._exponential = bool(self.stated.anchors and self.stated.anchors.exponential)
        self.logit_fields += ("box",) * (not self._exponential)

    def expected(self) -> str:
        return f"a map for each scale, as in (1, 3 * (5 + classes), {', '.join(map(str, self.sides(8)))})"

    def fields(self, sheets: list[Sheet], scales: Scales) -> list[dict[str, Any]]:
        """Where there are no anchors to be had it makes some up, and `objection` says so."""
        sheet, unknown = sheets[0], (1,) * 2 * _USUAL_ANCHORS * len(scales)
        anchors = self.stated.anchors or Anchors(_OWN_ANCHORS.get(tuple(scales), unknown))
        count, left = divmod(len(anchors.sizes) // 2, len(scales))
        fits = count and not left and not sheet.width % count and len(anchors.reaches) in (0, len(scales))
        if len(sheets) > 1:
            return []
        if not fits and self.stated.anchors:
            raise OffloadError(
                f"--anchors has {len(anchors.sizes) // 2} pairs, which do not fit {len(scales)} scales of "
                f"{sheet.width} channels. Each scale needs as many, and has 5 + classes channels for each."
            )
        width = sheet.width // count
        if not fits or width <= 5 or (sheet.anchor_pixels and sheet.cell_step != width):
            return []
        groups = np.reshape(anchors.sizes, (len(scales), count, 2)).astype(float)
        own = np.argsort(groups.prod(2).sum(1), kind="stable")[list(scales).index(sheet.stride)]  # small go with fine
        formulas = {"variant": int(self._exponential), "reach": anchors.reaches[own] if anchors.reaches else 2.0}
        parts = {"box": (0, 4), "objectness": (4, 1), "scores": (5, width - 5)}
        return [
            {name: sheet.field(at * width + first, length) for name, (first, length) in parts.items()}
            | {"anchor": tuple(anchor), **formulas}
            for at, anchor in enumerate(groups[own].tolist())
        ]

    def objection(self, outputs: Sequence[np.ndarray]) -> str:
        strides = tuple(sorted({int(grid.stride[0]) for grid in self.maps([y.shape for y in outputs])}))
        if not self.stated.anchors and strides not in _OWN_ANCHORS:
            return f"YOLOv5 has no anchors of its own for the strides {strides}, so give --anchors"
        return super().objection(outputs)

    def assumptions(self, outputs: Sequence[np.ndarray]) -> str:
        if not self.stated.anchors:
            return "with YOLOv5's own anchors; if training changed them, give --anchors"
        return "with the given anchors" + ", and Darknet's formulas" * self._exponential
