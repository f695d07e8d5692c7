"""What Ultralytics' ONNX exports say about themselves."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vitis_offload.frontend.model import Model
from vitis_offload.heads import Stated, forms
from vitis_offload.heads.yolov8 import Yolov8
from vitis_offload.media.preprocess import PRESETS, Preprocessing, image_size, takes_images


def _names(metadata: Mapping[str, str]) -> list[str]:
    """They are written as a Python dictionary or list."""
    try:
        names = ast.literal_eval(metadata["names"])
        return [str(names[index]) for index in range(len(names))]
    except (LookupError, ValueError, SyntaxError, TypeError, RecursionError):
        return []


def _stated(metadata: Mapping[str, str], model: Model) -> Stated:
    task, points = metadata.get("task"), tuple(map(int, re.findall(r"\d+", metadata.get("kpt_shape", ""))))
    extra = "keypoints" if task == "pose" and len(points) == 2 else "angle" if task == "obb" else ""
    return Stated(len(model.classes), extra, points, bool(model.suppression and model.suppression.get("corners")))


def _families(metadata: Mapping[str, str], model: Model) -> tuple[str, ...]:
    """The metadata outranks the shapes: 300 rows of 6 fit a YOLOv5 with one class too."""
    if "task" not in metadata:  # from YOLOv5's own repository
        return ("yolov5",)
    if metadata["task"] not in ("detect", "segment") and not model.stated.extra:
        return ()
    if "end2end" in metadata:
        return ("end2end",) if metadata["end2end"] == "True" and not model.suppression else ("yolov8",)
    return "yolov8", "end2end"  # an export from before they said which


def described(model: Model, proto: Any) -> Model:
    """The model with the class names, the preprocessing and the head that its metadata gives, if it has any."""
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    names, task, shape = _names(metadata), metadata.get("task", "detect"), model.examples[0].shape
    if not names or "stride" not in metadata or not takes_images(shape):
        return model
    model.classes, size = names, image_size(shape)
    if task == "classify":  # they crop a square, and squash to any other shape
        model.preprocessing = Preprocessing(*PRESETS["0to1"], crop=1.0 if size[0] == size[1] else None)
        model.task = task
        return model
    model.preprocessing, model.stated = Yolov8.preprocessing, _stated(metadata, model)
    families = _families(metadata, model)
    if re.search("rt-?detr", metadata.get("head", "") + metadata.get("description", ""), re.IGNORECASE):
        model.preprocessing, families = replace(Yolov8.preprocessing, letterbox=None), ("detr",)
    with contextlib.suppress(Exception):  # a model that cannot run is reported by the caller
        outputs = model.example_outputs
        heads = [form(size, model.stated) for name in families for form in forms(name)]
        fitting = (head for head in heads if head.class_count([y.shape for y in outputs]) == len(names))
        model.head = next((head.name for head in fitting if not head.objection(outputs)), "")
    if not model.head:
        model.warnings.append(f"No head reads this Ultralytics {task} model's outputs, so it gives no boxes.")
    return model
