"""The cosine with float, and how often a photo's nearest neighbour is of its class."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vitis_offload.data.datasets import ANY_CLASSES, Dataset, open_dataset
from vitis_offload.data.samples import Sample
from vitis_offload.scoring.neighbours import NearestNeighbours, distances, unit_rows
from vitis_offload.tasks.raw import score
from vitis_offload.tasks.raw.predict import Outputs

_MOST_DISTORTION = 1 / 3  # which is reached when int8's noise is about as large as what tells photos apart


class Score(score.Score):
    least_match, judged_outputs = 90.0, 1

    def _rows(self, *runs: Outputs) -> np.ndarray:
        return unit_rows(np.concatenate([outputs[0].reshape(-1, max(self.spec.shape)) for outputs in runs]))

    def match(self, expected: Outputs, actual: Outputs) -> np.ndarray:
        cosines = (self._rows(expected) * self._rows(actual)).sum(1)
        return np.array([[cosines.sum()], [len(cosines)]])

    def loss(self, expected: Sequence[Outputs], actual: Sequence[Outputs]) -> str:
        """Where all photos' rows are much alike, one row for them all would have a fine cosine."""
        wanted, got = (distances(self._rows(*runs)) for runs in (expected, actual))
        error, whole = np.linalg.norm(got - wanted), np.linalg.norm(wanted)
        if not whole or error <= _MOST_DISTORTION * whole:
            return ""
        return f"In int8, photos do not stay apart as in float: their distances are off by {error / whole:.0%}."

    def read(self, path: Path) -> Dataset:
        data = open_dataset(path, ANY_CLASSES, ())
        counts = Counter(data.labels.values())
        self.labels = data.labels
        if len(counts) > 1 and max(counts.values()) > 1:
            self.scored_as = "retrieval"
        elif data.labels:
            data.warnings.append(f"Nearest neighbours need two classes and two photos of one, which {path} lacks.")
            data.labels = {}
        return data

    def add(self, sample: Sample, answers: Mapping[str, score.Answer]) -> None:
        for name, answer in answers.items() if self.scored_as else ():
            self.totals.setdefault(name, NearestNeighbours()).add(answer.result.embedding, self.labels[sample.name])
