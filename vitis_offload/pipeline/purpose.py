"""What a build does for its task's sake. A detector adds to this, in the folder detectors."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.data.class_names import read_class_names
from vitis_offload.errors import OffloadError
from vitis_offload.frontend.model import Model
from vitis_offload.media.declaring import changed, says_range
from vitis_offload.media.preprocess import Preprocessing
from vitis_offload.partitioning.module import Entry
from vitis_offload.partitioning.partitioner import Partition
from vitis_offload.pipeline import frame_route, integer_inputs, routes, task_choice
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.pipeline.options import Options
from vitis_offload.report.estimates import Route


class Purpose:
    head_name: str | None = None
    evidence = ""  # for its task, once that is settled
    maps_ports = False  # without being asked to

    def __init__(self, model: Model, options: Options, advice: Sequence[str] = ()) -> None:
        self.model, self.options, self.advice = model, options, [] if options.task else list(advice)
        own = self.own_preprocessing()
        self.knows_preprocessing = own is not None or says_range({**model.declared, **options.preprocessing})
        self.preprocessing = changed(changed(own or Preprocessing(), model.declared), options.preprocessing)
        if self.knows_preprocessing:
            self.preprocessing = integer_inputs.rounded(self.preprocessing, model)
        self.classes = self.class_names()

    def own_preprocessing(self) -> Preprocessing | None:
        return self.model.preprocessing

    def logits(self) -> dict[int, np.ndarray]:
        """By output: a mask of the values that only matter through their sigmoid, which the model leaves out."""
        return {}

    def class_names(self) -> list[str]:
        first = self.model.example_outputs[0]
        count = task_choice.channel_count(self.model.examples[0], first.shape)
        # One channel of a mask stands for two classes, and a map of indices does not tell how many it has.
        return self.named(count, count > 1 and first.dtype.kind == "f") if self.options.labels else self.model.classes

    def named(self, count: int, exactly: bool = True, or_else: int = -1) -> list[str]:
        """The names that the user gave."""
        names = read_class_names(Path(self.options.labels or ""), count)
        if exactly and len(names) not in (count, or_else):
            listed = f", from {names[0]!r} to {names[-1]!r}" if names else ""
            raise OffloadError(
                f"{self.options.labels} has {len(names)} names{listed}, and the model {count} classes. "
                "Give one name on each line, with no heading."
            )
        return names

    def describe(self, manifest: Manifest) -> None:
        """What is known before calibration."""
        manifest.task = self.options.task or ""

    def settle(self, manifest: Manifest, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        """What only real values tell: of some samples, the first input and the float model's first output."""
        self.evidence, advice = task_choice.settle(manifest, inputs, outputs, self.model.task)
        if advice and not self.advice:
            self.advice.append(advice)

    def frame_entry(self, manifest: Manifest, partition: Partition) -> Entry | None:
        is_of_use = self.knows_preprocessing and self.options.compiler == "native"
        return frame_route.entry(manifest, partition) if is_of_use else None

    def add_shortcuts(self, manifest: Manifest, model: HostModel, inputs: list[np.ndarray], folder: Path) -> list[str]:
        """Returns warnings."""
        if model.entry:
            manifest.input_table = frame_route.input_table(manifest, model) if model.entry.from_int8 else []
            if manifest.input_table or not model.entry.from_int8:
                manifest.frame_gives = "outputs" if model.entry.partition is model.partition else "classes"
        return []

    def route(self, partition: Partition, manifest: Manifest | None) -> Route | None:
        """None for a model that is not known to take photos."""
        stated = self.options.task or self.model.task
        return routes.of_a_frame(self.preprocessing, partition, manifest, stated) if self.knows_preprocessing else None
