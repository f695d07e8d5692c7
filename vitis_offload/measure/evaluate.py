"""`offload eval`: accuracy on a data set, in int8 and, where the float model is at hand, in float."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.bundle.reports import Evaluated
from vitis_offload.data.datasets import Dataset
from vitis_offload.data.samples import Samples, saturation_warnings
from vitis_offload.errors import OffloadError
from vitis_offload.files import write_file
from vitis_offload.measure.metrics import Fidelity
from vitis_offload.progress import Progress
from vitis_offload.runtime import machine, tasks
from vitis_offload.runtime.session import Session
from vitis_offload.runtime.tasks.detect import Detect
from vitis_offload.runtime.tasks.raw import Task

_RESULTS_FROM_A_BOARD = Path("coco_results.json")


class BoxFiles(NamedTuple):
    """What only a detector's evaluation takes."""

    images: Path | None = None
    save_results: Path | None = None


def _opened(manifest: Manifest, path: Path, images: Path | None, progress: Progress) -> tuple[Task, Dataset]:
    task = tasks.task_of(manifest)
    data = task.open(path, images)
    for warning in data.warnings:
        progress.warn(warning)
    return task, data


def _run(int8: Session, exact: Session | None, task: Task, data: Dataset, progress: Progress) -> tuple[Fidelity, int]:
    manifest = int8.bundle.manifest
    sessions = {"float": exact, "int8": int8} if exact else {"int8": int8}
    fidelity, done = tasks.fidelity(manifest), 0
    samples = Samples(data.source, manifest.inputs, manifest.preprocessing, progress.warn)
    if samples.images and manifest.preprocessing_notice:
        progress.warn(manifest.preprocessing_notice)
    with progress.step(f"Evaluating {samples.count} samples") as advance:
        for done, sample in enumerate(samples.read(), 1):
            for warning in saturation_warnings(sample.inputs, manifest.inputs):
                progress.warn(warning)
            outputs = {name: session.run_flat(sample.inputs) for name, session in sessions.items()}
            task.add(sample, outputs)
            if exact:
                fidelity.add(outputs["float"], outputs["int8"])
            advance(done / samples.count)
    return fidelity, done


def evaluate(
    int8: Session, exact: Session | None, path: Path, progress: Progress, files: BoxFiles | None = None
) -> Evaluated:
    images, saved = files or BoxFiles()
    task, data = _opened(int8.bundle.manifest, path, images, progress)
    if (images or saved) and task.scored_as != "detection":
        raise OffloadError("--images and --save-results are for a detector, and data that has labelled boxes.")
    if not (task.scored_as or exact):
        raise OffloadError(
            f"{path} has no labels, and comparing with float needs the host and the bundle's host folder."
        )
    fidelity, done = _run(int8, exact, task, data, progress)
    if not done:
        raise OffloadError(f"None of the images in {path} could be read.")
    result: Evaluated = {"task": task.scored_as or "unlabelled", "samples": done}
    if exact:
        result |= {"outputs": fidelity.result(), "agreement": fidelity.result()[0]["agreement"]}
    if isinstance(task, Detect) and task.truth:
        can_score = machine.has_module("pycocotools")
        if saved or not can_score:
            result["results_file"] = str(saved or _RESULTS_FROM_A_BOARD)
            write_file(Path(result["results_file"]), json.dumps(task.results["int8"]).encode())
        if not can_score:
            return result
    return {**result, **task.scores()}


def score_results(manifest: Manifest, path: Path, results: Path, images: Path | None, progress: Progress) -> Evaluated:
    """Boxes that were found elsewhere, such as on a board."""
    task, _ = _opened(manifest, path, images, progress)
    if not isinstance(task, Detect):
        raise OffloadError(f"--results is for a detector, and this bundle's task is {task.name}.")
    task.load_results(results)
    return {"task": task.scored_as, "samples": len(task.sizes), **task.scores()}
