"""Embeddings, compared by their directions."""

from __future__ import annotations

import numpy as np

from vitis_offload.bundle.reports import Figures
from vitis_offload.scoring.intervals import subsets

_ROWS_AT_ONCE = 256  # so that memory grows with the photos, and not with their pairs


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True), 1e-30)


def distances(units: np.ndarray) -> np.ndarray:
    """Between every two of some rows."""
    return np.array([np.linalg.norm(units - row, axis=1) for row in units])


class NearestNeighbours:
    """Each photo is looked up among all the others. One that is alone in its class is only there to be found."""

    def __init__(self) -> None:
        self._rows: list[np.ndarray] = []
        self._labels: list[int] = []

    def add(self, row: np.ndarray, label: int) -> None:
        self._rows.append(row)
        self._labels.append(label)

    def results(self) -> list[Figures]:
        rows, nearest = unit_rows(np.array(self._rows)).astype(np.float32), []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            cosines = rows[start : start + _ROWS_AT_ONCE] @ rows.T
            np.fill_diagonal(cosines[:, start:], -np.inf)
            nearest.append(cosines.argmax(1))
        _, labels, counts = np.unique(self._labels, return_inverse=True, return_counts=True)
        right = (labels[np.concatenate(nearest)] == labels)[counts[labels] > 1]
        return [{"nearest_neighbour": float(100 * right[x].sum() / max(1, x.sum()))} for x in subsets(len(right))]
