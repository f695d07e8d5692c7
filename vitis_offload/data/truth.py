"""Photos with labelled objects, whatever kind of file they came from."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from vitis_offload.errors import OffloadError


class Labelled(NamedTuple):
    category: int  # the model's class, once the data's have been matched
    box: tuple[float, ...]  # x, y, width and height
    crowd: bool = False
    outline: Any = None  # polygons of x, y, x, y..., or COCO's run lengths
    keypoints: tuple[float, ...] = ()  # x, y and whether it is labelled, for each
    area: float | None = None


def box_around(polygons: Sequence[Sequence[float]]) -> tuple[float, ...]:
    xs, ys = ([value for polygon in polygons for value in polygon[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


@dataclass
class Photo:
    path: Path
    id: int | str  # as a results file names it
    objects: list[Labelled]
    size: tuple[int, ...] | None = None  # the rows and columns that the labels were made for, if they say
    in_fractions: bool = False


@dataclass
class Truth:
    photos: list[Photo]
    category_ids: dict[int, int | str]  # as a results file names each of the model's classes that is scored
    names: dict[int, str] = field(default_factory=dict)  # of the model's classes, as the data has them
    warnings: list[str] = field(default_factory=list)
    point_spreads: list[float] = field(default_factory=list)  # how far off each keypoint may be, if the data says


class ModelClasses(NamedTuple):
    total: int
    background: int
    names: Sequence[str]
    points: int = 0  # keypoints of each object

    @property
    def real(self) -> range:
        return range(self.background, self.total)

    def by_position(self, count: int) -> Sequence[int]:
        """For data of `count` classes. torchvision keeps COCO's unused ids as classes, which other numberings skip."""
        unused = {index for index, name in enumerate(self.names) if name == "N/A" and count != len(self.real)}
        return [index for index in self.real if index not in unused]

    def by_name(self, names: Sequence[str]) -> list[int | None]:
        """The model's class of each name. A name that the model has twice tells nothing."""
        own = [_plain(name) for name in self.names]
        return [own.index(name) if own.count(name) == 1 else None for name in map(_plain, names)]

    def matched(self, names: Sequence[str], used: Collection[int], source: Path, warnings: list[str]) -> dict[int, int]:
        """The model's class for each of the data's: by name if it has all that are used, or else by position."""
        named, placed = self.by_name(names), self.by_position(len(names))
        if not names:
            return dict(enumerate(placed))
        if not (missing := [number for number in sorted(used) or range(len(names)) if named[number] is None]):
            # Those that are used come last, since Roboflow's unused parent of all may have one's name.
            numbers = sorted(range(len(names)), key=used.__contains__)
            return {number: index for number in numbers if (index := named[number]) is not None}
        unknown = names[missing[0]]
        close = difflib.get_close_matches(unknown, self.names, 1)
        lacks = f"the model has no {unknown!r}" + "".join(f" (did you mean {name!r}?)" for name in close)
        way_out = "Rename the classes there, or build with --labels."
        if len(names) != len(placed):
            raise OffloadError(
                f"{source} has {len(names)} classes and the model {len(self.real)}, so they can be matched only by "
                f"name, and {lacks if self.names else 'the model has no names'}. {way_out}"
            )
        for name, index, position in zip(names, named, placed):
            if index not in (None, position):
                raise OffloadError(
                    f"The classes of {source} are not the model's. They cannot be matched by name, since {lacks}, "
                    f"and it has {name!r} at another position. {way_out}"
                )
        if self.names:
            meant = self.names[placed[missing[0]]]
            warnings.append(
                f"{named.count(None)} classes of {source} were matched by position, such as {unknown!r} with {meant!r}."
            )
        return dict(enumerate(placed))


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
