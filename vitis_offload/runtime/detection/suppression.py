"""From many overlapping candidates to one box for each object."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.runtime.detection.head import Candidates

_BLOCK = 128  # boxes compared at once: few calls into NumPy, and small matrices


class Selection(NamedTuple):
    conf: float = 0.25  # a box's score must be over this
    iou: float = 0.45  # a box is dropped if it overlaps a better one of its class by more than this
    most: int = 300
    every_class: bool = False  # a box may come once for each class that passes, and not only for its best

    def checked(self) -> Selection:
        for name, value in (("conf", self.conf), ("iou", self.iou)):
            if not isinstance(value, (int, float, np.floating)) or not 0 <= value <= 1:
                raise OffloadError(f"{name} must be a number from 0 to 1, not {value!r}.")
        return self


FOR_SCORING = Selection(conf=0.001, iou=0.65, most=100, every_class=True)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union of each pair. Boxes are rows of x0, y0, x1, y1."""
    (a_x0, a_y0, a_x1, a_y1), (b_x0, b_y0, b_x1, b_y1) = first.T[:, :, None], second.T[:, None]
    width = np.maximum(np.minimum(a_x1, b_x1) - np.maximum(a_x0, b_x0), 0)
    common = width * np.maximum(np.minimum(a_y1, b_y1) - np.maximum(a_y0, b_y0), 0)
    return common / np.maximum((a_x1 - a_x0) * (a_y1 - a_y0) + (b_x1 - b_x0) * (b_y1 - b_y0) - common, 1e-9)


def _survivors(boxes: np.ndarray, classes: np.ndarray, selection: Selection) -> list[int]:
    """Greedy suppression of boxes that come best first."""
    kept: list[int] = []
    for start in range(0, len(boxes), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(boxes)))
        earlier = len(kept)
        rivals = np.concatenate([np.array(kept, int), block])
        beats = (overlaps(boxes[rivals], boxes[block]) > selection.iou) & (classes[rivals, None] == classes[block])
        beaten = beats[:earlier].any(0)
        for at in range(len(block)):
            if not beaten[at]:
                kept.append(start + at)
                beaten |= beats[earlier + at]
        if len(kept) >= selection.most:
            break
    return kept[: selection.most]


def select(candidates: Candidates, selection: Selection, background: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Corners, scores and classes, best first. Int8 scores often tie, and then the earlier row wins."""
    table = candidates.scores[:, background:]
    if selection.every_class:
        rows, classes = np.nonzero(table > selection.conf)
    else:
        rows = np.flatnonzero(table.max(1) > selection.conf)
        classes = table[rows].argmax(1)
    order = np.argsort(-table[rows, classes], kind="stable")
    rows, classes = rows[order], classes[order]
    centres, halves = candidates.boxes[rows, :2], candidates.boxes[rows, 2:] / 2
    corners = np.hstack([centres - halves, centres + halves])
    kept = np.array(_survivors(corners, classes, selection), int)
    return corners[kept], table[rows[kept], classes[kept]], classes[kept] + background
