"""All that a stream can be of, as frames with their times."""

from __future__ import annotations

import numbers
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.errors import OffloadError
from vitis_offload.media import video
from vitis_offload.media.capture import Mode
from vitis_offload.media.frames import copied, frame_in


class Item(NamedTuple):
    given: Any  # a frame, or a list of the model's own inputs
    seconds: float
    path: str | None = None


def _video_name(source: object) -> str | None:
    """If it names a video, a camera, an address or a pipeline."""
    if isinstance(source, numbers.Integral) and not isinstance(source, bool) and int(source) >= 0:
        return str(source) if video.is_stream(str(source)) else f"/dev/video{source}"
    name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else ""
    return name if "\0" not in name and video.is_stream(name) else None


def _items_of(source: Any, order: str, manifest: Manifest, tell: Callable[[str], None]) -> Iterator[Item]:
    """Of photos, folders, files of tensors, or a program's own frames. Their time is when they were taken in."""

    def read(path: Path) -> Iterator[tuple[Any, str | None]]:
        from vitis_offload.data.samples import Samples  # most streams are of a camera or a video

        if video.is_stream(str(path)):
            raise OffloadError("Give one video or camera at a time, with no other input.")
        samples = Samples(path, manifest.inputs, manifest.preprocessing, tell if path.is_dir() else None)
        return ((sample.given, sample.name) for sample in samples.read())

    def each(part: Any) -> Iterator[tuple[Any, str | None]]:
        is_path = isinstance(part, (str, os.PathLike)) and "\0" not in str(part)
        # Frames are read ahead, and the program may give the same buffer each time.
        return read(Path(part)) if is_path else iter([(copied(frame_in(part, order)), None)])

    def timed(given: Iterator[tuple[Any, str | None]]) -> Iterator[Item]:
        start = None
        for value, path in given:
            now = time.monotonic()
            start = start or now
            yield Item(value, now - start, path)

    is_one_frame = isinstance(source, np.ndarray) and (source.ndim < 3 or (source.ndim == 3 and source.shape[2] < 5))
    if is_one_frame or isinstance(source, (str, os.PathLike)):
        return timed(each(source))
    if not np.iterable(source):
        raise OffloadError(
            f"A stream is of a camera's number, a path, an address, or an iterable of frames, not {source!r:.60}."
        )
    return timed(entry for part in source for entry in each(part))


def open_source(
    source: Any, order: str, wanted: Mode, retry: float, manifest: Manifest, tell: Callable[[str], None]
) -> video.Source | Iterator[Item]:
    """`order` is that of a program's own frames."""
    if name := _video_name(source):
        manifest.check_takes_photos()
        return video.Source(name, wanted, retry, tell)
    if wanted != Mode():
        raise OffloadError("Only a camera can be asked for a size, a rate or a format.")
    return _items_of(source, order, manifest, tell)
