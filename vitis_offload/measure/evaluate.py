"""`offload eval`: accuracy on a data set, in int8 and, where the float model is at hand, in float."""

from __future__ import annotations

import os
from pathlib import Path

from vitis_offload import tasks
from vitis_offload.bundle.manifest import Manifest
from vitis_offload.bundle.reports import Evaluated
from vitis_offload.data.datasets import Dataset
from vitis_offload.data.samples import Samples
from vitis_offload.errors import OffloadError
from vitis_offload.progress import Progress
from vitis_offload.runtime.session import Session
from vitis_offload.scoring.metrics import Fidelity
from vitis_offload.tasks.raw.score import Answer, Files, Score


def _opened(manifest: Manifest, path: Path, files: Files, progress: Progress) -> tuple[Score, Dataset]:
    score = tasks.score_for(tasks.task_of(manifest))
    data = score.open(path, files)
    for warning in data.warnings:
        progress.warn(warning)
    return score, data


def _place(data: Dataset) -> str:
    """Where the samples really are, which a data.yaml may hide."""
    if not isinstance(data.source, list):
        return os.path.abspath(data.source)
    return os.path.commonpath([os.path.abspath(photo.parent) for photo in data.source])


def evaluate(
    int8: Session, exact: Session | None, path: Path, progress: Progress, files: Files | None = None
) -> Evaluated:
    manifest = int8.bundle.manifest
    manifest.check_gives_answers()
    score, data = _opened(manifest, path, files or Files(), progress)
    if not (score.scored_as or exact):
        raise OffloadError(
            f"{path} has no labels, and comparing with float needs the host and the bundle's host folder."
        )
    sessions = {"float": exact, "int8": int8} if exact else {"int8": int8}
    fidelity, done = Fidelity(manifest.outputs, score), 0
    samples = Samples(data.source, manifest.inputs, manifest.preprocessing, progress.warn)
    if samples.images:
        manifest.check_takes_photos()
    with progress.step(f"Evaluating {samples.count} samples") as advance:
        for done, sample in enumerate(samples.read(), 1):
            answers = {name: Answer(*x.answer_and_outputs(sample.given, score.options)) for name, x in sessions.items()}
            score.add(sample, answers)
            if exact:
                fidelity.add(answers["float"].outputs, answers["int8"].outputs)
            advance(done / samples.count)
    if not done:
        raise OffloadError(f"None of the images in {path} could be read.")
    result: Evaluated = {"task": score.scored_as or "unlabelled", "samples": done, "data": _place(data)}
    if exact:
        result |= {"outputs": fidelity.result(), "agreement": fidelity.result()[0]["agreement"]}
    return {**result, **score.scores()}


def score_results(manifest: Manifest, path: Path, results: Path, images: Path | None, progress: Progress) -> Evaluated:
    """Answers that were found elsewhere, such as on a board."""
    score, data = _opened(manifest, path, Files(images), progress)
    return {"samples": score.load_results(results), "task": score.scored_as, "data": _place(data), **score.scores()}
