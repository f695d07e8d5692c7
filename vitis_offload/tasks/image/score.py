"""PSNR against float."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from vitis_offload.bundle.reports import Evaluated
from vitis_offload.data.samples import Sample
from vitis_offload.fixedpoint import decibels
from vitis_offload.tasks.raw import score


class Score(score.Score):
    least_decibels, judged_outputs = 18.0, 1
    _noise, _count = 0.0, 0

    def add(self, sample: Sample, answers: Mapping[str, score.Answer]) -> None:
        exact, int8 = (self.task.pixels(answers[name].outputs) for name in ("float", "int8"))
        self._noise += float(np.square(exact - int8).mean())
        self._count += 1

    def scores(self) -> Evaluated:
        return {"psnr_db": decibels(self._count, self._noise)}
