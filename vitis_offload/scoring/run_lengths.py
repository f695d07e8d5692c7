"""Masks as COCO's results file has them. A board writes these, and has no pycocotools."""

from __future__ import annotations

from typing import Any

import numpy as np

_BITS, _MOST_LETTERS, _FIRST_LETTER = 5, 7, ord("0")
_MORE, _SIGN = 1 << _BITS, 1 << (_BITS - 1)


def _spelled(counts: np.ndarray) -> str:
    """From the fourth on, each is less the one two before it. A letter holds five bits, and whether more follow."""
    values = np.concatenate([counts[:3], counts[3:] - counts[1:-2]])
    shifted = values[:, None] >> (_BITS * np.arange(_MOST_LETTERS))
    more = (shifted >= _SIGN) | (shifted < -_SIGN)
    letters = (shifted & (_MORE - 1)) + _MORE * more + _FIRST_LETTER
    return letters[np.arange(_MOST_LETTERS) <= more.sum(1, keepdims=True)].astype(np.uint8).tobytes().decode()


def _counted(text: str) -> list[int]:
    counts: list[int] = []
    value = shift = 0
    for letter in text.encode():
        part = letter - _FIRST_LETTER
        value, shift = value | (part & (_MORE - 1)) << shift, shift + _BITS
        if not 0 <= part < 2 * _MORE or shift > _BITS * _MOST_LETTERS:
            raise ValueError("a mask's run lengths cannot be read")
        if part < _MORE:
            counts.append(value - bool(part & _SIGN) * (1 << shift) + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts + [-1] * bool(shift)


def encoded(mask: np.ndarray) -> dict[str, Any]:
    """The runs go down the columns, and the first is of zeros."""
    used = np.flatnonzero(mask.any(0))
    left, right = (used[0], used[-1] + 1) if len(used) else (0, 0)
    changes = np.flatnonzero(np.diff(mask[:, left:right].T.ravel(), prepend=False, append=False)) + left * len(mask)
    counts = np.diff(changes[changes < mask.size], prepend=0, append=mask.size)
    return {"size": list(mask.shape), "counts": _spelled(counts)}


def checked(value: Any) -> dict[str, Any]:
    """From a file, as numbers or as text. pycocotools would run past its buffers on lengths that do not add up."""
    (rows, columns), counts = map(int, value["size"]), value["counts"]
    lengths = np.array(_counted(counts) if isinstance(counts, str) else counts, np.int64)
    if lengths.ndim != 1 or lengths.min() < 0 or lengths.sum() != rows * columns:
        raise ValueError("a mask's run lengths do not add up to its size")
    return {"size": [rows, columns], "counts": _spelled(lengths)}
