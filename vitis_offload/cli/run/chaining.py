"""--then: a second model on the boxes that a first one found."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vitis_offload import tasks
from vitis_offload.bundle.contents import Bundle
from vitis_offload.cli.console import Console
from vitis_offload.device_choice import open_device
from vitis_offload.errors import OffloadError
from vitis_offload.media.images import opencv
from vitis_offload.runtime.session import Session
from vitis_offload.tasks.raw.show import Show
from vitis_offload.tasks.regions import checked_margin, maps_the_frame, outlines
from vitis_offload.tasks.result import Result

_MAP_OPACITY = 0.6


def _listed(outputs: Any) -> Any:
    if isinstance(outputs, dict):
        return {name: _listed(part) for name, part in outputs.items()}
    return list(map(_listed, outputs)) if isinstance(outputs, (tuple, list)) else np.nan_to_num(outputs).tolist()


class Chain(Show):
    """Shows the first model's result with `then`: for each box the second's answer, or None."""

    def __init__(self, first: Session, arguments: Namespace, console: Console) -> None:
        super().__init__(first.task)
        if first.task.name != "detect":
            raise OffloadError(f"--then runs on a detector's boxes, and the first bundle's task is {first.task.name}.")
        self._margin = checked_margin(arguments.margin or 0)
        self._classes = first.task.options(classes=arguments.then_classes).classes
        bundle = Bundle(arguments.then)
        self._second = Session(bundle, open_device(bundle, arguments.device))
        self._second.check_takes_frames()
        for notice in filter(None, (bundle.notice, self._second.device.notice)):
            console.warn(notice)
        self._outer, self._inner = tasks.show_for(first.task), tasks.show_for(self._second.task)
        self._options = self._second.task.options()
        self.picture_key, self.picture_ending = self._outer.picture_key, self._outer.picture_ending
        self.bare_name_is_folder = self._outer.bare_name_is_folder
        self.counted = self._outer.counted

    def complete(self, result: Any) -> None:
        if result.given is None:
            raise OffloadError("--then cuts its regions from photos or frames, and tensors are neither.")
        start, second = time.perf_counter(), self._second
        result.then = [
            second.answer_in(result.given, points, self._margin, self._options)
            if self._classes is None or number in self._classes
            else None
            for points, number in zip(outlines(result), result.classes)
        ]
        if result.spent is not None:
            result.spent["second model"] = time.perf_counter() - start

    def _inner_facts(self, answer: Any) -> Mapping[str, object]:
        if facts := self._inner.facts(answer):
            return facts
        if self._inner.task.name == "raw":
            return {"outputs": _listed(answer)}
        return {"pixels": self._inner.counts(self._part(answer)[1])} if maps_the_frame(self._inner.task) else {}

    def facts(self, result: Any) -> Mapping[str, object]:
        inner = [None if answer is None else self._inner_facts(answer) for answer in result.then]
        return {**self._outer.facts(result), "then": inner}

    def lines(self, result: Any) -> Sequence[str]:
        lines = []
        for line, answer in zip(self._outer.lines(result), result.then or [None]):
            inner = [] if answer is None else self._inner.lines(answer)
            lines += [line, *(f"  {text}" for text in inner[: 1 if self._inner.task.name == "classify" else None])]
        return lines

    def counts(self, result: Any) -> Mapping[str, int]:
        return self._outer.counts(result)

    def _part(self, answer: Any) -> tuple[tuple[slice, ...], np.ndarray]:
        """Where an array's region lies in the frame, and what the array has there."""
        low, high = np.nan_to_num([answer.region.min(0), answer.region.max(0)]).clip(0, 1 << 20).astype(int)
        window = slice(low[1], high[1]), slice(low[0], high[0])
        return window, answer[window] if maps_the_frame(self._inner.task) else answer

    def _blend(self, answer: Any, frame: np.ndarray) -> None:
        cv2, (window, values) = opencv(), self._part(answer)
        if (under := frame[window]).size and values.size:
            over = cv2.resize(np.ascontiguousarray(self._inner.picture(values, under)), under.shape[1::-1])
            opacity = _MAP_OPACITY if maps_the_frame(self._inner.task) else 1
            np.copyto(under, cv2.addWeighted(under, 1 - opacity, over, opacity, 0), where=over.any(2, keepdims=True))

    def picture(self, result: Any, frame: np.ndarray) -> np.ndarray:
        frame, names = frame.copy(), list(result.names)
        for at, answer in enumerate(result.then):
            if isinstance(answer, Result) and answer.fields.keys() & {"boxes", "keypoints"}:
                frame = answer.draw(frame) if len(answer) else frame
            elif isinstance(answer, np.ndarray) and answer.ndim > 1 and self._inner.picture_key:
                self._blend(answer, frame)
            elif answer is not None and (caption := self._inner.caption(answer)):
                names[at] += f": {caption}"
        labelled = result[:]
        labelled.names = names
        return labelled.draw(frame)


def show_of(session: Session, arguments: Namespace, console: Console) -> Show:
    return Chain(session, arguments, console) if arguments.then else tasks.show_for(session.task)
