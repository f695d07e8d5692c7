"""Scores that are summed one sample at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from vitis_offload.bundle.reports import OutputError
from vitis_offload.fixedpoint import decibels

if TYPE_CHECKING:
    from vitis_offload.runtime.tasks.raw import Task

IGNORED = 255


class Total(Protocol):
    def add(self, predicted: np.ndarray, truth: Any, /) -> None: ...

    def result(self) -> dict[str, float]: ...


class Fidelity:
    """How close some outputs are to the float ones."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks  # one for each output
        self._sums = np.zeros((len(tasks), 4))  # signal, noise, decisions that agree, decisions

    def add(self, expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> None:
        for at, (sums, task, wanted, got) in enumerate(zip(self._sums, self.tasks, expected, actual)):
            if wanted.dtype.kind == "f":
                finite = np.isfinite(wanted)
                sums[:2] += (
                    np.square(wanted[finite], dtype=np.float64).sum(),
                    np.square(wanted[finite] - got[finite], dtype=np.float64).sum(),
                )
            sums[2:] += task.agreement(expected[at:], actual[at:])

    def result(self) -> list[OutputError]:
        return [
            {
                "name": task.spec.name,
                "sqnr_db": decibels(float(signal), float(noise)) if task.spec.dtype.startswith("float") else None,
                "agreement": float(100 * agreed / decisions) if decisions else None,
            }
            for task, (signal, noise, agreed, decisions) in zip(self.tasks, self._sums)
        ]


class TopK:
    def __init__(self) -> None:
        self._ranks: list[int] = []

    def add(self, scores: np.ndarray, label: int) -> None:
        """Int8 scores often tie. The lower index wins, as with argmax."""
        self._ranks.append(int(np.flatnonzero(np.argsort(-scores.ravel(), kind="stable") == label)[0]))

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
