"""`offload bench`. What was measured and what is estimated never share a key."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np

from vitis_offload import tasks
from vitis_offload.bundle.contents import REPORT, Bundle
from vitis_offload.bundle.reports import Benched, Measured
from vitis_offload.dpu import timing
from vitis_offload.media.frames import as_frame
from vitis_offload.media.images import opencv
from vitis_offload.media.preprocess import Preprocessing, takes_images
from vitis_offload.runtime import machine
from vitis_offload.runtime.devices import Device, ReplayDevice
from vitis_offload.runtime.session import Session
from vitis_offload.runtime.vm import Handler

_CONVERSION = re.compile(r"(fused)?(_?(quantize|dequantize|transpose|reshape)[\d_]*)+")
_DISTINCT_INPUTS = 4
_CAMERA = (1920, 1080)
_THROUGHPUT_SECONDS = 2.0
_LEAST_FRAMES = 8  # for each thread
_LATENCY_SECONDS, _MOST_REPEATS, _LEAST_REPEATS = 10.0, 50, 5


def _statistics(seconds: list[float]) -> dict[str, float]:
    ms = 1000 * np.array(seconds)
    percentiles = {f"p{rank}": float(np.percentile(ms, rank)) for rank in (50, 90, 99)}
    return {
        "mean": float(ms.mean()),
        "std": float(ms.std()),
        "min": float(ms.min()),
        **percentiles,
        "max": float(ms.max()),
    }


class _Stopwatch:
    """Adds up the time inside the subgraphs' handlers."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def wrap(self, handler: Handler) -> Handler:
        def timed(arrays: list[np.ndarray]) -> None:
            start = time.perf_counter()
            handler(arrays)
            self.seconds += time.perf_counter() - start

        return timed


def _conversion_share(session: Session, inputs: list[np.ndarray]) -> float:
    """Of the CPU's time. A conversion that TVM fused into an operator counts as that operator."""
    subgraphs = {spec.name for spec in session.bundle.manifest.subgraphs}
    profile = Session(session.bundle, ReplayDevice(session.bundle)).network.new_vm().profile(inputs, 3)
    kernels = {
        name: seconds for name, seconds in profile.items() if name not in subgraphs and not name.startswith("vm.")
    }
    return sum(seconds for name, seconds in kernels.items() if _CONVERSION.fullmatch(name)) / (
        sum(kernels.values()) or 1
    )


def _throughput(runs: Sequence[Callable[[Any], object]], frames: Sequence[Any]) -> tuple[float, int]:
    """Frames a second, and how many were timed, with a thread for each of `runs`."""
    barrier = threading.Barrier(len(runs))

    def work(run: Callable[[Any], object]) -> tuple[float, float, int]:
        try:
            for frame in frames:
                run(frame)
        finally:
            barrier.wait()
        start, count = time.perf_counter(), 0
        while count < _LEAST_FRAMES or time.perf_counter() - start < _THROUGHPUT_SECONDS:
            run(frames[count % len(frames)])
            count += 1
        return start, time.perf_counter(), count

    with ThreadPoolExecutor(len(runs)) as pool:
        starts, ends, counts = zip(*pool.map(work, runs))
    return sum(counts) / (max(ends) - min(starts)), sum(counts)


def _camera_frame(steps: Preprocessing, x: np.ndarray) -> np.ndarray:
    """The golden input as a 1080p frame, so that there are real objects to decode."""
    values = x[0].transpose(1, 2, 0) if x.shape[1] in (1, 3) else x[0]
    pixels = np.clip(255 * (values * steps.std + steps.mean), 0, 255).astype(np.uint8)
    return opencv().resize(as_frame(pixels if steps.bgr else pixels[:, :, ::-1]), _CAMERA)


