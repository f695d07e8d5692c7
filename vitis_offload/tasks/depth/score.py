"""Relative error and δ1, the share of pixels within a factor of 1.25: against true maps, or else against float."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vitis_offload.bundle.reports import Evaluated, Figures
from vitis_offload.data.datasets import Dataset
from vitis_offload.data.depths import find_depths, read_depth
from vitis_offload.data.samples import Sample
from vitis_offload.media.images import stretched
from vitis_offload.scoring.metrics import Means
from vitis_offload.tasks.raw import score
from vitis_offload.tasks.raw.predict import Outputs

_DELTA = 1.25
_NEAR_ZERO = 0.05  # of a map's mean size: an inverse depth is 0 in the sky, where any error is infinitely large
_LEAST_PIXELS = 16


def _errors(got: np.ndarray, wanted: np.ndarray) -> Figures:
    ratios = got / wanted
    within = (ratios < _DELTA) & (ratios > 1 / _DELTA)
    return {"relative_error": float(100 * np.abs(ratios - 1).mean()), "delta1": float(100 * within.mean())}


def _against_float(got: np.ndarray, wanted: np.ndarray) -> Figures | None:
    known = np.isfinite(wanted)
    counted = known & (np.abs(wanted) > _NEAR_ZERO * np.abs(wanted[known]).sum() / max(1, known.sum()))
    return _errors(got[counted], wanted[counted]) if counted.any() else None


def _aligned(got: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """A depth is scaled to the true median. An inverse depth is fitted by a scale and a shift, as MiDaS is scored."""
    centred, inverse = got - got.mean(), 1 / truth
    if (slope := centred @ inverse / (centred @ centred + 1e-30)) > 0:
        return 1 / np.maximum(slope * centred + inverse.mean(), inverse.min())
    return got * np.median(truth) / (np.median(got) or 1)


class Score(score.Score):
    least_match, least_decibels, judged_outputs = 85.0, 12.0, 1

    def match(self, expected: Outputs, actual: Outputs) -> np.ndarray:
        errors = _against_float(actual[0], expected[0])
        return np.array([[errors["delta1"] / 100], [1]]) if errors else np.zeros((2, 1))

    def read(self, path: Path) -> Dataset:
        data, self._depths = find_depths(path)
        self.scored_as = "depth" if self._depths else ""
        return data

    def add(self, sample: Sample, answers: Mapping[str, score.Answer]) -> None:
        if not self.scored_as:
            if errors := _against_float(*(np.asarray(answers[name].result) for name in ("int8", "float"))):
                self.totals.setdefault("int8", Means()).add({f"{key}_to_float": x for key, x in errors.items()})
            return
        truth = read_depth(self._depths[sample.name])
        for name, answer in answers.items():
            got = stretched(np.asarray(answer.result, np.float64), truth.shape)
            if (known := np.isfinite(got) & np.isfinite(truth) & (truth > 0)).sum() >= _LEAST_PIXELS:
                self.totals.setdefault(name, Means()).add(_errors(_aligned(got[known], truth[known]), truth[known]))

    def scores(self) -> Evaluated:
        result = super().scores()
        result.get("loss", {}).pop("relative_error", None)  # a loss is of what should be high
        return result
