"""Outputs whose columns each mean something of their own, as angles beside pixels do."""

from __future__ import annotations

import numpy as np

_MOST_COLUMNS = 64  # of a table, or of a row in which every one must be right
_SMALL = 1 / 32  # of the largest value: at one scale, int8 leaves such a column four steps
_IMPROBABLE = 0.02


def as_columns(y: np.ndarray) -> np.ndarray | None:
    """One row of values, or a table with a few columns along either axis; None for anything else."""
    sizes = [size for size in y.shape if size > 1]
    if y.dtype.kind != "f" or not sizes:
        return None
    if len(sizes) == 1:
        return y.reshape(1, -1)
    if len(sizes) == 2 and y.ndim <= 3 and min(sizes) <= _MOST_COLUMNS:
        return y.reshape(sizes) if sizes[1] <= sizes[0] else y.reshape(sizes).T
    return None


def _telling(rows: np.ndarray) -> np.ndarray:
    """Not the columns that a ReLU mostly holds at 0, nor probabilities that never rise."""
    return (np.mean(rows == 0, 0) <= 0.5) & ~((rows.min(0) >= 0) & (rows.max(0) < _IMPROBABLE))


def has_small_columns(rows: np.ndarray) -> bool:
    peaks = np.abs(rows[:, np.mean(rows == 0, 0) <= 0.5]).max(0)
    return len(rows) > 1 and bool((peaks < _SMALL * peaks.max(initial=0)).any())


def worst_column(wanted: np.ndarray, got: np.ndarray) -> tuple[int, float] | None:
    """Its place, and its SQNR. Of a long row, such as an embedding, the worst tenth is passed over."""
    places = np.flatnonzero(_telling(wanted) & np.isfinite(wanted).all(0))
    if not len(places):
        return None
    signal, noise = (np.square(x[:, places], dtype=np.float64).sum(0) for x in (wanted, got - wanted))
    ratios = 10 * np.log10(signal / np.maximum(noise, signal * 1e-12))
    worst = np.argsort(ratios)[0 if len(places) <= _MOST_COLUMNS else len(places) // 10]
    return int(places[worst]), float(ratios[worst])
