"""Which family of detector a model is, if any, and what follows from that."""

from __future__ import annotations

from pathlib import Path

from vitis_offload.bundle.detection import Detection
from vitis_offload.data.class_names import read_class_names
from vitis_offload.errors import OffloadError
from vitis_offload.frontend.model import Model
from vitis_offload.media.preprocess import Preprocessing, image_size, takes_images
from vitis_offload.pipeline.options import Options
from vitis_offload.runtime.detection.head import Head
from vitis_offload.runtime.detection.heads import HEADS


def _takes_one_image(model: Model) -> bool:
    x = model.examples[0]
    return len(model.examples) == 1 and takes_images(x.shape) and x.shape[0] == 1 and x.dtype.kind == "f"


def _head(name: str, model: Model) -> Head:
    return HEADS[name](image_size(model.examples[0].shape))


def _class_count(model: Model, head: Head) -> int:
    return head.class_count([y.shape for y in model.example_outputs]) or 0


def _fitting(model: Model) -> list[str]:
    heads = [_head(name, model) for name in HEADS] if _takes_one_image(model) else []
    return [head.name for head in heads if _class_count(model, head) and not head.objection(model.example_outputs)]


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
    head, shapes = _head(name, model), " and ".join(str(y.shape) for y in model.example_outputs)
    mismatch = f"The head {name} reads {head.expected()}, and the model returns {shapes}"
    if not _class_count(model, head):
        raise OffloadError(f"{mismatch}.{advice}")
    if objection := head.objection(model.example_outputs):
        raise OffloadError(f"{mismatch}: {objection}.{advice}")
    return head


def described(model: Model, head: Head) -> Detection:
    return Detection(head.name, _class_count(model, head))


def preprocessing(model: Model, options: Options) -> Preprocessing:
    """A model that names its own head knows its own preprocessing too."""
    return HEADS[options.head].preprocessing if options.head and options.head != model.head else model.preprocessing


def class_names(model: Model, head: Head | None, options: Options) -> list[str]:
    first = model.example_outputs[0]
    count = _class_count(model, head) if head else first.shape[1] if first.ndim > 1 else 0
    if options.labels is None:
        return model.classes if not head or len(model.classes) == count else []
    background = head.background if head else 0
    names = read_class_names(Path(options.labels), count - background)
    names = ["background", *names] if background and len(names) == count - 1 else names
    # One channel of a mask stands for two classes, and a map of indices does not tell how many it has.
    if len(names) != count and (head or (count > 1 and first.dtype.kind == "f")):
        listed = f", from {names[0]!r} to {names[-1]!r}" if names else ""
        raise OffloadError(
            f"{options.labels} has {len(names)} names{listed}, and the model {count - background} classes. "
            "Give one name on each line, with no heading."
        )
    return names
