"""Compares the imported model with the original in float, so that an importer's fault stops the build.

Each channel, row and column is judged against its own size: scores below 1 must not hide beside boxes near 1000.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from vitis_offload.errors import OffloadError, VerificationError
from vitis_offload.frontend.examples import example_inputs
from vitis_offload.frontend.model import Model

Outputs = list[np.ndarray]
_MOST_ERROR, _MOST_ERROR_IN_PART = 1e-3, 1e-2
_MOST_CHANGED, _MOST_CHANGED_IN_PART = 0.02, 0.5  # of whole numbers, where a near tie may fall either way
_ROUNDING = 1e-6  # of a typical value, in each element
_NUDGE, _NUDGES, _NUDGE_MARGIN = 3e-5, 3, 3
_TIE, _MOST_SORTED = 1e-5, 3000
_ADVICE = "One of its operators is imported wrongly; replace the unusual ones, or report the model."


def _apart(wanted: np.ndarray, got: np.ndarray) -> np.ndarray:
    if wanted.dtype.kind != "f":
        return (wanted != got).astype(np.float64)
    with np.errstate(invalid="ignore"):
        same = (wanted == got) | (np.isnan(wanted) & np.isnan(got))
        return np.where(same, 0, np.nan_to_num(np.abs(got.astype(np.float64) - wanted), nan=np.inf, posinf=np.inf))


def _parts(rank: int) -> Iterator[tuple[int | None, tuple[int, ...]]]:
    """The whole tensor, then its slices along each axis: that axis, and those to sum over."""
    for axis in (None, *range(rank)):
        yield axis, tuple(other for other in range(rank) if other != axis)


def _norms(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return np.atleast_1d(np.sqrt(np.square(x).sum(axes)))


def _fault(wanted: np.ndarray, got: np.ndarray, nudged: Callable[[], Outputs]) -> str | None:
    """A difference is excused where the original itself moves as far when its input is barely changed."""
    apart, is_float = _apart(wanted, got), wanted.dtype.kind == "f"
    sizes = np.abs(np.where(np.isfinite(wanted), wanted, 0), dtype=np.float64) if is_float else np.ones(wanted.shape)
    typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
    for axis, others in _parts(wanted.ndim):
        error, size = _norms(apart, others), _norms(sizes, others)
        if is_float:
            rounding = _ROUNDING * typical * (10 + np.sqrt(wanted.size / len(size)))
            allowed = size * (_MOST_ERROR if axis is None else _MOST_ERROR_IN_PART) + rounding
        else:
            allowed = np.sqrt(_MOST_CHANGED * size**2 if axis is None else _MOST_CHANGED_IN_PART * size**2 + 2)
        if (error > allowed).any():
            unsteady = np.max([0 * size, *(_norms(_apart(wanted, other), others) for other in nudged())], 0)
            wrong = np.flatnonzero(error > allowed + _NUDGE_MARGIN * unsteady)
            if len(wrong):
                share = error[wrong[0]] / (size[wrong[0]] + 1e-30)
                where = "" if axis is None else f", at index {wrong[0]} of axis {axis}"
                return f"by {100 * share:.3g}% in float{where}" if is_float else f"in {share**2:.0%} of values{where}"
    return None


def _with_ties_alike(wanted: np.ndarray, got: np.ndarray) -> np.ndarray:
    """Rows that are sorted by a score may come in any order where it ties, and any rows may tie for the last place."""
    if wanted.ndim != 3 or len(wanted) != 1 or wanted.dtype.kind != "f" or not 1 < wanted.shape[1] <= _MOST_SORTED:
        return got
    theirs, ours = wanted[0], got[0]
    falls = (np.diff(theirs, axis=0) <= 0).all(0) & (theirs[0] > theirs[-1]) & np.isclose(theirs, ours, _TIE, 0).all(0)
    if not falls.any():
        return got
    scores, sizes, matched = theirs[:, falls.argmax()], np.abs(theirs).mean(0) + 1e-30, ours.copy()
    for row, score in enumerate(scores):
        tied = (
            theirs[row : row + 1]
            if np.isclose(score, scores[-1], _TIE, 0)
            else ours[np.isclose(scores, score, _TIE, 0)]
        )
        matched[row] = tied[(np.abs(tied - theirs[row]) / sizes).sum(1).argmin()]
    return matched[None]


def compare_with_original(
    names: Sequence[str], expected: Outputs, actual: Outputs, nudged: Callable[[], list[Outputs]] = list
) -> float:
    """The largest difference, relative to the output's peak."""
    if [(y.shape, y.dtype) for y in expected] != [(y.shape, y.dtype) for y in actual]:
        theirs, ours = (", ".join(f"{y.dtype} {y.shape}" for y in outputs) for outputs in (expected, actual))
        raise VerificationError(f"The model returns {theirs}, but once imported it returns {ours}. {_ADVICE}")
    worst = 0.0
    for index, (name, wanted, got) in enumerate(zip(names, expected, actual)):
        got = _with_ties_alike(wanted, got)
        if fault := wanted.size and _fault(wanted, got, lambda index=index: [y[index] for y in nudged()]):  # type: ignore[misc]
            raise VerificationError(f"Once imported, {name!r} differs from the original {fault}. {_ADVICE}")
        if wanted.dtype.kind == "f":
            peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            worst = max(worst, float(_apart(wanted, got).max(initial=0) / (float(peak) + 1e-12)))
    return worst


def _telling(examples: Outputs) -> Outputs:
    """An example of zeros or ones, as people give for tracing, would show few faults."""
    made = example_inputs([x.shape or (1,) for x in examples])
    return [
        (x + np.abs(new.reshape(x.shape))).astype(x.dtype)
        if x.dtype.kind == "f" and x.size > 1 and not np.ptp(x)
        else x
        for x, new in zip(examples, made)
    ]


def check_import(model: Model, names: Sequence[str], imported: Callable[[Outputs], Outputs]) -> float:
    """As `compare_with_original`, on the model's example."""
    inputs, generator = _telling(model.examples), np.random.default_rng(0)
    unchanged = all(x is example for x, example in zip(inputs, model.examples))
    expected = model.example_outputs if unchanged else model.run(*inputs)

    def nudge(x: np.ndarray) -> np.ndarray:
        return np.asarray(x * generator.normal(1, _NUDGE, x.shape), x.dtype) if x.dtype.kind == "f" else x

    @cache
    def nudged() -> list[Outputs]:
        for name, first, again in zip(names, expected, model.run(*inputs)):
            if _fault(first, again, list):
                raise OffloadError(
                    f"The model's output {name!r} changes from call to call, and a bundle cannot do that. "
                    "Take random numbers and counters out of its forward pass."
                )
        return [model.run(*map(nudge, inputs)) for _ in range(_NUDGES)]

    return compare_with_original(names, expected, imported(inputs), nudged)
