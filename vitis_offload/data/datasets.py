"""Works out what kind of data `offload eval` was given."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vitis_offload.data import labels
from vitis_offload.data.samples import check_source
from vitis_offload.errors import OffloadError
from vitis_offload.files import read_bytes, read_text
from vitis_offload.media.images import MASK_FOLDERS, PHOTO_FOLDERS, find_images

ANY_CLASSES = -1  # for a model that has none of its own, so that the data's need only differ
_TABLES = (".csv", ".tsv", ".txt")
_SPLITS = ("val", "valid", "validation", "test", "train", "training")  # the best to score first
_VOC_VALIDATION, _CITYSCAPES_PHOTO = "ImageSets/Segmentation/val.txt", "_leftImg8bit"
_MASK_ENDINGS = (
    "",
    *(mark + word for word in ("mask", "label", "seg", "segmentation", "gt") for mark in "_-."),
    *("_gtFine_labelTrainIds", "_gtFine_labelIds"),
)
_LIKE_A_MASK = re.compile(r"mask|annot|label|segmentation|gtfine", re.IGNORECASE)
_LAYOUTS = (
    "Give the folder that holds images/ and masks/, JPEGImages/ and SegmentationClass/, or leftImg8bit/ and gtFine/. "
    "A mask has its photo's name, perhaps with _mask added; with that it may also lie beside the photo."
)


@dataclass
class Dataset:
    """`source` is what `Samples` takes. Labels and masks are by the image's path."""

    source: Path | list[Path]
    labels: dict[str, int] = field(default_factory=dict)
    masks: dict[str, Path] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def _subfolder(folder: Path, names: Sequence[str]) -> Path | None:
    """The first of these, in any case, that holds images."""
    present = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    return next((present[name] for name in names if name in present and find_images(present[name])), None)


def _stem(path: Path, folder: Path) -> str:
    return str(path.relative_to(folder).with_suffix(""))


def _paired(photos: dict[str, Path], masks: dict[str, Path], warnings: list[str]) -> Dataset | None:
    """Both are by their paths without suffixes."""
    found: dict[Path, Path] = {}
    for name, photo in photos.items():
        stem = name.removesuffix(_CITYSCAPES_PHOTO)
        mask = next((masks[stem + ending] for ending in _MASK_ENDINGS if stem + ending in masks), None)
        found |= {photo: mask} if mask and mask != photo else {}
    if lacking := [photo for photo in photos.values() if photo not in found]:
        warnings = [*warnings, f"{len(lacking)} images have no mask and were skipped, such as {lacking[0]}."]
    return Dataset(list(found), masks={str(p): m for p, m in found.items()}, warnings=warnings) if found else None


def _with_masks(folder: Path, photo_folder: Path, mask_folder: Path) -> Dataset:
    photos, masks = ({_stem(path, root): path for path in find_images(root)} for root in (photo_folder, mask_folder))
    listed, split, warnings = folder / _VOC_VALIDATION, _validation_split(photo_folder), []
    if listed.is_file():
        names = set(read_text(listed).split())
        photos, warnings = {n: path for n, path in photos.items() if n in names}, [f"Only those in {listed} were used."]
    elif split:
        photos, warnings = {n: p for n, p in photos.items() if split in p.parents}, [f"Only {split} was used."]
    if data := _paired(photos, masks, warnings):
        return data
    raise OffloadError(f"No image in {photo_folder} has a mask in {mask_folder}. {_LAYOUTS}")


def _beside_their_masks(folder: Path) -> Dataset:
    files = {_stem(path, folder): path for path in find_images(folder)}
    masks = {name: path for name, path in files.items() if name.endswith(_MASK_ENDINGS[1:])}
    if data := _paired({name: path for name, path in files.items() if name not in masks}, masks, []):
        return data
    unpaired = [name for name in files if _LIKE_A_MASK.search(name)]
    warnings = [
        f"{files[name]} looks like a mask, but none was paired with a photo. {_LAYOUTS}" for name in unpaired[:1]
    ]
    return Dataset(folder, warnings=warnings)


