"""How much of one set of a detector's answers another gives."""

from __future__ import annotations

import numpy as np

from vitis_offload.scoring.boxes import overlaps
from vitis_offload.tasks.detect.predict import Task
from vitis_offload.tasks.raw.predict import Outputs
from vitis_offload.vision.detecting import Selection

_SURE = Selection(conf=0.25, iou=0.6, most=50)
# Unsuppressed, since which of two like boxes survives is chance.
_ANY = Selection(conf=0.05, iou=1, most=3000, every_class=True)


def matched(task: Task, expected: Outputs, actual: Outputs) -> np.ndarray:
    """Each side's sure boxes earn their overlap with the other's nearest, less the share by which the scores differ."""
    earned = possible = 0.0
    for one, other in ((expected, actual), (actual, expected)):
        sure, found = task.decode(one, None, _SURE), task.decode(other, None, _ANY)
        scores = sure.scores[:, None]
        alike = np.minimum(scores, found.scores) / np.maximum(scores, found.scores)
        credit = overlaps(sure.boxes, found.boxes) * alike * (sure.classes[:, None] == found.classes)
        earned, possible = earned + float(credit.max(1, initial=0) @ sure.scores), possible + float(sure.scores.sum())
    return np.array([[earned], [possible]])
