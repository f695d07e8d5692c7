"""What a YOLO data set says of itself: where its data.yaml points, and which file near its photos names its classes."""

from __future__ import annotations

import contextlib
import importlib.util
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from vitis_offload.data.class_names import YAML_SUFFIXES, read_class_names, read_json, read_yaml, yaml_names
from vitis_offload.errors import OffloadError, malformed
from vitis_offload.files import read_text
from vitis_offload.media.images import find_images

NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels", "*.names")
_VALIDATION = ("val", "validation", "valid")
_SPLITS = (*_VALIDATION, "train", "test")


def _parts(written: object) -> tuple[str, ...]:
    return PurePosixPath(str(written).strip().replace("\\", "/")).parts


def _located(written: Sequence[str], roots: Sequence[Path], source: Path) -> Path:
    """A path from another machine, or from before the folder was moved, is found by as much of its end as exists."""
    for start in range(max(1, len(written) - 1)):  # a last part alone, such as "images", could be another split's
        for root in roots:
            if (path := root.joinpath(*written[start:])).exists():
                return Path(os.path.abspath(path))
    places = " or ".join(map(str, roots[:2]))
    raise OffloadError(f"{source} names {str(PurePosixPath(*written))!r}, which is not in {places}.")


def _dataset_folders(yaml: Path) -> Iterator[Path]:
    """Where Ultralytics downloads data sets to, and so what its own files' `path` starts from."""
    home = os.environ.get("YOLO_CONFIG_DIR") or os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    for file in (Path(home, "Ultralytics", "settings.json"), Path(home, "settings.json")):
        with contextlib.suppress(OffloadError, LookupError, TypeError):
            yield Path(read_json(file)["datasets_dir"])
    yield from (folder / "datasets" for folder in (*list(yaml.absolute().parents)[:2], Path.cwd()))


class DataYaml:
    def __init__(self, path: Path) -> None:
        self.path, self._settings = path, read_yaml(path)
        self.names = yaml_names(self._settings, path)
        self._roots = [path.parent]
        if root := _parts(self._settings.get("path") or "."):
            starts = (path.parent, path.absolute().parent.parent, Path(), *_dataset_folders(path))
            named = [Path(os.path.normpath(start.joinpath(*root))) for start in starts]
            self._roots = list(dict.fromkeys([*filter(Path.is_dir, named), path.parent, named[0]]))

    def _numbers(self, key: str, count: int) -> list[float]:
        with malformed(f"`{key}:` in {self.path}"):
            numbers = list(map(float, self._settings.get(key) or []))  # type: ignore[call-overload]
        if numbers and (len(numbers) != count or not all(0 < x < 1e6 for x in numbers)):
            raise OffloadError(f"`{key}:` in {self.path} must be a list of {count} positive numbers.")
        return numbers

    @property
    def points(self) -> int:
        """How many keypoints each object has."""
        return int([*self._numbers("kpt_shape", 2), 0][0])

    @property
    def point_spreads(self) -> list[float]:
        return self._numbers("kpt_oks_sigmas", self.points)

    def _entries(self, keys: Sequence[str]) -> list[tuple[str, ...]]:
        values = (self._settings.get(key) for key in keys)
        listed = (entry for value in values for entry in (value if isinstance(value, list) else [value]))
        return [_parts(entry) for entry in listed if entry and isinstance(entry, str)]

    def _place(self, entry: tuple[str, ...]) -> Path:
        """Roboflow writes `../valid/images` for a folder beside the file. Above it may lie another data set."""
        beside = (self._roots[0].joinpath(*x[1:]) for x in self._entries(_SPLITS) if x[:1] == ("..",) and x[1:])
        is_beside = entry[:1] == ("..",) and ("roboflow" in self._settings or any(map(Path.exists, beside)))
        return _located(entry[is_beside:], self._roots, self.path)

    def _photos(self, entry: tuple[str, ...]) -> list[Path]:
        """An entry is a folder, or a text file that lists photos."""
        if (place := self._place(entry)).is_dir():
            return find_images(place)
        lines = filter(str.strip, read_text(place).splitlines())
        return [_located(_parts(line), [place.parent, *self._roots], place) for line in lines]

    def validation_photos(self) -> list[Path]:
        entries = next(filter(None, (self._entries([key]) for key in _VALIDATION)), None)
        if not entries:
            raise OffloadError(f"{self.path} needs a line such as `val: images/val`, which names the photos to score.")
        if not (photos := [photo for entry in entries for photo in self._photos(entry)]):
            raise OffloadError(f"There are no photos in {self._place(entries[0])}, which {self.path} names.")
        return list(dict.fromkeys(photos))

    def covers(self, photo: Path) -> bool | None:
        """Whether one of its splits holds the photo. None if none of them can be found."""
        places = []
        for entry in self._entries(_SPLITS):
            with contextlib.suppress(OffloadError):
                place = self._place(entry)
                places += [place] if place.is_dir() else [listed.parent for listed in self._photos(entry)[:1]]
        folders = (photo.parent.resolve() / photo.name).parents
        return any(place.resolve() in folders for place in places) if places else None


