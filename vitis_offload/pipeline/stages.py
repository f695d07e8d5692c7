"""The slow stages of a build, by way of the cache. Each is keyed by everything that it depends on.

The import is always done again: only tracing shows what a Python model's code does. Its result, the layer graphs and
the CPU part, then stands for the model, its weights and the options that shaped them.
"""

from __future__ import annotations

import dataclasses
import os
import platform
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import tvm

from vitis_offload.bundle.contents import checksum
from vitis_offload.cache.encoding import digest
from vitis_offload.cache.store import Store, size_limit
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.media.images import find_images
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.calibrate import calibration
from vitis_offload.pipeline.calibrate.calibration import Calibration
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.pipeline.writing.board_runtime import cache_folder
from vitis_offload.pipeline.writing.proof_folder import Fallback, fallback
from vitis_offload.xmodels.attach import standalone_xmodel

# Calibration sees these only through the layer graphs and the data, if at all. Any other option counts.
_NOT_CALIBRATION = (
    "target",
    "weights",
    "calib",
    "labels",
    "schedule",
    "compiler_command",
    "command",
    "cache",
    "accept_loss",
)
_MOST_FILES_READ = 2000  # the rest of a larger folder is known by its sizes and times


@cache
def _our_code() -> str:
    package = Path(__file__).parents[1]
    sources = {path.relative_to(package).as_posix(): checksum(path) for path in sorted(package.rglob("*.py"))}
    return digest([sources, [str(library.__version__) for library in (cv2, np, torch, tvm)]])


def _arithmetic() -> list[Any]:
    """Sums in float come out a little differently on another CPU, or with another number of threads."""
    threads = [torch.get_num_threads(), len(os.sched_getaffinity(0)), os.environ.get("OPENBLAS_NUM_THREADS")]
    return [platform.machine(), torch.backends.cpu.get_cpu_capability(), *threads]


def _data(path: Path) -> list[Any]:
    if not path.is_dir():  # tensors may come by way of a temporary file, so its name must not count
        return [path.suffix, checksum(path)]

    def identity(index: int, image: Path) -> Any:
        try:
            return checksum(image) if index < _MOST_FILES_READ else (image.stat().st_size, image.stat().st_ctime_ns)
        except OSError:
            return None

    return [(str(image), identity(index, image)) for index, image in enumerate(find_images(path))]


class Stages:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.options, self.progress = analysis, analysis.options, analysis.progress
        limit = size_limit() if self.options.cache else 0
        self._store = Store(cache_folder() / "builds", limit) if limit else None

    def _remembered(self, what: str, depends_on: Callable[[], Any], compute: Callable[[], Any]) -> tuple[Any, bool]:
        """The result, and whether it came from the cache."""
        if self._store is None:
            return compute(), False
        key = digest([what, _our_code(), depends_on()])
        if (result := self._store.get(key)) is not None:
            with self.progress.step(f"Taking {what} from the cache"):
                return result, True
        result = compute()
        if key == digest([what, _our_code(), depends_on()]):  # or else the data changed while it was being read
            self._store.put(key, result)
        return result, False

    def calibrate(self, model: HostModel, *arguments: Any) -> Calibration:
        """The arguments are those of `calibration.calibrate`. No target counts, so another DPU may reuse it."""
        analysis, data = self.analysis, self.options.calib

        compute = partial(calibration.calibrate, analysis, model, *arguments)
        if data is None:  # a trial build calibrates more quickly than its result can be stored
            return compute()

        def depends_on() -> list[Any]:
            given = [
                [x.graphs, checksum(x.path), x is model] if isinstance(x, HostModel) else x for x in (model, *arguments)
            ]
            options = {name: repr(value) for name, value in vars(self.options).items() if name not in _NOT_CALIBRATION}
            setting = [repr(analysis.preprocessing), analysis.model.stand_in_weights, _arithmetic()]
            return [given, options, setting, _data(Path(data))]

        result, reused = self._remembered("the calibration", depends_on, compute)
        for warning in result.warnings if reused else []:
            self.progress.warn(warning)
        return result

    def generate_code(self, name: str, graph: LayerGraph) -> tuple[bytes, Program, list[str]]:
        """The subgraph's xmodel, its program, and whose work each instruction is."""
        target, schedule = self.options.target, self.options.schedule

        def compute() -> tuple[bytes, Program, list[str]]:
            with self.progress.step(f"Generating code for {name}") as advance:
                xmodel, compiled = standalone_xmodel(name, graph, target, schedule, advance)
            return xmodel, compiled.program, compiled.instruction_layers

        inputs = [graph, Target(target.fingerprint), schedule]  # a board's name, clock and cores change no code
        (xmodel, program, owners), _ = self._remembered(f"the code for {name}", lambda: inputs, compute)
        return xmodel, dataclasses.replace(program, target=target), owners

    def fallback(self, graph: LayerGraph, program: Program, owners: list[str]) -> Fallback:
        def compute() -> Fallback:
            with self.progress.step(f"Making the serial program for {program.name}"):
                return fallback(graph, program, owners, self.options.schedule == "serial")

        inputs = [graph, Target(program.target.fingerprint), self.options.schedule]
        return self._remembered(f"the serial program for {program.name}", lambda: inputs, compute)[0]
