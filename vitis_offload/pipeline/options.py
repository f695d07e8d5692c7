"""The options of a build, checked before anything slow is imported."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.choices import BY_OPTION, HEADS, TASKS
from vitis_offload.data.anchors import read_anchors
from vitis_offload.data.samples import check_source
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError
from vitis_offload.media.declaring import changed
from vitis_offload.media.preprocess import Preprocessing

_OPTIONAL = {"task": TASKS, "head": HEADS}
_MOST_EXTRA_TIME = 100


def default_output(model: Any) -> Path:
    name = os.fspath(model) if isinstance(model, (str, os.PathLike)) else type(model).__name__
    stem = name.rpartition(":")[2] if ":" in name else Path(name).stem
    return Path("build", re.sub(r"[^\w.-]", "_", stem).lstrip(".") or "model")


def _numbers(samples: Any) -> np.ndarray:
    if hasattr(samples, "detach"):
        samples = (samples.float() if samples.is_floating_point() else samples).detach().cpu()
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if (array := np.asarray(samples)).dtype.kind in "fiub":
            return array
    raise OffloadError(
        f"`calib` must be a path, or a tensor or array of samples for each input, not a {type(samples).__name__}."
    )


@contextlib.contextmanager
def calibration_file(calib: Any) -> Iterator[str | os.PathLike[str] | None]:
    """A path as it is; arrays or tensors by way of a temporary file."""
    if calib is None or isinstance(calib, (str, os.PathLike)):
        yield calib
        return
    with tempfile.TemporaryDirectory() as folder:
        arrays = calib if isinstance(calib, (list, tuple)) else [calib]
        np.savez(Path(folder, "calib.npz"), *map(_numbers, arrays))
        yield Path(folder, "calib.npz")


@dataclass
class Options:
    target: Target
    weights: str | os.PathLike[str] | None = None
    calib: str | os.PathLike[str] | None = None
    allow: Sequence[str] = ()
    keep_on_cpu: Sequence[str] = ()
    effort: str = "full"
    schedule: str = "fast"
    compiler: str = "native"
    compiler_command: str | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)  # fields of Preprocessing, over the model's own
    task: str | None = None
    head: str | None = None
    labels: str | os.PathLike[str] | None = None
    scaled_ports: bool = False
    command: list[str] = field(default_factory=list)
    requantize: bool = False
    cache: bool = True
    attention: str = "auto"
    accept_loss: bool = False
    trust_code: bool = False
    transform_input: bool | None = None
    extra_time: float | None = None
    anchors: Any = None  # numbers, or a file of them

    def __post_init__(self) -> None:
        for name, choices in {**BY_OPTION, **_OPTIONAL}.items():
            value = getattr(self, name)
            if not (isinstance(value, str) and value in choices) and not (value is None and name in _OPTIONAL):
                raise OffloadError(f"Unknown {name} {value!r}. Use one of: {', '.join(choices)}.")
        if self.extra_time is not None and not 0 <= self.extra_time <= _MOST_EXTRA_TIME:
            raise OffloadError(f"--extra-time is a percentage from 0 to {_MOST_EXTRA_TIME}, not {self.extra_time:g}.")
        if self.head and self.task not in (None, "detect"):
            raise OffloadError(f"--head makes a detector, so it does not go with --task {self.task}.")
        if self.anchors is not None:
            if self.head != "yolov5":
                raise OffloadError("--anchors goes with --head yolov5.")
            read_anchors(self.anchors)
        if self.labels is not None and not Path(self.labels).is_file():
            raise OffloadError(f"There is no file of class names at {self.labels}.")
        self.allow, self.keep_on_cpu = (
            [value] if isinstance(value, str) else list(value) for value in (self.allow, self.keep_on_cpu)
        )
        if self.compiler_command and self.compiler != "vai_c_xir":
            raise OffloadError("--compiler-command needs --compiler vai_c_xir.")
        if self.scaled_ports and self.compiler != "native":
            raise OffloadError("--scaled-ports needs --compiler native.")
        if self.calib is not None:
            check_source(Path(self.calib))
        if self.weights not in (None, "random") and not Path(self.weights or "").is_file():
            raise OffloadError(f"There is no weights file at {self.weights}.")
        changed(Preprocessing(), self.preprocessing)

    @property
    def requantizing_flag(self) -> str | None:
        """What was asked for that a quantized model's own integers cannot give."""
        asked = {"--requantize": self.requantize, "--scaled-ports": self.scaled_ports, "--allow": self.allow}
        return next((flag for flag, value in asked.items() if value), None)
