"""What a build does for a detector."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.frontend.model import Model
from vitis_offload.heads import Head
from vitis_offload.media.preprocess import Preprocessing
from vitis_offload.partitioning.module import Entry
from vitis_offload.partitioning.partitioner import Partition
from vitis_offload.pipeline.detectors import fast_route
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.pipeline.frame_route import starts_with_pixels
from vitis_offload.pipeline.options import Options
from vitis_offload.pipeline.purpose import Purpose
from vitis_offload.report import fitting_cost
from vitis_offload.report.estimates import Route


class Detecting(Purpose):
    def __init__(self, model: Model, options: Options, head: Head) -> None:
        self.head, self.head_name, self.detection = head, head.name, head.described(model.example_outputs)
        if model.suppression:  # which was cut off, and whose thresholds the model's maker chose
            kept: dict[str, Any] = {name: value for name, value in model.suppression.items() if name != "corners"}
            self.detection.defaults = replace(self.detection.defaults, **kept)
        self.count = self.detection.classes
        self.maps_ports = options.compiler == "native"
        super().__init__(model, options)

    def own_preprocessing(self) -> Preprocessing | None:
        """A model that names its own head knows its own preprocessing too."""
        return (self.head.name != self.model.head and self.head.preprocessing) or self.model.preprocessing

    def logits(self) -> dict[int, np.ndarray]:
        return self.head.logits(self.model.example_outputs)

    def class_names(self) -> list[str]:
        if self.options.labels is None:
            return self.model.classes if len(self.model.classes) == self.count else list(self.head.names)
        names = self.named(self.count - self.head.background, or_else=self.count)
        return ["background"] * (self.count - len(names)) + names

    def describe(self, manifest: Manifest) -> None:
        manifest.task, manifest.detection = "detect", self.detection

    def settle(self, manifest: Manifest, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        super().settle(manifest, inputs, outputs)
        self.evidence += f", {assumed}" if (assumed := self.head.assumptions(self.model.example_outputs)) else ""

    def frame_entry(self, manifest: Manifest, partition: Partition) -> Entry | None:
        """The route from its grids needs no CPU part at all."""
        return None if self.head.grid_forms else super().frame_entry(manifest, partition)

    def add_shortcuts(self, manifest: Manifest, model: HostModel, inputs: list[np.ndarray], folder: Path) -> list[str]:
        if not self.head.grid_forms:
            return super().add_shortcuts(manifest, model, inputs, folder)
        obstacle = fast_route.add(manifest, self.head, model, inputs, folder)
        slower = "`predict` and `run` give the same boxes, but decode the model's whole output in float, which is slow"
        return [f"{slower} on a board: {obstacle}."] if obstacle else []

    def route(self, partition: Partition, manifest: Manifest | None) -> Route:
        """Until a build has found out, it is taken to be a usual one of its family."""
        fitting = fitting_cost.milliseconds(self.preprocessing, self.head.size)
        answer = self.detection.extra if self.detection.extra in ("masks", "keypoints") else "boxes"
        if manifest and manifest.detection:
            return Route(fitting, bool(manifest.input_table), manifest.detection.reads_int8, answer)
        count = len(partition.subgraphs)
        table = count == 1 or (count > 1 and starts_with_pixels(partition))
        return Route(fitting, table, bool(partition.subgraphs and self.head.grid_forms), answer)
