"""Ultralytics' models: what their ONNX exports say about themselves, and checkpoints, loaded by that package."""

from __future__ import annotations

import ast
import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.frontend.model import Model
from vitis_offload.heads import family
from vitis_offload.media.preprocess import Preprocessing, image_size, takes_images

PREFIX = "ultralytics:"
_SUPPRESSING = ("NonMaxSuppression", "EfficientNMS_TRT", "BatchedNMSDynamic_TRT")
_CLASSIFIERS = Preprocessing((0.0,), (1.0,), crop=1.0)
_OPSET = 17


def refuse_suppression(proto: Any, path: Path) -> None:
    if any(node.op_type in _SUPPRESSING for node in proto.graph.node):
        raise OffloadError(
            f"{path} has non-maximum suppression inside, whose output has no fixed size. That step is ours, "
            "so export it again without: drop nms=True for Ultralytics, or --nms or --end2end for other exporters."
        )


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
        advice = " Export it with end2end=False to get boxes." if metadata.get("end2end") == "True" else ""
        model.warnings.append(f"No head reads this Ultralytics {task} model's outputs, so they are left raw.{advice}")
    return model


@contextlib.contextmanager
def exported(name: str, shape: tuple[int, ...] | None) -> Iterator[Path]:
    """A checkpoint as an ONNX file, by the package's own exporter, which knows how to simplify each of its heads."""
    path = Path(name.removeprefix(PREFIX))
    if not path.is_file():
        raise OffloadError(f"There is no file {path}.")
    if shape and (len(shape) != 4 or shape[2] % 32 or shape[3] % 32):
        raise OffloadError("An Ultralytics model takes a shape such as 1x3x384x640, with sizes in multiples of 32.")
    # Otherwise it reports its use over the network, and installs packages that it thinks are missing.
    os.environ.setdefault("YOLO_OFFLINE", "true")
    os.environ.setdefault("YOLO_AUTOINSTALL", "false")
    try:
        import ultralytics
    except ImportError:
        raise OffloadError(f"{PREFIX} models need the ultralytics extra. Run: pip install ultralytics") from None
    with tempfile.TemporaryDirectory() as folder:
        try:  # on a copy, since it writes beside the checkpoint, where the user may have an export already
            model = ultralytics.YOLO(shutil.copy(path, folder))
            options = {"imgsz": list(shape[2:]), "batch": shape[0]} if shape else {}
            options |= {"end2end": False} if getattr(model.model, "end2end", False) else {}
            file = model.export(format="onnx", opset=_OPSET, simplify=False, device="cpu", verbose=False, **options)
        except Exception as error:
            raise OffloadError(f"Ultralytics cannot load and export {path} ({first_line(error)}).") from error
        yield Path(file)
