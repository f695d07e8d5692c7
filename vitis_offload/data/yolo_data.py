"""A data set as YOLO's trainers lay it out: data.yaml, and folders called images and labels."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from vitis_offload.data.class_names import read_yaml, yaml_names
from vitis_offload.data.truth import ModelClasses, Photo, Truth
from vitis_offload.data.yolo_labels import read_labels
from vitis_offload.errors import OffloadError
from vitis_offload.files import read_text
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


def _truth(images: list[Path], names: list[str], model: ModelClasses, source: Path, keypoints: bool = False) -> Truth:
    truth, files = Truth([], {index: index for index in model.real}), _label_files(images)
    if not files:
        folder = _swapped(images[0].parent, "images", "labels")
        raise OffloadError(f"No photo of {source} has a label file, such as {folder / images[0].stem}.txt.")
    classes = model.matched(names, source, truth.warnings)
    truth.names = dict(zip(classes, names))
    ids: list[int | str] = [int(image.stem) if image.stem.isdecimal() else image.stem for image in images]
    if len(set(ids)) < len(ids):
        ids = [os.path.relpath(image, os.path.commonpath(images)) for image in images]
    for image, image_id in zip(images, ids):
        objects = read_labels(files[image], classes, keypoints) if image in files else []
        truth.photos.append(Photo(image, image_id, objects, in_fractions=True))
    if len(files) < len(images) and (strays := _strays(images, files.values())):
        truth.warnings.append(
            f"{len(images) - len(files)} photos have no label file, and count as empty, while {len(strays)} label "
            f"files match no photo, such as {strays[0]}."
        )
    return truth


def _located(written: str, roots: Sequence[Path], source: Path) -> Path:
    """A path from another machine, or from before the folder was moved, is found by as much of its end as exists."""
    parts = PurePosixPath(written.strip().replace("\\", "/")).parts
    for start in range(max(1, len(parts) - 1)):  # a last part alone, such as "images", could be another split's
        for root in roots:
            if (path := root.joinpath(*parts[start:])).exists():
                return path
    raise OffloadError(f"{source} names {written!r}, which is not in {' or '.join(map(str, roots[:2]))}.")


def _images(path: Path, roots: Sequence[Path]) -> list[Path]:
    """A folder, or a text file that lists photos."""
    if path.is_dir():
        return find_images(path)
    return [_located(line, [path.parent, *roots], path) for line in read_text(path).splitlines() if line.strip()]


def from_yaml(path: Path, model: ModelClasses) -> Truth:
    settings = read_yaml(path)
    written = settings.get("val") or settings.get("validation") or settings.get("valid")
    entries = written if isinstance(written, list) else [written]
    if not all(isinstance(entry, str) for entry in entries):
        raise OffloadError(f"{path} needs a line such as `val: images/val`, which names the photos to score.")
    root = str(settings.get("path") or ".").replace("\\", "/")
    roots = list(dict.fromkeys([path.parent / root, path.parent, path.absolute().parent.parent / root, Path(root)]))
    roots = roots if root != "." else roots[:1]
    images = [image for entry in entries for image in _images(_located(str(entry), roots, path), roots)]
    if not images:
        raise OffloadError(f"There are no photos in {written}, which {path} names.")
    return _truth(list(dict.fromkeys(images)), yaml_names(settings, path), model, path, "kpt_shape" in settings)


def from_folder(folder: Path, model: ModelClasses) -> Truth | None:
    """The data set's folder, or its images or labels, or a split of them. None if there are no labels to be found."""
    if folder.name.lower() == "labels" or folder.absolute().parent.name.lower() == "labels":
        folder = _swapped(folder, "labels", "images")
    splits = [path for pattern in ("val*", "images/val*") for path in sorted(folder.glob(pattern)) if path.is_dir()]
    folder = splits[0] if len(splits) == 1 else folder
    images = find_images(folder / "images" if (folder / "images").is_dir() else folder)
    return _truth(images, [], model, folder) if _label_files(images) else None
