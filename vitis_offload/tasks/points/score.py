"""How far int8's points lie from float's."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from vitis_offload.data.samples import Sample
from vitis_offload.scoring.metrics import Means
from vitis_offload.tasks.raw import score
from vitis_offload.tasks.raw.predict import Outputs

_NEAR = 0.03  # of the input's longer side


class Score(score.Score):
    least_match, judged_outputs = 80.0, 1
    benefit_of_doubt = 1.0
    faithful_decibels = 40.0  # most of a place's signal is its distance from the corner

    def _apart(self, expected: Outputs, actual: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """In the input's pixels; and how much each counts, since a faint heatmap's peak lies anywhere."""
        wanted, got = (self.task.decode(outputs).keypoints for outputs in (expected, actual))
        return np.hypot(*(wanted - got)[:, :2].T), np.square(wanted[:, 2])

    def match(self, expected: Outputs, actual: Outputs) -> np.ndarray:
        apart, weights = self._apart(expected, actual)
        return np.array([[weights @ np.exp(-np.square(apart / (_NEAR * max(self.task.size))) / 2)], [weights.sum()]])

    def add(self, sample: Sample, answers: Mapping[str, score.Answer]) -> None:
        apart, weights = self._apart(answers["float"].outputs, answers["int8"].outputs)
        if weights.any():
            self.totals.setdefault("int8", Means()).add({"pixels_to_float": float(weights @ apart / weights.sum())})
