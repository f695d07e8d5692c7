"""What every build says about its own accuracy."""

from __future__ import annotations

import base64

import numpy as np

from vitis_offload import tasks
from vitis_offload.bundle.manifest import Manifest
from vitis_offload.bundle.reports import OutputError
from vitis_offload.graph.layer import Layer, LayerGraph, ancestors
from vitis_offload.media import images
from vitis_offload.scoring.columns import as_columns, small_columns, worst_column
from vitis_offload.scoring.metrics import Fidelity

_LEAST_DECIBELS = 12.0  # of an output that no task gives a meaning, and of each of its columns
_LEAST_AGREEMENT = 70.0  # of whole numbers
_SHARE_IF_UNFITTED = 0.6  # of the loss that is tolerated, for a build that skipped the steps which would mend it
_WORTH_A_SCALE = 1 / 8
_PICTURE_SIDE = 360
Runs = list[list[np.ndarray]]  # for each sample, the model's inputs or its outputs


def compare(manifest: Manifest, expected: Runs, actual: Runs) -> list[OutputError]:
    fidelity = Fidelity(manifest.outputs, tasks.score_for(tasks.task_of(manifest)))
    for wanted, got in zip(expected, actual):
        fidelity.add(wanted, got)
    return fidelity.result()


def columns_of(runs: Runs, output: int) -> np.ndarray | None:
    tables = [table for outputs in runs if (table := as_columns(outputs[output])) is not None]
    return np.concatenate(tables) if tables else None


def gives_pooled_features(graph: LayerGraph) -> bool:
    """Such columns are all in one unit. A small one is a feature that seldom fires, and not another quantity."""

    def is_activated(layer: Layer) -> bool:
        if layer.aggregates:
            return is_activated(layer.inputs[0])
        return bool(layer.operators or getattr(layer, "activation", None))

    return all(y.aggregates and is_activated(y) for y in graph.outputs)


def would_lose_columns(manifest: Manifest, runs: Runs) -> bool:
    """Whether an output that no task reads has small columns, which one scale for all would round away."""
    unread = range(tasks.score_for(tasks.task_of(manifest)).judged_outputs, len(manifest.outputs))
    return any(
        rows is not None and small_columns(rows, _WORTH_A_SCALE).any()
        for rows in (columns_of(runs, at) for at in unread)
    )


def would_lose_an_output(graph: LayerGraph, runs: Runs) -> bool:
    """Whether outputs in unlike units are cut from one layer, whose one scale would round the smaller away."""
    makers = [x for x in ancestors(graph.outputs, lambda x: x.inputs if x.shares_fix else []) if not x.shares_fix]
    peaks = [max(np.abs(y).max() for y in ys) for ys in zip(*runs) if ys[0].dtype.kind == "f" and ys[0].size]
    return len(peaks) > len(makers) and 0 < min(peaks) < _WORTH_A_SCALE * max(peaks)


def _loss_in_values(output: OutputError, least: float, wanted: np.ndarray | None, got: np.ndarray | None) -> str:
    name, decibels = output["name"], output["sqnr_db"]
    if decibels is None:
        agreement = output["agreement"] or 0
        return f"In int8, only {agreement:.0f}% of output {name!r} is float's." if agreement < _LEAST_AGREEMENT else ""
    if decibels < least:
        return f"In int8, output {name!r} has only {decibels:.1f} dB against float."
    worst = None if wanted is None or got is None else worst_column(wanted, got)
    if worst and worst[1] < least:
        return f"In int8, column {worst[0]} of output {name!r} has only {worst[1]:.1f} dB against float."
    return ""


def losses(
    manifest: Manifest, outputs: list[OutputError], expected: Runs, actual: Runs, refitted: bool, by_column: bool
) -> list[str]:
    """Why this build's answers cannot be used, if they cannot."""
    task = tasks.task_of(manifest)
    score, match, found = tasks.score_for(task), outputs[0]["match"], []
    least = 100 - (100 - score.least_match) * (1 if refitted else _SHARE_IF_UNFITTED)
    is_faithful = (outputs[0]["sqnr_db"] or 0) >= score.faithful_decibels
    if match is not None and match < least and not is_faithful:
        kept = f"{match:.0f}% of float's {tasks.show_for(task).answer}"
        found.append(f"In int8 it keeps {kept}, and a usable build keeps at least {least:.0f}%.")
    found.append(score.loss(expected, actual))
    for at, output in enumerate(outputs):
        if at >= score.judged_outputs:
            wanted = columns_of(expected, at) if by_column else None
            found.append(_loss_in_values(output, _LEAST_DECIBELS, wanted, columns_of(actual, at)))
        elif score.least_decibels:
            found.append(_loss_in_values(output, score.least_decibels, None, None))
    return list(filter(None, found))


def _picture(rgb: np.ndarray) -> str:
    step = -(-max(rgb.shape[:2]) // _PICTURE_SIDE)
    return base64.b64encode(images.png(rgb[::step, ::step])).decode()


def pictures(manifest: Manifest, given: np.ndarray, exact: list[np.ndarray], int8: list[np.ndarray]) -> dict[str, str]:
    """As PNGs in base 64."""
    compared = tasks.show_for(tasks.task_of(manifest)).comparison(given, exact, int8)
    return {name: _picture(rgb) for name, rgb in compared.items()}
