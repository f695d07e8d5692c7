"""A data set's masks, as class indices that lie as their photos do once those are upright."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.files import read_bytes
from vitis_offload.media.images import UPRIGHT, as_stored, orientation

IGNORED = 255
_PNG_COLOUR_TYPE, _PNG_PALETTE = slice(25, 26), b"\x03"
_WHITE = 255
# Of Cityscapes' 34 label ids, the 19 that its benchmark scores, in the order in which models are trained on them.
_CITYSCAPES_SCORED = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)


def _with_grey_palette(png: bytes) -> bytes:
    """OpenCV, all that a board has, turns palette indices into colours. With this palette they are the indices."""
    start = png.index(b"PLTE")
    (size,) = struct.unpack_from(">I", png, start - 4)
    chunk = b"PLTE" + bytes(index for index in range(size // 3) for _ in range(3))
    return png[:start] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[start + size + 8 :]


def _stored_classes(data: bytes, path: Path, classes: int) -> np.ndarray:
    pixels = np.atleast_3d(as_stored(data, path))
    mask, is_grey = pixels[:, :, 0], (pixels[:, :, :3] == pixels[:, :, :1]).all()
    if data.startswith(b"\x89PNG") and data[_PNG_COLOUR_TYPE] == _PNG_PALETTE:
        # A PNG optimizer stores a grey mask with a palette, whose indices then mean nothing.
        if not (is_grey and ((mask < classes) | (mask == IGNORED)).all()):
            return as_stored(_with_grey_palette(data), path)[:, :, 0]
    elif not is_grey:
        raise OffloadError(f"{path} is a colour picture. A mask must hold class indices, as grey levels or a palette.")
    elif pixels.shape[2] == 4 and np.ptp(pixels[:, :, 3]) and not np.ptp(mask):
        raise OffloadError(f"{path} is drawn in transparency alone. A mask must hold class indices, as grey levels.")
    if (mask < 0).any() or (mask % 1).any():
        raise OffloadError(f"{path} holds values that are not class indices. Ignored pixels are {IGNORED}.")
    return np.where(mask == np.iinfo(np.uint16).max, _WHITE, mask) if mask.dtype == np.uint16 else mask


def _lying_as_its_photo(mask: np.ndarray, path: Path, photo: Path) -> np.ndarray:
    """Some tools draw on the photo as it is stored, others as it is shown. Unless its shape tells, it is the first."""
    turn, (rows, columns) = orientation(read_bytes(photo), photo)
    turned = turn(mask)
    misfit, misfit_turned = (abs(np.log(x.shape[0] * columns / (x.shape[1] * rows))) for x in (mask, turned))
    if turn is UPRIGHT and rows != columns and mask.shape == (columns, rows):
        raise OffloadError(f"{path} is {columns}x{rows} and its photo {rows}x{columns}. Turn one to match the other.")
    return mask if misfit < misfit_turned else turned


class Masks:
    """`paths` has each photo's mask. `classes` is how many the model has, or IGNORED if its output does not say."""

    def __init__(self, paths: Mapping[str, Path], classes: int) -> None:
        self.paths, self.classes = paths, classes

    @cached_property
    def _black_and_white(self) -> bool:
        """Then white is the foreground. One mask cannot tell: it may have only background and ignored pixels."""
        any_white = False
        for path in self.paths.values():
            mask = _stored_classes(read_bytes(path), path, self.classes)
            if ((mask != 0) & (mask != _WHITE)).any():
                return False
            any_white = any_white or bool(mask.any())
        if any_white and self.classes not in (2, IGNORED):
            raise OffloadError(
                f"Every mask, such as {path}, is only black and white, and the model has {self.classes} classes. "
                f"A mask must hold class indices; {IGNORED} is ignored."
            )
        return True

    def read(self, photo: str) -> np.ndarray:
        path = self.paths[photo]
        data = read_bytes(path)
        mask = _stored_classes(data, path, self.classes)
        if path.stem.endswith("_labelIds") and self.classes in (len(_CITYSCAPES_SCORED), IGNORED):
            mask = np.select([mask == id for id in _CITYSCAPES_SCORED], range(len(_CITYSCAPES_SCORED)), IGNORED)
        elif self._black_and_white:
            mask = mask // _WHITE
        if (largest := mask[mask != IGNORED].max(initial=0)) >= self.classes:
            lossy = " JPEG changes a mask's values: save it as PNG." * data.startswith(b"\xff\xd8")
            raise OffloadError(
                f"{path} holds class {largest}, and the model has {self.classes}. Ignored pixels are 255.{lossy}"
            )
        own_turn = orientation(data, path)[0]
        return _lying_as_its_photo(mask, path, Path(photo)) if own_turn is UPRIGHT else own_turn(mask)
