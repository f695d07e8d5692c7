"""RetinaFace, as Pytorch_Retinaface trains it: boxes, two classes and perhaps five points, for two priors in a cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vitis_offload.bundle.detection import Defaults
from vitis_offload.heads._maps import MapsHead, Scales, Sheet, face_fields
from vitis_offload.media.preprocess import Preprocessing

_MEAN = (104 / 255, 117 / 255, 123 / 255)
_PRIORS = {8: (16, 32), 16: (64, 128), 32: (256, 512)}  # their sides, by stride


class Retinaface(MapsHead):
    preprocessing = Preprocessing(_MEAN, (1 / 255,), interpolation="opencv", bgr=True, letterbox="top-left", padding=0)
    defaults = Defaults(conf=0.6, iou=0.4)
    background, names, row_anchors, logit_fields = 1, ("background", "face"), (2,), ()
    takes_maps = False  # the MXNet original has such outputs, and other formulas

    def expected(self) -> str:
        rows = 2 * self.cell_count()
        return f"(1, {rows}, 4), (1, {rows}, 2) and perhaps (1, {rows}, 10)"

    def fields(self, sheets: list[Sheet], scales: Scales) -> list[dict[str, Any]]:
        found = face_fields(sheets, 2, 2) if scales.keys() == _PRIORS.keys() else []
        return [{**x, "anchor": (_PRIORS[sheets[0].stride][at],) * 2} for at, x in enumerate(found)]

    def is_squashed(self, outputs: Sequence[np.ndarray]) -> bool:
        return super().is_squashed(outputs) and np.allclose(self.columns(outputs).scores.sum(1), 1, atol=1e-3)

    def objection(self, outputs: Sequence[np.ndarray]) -> str:
        box = self.columns(outputs).box
        return "its boxes are corners already" if (box[:, 2:] > box[:, :2]).all() else super().objection(outputs)