def _validation_split(folder: Path) -> Path | None:
    """If the folder is divided into train, val and test: the part to score."""
    names = {path.name.lower() for path in folder.iterdir() if path.is_dir() and not path.name.startswith(".")}
    return _subfolder(folder, _SPLITS) if names <= set(_SPLITS) else None


def _with_labels(table: Path, count: int, classes: Sequence[str]) -> Dataset:
    images, data = find_images(table.parent), read_bytes(table, labels.LARGEST_BYTES + 1)
    if len(data) > labels.LARGEST_BYTES:
        raise OffloadError(f"{table} is over {labels.LARGEST_BYTES >> 20} MiB. Score a part of the data set.")
    found = labels.parse_labels(data, str(table), images, table.parent, classes, count)
    warnings = (
        [f"{len(images) - len(found)} images have no line in {table}, and were skipped."]
        if len(found) < len(images)
        else []
    )
    return Dataset(list(found), labels={str(path): label for path, label in found.items()}, warnings=warnings)


def _class_folders(folder: Path, count: int, classes: Sequence[str]) -> Dataset:
    every = find_images(folder)
    images, strays = ([path for path in every if (path.parent == folder) == stray] for stray in (False, True))
    if not images:
        return Dataset(every)
    names = sorted({path.relative_to(folder).parts[0] for path in images})
    warnings = [f"{len(strays)} images are in no class folder and were skipped, such as {x}." for x in strays[:1]]
    if all(classes.count(name) == 1 for name in names):
        indexes = {name: classes.index(name) for name in names}
    elif count == ANY_CLASSES:
        indexes = {name: index for index, name in enumerate(names)}
    elif len(names) == count:  # as torchvision's ImageFolder numbers them, and so as the model was most likely trained
        indexes = {name: index for index, name in enumerate(names)}
        if all(name.isdecimal() for name in names) and names != sorted(names, key=int):
            warnings.append(
                "The class folders were numbered in text order (1, 10, 2), as ImageFolder does. "
                "A labels file can say otherwise."
            )
    elif all(name.isdecimal() for name in names):
        indexes = {name: int(name) for name in names}
    else:
        why = f"{folder} has {len(names)} folders and the model {count} classes, so they were not taken as labels."
        return Dataset(every, warnings=[f"{why} Name each folder by its class index, or give a labels file."])
    return Dataset(
        images, {str(path): indexes[path.relative_to(folder).parts[0]] for path in images}, warnings=warnings
    )


def _labels_files(folder: Path) -> list[Path]:
    return [
        file
        for file in sorted(folder.iterdir())
        if file.suffix.lower() in _TABLES and "label" in file.name.lower() and file.name[0] != "."
    ]


def looks_labelled(path: Path) -> bool:
    """Whether it has a labels file, or its images lie in several folders."""
    return path.is_dir() and (bool(_labels_files(path)) or len({image.parent for image in find_images(path)}) > 1)


def open_dataset(path: Path, class_count: int | None, classes: Sequence[str]) -> Dataset:
    """`class_count` is None unless the model is scored by classes."""
    check_source(path)
    if path.is_file():
        return _with_labels(path, class_count or 0, classes) if path.suffix.lower() in _TABLES else Dataset(path)
    photos, masks = _subfolder(path, PHOTO_FOLDERS), _subfolder(path, MASK_FOLDERS)
    if photos and (masks or (path / "masks").is_dir()):
        return _with_masks(path, photos, masks or path / "masks")
    tables = _labels_files(path)
    if class_count and len(tables) > 1:
        raise OffloadError(
            f"{path} has several labels files ({', '.join(t.name for t in tables)}). Pass the right one as --data."
        )
    if class_count and tables:
        return _with_labels(tables[0], class_count, classes)
    if split := _validation_split(path):
        data = open_dataset(split, class_count, classes)
        return replace(data, warnings=[f"Only {split} was used.", *data.warnings])
    return _class_folders(path, class_count, classes) if class_count else _beside_their_masks(path)
