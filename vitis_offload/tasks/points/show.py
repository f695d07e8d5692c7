"""The points, and a drawing of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from vitis_offload.tasks.points.predict import Landmarks
from vitis_offload.tasks.raw import show

_LISTED = 21


class Show(show.Show):
    answer, picture_key, picture_ending = "points", "picture", "_points.jpg"

    def facts(self, result: Landmarks) -> Mapping[str, object]:
        return {"keypoints": result.keypoints.astype(float).round(3).tolist(), "names": result.names}

    def lines(self, result: Landmarks) -> Sequence[str]:
        rows = zip(result.names[:_LISTED], result.keypoints)
        lines = [f"  {name:<16}{score:5.2f}  {x:7.1f} {y:7.1f}" for name, (x, y, score) in rows]
        return lines + [f"  and {len(result) - _LISTED} more, which --json has"] * (len(result) > _LISTED)

    def picture(self, result: Landmarks, frame: np.ndarray) -> np.ndarray:
        return result.draw(frame)
