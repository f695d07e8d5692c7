"""Models by name: torchvision's and timm's, each with its own preprocessing."""

from __future__ import annotations

import difflib
import re
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torchvision

from vitis_offload.choices import MODELS
from vitis_offload.errors import OffloadError
from vitis_offload.frontend.model import WITH_INPUT_TRANSFORM
from vitis_offload.media.preprocess import Preprocessing

ALIASES = {"deeplabv3": "deeplabv3_resnet101"}
_HUB_NAME = re.compile(r"(?:https?://[^/]+/|\w+:)?(\w[\w.-]*)/(\w[\w.-]*)/?")  # perhaps as its page's address
_SEGMENTER_SIZE = 224
_DOWNLOAD_TIMEOUT_SECONDS = 20


@dataclass
class Named:
    create: Callable[..., Any]  # (pretrained, **options): with its pretrained weights, or freshly initialised
    shape: tuple[int, ...]
    preprocessing: Preprocessing
    classes: list[str]
    head: str = ""
    class_count: int = 0  # where it has no names for them
    task: str = ""
    other_options: Callable[[Mapping[str, tuple[int, ...]]], dict[str, Any]] = lambda shapes: {}

    def options_for(self, module: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
        """What makes it fit a checkpoint of those shapes, which may have been fine-tuned to other classes."""
        usual, options = self.class_count or len(self.classes), self.other_options(shapes)
        for key, bias in module.state_dict().items():
            ours, theirs = tuple(bias.shape), shapes.get(key, ())
            if usual and key.endswith("bias") and len(ours) == len(theirs) == 1 and ours != theirs:
                count, rest = divmod(theirs[0] * usual, ours[0])  # a detector has one for each class and anchor
                options |= {} if rest or ours[0] % usual else {"num_classes": count}
        return options


def classifiers() -> list[str]:
    return torchvision.models.list_models(torchvision.models)


def segmenters() -> list[str]:
    return torchvision.models.list_models(torchvision.models.segmentation)


def torchvision_model(name: str, weights: Any, **options: Any) -> Any:
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_DOWNLOAD_TIMEOUT_SECONDS)  # torchvision would wait forever behind a firewall
    try:
        return torchvision.models.get_model(name, weights=weights, progress=False, **options)
    finally:
        socket.setdefaulttimeout(previous)


def _torchvision(name: str) -> Named:
    weights = torchvision.models.get_model_weights(name).DEFAULT
    transforms, segments = weights.transforms(), name in segmenters()

    def create(pretrained: bool, **options: Any) -> Any:
        options |= {"weights_backbone": None} if segments else {}
        if name in WITH_INPUT_TRANSFORM and not pretrained:
            options |= {"aux_logits": False, "init_weights": False}
        module = torchvision_model(name, weights if pretrained else None, **options)
        if getattr(module, "aux_classifier", None):
            module.aux_classifier = None
        return module

    size = _SEGMENTER_SIZE if segments else transforms.crop_size[0]
    crop = None if segments else size / transforms.resize_size[0]
    preprocessing = Preprocessing(tuple(transforms.mean), tuple(transforms.std), crop, transforms.interpolation.value)
    return Named(
        create,
        (1, 3, size, size),
        preprocessing,
        list(weights.meta["categories"]),
        task="segment" if segments else "classify",
    )


def set_input_transform(name: str, module: Any, transform_input: bool | None, must_be_right: bool) -> None:
    """For a user's weights. torchvision sets it along with its pretrained ones, and no checkpoint records it."""
    if transform_input is None and must_be_right:
        raise OffloadError(
            f"A weights file cannot tell whether this {name} was trained with transform_input, and its answers depend "
            "on that. Pass --transform-input if it was fine-tuned from torchvision's pretrained weights, and "
            "--no-transform-input if it was made without them."
        )
    module.transform_input = transform_input is not False


def _timm(name: str) -> Named:
    try:
        import timm
    except ImportError:
        raise OffloadError("timm: models need the timm extra. Run: pip install timm") from None
    try:
        config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:
        config = None
    if config is None:
        close = difflib.get_close_matches(name, timm.list_models(include_tags=True), 1)
        raise OffloadError(f"timm has no model {name!r}." + (f" Did you mean timm:{close[0]}?" if close else ""))
    crop = None if config.crop_mode == "squash" else config.crop_pct
    preprocessing = Preprocessing(tuple(config.mean), tuple(config.std), crop, config.interpolation)
    classes = _torchvision("resnet18").classes if config.num_classes == 1000 else []  # ImageNet's
    return Named(
        lambda pretrained, **options: timm.create_model(name, pretrained=pretrained, **options),
        (1, *config.input_size),
        preprocessing,
        classes,
        class_count=config.num_classes,
        task="classify" if config.num_classes else "",
    )


def find(name: str) -> Named:
    if name.startswith("timm:"):
        return _timm(name.removeprefix("timm:"))
    names = classifiers() + segmenters()
    wanted = ALIASES.get(name.lower(), name.lower())
    if wanted in names:
        return _torchvision(wanted)
    if wanted in torchvision.models.list_models():
        raise OffloadError(
            f"{name} is neither a classifier nor a segmenter, nor an SSD. Wrap its network in a function, "
            "and build FILE.py:CALLABLE."
        )
    close = difflib.get_close_matches(wanted, [*ALIASES, *names], 1)
    if on_the_hub := _HUB_NAME.fullmatch(name):
        owner, model = on_the_hub.groups()
        close = [f"timm:{model}" if owner == "timm" else f"hf:{owner}/{model}"]
    raise OffloadError(
        f"Unknown model {name!r}."
        + (f" Did you mean {close[0]}?" if close else "")
        + f" A model is {MODELS}. `offload models` lists the names."
    )