def _folders_around(photo: Path, label: Path) -> tuple[list[Path], Path]:
    """The data set's own folders on the way to a photo and its label, and the one above them."""
    ways = [list(Path(os.path.abspath(file)).parents) for file in (photo, label)]
    depth = next((at for at, folder in enumerate(ways[0]) if folder.name.lower() == "images"), -1) + 1
    depth += ways[0][depth].name.lower() in _SPLITS
    return list(dict.fromkeys(folder for way in ways for folder in way[: depth + 1])), ways[0][depth].parent


def _files(folders: Sequence[Path], patterns: Sequence[str]) -> list[Path]:
    found = (file for folder in folders for pattern in patterns for file in sorted(folder.glob(pattern)))
    return [file for file in found if file.is_file() and not file.name.startswith(".")]


def _agreed(files: Sequence[Path], names: Sequence[list[str]]) -> None:
    for file, own in zip(files, names):
        if own != names[0]:
            raise OffloadError(
                f"{files[0]} and {file} name different classes for these photos. "
                "Give --data the right YAML file, or remove the other."
            )


def yaml_around(photo: Path, label: Path) -> DataYaml | None:
    """The one that describes the photo's data set, whatever it is called."""
    if not (importlib.util.find_spec("yaml") or importlib.util.find_spec("pycocotools")):
        return None  # a board only finds the objects, and the host that scores them reads this
    own, above = _folders_around(photo, label)
    files = _files([*own, above], [f"*{suffix}" for suffix in YAML_SUFFIXES])
    is_ours = {file: file.parent in own or file.stem in ("data", "dataset") for file in files}
    found: dict[bool | None, list[DataYaml]] = {True: [], None: [], False: []}
    for file in files:
        if b"names" in file.read_bytes().replace(b"\0", b""):
            try:
                settings = DataYaml(file)
            except OffloadError:
                if is_ours[file]:
                    raise
            else:
                found[settings.covers(photo)] += [settings] * bool(settings.names)
    likely = found[True] or [x for x in found[None] if is_ours[x.path]]
    likely = likely or [x for x in found[False] if x.path.parent in own]
    _agreed([x.path for x in likely], [x.names for x in likely])
    return likely[0] if likely else None


def names_around(photo: Path, label: Path) -> tuple[list[str], Path | None]:
    """From a list such as classes.txt, and that file."""
    own, above = _folders_around(photo, label)
    files = [file for file in _files(own, NAME_LISTS) if file.stem != photo.stem] or _files([above], NAME_LISTS[:1])
    names = [read_class_names(file, 0) for file in files]
    _agreed(files, names)
    return (names[0], files[0]) if files else ([], None)
