"""What every build says about its own accuracy."""

from __future__ import annotations

import base64

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.bundle.reports import OutputError
from vitis_offload.media import images
from vitis_offload.media.preprocess import takes_images
from vitis_offload.runtime import tasks
from vitis_offload.runtime.tasks.segment import predicted_mask

BAD_DECIBELS, BAD_AGREEMENT = 12.0, 70.0
_BAD_DECIBELS_IF_AGREED, _GOOD_AGREEMENT = 8.0, 80.0  # noise on hopeless classes costs dB and changes no answer
_LEAST_DECISIONS = 8  # for the agreement to mean anything
_PICTURE_SIDE = 360


def compare(manifest: Manifest, expected: list[list[np.ndarray]], actual: list[list[np.ndarray]]) -> list[OutputError]:
    fidelity = tasks.fidelity(manifest)
    for wanted, got in zip(expected, actual):
        fidelity.add(wanted, got)
    return fidelity.result()


def loss_warnings(outputs: list[OutputError], samples: int) -> list[str]:
    found = []
    for output in outputs:
        decibels, agreement = output["sqnr_db"], output["agreement"]
        disagrees = (
            agreement is not None and agreement < BAD_AGREEMENT and (samples >= _LEAST_DECISIONS or decibels is None)
        )
        agrees = agreement is not None and agreement >= _GOOD_AGREEMENT and samples >= _LEAST_DECISIONS
        if disagrees or (decibels is not None and decibels < (_BAD_DECIBELS_IF_AGREED if agrees else BAD_DECIBELS)):
            figure = f"{agreement:.0f}% agreement" if disagrees else f"{decibels:.1f} dB"
            found.append(
                f"ACCURACY IS BAD: in int8, output {output['name']!r} has only {figure} against float. "
                "`offload inspect` ranks the layers that cause it; "
                "measure it with `offload eval` before you use this bundle."
            )
    return found


def _picture(rgb: np.ndarray) -> str:
    step = -(-max(rgb.shape[:2]) // _PICTURE_SIDE)
    return base64.b64encode(images.png(rgb[::step, ::step])).decode()


def mask_pictures(task: str, image: np.ndarray, exact: np.ndarray, int8: np.ndarray) -> dict[str, str]:
    """For a segmenter: the input, and the float and int8 masks, as PNGs in base 64."""
    if not (task == "segment" and takes_images(image.shape) and image.shape[1] <= 3):
        return {}
    shown = np.broadcast_to(image[0].transpose(1, 2, 0), (*image.shape[2:], 3)).astype(np.float32)
    pictures = {"input": (255 * (shown - shown.min()) / (np.ptp(shown) or 1)).astype(np.uint8)}
    for name, output in (("float", exact), ("int8", int8)):
        pictures[name] = images.coloured(images.stretched(predicted_mask(output), image.shape[2:]))
    return {name: _picture(rgb) for name, rgb in pictures.items()}
