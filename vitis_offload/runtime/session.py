"""A bundle joined to a device. Every answer, whoever asks for it, comes by three steps: prepare, infer and decode."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from vitis_offload import tasks
from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.manifest import nested
from vitis_offload.bundle.tensors import check_in_range, conformed
from vitis_offload.errors import OffloadError, first_line
from vitis_offload.media.frames import AnyFrame, JpegFrame, as_frame, copied, frame_in
from vitis_offload.media.preprocess import image_size
from vitis_offload.runtime import vm
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.input_table import InputTable
from vitis_offload.runtime.network import Network
from vitis_offload.tasks.result import Result


def _as_array(value: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise OffloadError(f"Input {name!r} is not an array of numbers ({first_line(error)}).") from None


def _with_its_own_frame(result: Any, image: object) -> Any:
    """It may be drawn after the caller's buffer has been given the next frame."""
    if isinstance(image, np.ndarray) and isinstance(result, Result) and result.frame is not None:
        result.frame = copied(result.frame)
    return result


class Session:
    """Call it with the model's inputs, by position or by name. Threads may share it."""

    def __init__(self, bundle: Bundle, device: Device, float_library: str | None = None) -> None:
        self.bundle, self.device, manifest = bundle, device, bundle.manifest
        if manifest.kind != "model":
            raise OffloadError(f"{bundle.folder} is a self-test, not a model. Run: offload selftest")
        self.inputs, self.outputs, self.task = manifest.inputs, manifest.outputs, tasks.task_of(manifest)
        self._to_int8 = self.task.reads_int8 and not float_library
        self.network = Network(bundle, self.handlers, self._to_int8, float_library)
        self._frame_gives = "" if float_library else manifest.frame_gives
        table = manifest.input_table if self._to_int8 or self._frame_gives else None
        self._table = InputTable(table, manifest.preprocessing, image_size(self.inputs[0].shape)) if table else None
        self._trackers: dict[Hashable, Any] = {}
        self._tracking = threading.Lock()

    def handlers(self) -> dict[str, vm.Handler]:
        return {spec.name: self.device.open(spec) for spec in self.bundle.manifest.subgraphs}

    def run_flat(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.network.run(inputs)

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        names = [spec.name for spec in self.inputs]
        if len(inputs) > len(names) or set(named) != set(names[len(inputs) :]):
            raise OffloadError(f"The model takes {len(names)} inputs: {', '.join(names)}.")
        values = [*inputs, *(named[name] for name in names[len(inputs) :])]
        arrays = [conformed(_as_array(value, spec.name), spec) for value, spec in zip(values, self.inputs)]
        if not self.bundle.manifest.timing_only:  # whose ranges are made up
            check_in_range(arrays, self.inputs)
        return nested(self.bundle.manifest.structure, self.run_flat(arrays))

    def preprocess(self, image: str | os.PathLike[str] | np.ndarray, order: str | None = None) -> np.ndarray:
        """An image file, or an 8-bit array whose `order` is "rgb" or "bgr", as the model's first input."""
        self.bundle.manifest.check_takes_photos()
        frame, named = as_frame(image), order.lower() if isinstance(order, str) else order
        if named not in ("rgb", "bgr") and (order is not None or isinstance(image, np.ndarray)):
            raise OffloadError(
                'Name the order of the array\'s channels: order="bgr" from OpenCV, or "rgb" from Pillow.'
            )
        is_rgb = named == "rgb" and isinstance(image, np.ndarray)
        return self.bundle.manifest.preprocessing.apply(frame if is_rgb else frame[:, :, ::-1], self.inputs[0].shape)

    def _decoded(self, frame: JpegFrame) -> np.ndarray:
        """As small as it can be, with no fewer pixels than the input takes of it, and with the same place there."""
        steps, size, whole = self.bundle.manifest.preprocessing, image_size(self.inputs[0].shape), frame.shape[:2]
        geometry = steps.geometry(whole, size)
        for reduction in (8, 4, 2):
            small = tuple(side // reduction for side in whole)
            is_enough = all(not old % reduction and old >= reduction * new for old, (new, _) in zip(whole, geometry))
            if is_enough and steps.geometry(small, size) == geometry:
                return frame.decoded(reduction)
        return frame.decoded()

    def prepare(self, frame: AnyFrame) -> np.ndarray:
        """What it returns may be overwritten by the same thread's next frame."""
        frame = self._decoded(frame) if isinstance(frame, JpegFrame) else frame
        if self._table:
            return self._table.applied(frame)
        if len(self.inputs) > 1:
            raise OffloadError(f"The model takes {len(self.inputs)} inputs, so an image will not do. Call it instead.")
        steps, spec = self.bundle.manifest.preprocessing, self.inputs[0]
        return conformed(steps.normalised(steps.resized(frame, image_size(spec.shape))[:, :, ::-1], spec.shape), spec)

    def infer(self, prepared: np.ndarray) -> list[np.ndarray]:
        """As much of the model as the task needs run."""
        if self._frame_gives:
            return self.network.run_frame(prepared)
        return self.network.to_int8(prepared) if self._to_int8 else self.task.of_one_frame(self.run_flat([prepared]))

    def answer(self, frame: AnyFrame, options: Any = None) -> Any:
        return self.task.decode(self.infer(self.prepare(frame)), frame, options)

    def answer_and_outputs(self, given: np.ndarray | list[np.ndarray], options: Any) -> tuple[Any, list[np.ndarray]]:
        """For a frame, or for the model's own inputs. The outputs are its own too, for a report to tell of."""
        if isinstance(given, list):
            check_in_range(given, self.inputs)
            outputs = self.run_flat(given)
            return self.task.decode(outputs, None, options), outputs
        if self._frame_gives == "classes":
            ports: list[np.ndarray] = []
            classes = self.network.run_frame(self.prepare(given), ports)
            return self.task.decode(classes, given, options), self.network.from_int8(ports)
        outputs = self.infer(self.prepare(given))
        return self.task.decode(outputs, given, options), self.network.from_int8(outputs) if self._to_int8 else outputs

    def predict(
        self,
        image: str | os.PathLike[str] | np.ndarray,
        conf: float | None = None,
        iou: float | None = None,
        *,
        classes: Sequence[int | str] | None = None,
        max_det: int | None = None,
        agnostic: bool | None = None,
        order: str = "bgr",
    ) -> Any:
        """The result of the bundle's task for an image file, or for an 8-bit BGR frame as OpenCV gives it.

        `order` may also be "rgb", "nv12" or "yuyv".
        A detector gives `boxes`, `scores`, `classes`, `names` and `draw()`, and perhaps `masks`, `keypoints`, or
        `corners` and `angles`. The options are for it alone, and its bundle has their defaults. A classifier gives
        `classes`, `scores` and `names`, a segmenter each pixel's class, and an image model its image.
        """
        self.bundle.manifest.check_gives_answers()
        self.bundle.manifest.check_takes_photos()
        options = self.task.options(conf=conf, iou=iou, classes=classes, max_det=max_det, agnostic=agnostic)
        return _with_its_own_frame(self.answer(frame_in(image, order), options), image)

    def track(
        self,
        image: str | os.PathLike[str] | np.ndarray,
        conf: float | None = None,
        iou: float | None = None,
        *,
        classes: Sequence[int | str] | None = None,
        max_det: int | None = None,
        agnostic: bool | None = None,
        order: str = "bgr",
        stream: Hashable = None,
    ) -> Any:
        """As `predict`, for a stream's next frame: the objects that are being followed, with their `ids`.

        With several cameras, give each a `stream` of its own, such as its name.
        """
        self.bundle.manifest.check_gives_answers()
        self.bundle.manifest.check_takes_photos()
        tracker = self._trackers.get(stream) or self._trackers.setdefault(stream, self.task.tracker())
        options = self.task.options(conf=conf, iou=iou, classes=classes, max_det=max_det, agnostic=agnostic)
        found = self.answer(frame_in(image, order), self.task.options_to_track(options))
        with self._tracking:
            found = self.task.followed(found, tracker, options)
        return _with_its_own_frame(found, image)

    def forget_tracks(self, stream: Hashable = None) -> None:
        """For a new video: those of every stream, or of the one that is named."""
        if stream is None:
            self._trackers.clear()
        self._trackers.pop(stream, None)
