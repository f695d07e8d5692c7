"""Which family of detector a model is, if any."""

from __future__ import annotations

from pathlib import Path

from vitis_offload.choices import HEADS
from vitis_offload.data.anchors import read_anchors
from vitis_offload.data.class_names import read_class_names
from vitis_offload.errors import OffloadError
from vitis_offload.frontend.model import Model
from vitis_offload.heads import Head, forms
from vitis_offload.media.preprocess import image_size, takes_images
from vitis_offload.pipeline.options import Options

_COCO_CLASSES = 80


def _takes_one_image(model: Model) -> bool:
    x = model.examples[0]
    return len(model.examples) == 1 and takes_images(x.shape) and x.shape[0] == 1 and x.dtype.kind == "f"


def _heads(name: str, model: Model, options: Options | None = None) -> list[Head]:
    """One for each form of the family's outputs."""
    stated = model.stated
    if options and options.labels and not stated.classes and name in ("end2end", "detr"):  # whose outputs may not tell
        stated = stated._replace(classes=len(read_class_names(Path(options.labels), 0)))
    if options and options.anchors is not None:
        stated = stated._replace(anchors=read_anchors(options.anchors))
    return [form(image_size(model.examples[0].shape), stated) for form in forms(name)]


def _class_count(model: Model, head: Head) -> int:
    return head.class_count([y.shape for y in model.example_outputs]) or 0


def _fitting(model: Model) -> list[str]:
    """A head that reads only the first output is wrong for a model with one such for each scale."""
    if not _takes_one_image(model):
        return []
    outputs, heads = model.example_outputs, [head for name in HEADS for head in _heads(name, model)]
    by_scale = sum(y.ndim == 3 for y in outputs) > 2
    fitting = [head for head in heads if _class_count(model, head) and not head.objection(outputs)]
    likely = [head for head in fitting if head.is_likely(outputs) and (not by_scale or head.described(outputs).maps)]
    # Cut YOLOs have maps of like shapes, and the families differ in how many classes they make of them.
    usual = [head for head in likely if _class_count(model, head) == (len(model.classes) or _COCO_CLASSES)]
    return [head.name for head in usual or likely]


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
    heads, shapes = _heads(name, model, options), " and ".join(str(y.shape) for y in model.example_outputs)
    head = next((head for head in heads if _class_count(model, head)), None)
    expected = head.expected() if head else ", or ".join(head.expected() for head in heads[::-1])
    mismatch = f"The head {name} reads {expected}, and the model returns {shapes}"
    if not head:
        raise OffloadError(f"{mismatch}.{advice}")
    if objection := head.objection(model.example_outputs):
        if head.is_traced and name == model.head:
            raise OffloadError(f"What `decode` returns cannot be used: {objection}.")
        raise OffloadError(f"{mismatch}: {objection}.{advice}")
    if options.anchors is not None and not head.described(model.example_outputs).maps:
        raise OffloadError("This model decodes its boxes with anchors of its own, so --anchors does not apply.")
    return head
