"""What a build does for `--task text`: the characters, the blank, and a way from int8 straight to the text."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from vitis_offload.bundle.manifest import Manifest, MappedPort, port_map
from vitis_offload.bundle.readings import Text
from vitis_offload.data.texts import characters_in, read_characters
from vitis_offload.errors import OffloadError
from vitis_offload.media.preprocess import PRESETS, Preprocessing
from vitis_offload.partitioning.partitioner import Partition
from vitis_offload.pipeline import int8_route
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.pipeline.purpose import Purpose
from vitis_offload.report.estimates import Route
from vitis_offload.tasks.text.predict import Task

_METADATA_KEY = "character"  # of PaddleOCR's readers, as RapidOCR ships them
_PADDLE = Preprocessing(*PRESETS["minus1to1"], interpolation="opencv", bgr=True, letterbox="top-left", padding=128)
_ROUNDING = 1e-3


def _shares(steps: np.ndarray, are_probabilities: bool = False) -> np.ndarray:
    return steps if are_probabilities else np.exp(steps - np.logaddexp.reduce(steps, 1, keepdims=True))


class ReadingText(Purpose):
    def own_preprocessing(self) -> Preprocessing | None:
        return _PADDLE if _METADATA_KEY in self.model.metadata else self.model.preprocessing

    def class_names(self) -> list[str]:
        """As many as the model has classes. One that was not listed is the blank, and a second is a space."""
        labels, shape = self.options.labels, self.model.example_outputs[0].shape
        if len(sizes := [size for size in shape if size > 1]) != 2:
            raise OffloadError(f"The task text needs {Task.needs}, and the first output is {shape}.")
        listed = read_characters(Path(labels)) if labels else characters_in(self.model.metadata.get(_METADATA_KEY, ""))
        if not listed:
            raise OffloadError(f"{self.model.name} does not list its characters. Give --labels, with one on each line.")
        axis = next((axis for axis in (1, 0) if 0 <= sizes[axis] - len(listed) <= 2), None)
        if axis is None:
            raise OffloadError(
                f"{labels or 'The model'} lists {len(listed)} characters, and the first output is {shape}. "
                "List one for each class; the blank, and a last space, may be left out."
            )
        self._classes_first, self._unlisted = not axis, sizes[axis] - len(listed)
        return [""] * (self._unlisted > 0) + listed + [" "] * (self._unlisted > 1)

    def settle(self, manifest: Manifest, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        """Trainers put the blank first or last, and it is what most steps give."""
        super().settle(manifest, inputs, outputs)
        manifest.text = Text(classes_first=self._classes_first)
        steps, names = np.vstack([Task(manifest).steps([y]) for y in outputs]), self.classes
        sums_to_one = bool(steps.min() >= 0 and np.allclose(steps.sum(1), 1, atol=_ROUNDING))
        first, last = _shares(steps, sums_to_one)[:, [0, -1]].mean(0)
        blank = len(names) - 1 if last > first and self._unlisted < 2 else 0
        characters = names[:-1] if blank and not self._unlisted else names[1:]
        manifest.classes = [*characters[:blank], "", *characters[blank:]]
        manifest.text = Text(blank, self._classes_first, sums_to_one)
        self.evidence += f"; CTC over {len(characters)} characters, with the blank {'last' if blank else 'first'}"

    def frame_entry(self, manifest: Manifest, partition: Partition) -> None:
        """Its own route needs no CPU part after the last subgraph."""

    def _port_of_logits(self, manifest: Manifest, model: HostModel, inputs: list[np.ndarray]) -> int | None:
        """The one of which the model's output, on noise, is just the softmax or the values."""
        assert manifest.text is not None
        ports, generator = manifest.subgraphs[-1].outputs, np.random.default_rng(0)
        noise = [generator.integers(-128, 128, port.shape, np.int8) for port in ports]
        own = Task(manifest).steps(int8_route.tail(manifest, model, inputs)(noise))
        wanted = _shares(own, manifest.text.probabilities)
        for at, (port, levels) in enumerate(zip(ports, noise)):
            fits = not isinstance(port, MappedPort) and (levels.size, port.shape[-1]) == (own.size, own.shape[1])
            if fits and np.allclose(_shares(levels.reshape(own.shape) * port_map(port)[0]), wanted, _ROUNDING, 1e-9):
                return at
        return None

    def add_shortcuts(self, manifest: Manifest, model: HostModel, inputs: list[np.ndarray], folder: Path) -> list[str]:
        assert manifest.text is not None
        is_alone = len(manifest.outputs) == 1 and bool(manifest.subgraphs)
        if is_alone and (port := self._port_of_logits(manifest, model, inputs)) is not None:
            manifest.text = replace(manifest.text, port=port)
            int8_route.add_way_there(manifest, model, folder)
        return []

    def route(self, partition: Partition, manifest: Manifest | None) -> Route | None:
        """Until a build has found out, its logits are taken to come from the DPU."""
        if manifest and manifest.text:
            return Route(None, bool(manifest.input_table), manifest.text.port is not None)
        return Route(None, len(partition.subgraphs) == 1, bool(partition.subgraphs))
