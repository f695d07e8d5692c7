"""Works out what kind of data `offload eval` was given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vitis_offload.errors import OffloadError
from vitis_offload.runtime import labels
from vitis_offload.runtime.images import find_images
from vitis_offload.runtime.samples import check_source

_TABLES = (".csv", ".tsv", ".txt")


@dataclass
class Dataset:
    """`source` is what `Samples` takes. Labels and masks are by the image's path."""

    source: Path | list[Path]
    labels: dict[str, int] = field(default_factory=dict)
    masks: dict[str, Path] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def _with_masks(folder: Path) -> Dataset:
    masks = {path.relative_to(folder / "masks").with_suffix(""): path for path in find_images(folder / "masks")}
    found = {
        path: masks.get(path.relative_to(folder / "images").with_suffix("")) for path in find_images(folder / "images")
    }
    lacking = [path for path, mask in found.items() if mask is None]
    if len(lacking) == len(found):
        raise OffloadError(f"No image in {folder / 'images'} has a mask of the same name in {folder / 'masks'}.")
    warnings = [f"{len(lacking)} images have no mask and were skipped, such as {lacking[0]}."] if lacking else []
    return Dataset(
        [path for path, mask in found.items() if mask],
        masks={str(p): m for p, m in found.items() if m},
        warnings=warnings,
    )


def _with_labels(table: Path, classes: Sequence[str]) -> Dataset:
    images = find_images(table.parent)
    with table.open("rb") as file:
        found = labels.parse_labels(file.read(labels.LARGEST_BYTES), str(table), images, table.parent, classes)
    warnings = (
        [f"{len(images) - len(found)} images have no line in {table}, and were skipped."]
        if len(found) < len(images)
        else []
    )
    return Dataset(list(found), labels={str(path): label for path, label in found.items()}, warnings=warnings)


def _class_folders(folder: Path, images: list[Path], count: int, classes: Sequence[str]) -> Dataset:
    names = sorted({path.relative_to(folder).parts[0] for path in images})
    warnings = []
    if len(names) == count:  # as torchvision's ImageFolder numbers them, and so as the model was most likely trained
        indexes = {name: index for index, name in enumerate(names)}
        if all(name.isdecimal() for name in names) and names != sorted(names, key=int):
            warnings = [
                "The class folders were numbered in text order (1, 10, 2), as ImageFolder does. "
                "A labels file can say otherwise."
            ]
    elif all(name.isdecimal() for name in names):
        indexes = {name: int(name) for name in names}
    elif all(name in classes for name in names):
        indexes = {name: classes.index(name) for name in names}
    else:
        why = f"{folder} has {len(names)} folders and the model {count} classes, so they were not taken as labels."
        return Dataset(images, warnings=[f"{why} Name each folder by its class index, or give a labels file."])
    return Dataset(
        images, {str(path): indexes[path.relative_to(folder).parts[0]] for path in images}, warnings=warnings
    )


def open_dataset(path: Path, class_count: int | None, classes: Sequence[str]) -> Dataset:
    """`class_count` is None unless the model is a classifier."""
    check_source(path)
    if path.is_file():
        return _with_labels(path, classes) if path.suffix.lower() in _TABLES else Dataset(path)
    if (path / "images").is_dir() and (path / "masks").is_dir():
        return _with_masks(path)
    if class_count is None:
        return Dataset(path)
    tables = [
        file
        for file in sorted(path.iterdir())
        if file.suffix.lower() in _TABLES and "label" in file.name.lower() and file.name[0] != "."
    ]
    if len(tables) > 1:
        raise OffloadError(
            f"{path} has several labels files ({', '.join(t.name for t in tables)}). Pass the right one as --data."
        )
    if tables:
        return _with_labels(tables[0], classes)
    images = find_images(path)
    return (
        _class_folders(path, images, class_count, classes)
        if all(image.parent != path for image in images)
        else Dataset(images)
    )
