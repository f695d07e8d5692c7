"""Scores that are summed one sample at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vitis_offload.fixedpoint import decibels
from vitis_offload.runtime.manifest import TensorSpec

IGNORED = 255
_SMALLEST_MASK = 8


def class_count(spec: TensorSpec) -> int | None:
    """If the output looks like a classifier's scores."""
    scores = spec.dtype.startswith("float") and len(spec.shape) > 1 and spec.shape[1] == np.prod(spec.shape) > 1
    return spec.shape[1] if scores else None


def is_segmentation(spec: TensorSpec) -> bool:
    rank = 4 if spec.dtype.startswith("float") else 3
    return (
        len(spec.shape) in (rank, 4)
        and spec.shape[0] == 1
        and min(spec.shape[-2:]) >= _SMALLEST_MASK
        and spec.shape[-3] <= IGNORED
    )


def predicted_mask(output: np.ndarray) -> np.ndarray:
    if output.dtype.kind != "f":
        return output.reshape(output.shape[-2:]).astype(np.int64)
    if output.shape[1] > 1:
        return output[0].argmax(0)
    return (output[0, 0] > (0.5 if output.min() >= 0 and output.max() <= 1 else 0)).astype(
        np.int64
    )  # a probability or a logit


class Fidelity:
    """How close some outputs are to the float ones."""

    def __init__(self, specs: Sequence[TensorSpec]) -> None:
        self.specs = specs
        self._sums = np.zeros((len(specs), 4))  # signal, noise, decisions that agree, decisions

    def add(self, expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> None:
        for sums, spec, wanted, got in zip(self._sums, self.specs, expected, actual):
            if wanted.dtype.kind == "f":
                finite = np.isfinite(wanted)
                sums[:2] += (
                    np.square(wanted[finite], dtype=np.float64).sum(),
                    np.square(wanted[finite] - got[finite], dtype=np.float64).sum(),
                )
            if class_count(spec) or (is_segmentation(spec) and wanted.dtype.kind == "f" and spec.shape[1] > 1):
                wanted, got = wanted.argmax(1), got.argmax(1)
            if wanted.dtype.kind != "f":
                sums[2:] += int(np.count_nonzero(wanted == got)), wanted.size

    def result(self) -> list[dict[str, Any]]:
        return [
            {
                "name": spec.name,
                "sqnr_db": decibels(float(signal), float(noise)) if spec.dtype.startswith("float") else None,
                "agreement": float(100 * agreed / decisions) if decisions else None,
            }
            for spec, (signal, noise, agreed, decisions) in zip(self.specs, self._sums)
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
