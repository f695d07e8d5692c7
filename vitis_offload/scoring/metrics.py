"""Scores that are summed one sample at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.bundle.reports import OutputError
from vitis_offload.data.masks import IGNORED
from vitis_offload.fixedpoint import decibels

_FULL_SHARE = 0.02  # a part of an answer, such as a class, that is rarer than this counts for less


class Total(Protocol):
    def add(self, predicted: np.ndarray, truth: Any, /) -> None: ...

    def result(self) -> dict[str, float]: ...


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


class TopK:
    def __init__(self) -> None:
        self._ranks: list[int] = []

    def add(self, ranking: np.ndarray, label: int) -> None:
        self._ranks.append(int(np.flatnonzero(ranking == label)[0]))

    def result(self) -> dict[str, float]:
        return {f"top{k}": float(100 * np.mean(np.array(self._ranks) < k)) for k in (1, 5)}


class MeanIou:
    def __init__(self) -> None:
        self._confusion = np.zeros(IGNORED * IGNORED, np.int64)

    def add(self, predicted: np.ndarray, truth: np.ndarray) -> None:
        counted = truth != IGNORED
        self._confusion += np.bincount(
            truth[counted].astype(np.int64) * IGNORED + predicted[counted], minlength=IGNORED * IGNORED
        )

    def result(self) -> dict[str, float]:
        confusion = self._confusion.reshape(IGNORED, IGNORED)
        hits = np.diag(confusion)
        unions = confusion.sum(0) + confusion.sum(1) - hits
        miou = np.mean(hits[unions > 0] / unions[unions > 0]) if unions.any() else 0
        return {"miou": float(100 * miou), "pixel_accuracy": float(100 * hits.sum() / max(1, confusion.sum()))}
