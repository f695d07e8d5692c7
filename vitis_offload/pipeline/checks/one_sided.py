"""Calibration data to which the model only ever gives one answer, as a factory's good parts or an empty scene are.

Ranges fitted to it have no room for another answer, and int8 would match float there by saying nothing at all.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from vitis_offload import tasks
from vitis_offload.bundle.manifest import Manifest

Outputs = list[np.ndarray]
_SURE = 0.8  # the mean probability of the one answer. A model that is less sure shows the others in its scores.
_RARE = 5e-4  # of the pixels: two on a map of 64x64
_FEW_CLASSES = 100  # with more, the runners-up on any photo span the scores' range


def _probabilities(manifest: Manifest, outputs: Outputs) -> np.ndarray:
    """[class, pixel]. One channel stands for two classes."""
    y = np.moveaxis(outputs[0][0], -1, 0) if manifest.channels_last else outputs[0][0]
    y = y.reshape(len(y), -1).astype(np.float64)
    are_probabilities = y.min() > -0.5 and y.max() < 1.5 and (len(y) == 1 or np.allclose(y.sum(0), 1, atol=0.05))
    if len(y) == 1:
        y = np.vstack([1 - y if are_probabilities else 0 * y, y])
    return y.clip(0, 1) if are_probabilities else np.exp(y - np.logaddexp.reduce(y, 0))


def _always_one_class(manifest: Manifest, runs: Iterable[Outputs]) -> int | None:
    usual, sureness = None, []
    for outputs in runs:
        scores = _probabilities(manifest, outputs)
        winners = scores.argmax(0)
        usual = int(np.bincount(winners).argmax()) if usual is None else usual
        if len(scores) >= _FEW_CLASSES or np.mean(winners != usual) > _RARE:
            return None
        sureness.append(scores[usual].mean())
    return usual if np.mean(sureness) > _SURE else None


def only_answer(manifest: Manifest, runs: Iterable[Outputs]) -> str:
    """In words, and empty if there are several. It reads no more of the float model's runs than it must."""
    if manifest.task == "detect":
        score = tasks.score_for(tasks.task_of(manifest))
        found = any((matched := score.match(outputs, outputs)) is not None and matched.any() for outputs in runs)
        return "" if found else "finds no object"
    if manifest.task not in ("classify", "segment") or not manifest.outputs[0].dtype.startswith("float"):
        return ""
    if (usual := _always_one_class(manifest, runs)) is None:
        return ""
    return f"finds only {manifest.classes[usual]!r}" if usual < len(manifest.classes) else f"finds only class {usual}"
