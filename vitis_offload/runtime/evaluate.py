"""`offload eval`: accuracy on a data set, in int8 and, where the float model is at hand, in float."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.progress import Progress
from vitis_offload.runtime import metrics
from vitis_offload.runtime.datasets import open_dataset
from vitis_offload.runtime.images import read_mask, stretched
from vitis_offload.runtime.manifest import Manifest
from vitis_offload.runtime.samples import Samples, saturation_warnings
from vitis_offload.runtime.session import Session


def _truth(path: Path, manifest: Manifest) -> np.ndarray:
    """The mask, cropped as the image is."""
    mask, output = read_mask(path), manifest.outputs[0]
    classes = max(2, output.shape[1]) if output.dtype.startswith("float") else metrics.IGNORED
    if output.shape[1] == 1 and set(np.unique(mask)) <= {0, 255}:  # black and white, for a model with one class
        mask = mask // 255
    if ((mask >= classes) & (mask != metrics.IGNORED)).any():
        raise OffloadError(
            f"{path} holds class {mask[mask != metrics.IGNORED].max()}, and the model has {classes}. "
            "Ignored pixels are 255."
        )
    if manifest.preprocessing.crop is None:
        return mask
    (height, rows), (width, columns) = manifest.preprocessing.geometry(mask.shape, manifest.inputs[0].shape[-2:])
    return stretched(mask, (height, width))[rows.start : rows.stop, columns.start : columns.stop]


def evaluate(int8: Session, exact: Session | None, path: Path, progress: Progress) -> dict[str, Any]:
    manifest = int8.bundle.manifest
    count = metrics.class_count(manifest.outputs[0])
    data = open_dataset(path, count, manifest.classes)
    for warning in data.warnings:
        progress.warn(warning)
    if data.masks and not metrics.is_segmentation(manifest.outputs[0]):
        raise OffloadError(
            f"{path} has masks, but the model's first output, of shape {manifest.outputs[0].shape}, "
            "is not a map of classes."
        )
    if data.labels and max(data.labels.values()) >= (count or 0):
        raise OffloadError(
            f"{path} has the label {max(data.labels.values())}, and the model has {count or 'no'} classes, "
            "counted from 0."
        )
    if not (data.labels or data.masks or exact):
        raise OffloadError(
            f"{path} has no labels, and comparing with float needs the host and the bundle's host folder."
        )
    sessions = {"float": exact, "int8": int8} if exact else {"int8": int8}
    scores: dict[str, Any] = {name: metrics.MeanIou() if data.masks else metrics.TopK() for name in sessions}
    fidelity, done = metrics.Fidelity(manifest.outputs), 0
    samples = Samples(data.source, manifest.inputs, manifest.preprocessing, progress.warn)
    with progress.step(f"Evaluating {samples.count} samples") as advance:
        for done, sample in enumerate(samples.read(), 1):
            for warning in saturation_warnings(sample.inputs, manifest.inputs):
                progress.warn(warning)
            outputs = {name: session.run_flat(sample.inputs) for name, session in sessions.items()}
            truth = _truth(data.masks[sample.name], manifest) if data.masks else None
            for name, values in outputs.items():
                if truth is not None:
                    scores[name].add(stretched(metrics.predicted_mask(values[0]), truth.shape), truth)
                elif data.labels:
                    scores[name].add(values[0], data.labels[sample.name])
            if exact:
                fidelity.add(outputs["float"], outputs["int8"])
            advance(done / samples.count)
    if not done:
        raise OffloadError(f"None of the images in {path} could be read.")
    result: dict[str, Any] = {
        "task": "segmentation" if data.masks else "classification" if data.labels else "unlabelled",
        "samples": done,
    }
    if data.labels or data.masks:
        result |= {name: score.result() for name, score in scores.items()}
    return {**result, "outputs": fidelity.result(), "agreement": fidelity.result()[0]["agreement"]} if exact else result
