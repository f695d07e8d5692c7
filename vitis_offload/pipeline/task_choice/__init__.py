"""What a model is for, from what it gives for real inputs. Where that leaves it open, the task is raw."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vitis_offload import tasks
from vitis_offload.bundle.manifest import Manifest
from vitis_offload.choices import TASKS
from vitis_offload.media.preprocess import takes_images
from vitis_offload.pipeline.task_choice import maps, rows


class Choice(NamedTuple):
    evidence: str
    advice: str = ""  # if the task is open


def _planes(x: np.ndarray) -> np.ndarray:
    """An input with its channels first."""
    return x.transpose(0, 3, 1, 2) if takes_images(x.shape) and x.shape[1] not in (1, 3) else x


def _channels_last(given: np.ndarray, shape: tuple[int, ...]) -> bool | None:
    """A map has the input's proportions in its rows and columns. None if two pairs of its axes have."""
    if len(shape) != 4 or shape[2:] == (1, 1):
        return False
    if shape[1:3] == (1, 1) or given.ndim != 4:
        return shape[1:3] == (1, 1)
    height, width = _planes(given).shape[2:]
    first, last = (abs(math.log(a * width / (b * height))) for a, b in (shape[2:], shape[1:3]))
    return None if math.isclose(first, last, abs_tol=1e-9) else last < min(first, math.log(1.5))


def channel_count(given: np.ndarray, shape: tuple[int, ...]) -> int:
    return shape[-1] if _channels_last(given, shape) else shape[1] if len(shape) > 1 else 0


def _decided(manifest: Manifest, fitting: list[str], given: np.ndarray, results: np.ndarray) -> tuple[str, str]:
    """The task, and the evidence."""
    if "classify" in fitting:
        return rows.decided(manifest, results.reshape(len(results), -1))
    if "segment" in fitting or "image" in fitting:
        return maps.decided(manifest, fitting, _planes(given), results)
    return "raw", "its first output is neither a row of scores nor a map"


def settle(manifest: Manifest, inputs: list[np.ndarray], outputs: list[np.ndarray], stated: str = "") -> Choice:
    """From some first inputs, and the float model's first outputs for them. `stated` is the task in its own files."""
    last = _channels_last(inputs[0], outputs[0].shape)
    manifest.channels_last = _planes(inputs[0]) is not inputs[0] if last is None else last
    fitting = [name for name in TASKS if name not in ("detect", "raw") and tasks.fits(name, manifest)]
    raw = tasks.task_of(replace(manifest, task="raw"))
    results, named = np.concatenate([np.atleast_1d(raw.first([y])) for y in outputs]), manifest.task
    if named:
        evidence = f"by the head {manifest.detection.head}" if manifest.detection else "as asked"
    elif stated in fitting:
        manifest.task, evidence = stated, "as the model's source says"
    elif last is None:
        manifest.task, evidence = "raw", "its first output's channels could be first or last"
    else:
        manifest.task, evidence = _decided(manifest, fitting, inputs[0], results)
    tasks.task_of(manifest)  # one that does not fit should not wait for the calibration
    manifest.levels = maps.black_and_white(results) if manifest.task == "image" else None
    if manifest.task == "segment" and results.dtype.kind == "f" and results.shape[1] == 1:
        manifest.mask_threshold = maps.threshold(results)
        evidence += f"; the foreground is over {manifest.mask_threshold:g}"
    if named or manifest.task != "raw" or not fitting:
        return Choice(evidence)
    flags = " or ".join(f"--task {name}" for name in fitting)
    advice = f"Its outputs do not show what this model is for, so they are left raw. If you know, build with {flags}."
    return Choice(evidence, advice)
