"""Which subgraphs are inside VART, and since when. A forked child shares the table, so it outlasts an abort."""

from __future__ import annotations

import itertools
import mmap
import time

import numpy as np

_SLOTS = 1024
_table = np.ndarray((_SLOTS, 2), np.float64, mmap.mmap(-1, 16 * _SLOTS))  # since when, or 0; the subgraph's index
_next_slot = itertools.count()


class Call:
    """One runner's calls: enter it for each."""

    def __init__(self, subgraph_index: int) -> None:
        self._slot = _table[next(_next_slot) % _SLOTS]
        self._index = subgraph_index

    def __enter__(self) -> None:
        self._slot[:] = time.monotonic(), self._index

    def __exit__(self, *_: object) -> None:
        self._slot[0] = 0


def longest_seconds() -> float:
    now = time.monotonic()
    return now - min((since for since in _table[:, 0].tolist() if since), default=now)


def take_subgraph_indices() -> list[int]:
    """Of the calls that never returned, which are then forgotten."""
    indices = sorted({int(index) for since, index in _table.tolist() if since})
    _table[:] = 0
    return indices
