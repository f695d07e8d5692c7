"""A bundle joined to a device. Every answer, whoever asks for it, comes by three steps: prepare, infer and decode."""

from __future__ import annotations

import numbers
import os
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Union

import numpy as np

from vitis_offload import tasks
from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.manifest import nested
from vitis_offload.bundle.tensors import check_in_range, conformed
from vitis_offload.errors import OffloadError, first_line
from vitis_offload.media.capture import Mode
from vitis_offload.media.frames import AnyFrame, JpegFrame, as_frame, copied, frame_in
from vitis_offload.media.live import RETRY_SECONDS
from vitis_offload.media.preprocess import image_size
from vitis_offload.runtime import vm
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.frame_range import FrameRange
from vitis_offload.runtime.input_table import InputTable
from vitis_offload.runtime.network import Network
from vitis_offload.runtime.sources import open_source
from vitis_offload.runtime.stream import MOST_THREADS, Settings, Stream, usual_threads
from vitis_offload.tasks.framed import framed
from vitis_offload.tasks.regions import checked_margin, nothing, outlines, placed
from vitis_offload.vision.regions import Region

Image = Union[str, "os.PathLike[str]", np.ndarray]


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def _view(task: Any, answer: Any, frame: np.ndarray | None) -> np.ndarray:
    return tasks.show_for(task).view(answer, frame)


