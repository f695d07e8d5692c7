"""A list of the boxes, and a drawing of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from vitis_offload.tasks.raw import show
from vitis_offload.tasks.result import Result


class Show(show.Show):
    answer, picture_key, picture_ending = "boxes", "picture", "_boxes.jpg"
    bare_name_is_folder = True

    def facts(self, result: Result) -> tuple[Mapping[str, object], Sequence[str]]:
        boxes, scores = result.boxes.astype(float).round(2).tolist(), result.scores.astype(float).round(5).tolist()
        lines = [
            f"  {name:<16}{score:5.2f}  " + " ".join(f"{side:5.0f}" for side in box)
            for name, score, box in zip(result.names, scores, boxes)
        ]
        facts = {"boxes": boxes, "scores": scores, "classes": result.classes.tolist(), "names": result.names}
        return facts, lines or ["  nothing found"]

    def picture(self, result: Result, frame: np.ndarray) -> np.ndarray:
        return result.draw(frame)
