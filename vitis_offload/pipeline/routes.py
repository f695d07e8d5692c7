"""How `predict` takes a frame to the answer of a task other than detection, for the estimate of its time."""

from __future__ import annotations

import math

from vitis_offload import tasks
from vitis_offload.bundle.manifest import Manifest
from vitis_offload.media.preprocess import Preprocessing, image_size, takes_images
from vitis_offload.partitioning.partitioner import Partition
from vitis_offload.pipeline import frame_route
from vitis_offload.report import answer_cost, fitting_cost
from vitis_offload.report.estimates import Route

_LEAST_MAP = 8  # rows and columns


def _likely_task(shape: tuple[int, ...]) -> str:
    """Only a build sees the values that tell."""
    if len(shape) > 1 and shape[1] == math.prod(shape) > 1:
        return "classify"
    if len(shape) == 4 and min(shape[2:]) >= _LEAST_MAP:
        return "image" if shape[1] == 3 else "segment"
    return "raw"


def of_a_frame(steps: Preprocessing, partition: Partition, manifest: Manifest | None, stated_task: str) -> Route | None:
    """None for a model that takes anything but one image."""
    (picture, *others), shape = partition.source.inputs, partition.source.outputs[0].shape
    if others or not takes_images(picture.shape):
        return None
    if manifest:
        task, table = tasks.task_of(manifest).name, bool(manifest.input_table)
    else:
        task = stated_task or _likely_task(shape)
        table = bool(partition.subgraphs) and frame_route.starts_with_pixels(partition)
    values = math.prod(shape)
    if task == "segment" and len(shape) == 4 and (not manifest or manifest.frame_gives == "classes"):
        values //= shape[3 if manifest and manifest.channels_last else 1]  # the CPU part gives the classes
    answer = tasks.answer_of(task)
    decoding = answer_cost.of_answer(answer, values, fills_the_frame=task != "segment" or steps.crop is None)
    fitting = fitting_cost.milliseconds(steps, image_size(picture.shape))
    return Route(fitting, table, grids=False, answer=answer, decoding_ms=decoding)
