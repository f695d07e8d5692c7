#!/usr/bin/env python
"""The time and peak memory of a full-effort build, on 64 photos and on 640, for docs/internals/quantizer.md."""

from __future__ import annotations

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

from accuracy import DATA, measured_build

from vitis_offload.media.images import find_images

# Stand-in weights skip the slow steps, and the same weights from a file do not. A child process saves them, because a
# build's peak memory counts what its parent held.
_SAVE_STAND_INS = """
import sys, torch
from vitis_offload.frontend import examples
from vitis_offload.frontend.sources import weights, zoo
torch.manual_seed(0)
module = zoo.find(sys.argv[1]).create(False).eval()
weights.fit_stand_ins(module, examples.example_inputs([(1, 3, 224, 224)]))
torch.save(module.state_dict(), sys.argv[2])
"""


def photos(count: int, folder: Path) -> Path:
    """The calibration photos, then those for scoring, and round again."""
    folder.mkdir()
    found = [path for part in ("calib", "val") for path in find_images(DATA / "imagenet" / part)]
    if not found:
        raise SystemExit(f"There are no photos in {DATA / 'imagenet'}. Set OFFLOAD_TEST_DATA.")
    for index, path in zip(range(count), itertools.cycle(found)):
        (folder / f"{index:04}.jpg").symlink_to(path.resolve())
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="deeplabv3", help="a torchvision name, or timm:NAME")
    parser.add_argument("--photos", type=int, nargs="+", default=[64, 640])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = [arguments.model]
        if not arguments.model.startswith("timm:"):
            subprocess.check_call([sys.executable, "-c", _SAVE_STAND_INS, arguments.model, f"{scratch}/weights.pt"])
            model += ["--weights", f"{scratch}/weights.pt"]
        print("| model | photos | build |\n|---|--:|--:|")
        for count in arguments.photos:
            calib = photos(count, Path(scratch, str(count)))
            seconds, gigabytes = measured_build([*model, "--calib", str(calib), "-o", f"{scratch}/bundle"])
            print(f"| {arguments.model} | {count} | {seconds:.0f} s, {gigabytes:.1f} GB |", flush=True)
