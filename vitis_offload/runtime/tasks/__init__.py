"""What a model is for. Each task is one file, which knows how to show its result and how to score it."""

from __future__ import annotations

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.errors import OffloadError
from vitis_offload.measure.metrics import Fidelity
from vitis_offload.runtime.tasks.classify import Classify
from vitis_offload.runtime.tasks.detect import Detect
from vitis_offload.runtime.tasks.image import Image, resembles
from vitis_offload.runtime.tasks.raw import Task
from vitis_offload.runtime.tasks.segment import Segment

_TASKS = {task.name: task for task in (Classify, Segment, Image, Detect, Task)}
_LARGEST_LOGIT = 30  # where most values are larger, they are coordinates or the like


def task_of(manifest: Manifest, output: int = 0) -> Task:
    """The manifest's task is about the first output. For the others, and in a bundle that names none, shapes tell."""
    spec = manifest.outputs[output]
    guess = next(task for task in (Classify, Segment, Task) if task.fits(spec))
    task = _TASKS[manifest.task] if manifest.task and not output else guess
    if not task.fits(spec):
        raise OffloadError(f"The task {task.name} needs {task.needs}, and the first output is {spec.shape}.")
    return task(manifest, spec)


def fidelity(manifest: Manifest) -> Fidelity:
    return Fidelity([task_of(manifest, output) for output in range(len(manifest.outputs))])


def decide(manifest: Manifest, given: np.ndarray, result: np.ndarray) -> str:
    """From a first input, and the first output that the float model gives for it."""
    if Image.fits(manifest.outputs[0]) and resembles(given, result):
        return Image.name
    guess = task_of(manifest).name
    return Task.name if guess == Classify.name and np.median(np.abs(result)) > _LARGEST_LOGIT else guess
