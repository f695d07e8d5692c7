"""What a model is for. Each task is a folder of three files, which add to those of `raw`.

`predict` has the way from outputs to an answer, `show` what `run` makes of that, and `score` how it is judged. They are
loaded by name, so that predicting needs no drawing, data sets or scoring.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.errors import OffloadError

if TYPE_CHECKING:
    from vitis_offload.tasks.raw.predict import Task
    from vitis_offload.tasks.raw.score import Score
    from vitis_offload.tasks.raw.show import Show


def _part(task: str, file: str) -> Any:
    return importlib.import_module(f"{__name__}.{task}.{file}")


def task_of(manifest: Manifest) -> Task:
    """It is about the first output. In a bundle that names none, that output's shape tells."""
    names = [manifest.task] if manifest.task else ["classify", "segment", "raw"]
    for task in (_part(name, "predict").Task(manifest) for name in names):
        if task.fits():
            return task
    raise OffloadError(f"The task {task.name} needs {task.needs}, and the first output is {manifest.outputs[0].shape}.")


def fits(name: str, manifest: Manifest) -> bool:
    return _part(name, "predict").Task(manifest).fits()


def show_for(task: Task) -> Show:
    return _part(task.name, "show").Show(task)


def answer_of(name: str) -> str:
    """What a frame is turned into, in a word."""
    return _part(name, "show").Show.answer


def score_for(task: Task) -> Score:
    return _part(task.name, "score").Score(task)
