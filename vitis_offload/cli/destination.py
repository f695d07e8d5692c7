"""Where `run` writes for images and tensors, from what -o names."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

from vitis_offload.errors import OffloadError
from vitis_offload.media.images import SUFFIXES
from vitis_offload.media.video import CODECS
from vitis_offload.tasks.raw.show import Show


class Destination:
    """Pictures go beside what -o names, or into it, under names that no input and no other picture has."""

    def __init__(self, output: str | None, show: Show, photos: Sequence[Path]) -> None:
        path, suffix = Path(output or ""), Path(output or "").suffix.lower()
        self._ending, self._taken = show.picture_ending, {photo.resolve() for photo in photos}
        self._folder, self._named = path.parent, None
        self.arrays = self.json = None
        if not output or output.endswith("/") or path.is_dir() or (show.bare_name_is_folder and not suffix):
            self._folder = path
            if output and not (photos and self._ending):
                raise OffloadError(f"{path} is a folder, and this run makes no pictures. Give -o an .npz or a .json.")
        elif suffix in SUFFIXES:
            if len(photos) != 1 or not self._ending:
                made = len(photos) if self._ending else "no"
                raise OffloadError(f"{path} is one picture, and this run makes {made}. Give -o a folder or an .npz.")
            if path.resolve() in self._taken:
                raise OffloadError(f"{path} is also an input. Give -o another name, so that it is not lost.")
            self._named = path
        elif suffix == ".json":
            self.json, self._ending = path, ""
        elif suffix in (*CODECS, ".jsonl"):
            raise OffloadError(f"{path} is for a video or a camera. For photos, give -o a folder or a .json.")
        else:
            self.arrays = output

    def picture_for(self, photo: str) -> Path | None:
        if self._named or not self._ending:
            return self._named
        name = Path(f"{Path(photo).stem}{self._ending}")
        names = (self._folder / f"{name.stem}{count if count > 1 else ''}{name.suffix}" for count in itertools.count(1))
        path = next(path for path in names if path.resolve() not in self._taken)
        self._taken.add(path.resolve())
        return path
