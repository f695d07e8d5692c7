"""A build's accuracy in one word and one figure."""

from __future__ import annotations

import math
from typing import NamedTuple

from vitis_offload.bundle.reports import OutputError, Report

# The least that is called good. docs/reference/verdicts.md says what these rest on.
GOOD_MATCH = {"classify": 92, "segment": 92, "detect": 88, "points": 88, "embed": 95, "depth": 93, "text": 93}
GOOD_MATCH_END_TO_END = 82  # such a head's scores move more than its boxes do
GOOD_DECIBELS, GOOD_AGREEMENT = 24, 95
_HAVE_NEAR_TIES = ("classify", "segment")  # where a faithful output's answers can still differ


class Grade(NamedTuple):
    word: str  # good, fair or poor
    figure: str


def _decibels(output: OutputError) -> float:
    return math.inf if output["sqnr_db"] is None else output["sqnr_db"]


def _judged(report: Report) -> tuple[bool, str]:
    """By the task's own answer where there is one, and otherwise by the worst output."""
    outputs, task = report["accuracy"], report.get("task", "raw")
    original = "the quantized file" if report.get("calibration", {}).get("kept") else "float"
    if (match := outputs[0].get("match")) is not None:
        is_end_to_end = report.get("head") in ("detr", "end2end")
        least = GOOD_MATCH_END_TO_END if is_end_to_end else GOOD_MATCH.get(task, max(GOOD_MATCH.values()))
        is_faithful = task in _HAVE_NEAR_TIES and _decibels(outputs[0]) >= GOOD_DECIBELS
        return match >= least or is_faithful, f"its answers match {original}'s by {math.floor(match)}%"
    whole = [output["agreement"] or 0 for output in outputs if output["sqnr_db"] is None]
    worst = min(outputs, key=_decibels)
    decibels, agreement = _decibels(worst), min(whole, default=100)
    if whole and (len(whole) == len(outputs) or agreement < GOOD_AGREEMENT):
        return agreement >= GOOD_AGREEMENT, f"{math.floor(agreement)}% of its whole numbers equal {original}'s"
    which = "its output" if len(outputs) == 1 else f"its worst output, {worst['name']},"
    return decibels >= GOOD_DECIBELS, f"{which} differs from {original}'s by {10 ** (-decibels / 20):.1%}"


def grade(report: Report) -> Grade | None:
    """None where nothing was measured, or made-up weights or data would prove nothing."""
    if report.get("timing_only") or not report.get("accuracy"):
        return None
    is_good, figure = _judged(report)
    return Grade("poor" if report.get("accepted_losses") else "good" if is_good else "fair", figure)
