"""Scores that are summed one sample at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.bundle.reports import Figures, OutputError
from vitis_offload.data.masks import IGNORED
from vitis_offload.fixedpoint import decibels
from vitis_offload.scoring.intervals import GROUPS, subsets

_FULL_SHARE = 0.02  # a part of an answer, such as a class, that is rarer than this counts for less


class Total(Protocol):
    def add(self, *sample: Any, **named: Any) -> None: ...

    def results(self) -> list[Figures]:
        """On each of `intervals.subsets`."""


class Judge(Protocol):
    """A task's own view of two sets of outputs."""

    benefit_of_doubt: float

    def agreement(self, expected: Any, actual: Any, /) -> tuple[int, int]: ...

    def match(self, expected: Any, actual: Any, /) -> np.ndarray | None: ...


class Fidelity:
    """How close some outputs are to the float ones. What the task makes of them goes with the first."""

    def __init__(self, specs: Sequence[TensorSpec], judge: Judge) -> None:
        self._specs, self._judge = specs, judge
        self._sums = np.zeros((len(specs), 4))  # signal, noise, decisions that agree, decisions
        self._matched = np.zeros((2, 1))

    def add(self, expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> None:
        self._sums[0, 2:] += self._judge.agreement(expected, actual)
        if (matched := self._judge.match(expected, actual)) is not None:
            self._matched = self._matched + matched
        for at, (sums, wanted, got) in enumerate(zip(self._sums, expected, actual)):
            if wanted.dtype.kind == "f":
                finite = np.isfinite(wanted)
                sums[:2] += (
                    np.square(wanted[finite], dtype=np.float64).sum(),
                    np.square(wanted[finite] - got[finite], dtype=np.float64).sum(),
                )
            elif at:
                sums[2:] += int(np.count_nonzero(wanted == got)), wanted.size

    def _match(self) -> float | None:
        kept, whole = self._matched[:, self._matched[1] > 0] + self._judge.benefit_of_doubt
        weights = np.minimum(1, whole / whole.sum() / _FULL_SHARE)
        return float(100 * np.average(kept / whole, weights=weights)) if len(whole) else None

    def result(self) -> list[OutputError]:
        return [
            {
                "name": spec.name,
                "sqnr_db": decibels(float(signal), float(noise)) if spec.dtype.startswith("float") else None,
                "agreement": float(100 * agreed / decisions) if decisions else None,
                "match": None if at else self._match(),
            }
            for at, (spec, (signal, noise, agreed, decisions)) in enumerate(zip(self._specs, self._sums))
        ]


class Means:
    """Of figures that each sample has."""

    def __init__(self) -> None:
        self._rows: list[Figures] = []

    def add(self, figures: Figures) -> None:
        self._rows.append(figures)

    def results(self) -> list[Figures]:
        table = np.array([list(row.values()) for row in self._rows])
        return [dict(zip(self._rows[0], table[kept].mean(0).tolist())) for kept in subsets(len(table))]


class TopK:
    def __init__(self) -> None:
        self._ranks: list[int] = []

    def add(self, ranking: np.ndarray, label: int) -> None:
        self._ranks.append(int(np.flatnonzero(ranking == label)[0]))

    def results(self) -> list[Figures]:
        ranks = np.array(self._ranks)
        return [{f"top{k}": float(100 * np.mean(ranks[kept] < k)) for k in (1, 5)} for kept in subsets(len(ranks))]


class MeanIou:
    def __init__(self) -> None:
        self._counts: list[np.ndarray] = []  # for each group and class: pixels that are right, predicted and true
        self._samples = 0

    def add(self, predicted: np.ndarray, truth: np.ndarray) -> None:
        predicted, truth = predicted[truth != IGNORED], truth[truth != IGNORED]
        self._counts += [np.zeros((3, IGNORED), np.int64)] * (self._samples < GROUPS)
        sides = (truth[truth == predicted], predicted, truth)
        self._counts[self._samples % GROUPS] += [np.bincount(x, minlength=IGNORED)[:IGNORED] for x in sides]
        self._samples += 1

    def results(self) -> list[Figures]:
        found = []
        for kept in subsets(len(self._counts)):
            hits, predicted, true = np.array(self._counts)[kept].sum(0)
            unions = predicted + true - hits
            miou = np.mean(hits[unions > 0] / unions[unions > 0]) if unions.any() else 0
            found.append({"miou": float(100 * miou), "pixel_accuracy": float(100 * hits.sum() / max(1, true.sum()))})
        return found
