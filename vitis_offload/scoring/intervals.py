"""How far a loss could be off, for having been measured on these samples and no others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from vitis_offload.bundle.reports import Evaluated, Figures

GROUPS = 20  # the samples are dealt into so many, and each is left out in turn: a jackknife
_STUDENT = 2.093  # for 95%, with one degree of freedom fewer than that


def with_losses(columns: Mapping[str, Sequence[Figures]]) -> Evaluated:
    """From the figures of "int8", and perhaps of "float", on each of the subsets."""
    result = cast(Evaluated, {name: figures[0] for name, figures in columns.items()})
    exact, int8 = columns.get("float", ()), columns.get("int8", ())
    for key in int8[0] if len(exact) > GROUPS else ():
        if all(key in figures for figures in (*exact, *int8)):
            whole, *others = (a[key] - b[key] for a, b in zip(exact, int8))
            reach = _STUDENT * float(np.sqrt((GROUPS - 1) * np.var(others)))
            result.setdefault("loss", {})[key] = {"points": whole, "low": whole - reach, "high": whole + reach}
    return result


def subsets(count: int) -> list[np.ndarray]:
    """Masks of so many samples: all of them and then, if there are enough, all but each group."""
    groups = np.arange(count) % GROUPS
    return [groups >= 0, *(groups != group for group in range(GROUPS if count >= GROUPS else 0))]
