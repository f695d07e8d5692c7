"""Where `run` writes for images and tensors, from what -o names."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from vitis_offload.cli.outputs import check_output_file
from vitis_offload.errors import OffloadError
from vitis_offload.files import unclaimed
from vitis_offload.media import signing
from vitis_offload.media.images import SUFFIXES
from vitis_offload.media.recording import CODECS
from vitis_offload.tasks.raw.show import Show


class Destination:
    """Pictures go beside what -o names, or into it, and replace only those that an earlier run wrote."""

    def __init__(self, arguments: Namespace, show: Show, photos: Sequence[Path]) -> None:
        output = arguments.output or ""
        path, suffix = Path(output), Path(output).suffix.lower()
        self._ending, self._taken = show.picture_ending, {photo.resolve() for photo in photos}
        self._folder, self._named = path.parent, None
        self.arrays = self.json = None
        no_pictures = f"this bundle's task, {show.task.name}, has none" if photos else "tensors give none"
        if not output or output.endswith("/") or path.is_dir() or (show.bare_name_is_folder and not suffix):
            self._folder = path
            if output and not (photos and self._ending):
                raise OffloadError(f"{path} is a folder for pictures, and {no_pictures}. Give -o an .npz or a .json.")
        elif suffix in SUFFIXES:
            if not (photos and self._ending):
                raise OffloadError(f"{path} is a picture, and {no_pictures}. Give -o an .npz or a .json.")
            if len(photos) > 1:
                raise OffloadError(f"{path} is one picture, and this run makes {len(photos)}. Give -o a folder.")
            self._named = check_output_file(arguments, "output", SUFFIXES, photos)
        elif suffix == ".json":
            self.json, self._ending = check_output_file(arguments, "output", [".json"]), ""
        elif suffix in (*CODECS, ".jsonl"):
            raise OffloadError(f"{path} is for a video or a camera. For photos, give -o a folder or a .json.")
        else:
            self.arrays = check_output_file(arguments, "output", [".npz", ".json"])

    def _is_free(self, path: Path) -> bool:
        return path.resolve() not in self._taken and (not os.path.lexists(path) or signing.is_ours(path))

    def picture_for(self, photo: str) -> Path | None:
        if self._named or not self._ending:
            return self._named
        path = unclaimed(self._folder / f"{Path(photo).stem}{self._ending}", self._is_free)
        self._taken.add(path.resolve())
        return path
