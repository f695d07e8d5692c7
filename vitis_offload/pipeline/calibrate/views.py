"""More samples from a few photos: each mirrored, closer up or further away."""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np

from vitis_offload.media.preprocess import takes_images

Inputs = list[np.ndarray]
_ZOOMS = (1.5, 0.75)  # the first round of views is also mirrored
_OTHER_ZOOM = 1.15
VIEWS_OF_A_PHOTO = len(_ZOOMS)


def is_picture(sample: Inputs) -> bool:
    return len(sample) == 1 and takes_images(sample[0].shape) and sample[0].dtype.kind == "f"


def _view(x: np.ndarray, zoom: float, mirrored: bool, place: np.ndarray) -> np.ndarray:
    """`place` runs from 0 to 1, across and down the room that the zoom leaves."""
    channel_axis = 0 if x.shape[1] in (1, 3) else 2
    pixels = np.moveaxis(x[0], channel_axis, 2)[:, :: -1 if mirrored else 1].astype(np.float32, order="C")
    size = pixels.shape[1::-1]
    warp = np.column_stack([zoom * np.eye(2), (1 - zoom) * place * size])
    warped = cv2.warpAffine(pixels, warp, size, borderMode=cv2.BORDER_REFLECT_101).reshape(pixels.shape)
    return np.moveaxis(warped, 2, channel_axis)[None].astype(x.dtype, order="C")


def views(samples: list[Inputs], count: int) -> Iterator[Inputs]:
    """Up to so many new samples, from each picture in turn. Other kinds of input have none."""
    generator = np.random.default_rng(0)
    for index in range(min(count, VIEWS_OF_A_PHOTO * len(samples)) if is_picture(samples[0]) else 0):
        turn, at = divmod(index, len(samples))
        yield [_view(samples[at][0], _ZOOMS[turn], not turn, generator.random(2))]


def other_views(samples: list[Inputs]) -> list[Inputs]:
    """One of each picture, and unlike those of `views`."""
    generator = np.random.default_rng(1)
    return [[_view(x, _OTHER_ZOOM, True, generator.random(2))] for (x,) in samples]


def with_views(samples: list[Inputs]) -> list[Inputs]:
    """So that a few that were held out tell more."""
    return [*samples, *views(samples, VIEWS_OF_A_PHOTO * len(samples))]