def _as_array(value: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise OffloadError(f"Input {name!r} is not an array of numbers ({first_line(error)}).") from None


class Session:
    """Call it with the model's inputs, by position or by name. Threads may share it."""

    def __init__(self, bundle: Bundle, device: Device, float_library: str | None = None) -> None:
        self.bundle, self.device, manifest = bundle, device, bundle.manifest
        if manifest.kind != "model":
            raise OffloadError(f"{bundle.folder} is a self-test, not a model. Run: offload selftest")
        self.inputs, self.outputs, self.task = manifest.inputs, manifest.outputs, tasks.task_of(manifest)
        self._to_int8 = self.task.reads_int8 and not float_library
        self.network = Network(bundle, self.handlers, self._to_int8, float_library)
        self._frame_gives = "" if float_library or manifest.frame_gives == "ports" else manifest.frame_gives
        table = manifest.input_table if self._to_int8 or self._frame_gives else None
        self._table = InputTable(table, manifest.preprocessing, image_size(self.inputs[0].shape)) if table else None
        self._range = FrameRange(manifest)
        self._trackers: dict[Hashable, Any] = {}
        self._tracking, self._painter = threading.Lock(), partial(_view, self.task)
        self._pool = ThreadPoolExecutor(threads) if (threads := usual_threads(device)) > 1 else None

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
        if not self._table:
            return self._in_float(frame)
        levels = self._table.applied(frame)
        if self._range.seems_left(levels):
            self._in_float(frame)  # for its check
        return levels

    def _in_float(self, frame: AnyFrame) -> np.ndarray:
        if len(self.inputs) > 1:
            raise OffloadError(f"The model takes {len(self.inputs)} inputs, so an image will not do. Call it instead.")
        steps, spec = self.bundle.manifest.preprocessing, self.inputs[0]
        x = conformed(steps.normalised(steps.resized(frame, image_size(spec.shape))[:, :, ::-1], spec.shape), spec)
        self._range.check(x)
        return x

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

    def check_takes_frames(self) -> None:
        self.bundle.manifest.check_gives_answers()
        self.bundle.manifest.check_takes_photos()

    def _drawable(self, answer: Any) -> Any:
        answer = framed(answer)
        answer.painter = self._painter
        return answer

    def timed_answer(self, given: AnyFrame | list[np.ndarray], options: Any, spent: dict[str, float]) -> Any:
        """For a stream: it keeps its frame, and `spent` gets the seconds of each step."""
        if isinstance(given, list):
            return self._drawable(self.answer_and_outputs(given, options)[0])
        self.bundle.manifest.check_takes_photos()
        start = time.perf_counter()
        prepared, ready = self.prepare(given), time.perf_counter()
        outputs, run = self.infer(prepared), time.perf_counter()
        answer = self._drawable(self.task.decode(outputs, given, options))
        answer.given = given
        spent.update({"preparing": ready - start, "network": run - ready, "reading outputs": time.perf_counter() - run})
        return answer

    def answer_in(self, frame: AnyFrame, points: np.ndarray, margin: float, options: Any) -> Any:
        """For the region of the frame that those points outline."""
        region = Region(points, margin, frame.shape, image_size(self.inputs[0].shape))
        if region.is_empty:
            answer = self._drawable(nothing(region, self.task, options))
        else:
            answer = self._drawable(placed(self.answer(region.cut(frame), options), region, self.task))
        answer.given, answer.region = frame, np.full((4, 2), np.nan) if region.is_empty else region.corners()
        return answer

    def _each(self, work: Callable[[Any], Any], items: Any) -> list[Any]:
        """On all the DPU's cores. The threads last, since each has runners that are slow to make."""
        return list((self._pool.map if self._pool else map)(work, items))

    def _for_the_caller(self, answer: Any, frame: AnyFrame, image: object) -> Any:
        """A buffer may hold the next frame by the time that the result is drawn, so what draws on it has a copy."""
        if self.task.name == "raw":
            return answer
        answer = self._drawable(answer)
        if not isinstance(image, np.ndarray):
            answer.given = frame
        elif answer.given is not None:
            answer.given = copied(frame)
        return answer

    def predict(
        self,
        image: Image | Sequence[Image],
        conf: float | None = None,
        iou: float | None = None,
        *,
        classes: Sequence[int | str] | None = None,
        max_det: int | None = None,
        agnostic: bool | None = None,
        order: str = "bgr",
        regions: Any = None,
        margin: float = 0,
    ) -> Any:
        """The result of the bundle's task for an image file, or for an 8-bit BGR frame as OpenCV gives it.

        `order` may also be "rgb", "nv12" or "yuyv".
        A detector gives `boxes`, `scores`, `classes`, `names` and `draw()`, and perhaps `masks`, `keypoints`, or
        `corners` and `angles`. The options are for it alone, and its bundle has their defaults. A classifier gives
        `classes`, `scores` and `names`, a segmenter each pixel's class, and an image model its image.

        A list of images gives a list of results. So do `regions`: a detector's result, or rows of x0, y0, x1, y1, or
        of four corners, or of a face's five points. Each is grown by `margin` of its size on every side, and its
        result is in the frame's pixels.
        """
        self.check_takes_frames()
        options = self.task.options(conf=conf, iou=iou, classes=classes, max_det=max_det, agnostic=agnostic)

        def whole(one: object) -> Any:
            frame = frame_in(one, order)
            return self._for_the_caller(self.answer(frame, options), frame, one)

        if regions is None:
            if checked_margin(margin):
                raise OffloadError("A margin is for regions, and none were given.")
            return self._each(whole, image) if isinstance(image, (list, tuple)) else whole(image)
        if isinstance(image, (list, tuple)):
            raise OffloadError("Regions are of one frame, and not of a list.")
        frame, points, margin = frame_in(image, order), outlines(regions), checked_margin(margin)
        # The frame of a result is its own copy already.
        is_kept = not isinstance(image, np.ndarray) or image is getattr(regions, "given", None) or not len(points)
        frame = frame if is_kept else copied(frame)
        return self._each(lambda outline: self.answer_in(frame, outline, margin, options), points)

    def stream(
        self,
        source: Any,
        conf: float | None = None,
        iou: float | None = None,
        *,
        classes: Sequence[int | str] | None = None,
        max_det: int | None = None,
        agnostic: bool | None = None,
        order: str = "bgr",
        track: bool = False,
        threads: int | None = None,
        size: tuple[int, int] | None = None,
        fps: float | None = None,
        format: str | None = None,
        reconnect: float = RETRY_SECONDS,
    ) -> Stream:
        """What `predict` gives, or with `track` what `track` gives, for each frame in order, from several threads.

        `source` is a camera's number, a video, an address, a pipeline, a folder, or an iterable of frames or paths.
        Each result has its `frame`, its `index`, and its `time` in seconds. A camera can be asked for a `size`, an
        `fps` and a `format`. A lost one is tried again for `reconnect` seconds, and is then an error.
        """
        self.bundle.manifest.check_gives_answers()
        options = self.task.options(conf=conf, iou=iou, classes=classes, max_det=max_det, agnostic=agnostic)
        if threads is not None and not (isinstance(threads, numbers.Integral) and 0 < threads <= MOST_THREADS):
            raise OffloadError(f"`threads` is a whole number from 1 to {MOST_THREADS}, not {threads!r:.40}.")
        if not (isinstance(reconnect, numbers.Real) and reconnect >= 0):
            raise OffloadError(f"`reconnect` is a number of seconds, or math.inf, not {reconnect!r:.40}.")
        opened = open_source(source, order, Mode(size, fps, format).checked(), reconnect, self.bundle.manifest, _warn)
        settings = Settings(threads or usual_threads(self.device, opened), options, _warn, track)
        return Stream(self.task, self.timed_answer, opened, settings)

    def track(
        self,
        image: Image,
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
        self.check_takes_frames()
        tracker = self._trackers.get(stream) or self._trackers.setdefault(stream, self.task.tracker())
        options = self.task.options(conf=conf, iou=iou, classes=classes, max_det=max_det, agnostic=agnostic)
        frame = frame_in(image, order)
        found = self.answer(frame, self.task.options_to_track(options))
        with self._tracking:
            found = self.task.followed(found, tracker, options)
        return self._for_the_caller(found, frame, image)

    def forget_tracks(self, stream: Hashable = None) -> None:
        """For a new video: those of every stream, or of the one that is named."""
        if stream is None:
            self._trackers.clear()
        self._trackers.pop(stream, None)
