"""DETR and its kin: each query has class logits, and a box's centre and size as fractions of the input.

The logits share a softmax with a last class for "nothing", or have a sigmoid each, as in RT-DETR, D-FINE and RF-DETR.
Ultralytics' RT-DETR joins its boxes and their scores in one output.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vitis_offload.bundle.detection import Defaults, Detection
from vitis_offload.heads import Columns, Head, Shapes
from vitis_offload.media.preprocess import Preprocessing

_WITH_A_LABEL = 6  # a row's width, where it has one score and that class's number


def _are_fractions(values: np.ndarray) -> bool:
    """Some boxes of RF-DETR reach past the input."""
    return bool(values.min() > -0.25 and np.median(values) < 1 and values.max() < 3)


class Detr(Head):
    preprocessing = Preprocessing()
    grid_forms = ()  # its few rows are read in float
    least_match = 70.0  # queries trade objects among themselves, so a little noise moves a score a long way

    def expected(self) -> str:
        return "(1, queries, classes) and (1, queries, 4), or (1, queries, 4 + classes)"

    def class_count(self, shapes: Shapes) -> int | None:
        """Of logits, it may count the last one too, which only their values tell."""
        if len(shapes) > 2 or any(len(shape) != 3 or shape[:2] != (1, shapes[0][1]) for shape in shapes):
            return None
        widths = sorted((shape[2] for shape in shapes), key=lambda width: width != 4)
        if len(shapes) == 2:
            return widths[1] if widths[0] == 4 else None
        return self.stated.classes or 2 if widths[0] == _WITH_A_LABEL else max(0, widths[0] - 4) or None

    def _has_labels(self, outputs: Sequence[np.ndarray]) -> bool:
        return len(outputs) == 1 and outputs[0].shape[2] == _WITH_A_LABEL and not (outputs[0][0, :, 5] % 1).any()

    def columns(self, outputs: Sequence[np.ndarray]) -> Columns:
        rows = outputs[0][0]
        if len(outputs) == 1:
            return Columns(rows[:, :4], None, rows[:, 4:5] if self._has_labels(outputs) else rows[:, 4:])
        other = outputs[1][0]
        # Where both are four wide, the logits are those that reach lower.
        boxes_first = other.shape[1] != 4 or (rows.shape[1] == 4 and rows.min() > other.min())
        return Columns(rows, None, other) if boxes_first else Columns(other, None, rows)

    def _has_softmax(self, logits: np.ndarray) -> bool | None:
        """Most queries find nothing: the last class wins them, or else none is likely. None if neither shows."""
        width = logits.shape[1]
        if self.stated.softmax is not None:
            return self.stated.softmax
        if width > 1 and np.mean((logits.argmax(1) == width - 1) & (logits[:, -1] > 0)) > 0.5:
            return True
        if np.mean(logits.max(1) < 0) > 0.5:
            return False
        return {width - 1: True, width: False}.get(self.stated.classes or -1)

    def objection(self, outputs: Sequence[np.ndarray]) -> str:
        box, _, scores, _ = self.columns(outputs)
        if not _are_fractions(box):
            return "its boxes are not fractions of the input"
        are_probabilities = scores.min() >= 0 and scores.max() <= 1
        if len(outputs) == 2:
            if are_probabilities and self.stated.softmax is None:
                return "its scores are probabilities, and not logits"
            unknown = "its logits do not show whether the last class means nothing, so it needs --labels"
            return unknown if self._has_softmax(scores) is None else ""
        if self._has_labels(outputs) and outputs[0][0, :, 5].max() >= self.stated.classes:
            return "its sixth column is a class's number, so it needs --labels with every class"
        return "" if are_probabilities else "its scores are not all between 0 and 1"

    def is_likely(self, outputs: Sequence[np.ndarray]) -> bool:
        """Any sigmoid gives fractions, so those count only beside logits. Rows that sum to 1 are an SSD's scores."""
        return len(outputs) == 2 and not np.allclose(self.columns(outputs).box.sum(1), 1, atol=1e-3)

    def described(self, outputs: Sequence[np.ndarray]) -> Detection:
        scores, is_joined = self.columns(outputs).scores, len(outputs) == 1
        count = self.stated.classes if self._has_labels(outputs) else scores.shape[1]
        count -= not is_joined and bool(self._has_softmax(scores))
        # Each source's own confidence: Ultralytics', or else that of transformers.
        defaults = Defaults(conf=0.25 if is_joined else 0.5, scoring_max_det=300 if is_joined else 100)
        return Detection(self.name, count, boxes_in_fractions=True, defaults=defaults)
