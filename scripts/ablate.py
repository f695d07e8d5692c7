#!/usr/bin/env python
"""What each of the quantizer's passes gives: a trained model's match and SQNR with one left out at a time.

It judges on photos that calibrate and score nothing of that model, so that no choice made from it flatters the record.
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from accuracy import DATA, MODELS, calibration_sets

from vitis_offload import cli
from vitis_offload.data.samples import Samples
from vitis_offload.pipeline.build import _Build
from vitis_offload.pipeline.calibrate import calibration
from vitis_offload.pipeline.checks.accuracy import compare
from vitis_offload.quantize import passes
from vitis_offload.quantize.fitting import ranges, refit, rows
from vitis_offload.quantize.measuring.activations import int8_outputs
from vitis_offload.quantize.widening import Widenings

_MOST_PHOTOS = 128
_LISTS = ("BEFORE_RANGES", "AFTER_RANGES")
_generator = np.random.default_rng
# What is only a part of a pass. "luck" leaves nothing out, and draws other random numbers.
PARTS = {
    "nothing": [],
    "luck": [patch.object(np.random, "default_rng", lambda seed: _generator(seed + 7))],
    "views": [patch.object(calibration, "_VIEW_MULTIPLICATIONS", 1)],
    "loose_concats": [patch.object(passes, "loose_concats", lambda _: frozenset())],
    "close_scores": [patch.object(ranges, "Scores", ranges.Histogram)],
    "twins": [patch.object(Widenings, "of_twins", lambda *_: iter(()))],
    "ramps": [patch.object(Widenings, "of_ramps", lambda *_: iter(()))],
    "stakes": [patch.object(rows, "_LEAST_STAKE", 1e9)],
    "level_scores": [patch.object(refit, "_with_level_scores", lambda conv, *_: conv)],
}
PARTS |= {
    step.__name__: [patch.object(passes, name, [other for other in getattr(passes, name) if other is not step])]
    for name in _LISTS
    for step in getattr(passes, name)
}


class Measured(BaseException):
    """Ends the build, whose machine code is of no interest here."""


def other_photos(data: str) -> list[Path]:
    folders = ("imagenet/calib", "imagenet/val") if data == "coco" else ("coco/calib", "coco/images/val")
    return [photo for folder in folders for photo in sorted((DATA / folder).rglob("*.*"))][:_MOST_PHOTOS]


def copied(photos: list[Path], folder: Path) -> Path:
    folder.mkdir()
    for photo in photos:
        shutil.copy(photo, folder)
    return folder


def ablate(name: str, parts: list[str], scratch: Path, table: Path) -> None:
    data, flags = MODELS[name]

    def instead_of_calibrating(build: _Build, model, specs, aim, exact) -> None:
        stages, manifest = build.stages, build.manifest
        photos = Samples(copied(other_photos(data), scratch / "judges"), specs, stages.analysis.preprocessing)
        judges, judge = list(map(photos.inputs, photos.read(range(photos.count)))), partial(compare, manifest)
        expected = list(map(exact.bound(), judges))
        for part in parts:
            with ExitStack() as patches:
                for change in PARTS[part]:
                    patches.enter_context(change)
                found = calibration.calibrate(stages.analysis, model, specs, aim, exact).subgraphs
            run = model.bound({key: partial(int8_outputs, result.graph) for key, result in found.items()})
            error, spent = judge(expected, list(map(run, judges)))[0], [x.spent for x in found.values() if x.spent]
            figures = f"{error['match']:.2f} | {error['sqnr_db']:.2f} | {sum(x['extra_time'] for x in spent):.1f}"
            with table.open("a") as file:
                print(f"| {name} | {part} | {figures} |", file=file)
        raise Measured

    def calibrated(build: _Build, exact, allowed, as_ever=_Build.calibrated) -> None:
        with patch.object(build.stages, "calibrate", partial(instead_of_calibrating, build)):
            as_ever(build, exact, allowed)

    calib = copied(calibration_sets(data)[0], scratch / "calib")
    with patch.object(_Build, "calibrated", calibrated), suppress(Measured):
        raise SystemExit(cli.main(["build", *flags, "--calib", str(calib), "-o", str(scratch / "bundle")]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=list(MODELS))
    parser.add_argument("table", type=Path, help="gets a row for each: model, part, match, dB, and time spent in %%")
    parser.add_argument("--without", nargs="+", choices=list(PARTS), default=list(PARTS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        ablate(arguments.model, arguments.without, Path(temporary), arguments.table)
