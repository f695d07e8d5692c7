"""What every build says about its own accuracy."""

from __future__ import annotations

import base64

import numpy as np

from vitis_offload import tasks
from vitis_offload.bundle.manifest import Manifest
from vitis_offload.bundle.reports import OutputError
from vitis_offload.media import images
from vitis_offload.scoring.metrics import Fidelity

BAD_DECIBELS, BAD_AGREEMENT = 12.0, 70.0
_BAD_DECIBELS_IF_AGREED, _GOOD_AGREEMENT = 8.0, 80.0  # noise on hopeless classes costs dB and changes no answer
_LEAST_DECISIONS = 8  # for the agreement to mean anything
_PICTURE_SIDE = 360


def compare(manifest: Manifest, expected: list[list[np.ndarray]], actual: list[list[np.ndarray]]) -> list[OutputError]:
    fidelity = Fidelity(manifest.outputs, tasks.score_for(tasks.task_of(manifest)).agreement)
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


def pictures(manifest: Manifest, given: np.ndarray, exact: list[np.ndarray], int8: list[np.ndarray]) -> dict[str, str]:
    """As PNGs in base 64."""
    compared = tasks.show_for(tasks.task_of(manifest)).comparison(given, exact, int8)
    return {name: _picture(rgb) for name, rgb in compared.items()}
