"""The share of lines that are read exactly, and of characters by edit distance."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vitis_offload.data.datasets import Dataset
from vitis_offload.data.samples import Sample
from vitis_offload.data.texts import find_texts
from vitis_offload.scoring.metrics import Means
from vitis_offload.tasks.raw import score
from vitis_offload.tasks.raw.predict import Outputs


def _shared(one: str, other: str) -> tuple[int, int]:
    """The longer one's length less their edit distance, and that length."""
    row = list(range(len(other) + 1))
    for at, letter in enumerate(one, 1):
        above, row = row, [at]
        for place, theirs in enumerate(other):
            row.append(min(row[-1] + 1, above[place + 1] + 1, above[place] + (letter != theirs)))
    longer = max(len(one), len(other))
    return longer - row[-1], longer


class Score(score.Score):
    least_match, judged_outputs = 85.0, 1
    benefit_of_doubt = 10.0
    faithful_decibels = math.inf  # nearly all of the signal is the blank's

    def agreement(self, expected: Outputs, actual: Outputs) -> tuple[int, int]:
        return int(self.task.decode(expected).text == self.task.decode(actual).text), 1

    def match(self, expected: Outputs, actual: Outputs) -> np.ndarray:
        """A line counts as far as either is sure of all of it: what is illegible is read by chance."""
        wanted, got = self.task.decode(expected), self.task.decode(actual)
        weight = max(np.prod(line.scores) if len(line) else 0 for line in (wanted, got))
        return weight * np.array(_shared(wanted.text, got.text), float)[:, None]

    def read(self, path: Path) -> Dataset:
        data, self._texts = find_texts(path)
        self.scored_as = "text" if self._texts else ""
        return data

    def add(self, sample: Sample, answers: Mapping[str, score.Answer]) -> None:
        for name, answer in answers.items() if self.scored_as else ():
            right, length = _shared(answer.result.text.strip(), self._texts[sample.name])
            figures = {"lines": 100.0 * (right == length), "characters": 100 * right / length if length else 100}
            self.totals.setdefault(name, Means()).add(figures)