def _stages(session: Session, frame: np.ndarray, repeat: int) -> dict[str, float]:
    """The median time of each step from a frame to its answer, in milliseconds."""
    moments: list[tuple[float, ...]] = []
    while len(moments) < 2 or (len(moments) <= repeat and moments[-1][-1] - moments[0][0] < _LATENCY_SECONDS):
        start = time.perf_counter()
        x, prepared = session.prepare(frame), time.perf_counter()
        outputs, inferred = session.infer(x), time.perf_counter()
        session.task.decode(outputs, frame)
        moments.append((start, prepared, inferred, time.perf_counter()))
    stages = 1000 * np.median(np.diff(moments[1:]), 0)
    return dict(zip(("preprocessing", "network", "decoding", "total"), map(float, (*stages, stages.sum()))))


def _cautious_cycles(bundle: Bundle) -> int:
    """From the report if it tells, since a board is slow to work them out."""
    target, reported = bundle.manifest.target, bundle.report().get("subgraphs", []) if bundle.has(REPORT) else []
    if reported and all("cautious_cycles" in subgraph for subgraph in reported):
        return sum(subgraph["cautious_cycles"] for subgraph in reported)
    programs = map(bundle.program, bundle.manifest.subgraphs)
    return sum(timing.timeline(program.instructions, target, target.cautious_ruler).cycles for program in programs)


def _estimate(device: Device) -> dict[str, float]:
    """Of the program that the device runs."""
    bundle, target = device.bundle, device.bundle.manifest.target
    cycles, cautious = device.cycles or (
        sum(subgraph.yardstick_cycles for subgraph in bundle.manifest.subgraphs),
        _cautious_cycles(bundle),
    )
    return {
        "estimated_dpu_ms": target.milliseconds(cycles),
        "yardstick_cycles": cycles,
        "cautious_dpu_ms": target.milliseconds(cautious),
        "cautious_cycles": cautious,
        "clock_mhz": target.clock_mhz,
    }


def bench(device: Device, number: int = 1, repeat: int | None = None, threads: int | None = None) -> Benched:
    """Without a DPU only the CPU part is timed: how long a simulation takes says nothing."""
    bundle, on_dpu = device.bundle, device.name == "dpu"
    manifest = bundle.manifest
    session, stopwatch = Session(bundle, device if on_dpu else ReplayDevice(bundle)), _Stopwatch()
    inputs, vm = bundle.golden("inputs", len(manifest.inputs)), session.network.new_vm(stopwatch.wrap)
    warm = min(vm.time(inputs, 1, 2))
    repeat = repeat or max(_LEAST_REPEATS, min(_MOST_REPEATS, int(_LATENCY_SECONDS / (warm * number))))
    stopwatch.seconds = 0.0
    latency = _statistics(vm.time(inputs, number, repeat))
    inside = min(latency["mean"], 1000 * stopwatch.seconds / (number * repeat + 1))
    cpu, share = latency["mean"] - inside, _conversion_share(session, inputs)
    split = {"cpu_operators": cpu * (1 - share), "conversions": cpu * share}
    measured: Measured = {"number": number, "repeat": repeat}
    threads = threads or int(getattr(device, "cores", 1))
    if on_dpu:
        runs = [vm.run] + [session.network.new_vm().run for _ in range(threads - 1)]
        frames = [[np.roll(x, shift, -1) if x.ndim else x for x in inputs] for shift in range(_DISTINCT_INPUTS)]
        fps, count = _throughput(runs, frames)
        measured |= {"latency_ms": latency, "split_ms": {"dpu": inside, **split}}
        measured |= {"fps": fps, "threads": threads, "frames": count}
    else:  # handing the recorded outputs over counts as a conversion
        measured |= {"cpu_part_ms": latency, "split_ms": {**split, "conversions": split["conversions"] + inside}}
    if len(inputs) == 1 and takes_images(inputs[0].shape) and machine.has_module("cv2"):
        frame, way = _camera_frame(manifest.preprocessing, inputs[0]), f"frame_to_{tasks.show_for(session.task).answer}"
        whole: dict[str, Any] = {f"{way}_ms": _stages(session, frame, repeat)}
        if on_dpu:
            whole[f"{way}_fps"] = _throughput([session.answer] * threads, [frame])[0]
        measured |= cast(Measured, whole)
    return {"measured": measured, "estimate": _estimate(device)}
