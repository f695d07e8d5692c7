"""YuNet: for each scale, a class's score, an objectness, a box as YOLOX has it, and perhaps five points."""

from __future__ import annotations

from typing import Any

from vitis_offload.bundle.detection import Defaults
from vitis_offload.heads._maps import MapsHead, Scales, Sheet, face_fields
from vitis_offload.media.preprocess import PRESETS, Preprocessing


class Yunet(MapsHead):
    preprocessing = Preprocessing(*PRESETS["0to255"], interpolation="opencv", bgr=True, letterbox="top-left", padding=0)
    defaults = Defaults(conf=0.6, iou=0.3)
    names, row_anchors = ("face",), (1,)

    def expected(self) -> str:
        rows = self.cell_count([8])
        return f"for each stride (1, {rows}, 1) twice, (1, {rows}, 4) and perhaps (1, {rows}, 10)"

    def fields(self, sheets: list[Sheet], scales: Scales) -> list[dict[str, Any]]:
        """The two scores are multiplied, so either may be taken for the objectness."""
        narrowest, *others = sorted(sheets, key=lambda sheet: sheet.width)
        return [{**x, "objectness": narrowest.field(0, 1)} for x in face_fields(others, 1, 1) if narrowest.width == 1]
