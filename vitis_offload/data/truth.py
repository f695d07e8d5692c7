"""Photos with labelled boxes, whatever kind of file they came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from vitis_offload.errors import OffloadError


class Labelled(NamedTuple):
    category: int  # the model's class
    box: tuple[float, ...]  # x, y, width and height
    crowd: bool = False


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


class ModelClasses(NamedTuple):
    total: int
    background: int
    names: Sequence[str]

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

    def matched(self, names: Sequence[str], source: Path, warnings: list[str]) -> Sequence[int]:
        """The model's class for each of the data's: by name if it has them all, or else by position."""
        named, placed = self.by_name(names), self.by_position(len(names))
        if names and None not in named:
            return [index for index in named if index is not None]
        for position, (name, index) in enumerate(zip(names, named)):
            if index not in (None, *placed[position : position + 1]):
                raise OffloadError(
                    f"The classes of {source} are not the model's. The model has no {names[named.index(None)]!r}, so "
                    f"they cannot be matched by name, and it has {name!r} at another position. "
                    "Rename them there, or build with --labels."
                )
        if self.names and names and set(named) == {None}:
            warnings.append(f"No class of {source} has a name that the model has, so they were matched by position.")
        return placed


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
