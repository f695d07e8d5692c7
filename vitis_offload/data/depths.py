"""Photos with true depth maps: images/ beside depth/, with a map of each photo's name."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np

from vitis_offload.data.datasets import Dataset
from vitis_offload.data.samples import check_source
from vitis_offload.errors import OffloadError, malformed
from vitis_offload.files import read_bytes
from vitis_offload.media.images import PHOTO_FOLDERS, as_stored, find_images

_PHOTO_FOLDERS, _DEPTH_FOLDERS = (*PHOTO_FOLDERS, "rgb"), ("depth", "depths")
_LAYOUT = "Give a folder with images/ and depth/, where a map has its photo's name and is an .npy, a PNG or a TIFF."


def find_depths(path: Path) -> tuple[Dataset, dict[str, Path]]:
    """The samples, and each one's map by its path. Other data is taken as it is, with no maps."""
    check_source(path)
    present = {x.name.lower(): x for x in path.iterdir() if x.is_dir()} if path.is_dir() else {}
    photos, maps = (
        next((present[x] for x in names if x in present), None) for names in (_PHOTO_FOLDERS, _DEPTH_FOLDERS)
    )
    if not maps:
        return Dataset(path), {}
    if not photos:
        raise OffloadError(f"{path} has {maps.name}/, and no folder of photos. {_LAYOUT}")
    files = [*find_images(maps), *maps.rglob("*.npy")]
    by_name = {str(x.relative_to(maps).with_suffix("")).removesuffix("_depth"): x for x in files}
    paired = {x: by_name.get(str(x.relative_to(photos).with_suffix(""))) for x in find_images(photos)}
    if not (found := {photo: depth for photo, depth in paired.items() if depth}):
        raise OffloadError(f"No image in {photos} has a map in {maps}. {_LAYOUT}")
    lacking = [photo for photo in paired if photo not in found]
    warnings = [f"{len(lacking)} images have no depth map and were skipped, such as {x}." for x in lacking[:1]]
    return Dataset(list(found), warnings=warnings), {str(photo): depth for photo, depth in found.items()}


def read_depth(path: Path) -> np.ndarray:
    """In any unit. A pixel of 0 was not measured."""
    data = read_bytes(path)
    with malformed(str(path)):
        depth = (np.load(io.BytesIO(data)) if path.suffix == ".npy" else as_stored(data, path)).squeeze()
        if depth.ndim == 3 and depth.shape[2] in (3, 4) and not np.ptp(depth[:, :, :3], axis=2).any():
            depth = depth[:, :, 0]
        if depth.ndim != 2:
            raise OffloadError(f"{path} has the shape {depth.shape}. A depth map has one number for each pixel.")
        return depth.astype(np.float64)
