"""samples: photos and a video to try the commands on."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from vitis_offload.cli.console import Console
from vitis_offload.errors import OffloadError
from vitis_offload.files import write_file

# In scikit-image's wheel, which gives each as public domain, CC0, or with no known copyright restrictions.
_CAT = "chelsea.png"  # kept out of the calibration photos, so that its answer is a fair one
_PHOTOS = (
    *("astronaut.png", "coffee.png", "rocket.jpg", "camera.png"),
    *("coins.png", "brick.png", "grass.png", "hubble_deep_field.jpg"),
)
_IN_THE_VIDEO = (_CAT, "coffee.png", "rocket.jpg")
_PART = 0.7  # of each side
_VIDEO_SIZE, _FPS, _FRAMES_EACH = (480, 320), 10, 70  # long enough to open a live view


def _part(photo: np.ndarray, down: float, across: float) -> np.ndarray:
    rows, columns = (round(size * _PART) for size in photo.shape[:2])
    top, left = round((photo.shape[0] - rows) * down), round((photo.shape[1] - columns) * across)
    return photo[top : top + rows, left : left + columns]


def _pictures(source: Path) -> Iterator[tuple[str, np.ndarray]]:
    yield "cat.jpg", cv2.imread(str(source / _CAT))
    for name in _PHOTOS:
        photo = cv2.imread(str(source / name))
        for index, view in enumerate([photo, _part(photo, 0, 0), _part(photo, 0, 1), _part(photo, 1, 0.5)]):
            yield f"photos/{Path(name).stem}{index}.jpg", view


def _write_video(source: Path, path: Path) -> None:
    """A pan across each photo."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), _FPS, _VIDEO_SIZE)
    if not writer.isOpened():
        raise OffloadError(f"{path} cannot be written.")
    for name in _IN_THE_VIDEO:
        photo = cv2.imread(str(source / name))
        for across in np.linspace(0, 1, _FRAMES_EACH):
            writer.write(cv2.resize(_part(photo, 0.5, across), _VIDEO_SIZE))
    writer.release()


def samples(arguments: Namespace, console: Console) -> None:
    folder, package = Path(arguments.output), find_spec("skimage")
    if not package or not package.origin:
        raise OffloadError("The sample photos come with scikit-image. Install it with: pip install scikit-image")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OffloadError(f"{folder} is there already. Give -o a new folder, so that nothing is lost.")
    source = Path(package.origin).parent / "data"
    (folder / "photos").mkdir(parents=True)
    for name, picture in _pictures(source):
        write_file(folder / name, cv2.imencode(".jpg", picture)[1].tobytes())
    _write_video(source, folder / "video.avi")
    written = {"photos": str(folder / "photos"), "photo": str(folder / "cat.jpg"), "video": str(folder / "video.avi")}
    count = len(list((folder / "photos").iterdir()))
    console.result(written, f"Wrote {count} photos in {written['photos']}, {written['photo']} and {written['video']}.")
