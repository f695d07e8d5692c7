"""InsightFace's SCRFD: for each scale, scores, the distances to a face's sides, and perhaps five points."""

from __future__ import annotations

from typing import Any

from vitis_offload.bundle.detection import Defaults
from vitis_offload.heads._maps import MapsHead, Scales, Sheet, face_fields
from vitis_offload.media.preprocess import Preprocessing


class Scrfd(MapsHead):
    preprocessing = Preprocessing((0.5,), (128 / 255,), interpolation="opencv", letterbox="top-left", padding=0)
    defaults = Defaults(conf=0.5, iou=0.4)
    names, row_anchors = ("face",), (2, 1)

    def expected(self) -> str:
        rows = 2 * self.cell_count([8])
        return f"for each stride scores, boxes and perhaps points, as in ({rows}, 1), ({rows}, 4) and ({rows}, 10)"

    def fields(self, sheets: list[Sheet], scales: Scales) -> list[dict[str, Any]]:
        return face_fields(sheets, 2, 1) or face_fields(sheets, 1, 1)
