"""A data set as YOLO's trainers lay it out: data.yaml, and folders called images and labels."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from vitis_offload.data.truth import ModelClasses, Photo, Truth
from vitis_offload.data.yolo_labels import read_labels
from vitis_offload.data.yolo_settings import DataYaml, names_around, yaml_around
from vitis_offload.errors import OffloadError
from vitis_offload.media.images import find_images

_NOT_LABELS = ("classes.txt", "labels.txt", "readme.txt")


def _swapped(path: Path, old: str, new: str) -> Path:
    """With the last folder called `old` renamed. Links are not followed: the labels lie beside the link."""
    parts = list(Path(os.path.abspath(path)).parts)
    found = [at for at, part in enumerate(parts) if part.lower() == old]
    if found:
        parts[found[-1]] = new.capitalize() if parts[found[-1]].istitle() else new
    return Path(*parts)


def _label_files(images: Sequence[Path]) -> dict[Path, Path]:
    """By image: in the labels folder, or else beside it."""
    places = {image: (_swapped(image.parent, "images", "labels"), image.parent) for image in images}
    files = {
        image: [folder / f"{image.stem}{suffix}" for folder in folders for suffix in (".txt", ".TXT")]
        for image, folders in places.items()
    }
    return {image: found for image in images if (found := next(filter(Path.is_file, files[image]), None))}


def _strays(images: Sequence[Path], used: Iterable[Path]) -> list[Path]:
    """Label files that no photo claims. If photos lack labels too, their names have probably drifted apart."""
    folders = {_swapped(folder, "images", "labels") for folder in {image.parent for image in images}}
    found = {file for folder in folders for file in folder.glob("[!.]*.txt") if file.name.lower() not in _NOT_LABELS}
    return sorted(found - set(used))


def _truth(images: list[Path], model: ModelClasses, source: Path, settings: DataYaml | None = None) -> Truth:
    truth, files = Truth([], {index: index for index in model.real}), _label_files(images)
    if not files:
        folder = _swapped(images[0].parent, "images", "labels")
        raise OffloadError(f"No photo of {source} has a label file, such as {folder / images[0].stem}.txt.")
    first = next(iter(files.items()))
    settings = settings or yaml_around(*first)
    names, named_in = (settings.names, settings.path) if settings and settings.names else names_around(*first)
    points = settings.points if settings else 0
    if points and model.points not in (0, points):
        raise OffloadError(f"The objects of {source} have {points} keypoints, and the model's have {model.points}.")
    truth.point_spreads = settings.point_spreads if settings else []
    ids: list[int | str] = [int(image.stem) if image.stem.isdecimal() else image.stem for image in images]
    if len(set(ids)) < len(ids):
        ids = [os.path.relpath(image, os.path.commonpath(images)) for image in images]
    numbers = len(names) or len(model.by_position(0))
    labels = {image: read_labels(file, numbers, points or model.points) for image, file in files.items()}
    used = {labelled.category for objects in labels.values() for labelled in objects}
    classes = model.matched(names, used, named_in or source, truth.warnings)
    truth.names = {index: names[number] for number, index in classes.items() if names}
    for image, image_id in zip(images, ids):
        objects = [labelled._replace(category=classes[labelled.category]) for labelled in labels.get(image, [])]
        truth.photos.append(Photo(image, image_id, objects, in_fractions=True))
    if len(files) < len(images) and (strays := _strays(images, files.values())):
        truth.warnings.append(
            f"{len(images) - len(files)} photos have no label file, and count as empty, while {len(strays)} label "
            f"files match no photo, such as {strays[0]}."
        )
    return truth


def from_yaml(path: Path, model: ModelClasses) -> Truth:
    settings = DataYaml(path)
    return _truth(settings.validation_photos(), model, path, settings)


def from_folder(folder: Path, model: ModelClasses) -> Truth | None:
    """The data set's folder, or its images or labels, or a split of them. None if there are no labels to be found."""
    given = os.path.abspath(folder)
    if folder.name.lower() == "labels" or folder.absolute().parent.name.lower() == "labels":
        folder = _swapped(folder, "labels", "images")
    splits = [path for pattern in ("val*", "images/val*") for path in sorted(folder.glob(pattern)) if path.is_dir()]
    folder = splits[0] if len(splits) == 1 else folder
    images = find_images(folder / "images" if (folder / "images").is_dir() else folder)
    if not (files := _label_files(images)):
        return None
    settings = yaml_around(*next(iter(files.items())))
    if settings and str(settings.path.parent) == given:  # it may choose other photos than the folders' names suggest
        with contextlib.suppress(OffloadError):
            images = settings.validation_photos()
    return _truth(images, model, folder, settings)
