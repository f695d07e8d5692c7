"""The text and its score."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

import numpy as np

from vitis_offload.tasks.raw import show
from vitis_offload.tasks.text.predict import Line


class Show(show.Show):
    answer, picture_key, picture_ending = "text", "picture", "_text.png"

    def facts(self, result: Line) -> Mapping[str, object]:
        return {"text": result.text, "score": round(result.score, 5)}

    def lines(self, result: Line) -> Sequence[str]:
        return [f"  {result.score:5.2f}  {json.dumps(result.text, ensure_ascii=False)}"]

    def picture(self, result: Line, frame: np.ndarray) -> np.ndarray:
        return result.draw(frame)
