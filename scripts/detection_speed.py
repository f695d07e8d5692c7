#!/usr/bin/env python3
"""The CPU's work for a 1080p frame through a detector bundle, on one thread: `predict`, and two plain routes.

The DPU's answer is recorded once and replayed, so it costs nothing. docs/internals/timing.md has the results.
"""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import replace

os.environ["TVM_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cv2
import numpy as np

import vitis_offload
from vitis_offload.bundle.manifest import SubgraphSpec
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.session import Session
from vitis_offload.runtime.vm import Handler

ROUNDS = 50


class Remembering(Device):
    """Asks the real device once for each subgraph, and then repeats its answer."""

    def __init__(self, real: Device) -> None:
        super().__init__(real.bundle)
        self.real = real
        self.answers: dict[str, list[np.ndarray]] = {}

    def open(self, subgraph: SubgraphSpec) -> Handler:
        def run(arrays: list[np.ndarray]) -> None:
            outputs = arrays[len(subgraph.inputs) :]
            if subgraph.name not in self.answers:
                self.real.open(subgraph)(arrays)
                self.answers[subgraph.name] = [y.copy() for y in outputs]
            for y, answer in zip(outputs, self.answers[subgraph.name]):
                y[...] = answer

        return run


def milliseconds(route: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        route()
        times.append(time.process_time() - start)
    return 1000 * float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("photo", help="it is stretched to 1920x1080")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    device = vitis_offload.load(arguments.bundle).device
    model, frame = Session(device.bundle, Remembering(device)), cv2.resize(cv2.imread(arguments.photo), (1920, 1080))
    steps, shape = device.bundle.manifest.preprocessing, model.inputs[0].shape

    def plain(interpolation: str) -> object:
        pixels = replace(steps, interpolation=interpolation).resized(frame, shape[2:])[:, :, :: 1 if steps.bgr else -1]
        x = (pixels.astype(np.float32) / 255 - np.float32(steps.mean)) / np.float32(steps.std)
        return model.task.decode(model.run_flat([x.transpose(2, 0, 1)[None]]), frame)

    print(f"{len(model.predict(frame))} boxes")
    fast = milliseconds(lambda: model.predict(frame))
    print(f"predict: {fast:.2f} ms")
    for name, interpolation in (("OpenCV's resize", "opencv"), ("Pillow's resize", "bilinear")):
        slow = milliseconds(lambda: plain(interpolation))  # noqa: B023
        print(f"plain, with {name}: {slow:.2f} ms, of which predict takes {fast / slow:.0%}")


if __name__ == "__main__":
    main()
