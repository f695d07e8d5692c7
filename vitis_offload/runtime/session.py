"""A bundle joined to a device: a callable from NumPy arrays to the model's outputs."""

from __future__ import annotations

import os
import platform
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vitis_offload.bundle.contents import RUNTIME_FOLDER, Bundle
from vitis_offload.bundle.manifest import nested
from vitis_offload.data.samples import conformed, saturation_warnings
from vitis_offload.errors import OffloadError, first_line
from vitis_offload.media.frames import as_frame
from vitis_offload.media.preprocess import image_size
from vitis_offload.runtime import machine, tasks, vm
from vitis_offload.runtime.detection.detector import Detector
from vitis_offload.runtime.detection.suppression import Selection
from vitis_offload.runtime.devices import Device


def open_library(bundle: Bundle, name: str | None = None) -> Any:
    if bundle.manifest.kind != "model":
        raise OffloadError(f"{bundle.folder} is a self-test, not a model. Run: offload selftest")
    name = name or f"cpu/{platform.machine()}.so"
    if name not in bundle.manifest.files or (
        bundle.manifest.needs_avx2 and not machine.is_arm() and not machine.has_avx2()
    ):
        raise OffloadError(
            f"{bundle.folder} was built on another kind of computer, and has no code for this one. Build it here."
        )
    vm.start_runtime(bundle.folder / RUNTIME_FOLDER)
    return vm.load_library(bundle.file(name))


def _as_array(value: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise OffloadError(f"Input {name!r} is not an array of numbers ({first_line(error)}).") from None


class Session:
    """Call it with the model's inputs, by position or by name. Each thread gets a VM and DPU runners of its own."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        self.bundle, self.device = bundle, device
        self.inputs, self.outputs = bundle.manifest.inputs, bundle.manifest.outputs
        self._library = open_library(bundle)
        self._local = threading.local()
        self.task = tasks.task_of(bundle.manifest)
        self.detector = Detector(self) if bundle.manifest.detection else None

    def library(self, name: str) -> Any:
        return open_library(self.bundle, name)

    def handlers(self) -> dict[str, vm.Handler]:
        return {spec.name: self.device.open(spec) for spec in self.bundle.manifest.subgraphs}

    def new_vm(self, wrap: Callable[[vm.Handler], vm.Handler] = lambda handler: handler) -> vm.Vm:
        return vm.Vm(self._library, {name: wrap(handler) for name, handler in self.handlers().items()})

    def run_flat(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        if not hasattr(self._local, "vm"):
            self._local.vm = self.new_vm()
        return self._local.vm.run(inputs)

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        names = [spec.name for spec in self.inputs]
        if len(inputs) > len(names) or set(named) != set(names[len(inputs) :]):
            raise OffloadError(f"The model takes {len(names)} inputs: {', '.join(names)}.")
        values = [*inputs, *(named[name] for name in names[len(inputs) :])]
        arrays = [conformed(_as_array(value, spec.name), spec) for value, spec in zip(values, self.inputs)]
        for message in saturation_warnings(arrays, self.inputs):
            warnings.warn(message, stacklevel=2)
        return nested(self.bundle.manifest.structure, self.run_flat(arrays))

    def preprocess(self, image: str | os.PathLike[str] | np.ndarray) -> np.ndarray:
        """An image file, or an 8-bit RGB array of [row, column, channel], as the model's first input."""
        if isinstance(image, np.ndarray) and image.shape[2:] != (3,):
            raise OffloadError(f"An image must be uint8 of shape (rows, columns, 3), not {image.dtype} {image.shape}.")
        pixels = as_frame(image) if isinstance(image, np.ndarray) else as_frame(image)[:, :, ::-1]
        self._warn_of_a_guess()
        return self.bundle.manifest.preprocessing.apply(pixels, self.inputs[0].shape)

    def predict(self, image: str | os.PathLike[str] | np.ndarray, conf: float = 0.25, iou: float = 0.45) -> Any:
        """The result of the bundle's task for an image file, or for an 8-bit BGR frame as OpenCV gives it.

        A detector gives `boxes`, `scores`, `classes`, `names` and `draw()`; `conf` and `iou` are for it alone. A
        classifier gives `classes`, `scores` and `names`, a segmenter each pixel's class, and an image model its image.
        """
        frame, selection = as_frame(image), Selection(conf, iou).checked()
        self._warn_of_a_guess()
        if self.detector:
            return self.detector(frame, selection)
        if len(self.inputs) > 1:
            raise OffloadError(f"The model takes {len(self.inputs)} inputs, so an image will not do. Call it instead.")
        steps, spec = self.bundle.manifest.preprocessing, self.inputs[0]
        x = steps.normalised(steps.resized(frame, image_size(spec.shape))[:, :, ::-1], spec.shape)
        return self.task.result(self.run_flat([conformed(x, spec)]), frame.shape[:2])

    def _warn_of_a_guess(self) -> None:
        if self.bundle.manifest.preprocessing_notice:
            warnings.warn(self.bundle.manifest.preprocessing_notice, stacklevel=3)
