"""`offload eval`: accuracy on a data set, in int8 and, where the float model is at hand, in float."""

from __future__ import annotations

from pathlib import Path

from vitis_offload.errors import OffloadError
from vitis_offload.progress import Progress
from vitis_offload.runtime import tasks
from vitis_offload.runtime.datasets import open_dataset
from vitis_offload.runtime.reports import Evaluated
from vitis_offload.runtime.samples import Samples, saturation_warnings
from vitis_offload.runtime.session import Session


def evaluate(int8: Session, exact: Session | None, path: Path, progress: Progress) -> Evaluated:
    manifest = int8.bundle.manifest
    task = tasks.task_of(manifest)
    data = open_dataset(path, task.spec.shape[1] if task.name == "classify" else None, manifest.classes)
    for warning in data.warnings:
        progress.warn(warning)
    task.start(data)
    if not (data.labels or data.masks or exact):
        raise OffloadError(
            f"{path} has no labels, and comparing with float needs the host and the bundle's host folder."
        )
    sessions = {"float": exact, "int8": int8} if exact else {"int8": int8}
    fidelity, done = tasks.fidelity(manifest), 0
    samples = Samples(data.source, manifest.inputs, manifest.preprocessing, progress.warn)
    with progress.step(f"Evaluating {samples.count} samples") as advance:
        for done, sample in enumerate(samples.read(), 1):
            for warning in saturation_warnings(sample.inputs, manifest.inputs):
                progress.warn(warning)
            outputs = {name: session.run_flat(sample.inputs) for name, session in sessions.items()}
            task.add(data, sample.name, {name: values[0] for name, values in outputs.items()})
            if exact:
                fidelity.add(outputs["float"], outputs["int8"])
            advance(done / samples.count)
    if not done:
        raise OffloadError(f"None of the images in {path} could be read.")
    kind = "segmentation" if data.masks else "classification" if data.labels else "unlabelled"
    result: Evaluated = {"task": kind, "samples": done, **task.scores()}
    return {**result, "outputs": fidelity.result(), "agreement": fidelity.result()[0]["agreement"]} if exact else result
