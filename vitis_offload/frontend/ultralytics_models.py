"""What Ultralytics' ONNX exports say about themselves."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Mapping
from typing import Any

from vitis_offload.frontend.model import Model
from vitis_offload.heads import family
from vitis_offload.media.preprocess import Preprocessing, image_size, takes_images

_CLASSIFIERS = Preprocessing((0.0,), (1.0,), crop=1.0)


def _names(metadata: Mapping[str, str]) -> list[str]:
    """They are written as a Python dictionary or list."""
    try:
        names = ast.literal_eval(metadata["names"])
        return [str(names[index]) for index in range(len(names))]
    except (LookupError, ValueError, SyntaxError, TypeError, RecursionError):
        return []


def described(model: Model, proto: Any) -> Model:
    """The model with the class names, the preprocessing and the head that its metadata gives, if it has any."""
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    names, task, shape = _names(metadata), metadata.get("task", "detect"), model.examples[0].shape
    if not names or "stride" not in metadata or not takes_images(shape):
        return model
    model.classes = names
    model.preprocessing = _CLASSIFIERS if task == "classify" else family("yolov8").preprocessing
    if task == "classify":
        return model
    with contextlib.suppress(Exception):  # a model that cannot run is reported by the caller
        shapes = [y.shape for y in model.example_outputs]
        heads = (family(name)(image_size(shape)) for name in ("yolov8", "yolov5") if task == "detect")
        model.head = next((head.name for head in heads if head.class_count(shapes) == len(names)), "")
    if not model.head:
        advice = " Export it without nms=False to get boxes." if metadata.get("end2end") == "True" else ""
        model.warnings.append(f"No head reads this Ultralytics {task} model's outputs, so they are left raw.{advice}")
    return model
