"""How much of one set of a detector's answers another gives."""

from __future__ import annotations

import numpy as np

from vitis_offload.scoring.boxes import overlaps
from vitis_offload.tasks.detect.predict import Task
from vitis_offload.tasks.raw.predict import Outputs
from vitis_offload.tasks.result import Result
from vitis_offload.vision.detecting import Selection

_SURE = Selection(conf=0.25, iou=0.6, max_det=50)
# Unsuppressed, since which of two like boxes survives is chance.
_ANY = Selection(conf=0.05, iou=1, max_det=3000, every_class=True)
_NEAR = 0.1  # of an object's size, about as in COCO's measure for keypoints


def _likeness(one: Result, other: Result) -> float:
    """From 0 to 1, of what two rows have besides their boxes."""
    if one.masks is not None:
        union = np.count_nonzero(one.masks | other.masks)
        return np.count_nonzero(one.masks & other.masks) / union if union else 1.0
    for name in ("keypoints", "corners"):
        if name in one.fields:
            wanted, got = (x.fields[name][0] for x in (one, other))
            apart = np.square(wanted[:, None, :2] - got[:, :2]).sum(2) / np.prod(one.boxes[0, 2:] - one.boxes[0, :2])
            apart = apart.diagonal() if name == "keypoints" else apart.min(1)  # corners may come in another order
            return float(np.exp(-apart / (2 * _NEAR**2)).mean())
    return 1.0


def matched(task: Task, expected: Outputs, actual: Outputs) -> np.ndarray:
    """Each side's sure boxes earn their overlap with the other's nearest, less the share by which the scores differ."""
    earned = possible = 0.0
    for one, other in ((expected, actual), (actual, expected)):
        sure, found = task.decode(one, None, _SURE), task.decode(other, None, _ANY)
        scores = sure.scores[:, None]
        alike = np.minimum(scores, found.scores) / np.maximum(scores, found.scores)
        credit = overlaps(sure.boxes, found.boxes) * alike * (sure.classes[:, None] == found.classes)
        for at, row in enumerate(credit if len(found) else ()):
            earned += sure.scores[at] * row.max() * (1 + _likeness(sure[at], found[row.argmax()])) / 2
        possible += sure.scores.sum()
    return np.array([[earned], [possible]])
