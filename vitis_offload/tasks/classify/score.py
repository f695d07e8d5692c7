"""Top-1 and top-5 accuracy."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vitis_offload.data.datasets import Dataset, open_dataset
from vitis_offload.data.samples import Sample
from vitis_offload.errors import OffloadError
from vitis_offload.scoring.metrics import TopK
from vitis_offload.tasks.raw import score
from vitis_offload.tasks.raw.predict import Outputs


class Score(score.Score):
    least_match, least_decibels, judged_outputs = 75.0, 6.0, 1  # noise on hopeless classes costs dB, and no answer

    def decisions(self, outputs: Outputs) -> np.ndarray:
        return outputs[0].reshape(-1, self.spec.shape[1]).argmax(1)

    def match(self, expected: Outputs, actual: Outputs) -> np.ndarray:
        """The probability that the two give to the same classes."""
        wanted, got = (y[0].reshape(-1, self.spec.shape[1]).astype(np.float64) for y in (expected, actual))
        if wanted.min() < 0 or wanted.max() > 1:
            wanted, got = (np.exp(x - np.logaddexp.reduce(x, 1, keepdims=True)) for x in (wanted, got))
        return np.array([[np.minimum(wanted, got).sum()], [(wanted.sum() + got.sum()) / 2]])

    def read(self, path: Path) -> Dataset:
        data = open_dataset(path, self.spec.shape[1], self.manifest.classes)
        self.labels, self.scored_as = data.labels, "classification" if data.labels else ""
        if (largest := max(data.labels.values(), default=0)) >= self.spec.shape[1]:
            raise OffloadError(
                f"{path} has the label {largest}, and the model has {self.spec.shape[1]} classes, counted from 0."
            )
        return data

    def add(self, sample: Sample, answers: Mapping[str, score.Answer]) -> None:
        for name, answer in answers.items() if self.labels else ():
            self.totals.setdefault(name, TopK()).add(answer.result.classes, self.labels[sample.name])
