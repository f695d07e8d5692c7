"""Outputs whose columns each mean something of their own, as angles beside pixels do."""

from __future__ import annotations

import numpy as np

_MOST_COLUMNS = 64  # of a table, or of a row in which every one must be right
SMALL = 1 / 32  # of the largest value: at one scale, int8 leaves such a column four steps
_ENOUGH_ROWS = 8  # with fewer, a column may well vary little by chance
_IMPROBABLE = 0.02  # a probability that never rises above this need not be exact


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


def small_columns(rows: np.ndarray, share: float = SMALL) -> np.ndarray:
    """A mask. They must vary less too: a logit that happens to lie near 0 has the same units as the rest."""
    peaks, spreads = np.abs(rows).max(0), rows.std(0)
    usual = np.median(spreads[peaks >= peaks.max() / 4]) if np.isfinite(peaks).all() else 0
    varies_less = spreads < usual * share ** (0.5 if len(rows) >= _ENOUGH_ROWS else 1)
    return (peaks < share * peaks.max()) & varies_less & (np.mean(rows == 0, 0) <= 0.5)


def worst_column(wanted: np.ndarray, got: np.ndarray) -> tuple[int, float] | None:
    """Of the small ones: its place, and its SQNR. Of a long row, such as an embedding, a tenth is passed over."""
    improbable = (wanted.min(0) >= 0) & (wanted.max(0) < _IMPROBABLE)
    places = np.flatnonzero(small_columns(wanted) & ~improbable & np.isfinite(wanted).all(0))
    excused = 0 if wanted.shape[1] <= _MOST_COLUMNS else wanted.shape[1] // 10
    if len(places) <= excused:
        return None
    signal, noise = (np.square(x[:, places], dtype=np.float64).sum(0) for x in (wanted, got - wanted))
    ratios = 10 * np.log10(signal / np.maximum(noise, signal * 1e-12))
    worst = np.argsort(ratios)[excused]
    return int(places[worst]), float(ratios[worst])
