"""Which family of detector a model is, if any."""

from __future__ import annotations

from pathlib import Path

from vitis_offload.choices import HEADS
from vitis_offload.data.class_names import read_class_names
from vitis_offload.errors import OffloadError
from vitis_offload.frontend.model import Model
from vitis_offload.heads import Head, family
from vitis_offload.media.preprocess import image_size, takes_images
from vitis_offload.pipeline.options import Options


def _takes_one_image(model: Model) -> bool:
    x = model.examples[0]
    return len(model.examples) == 1 and takes_images(x.shape) and x.shape[0] == 1 and x.dtype.kind == "f"


def _head(name: str, model: Model, options: Options | None = None) -> Head:
    stated = model.stated
    if options and options.labels and not stated.classes and name in ("end2end", "detr"):  # whose outputs may not tell
        stated = stated._replace(classes=len(read_class_names(Path(options.labels), 0)))
    return family(name)(image_size(model.examples[0].shape), stated)


def _class_count(model: Model, head: Head) -> int:
    return head.class_count([y.shape for y in model.example_outputs]) or 0


def _fitting(model: Model) -> list[str]:
    """A detector that gives each scale as an output of its own is none of ours, whatever the first looks like."""
    shapes = [y.shape for y in model.example_outputs]
    if not _takes_one_image(model) or sum(len(shape) == 3 for shape in shapes) > 2:
        return []
    outputs, heads = model.example_outputs, [_head(name, model) for name in HEADS]
    fitting = [head for head in heads if _class_count(model, head) and not head.objection(outputs)]
    # Any sigmoid gives fractions, so those count only beside a DETR's logits.
    return [
        head.name
        for head in fitting
        if (head.name, len(outputs)) == ("detr", 2) or not head.described(outputs).boxes_in_fractions
    ]


def suggestions(model: Model) -> list[str]:
    flags = " or ".join(f"--head {name}" for name in _fitting(model))
    advice = f"This looks like a detector. With {flags}, it gets that family's preprocessing, boxes and mAP."
    return [advice] if flags else []


def chosen(model: Model, options: Options) -> Head | None:
    """The head that the user named, or else the one that the model names."""
    name = options.head or (model.head if options.task in (None, "detect") else "")
    fitting = " or ".join(f"--head {name}" for name in _fitting(model)) if name or options.task == "detect" else ""
    advice = f" Try {fitting}." if fitting else ""
    if not name:
        if options.task == "detect":
            raise OffloadError(f"--task detect needs --head, one of: {', '.join(HEADS)}.{advice}")
        return None
    if not _takes_one_image(model):
        shapes = " and ".join(f"{x.dtype} {x.shape}" for x in model.examples)
        raise OffloadError(f"A detector takes one float image, as in (1, 3, 640, 640), and this model takes {shapes}.")
    head, shapes = _head(name, model, options), " and ".join(str(y.shape) for y in model.example_outputs)
    mismatch = f"The head {name} reads {head.expected()}, and the model returns {shapes}"
    if not _class_count(model, head):
        raise OffloadError(f"{mismatch}.{advice}")
    if objection := head.objection(model.example_outputs):
        raise OffloadError(f"{mismatch}: {objection}.{advice}")
    return head
