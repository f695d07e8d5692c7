"""Works out which kind of data set of labelled objects `offload eval` was given."""

from __future__ import annotations

from pathlib import Path

from vitis_offload.data import yolo_data
from vitis_offload.data.class_names import YAML_SUFFIXES
from vitis_offload.data.coco_data import from_coco
from vitis_offload.data.samples import check_source
from vitis_offload.data.truth import ModelClasses, Truth

_ROBOFLOW_FILES = ("_annotations.coco.json", "valid/_annotations.coco.json")


def read_truth(path: Path, model: ModelClasses, images: Path | None = None) -> Truth | None:
    """None if it has no labels. `images` is where a COCO file's photos are."""
    if path.is_dir():
        path = next(filter(Path.is_file, (path / name for name in ("data.yaml", *_ROBOFLOW_FILES))), path)
    if path.is_dir() and (truth := yolo_data.from_folder(path, model)):
        return truth
    check_source(path)
    if path.suffix.lower() in YAML_SUFFIXES:
        return yolo_data.from_yaml(path, model)
    return from_coco(path, model, images) if path.suffix.lower() == ".json" else None
