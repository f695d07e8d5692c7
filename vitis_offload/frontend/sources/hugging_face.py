"""Models of the package transformers, from its hub or a saved folder. Their own files say all that a build needs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.frontend.sources import image_processors
from vitis_offload.media.preprocess import Preprocessing

PREFIX = "hf:"
_BY_ENDING = {
    "ImageClassification": "classify",
    "SemanticSegmentation": "segment",
    "ObjectDetection": "detect",
    "DepthEstimation": "depth",
}
_BACKBONES = ("PreTraining", "MaskedImageModeling")  # whose heads serve only their training
_LARGEST_LOGITS = 1 << 23  # of a segmenter's map, once it is enlarged
_USUAL_SIDE = 224


class Pretrained(NamedTuple):
    module: nn.Module  # from pixels to its task's outputs
    shape: tuple[int, ...]
    task: str
    classes: list[str]
    class_count: int
    preprocessing: Preprocessing | None
    warnings: list[str]
    missing: set[str]  # the weights that its files lack, by their names in `module`


def _pooled(found: Any, has_pooler: bool) -> torch.Tensor:
    for key in ("image_embeds", *["pooler_output"] * has_pooler):
        if found.get(key) is not None:
            return found[key].flatten(1)
    states = found["last_hidden_state"]
    return states[:, 0] if states.ndim == 3 else states.flatten(2).mean(2)


def _enlarged(logits: torch.Tensor, size: Any) -> torch.Tensor:
    """As transformers does before it picks each pixel's class. With many classes, as far as memory allows."""
    while logits.shape[1] * size[0] * size[1] > _LARGEST_LOGITS:
        size = size[0] // 2, size[1] // 2
    return functional.interpolate(logits, size, mode="bilinear") if size[0] > logits.shape[2] else logits


class _Answering(nn.Module):
    def __init__(self, model: Any, task: str, is_resized: bool, has_pooler: bool) -> None:
        super().__init__()
        self.model, self.task, self.has_pooler = model, task, has_pooler
        can_resize = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if is_resized and can_resize else {}

    def forward(self, pixel_values: torch.Tensor) -> dict[str, torch.Tensor]:
        # A model with a tower for text too, such as CLIP, runs only the one for images.
        is_dual = self.task == "embed" and hasattr(self.model, "get_text_features")
        run = self.model.get_image_features if is_dual else self.model
        found = run(pixel_values=pixel_values, return_dict=True, **self.options)
        if self.task == "embed":
            return {"embedding": _pooled(found, self.has_pooler)}
        if self.task == "segment":
            return {"logits": _enlarged(found["logits"], pixel_values.shape[2:])}
        keys = {"detect": ("logits", "pred_boxes"), "depth": ("predicted_depth",)}.get(self.task, ("logits",))
        return {key: found[key] for key in keys}


def is_saved_folder(path: Path) -> bool:
    return (path / "config.json").is_file()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _explained(name: str, error: Exception) -> str:
    kinds = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    if "trust_remote_code" in str(error):
        return f"{name} needs code of its own to be run. If you trust its makers, pass --trust-code."
    if "GatedRepoError" in kinds:
        return f"{name} is gated. Ask for access on its page, and then log in: hf auth login"
    if kinds & {"RepositoryNotFoundError", "HFValidationError"}:
        return f"There is no folder {name}, and the hub has no such model. If it is private, log in: hf auth login"
    if kinds & {"LocalEntryNotFoundError", "OfflineModeIsEnabled", "TransportError"}:
        return (
            f"{name} is not in this computer's cache, and the hub cannot be reached or refuses it. Check the name and "
            "the network, or give a folder that save_pretrained wrote."
        )
    return f"transformers cannot load {name} ({first_line(error)[:300]})."


def _loaded(name: str, load: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return load(*arguments, **options)
    except Exception as error:
        raise OffloadError(_explained(name, error)) from error


def _kind(transformers: Any, name: str, config: Any) -> tuple[str, Any]:
    """Its task, and the class that loads it."""
    architecture = (config.architectures or [""])[0]
    head = re.sub("WithTeacher$", "", "".join(re.findall(r"For([A-Z]\w+)$", architecture)))
    own = getattr(transformers, architecture, None)
    if not (isinstance(own, type) and issubclass(own, transformers.PreTrainedModel)) or head in _BACKBONES:
        own = getattr(transformers, f"AutoModelFor{head}" if head in _BY_ENDING else "AutoModel")
    takes_photos = not hasattr(own, "forward") or "pixel_values" in inspect.signature(own.forward).parameters
    if not takes_photos or head not in ("", *_BY_ENDING, *_BACKBONES):
        raise OffloadError(
            f"{name} is a {architecture}, and {PREFIX} takes models that classify or segment a photo, find its boxes "
            "or its depth, or embed it. Wrap any other in a function, and build FILE.py:CALLABLE."
        )
    return _BY_ENDING.get(head, "embed"), own


def _processor(transformers: Any, name: str, trust_code: bool) -> Any:
    """None for a model that was saved without one."""
    files = ("preprocessor_config.json", "processor_config.json")
    present = (
        _loaded(name, transformers.utils.cached_file, name, file, _raise_exceptions_for_missing_entries=False)
        for file in files
    )
    if not any(present):
        return None
    return _loaded(name, transformers.AutoImageProcessor.from_pretrained, name, trust_remote_code=trust_code)


def _own_shape(config: Any) -> tuple[int, ...]:
    vision = getattr(config, "vision_config", config)
    side = getattr(vision, "image_size", None) or _USUAL_SIDE
    return (1, getattr(vision, "num_channels", 3), *((side, side) if isinstance(side, int) else side))


def load(name: str, shape: tuple[int, ...] | None, with_weights: bool, trust_code: bool) -> Pretrained:
    try:
        import transformers
    except ImportError:
        raise OffloadError(f"{PREFIX} models need the hf extra. Run: pip install transformers timm") from None
    if Path(name).is_dir() and not is_saved_folder(Path(name)):
        raise OffloadError(f"{name} has no config.json, so it is not a folder that save_pretrained wrote.")
    config = _loaded(name, transformers.AutoConfig.from_pretrained, name, trust_remote_code=trust_code)
    task, kind = _kind(transformers, name, config)
    # Naming the attention also keeps a config from choosing a kernel, which is code from the hub.
    options = {"attn_implementation": "eager", "dtype": torch.float32}
    options |= {} if hasattr(kind, "forward") else {"trust_remote_code": trust_code}
    if with_weights:
        model, info = _loaded(name, kind.from_pretrained, name, output_loading_info=True, **options)
    else:
        model, info = _loaded(name, getattr(kind, "from_config", None) or kind._from_config, config, **options), {}
    processor, steps, warnings, own = _processor(transformers, name, trust_code), None, [], _own_shape(config)
    if processor:
        steps, usual, warnings = _loaded(name, image_processors.described, processor, name)
    shape = shape or (usual if processor else own)
    missing = {f"model.{key}" for key in info.get("missing_keys", ())}
    module = _Answering(model, task, shape[2:] != own[2:], not any(".pooler." in key for key in missing))
    names = [] if task in ("embed", "depth") else [str(label) for _, label in sorted(config.id2label.items())]
    known = [] if all(re.fullmatch(r"LABEL_\d+", label) for label in names) else names
    return Pretrained(module, shape, task, known, len(names), steps, warnings, missing)
