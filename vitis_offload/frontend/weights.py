"""Checkpoints as people save them, and seeded stand-ins for when there is none."""

from __future__ import annotations

import argparse
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from vitis_offload.errors import OffloadError, first_line

_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights", "params")
_LISTED = 3


def _read(path: Path) -> Any:
    if not path.is_file():
        raise OffloadError(f"There is no weights file at {path}.")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    # Training scripts save their arguments and metrics beside the weights. These types hold data and run nothing.
    scalar = np.float64(0).__reduce__()[0]
    harmless = [argparse.Namespace, np.dtype, scalar, (scalar, "numpy.core.multiarray.scalar")]
    harmless += [type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")]
    try:
        with torch.serialization.safe_globals(harmless):
            return safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except Exception as error:
        if "GLOBAL" in str(error) or "TorchScript" in str(error):
            raise OffloadError(
                f"{path} holds Python objects, and loading those could run code. Save only the tensors: "
                "torch.save(model.state_dict(), FILE)."
            ) from None
        raise OffloadError(f"{path} is truncated or is not a checkpoint ({first_line(error)[:100]}).") from None


def _tensors(content: Any, path: Path) -> dict[str, Any]:
    while isinstance(content, Mapping):
        nested = [
            key
            for key, value in content.items()
            if isinstance(value, Mapping) and any(map(torch.is_tensor, value.values()))
        ]
        known = [key for key in _WRAPPER_KEYS if isinstance(content.get(key), Mapping)]
        if not known and len(nested) > 1:
            raise OffloadError(
                f"{path} holds several sets of weights ({', '.join(map(str, nested))}). Save the one you mean alone."
            )
        if not known and not nested:
            return {str(key): value for key, value in content.items() if torch.is_tensor(value)}
        content = content[(known or nested)[0]]
    raise OffloadError(f"{path} holds a {type(content).__name__}, not a state dict.")


def _without_prefix(state: dict[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """DataParallel, torch.compile and Lightning each put a prefix before every key."""
    prefixes = {"", *(key[: index + 1] for key in state for index, letter in enumerate(key[:60]) if letter == ".")}
    prefix = max(sorted(prefixes, key=len), key=lambda prefix: sum(prefix + key in state for key in wanted))
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def _some(items: list[str]) -> str:
    return ", ".join(items[:_LISTED]) + (f" and {len(items) - _LISTED} more" if len(items) > _LISTED else "")


def load_checkpoint(module: nn.Module, path: str | os.PathLike[str]) -> None:
    wanted = module.state_dict(keep_vars=True)
    state = _without_prefix(_tensors(_read(Path(path)), Path(path)), wanted)
    given = {id(tensor) for key, tensor in wanted.items() if key in state}  # tied weights are saved once
    optional = ("aux", "num_batches_tracked")
    missing = [
        key for key, tensor in wanted.items() if id(tensor) not in given and not any(w in key.lower() for w in optional)
    ]
    extra = [key for key in state if key not in wanted and not any(word in key.lower() for word in optional)]
    misshapen = [
        f"{key} is {tuple(state[key].shape)} in the file and {tuple(tensor.shape)} in the model"
        for key, tensor in wanted.items()
        if key in state and state[key].shape != tensor.shape
    ]
    problems = [
        f"{label}{_some(keys)}"
        for label, keys in (("", misshapen), ("it lacks ", missing), ("the model lacks ", extra))
        if keys
    ]
    if problems:
        raise OffloadError(f"The weights in {path} do not fit the model: {'; '.join(problems)}.")
    module.load_state_dict(state, strict=False)


def check_finite(module: nn.Module) -> None:
    broken = [name for name, tensor in module.state_dict().items() if torch.is_tensor(tensor) and tensor.isnan().any()]
    broken += [name for name, tensor in module.named_parameters() if tensor.isinf().any()]
    if broken:
        raise OffloadError(f"The model's weights hold NaN or infinity, in {_some(broken)}.")


def fit_stand_ins(module: nn.Module, examples: list[np.ndarray]) -> None:
    """Make freshly initialised weights behave like trained ones: activations neither die nor blow up."""
    generator = torch.Generator().manual_seed(0)

    def fit(norm: Any, inputs: tuple[Any, ...]) -> None:
        values = inputs[0].transpose(0, 1).flatten(1)
        mean, power = values.mean(1), values.square().mean(1)
        # The floor matters where there is one value for each channel, as after a global pool.
        norm.running_mean.copy_(mean if values.shape[1] > 1 else 0.1 * mean)
        norm.running_var.copy_((power - mean.square()).clamp(min=0.25 * float(power.mean()) + 1e-12))

    hooks = []
    with torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.track_running_stats:
                hooks.append(layer.register_forward_pre_hook(fit))
                if layer.affine:  # a positive bias keeps a deep random network from being chaotic
                    layer.weight.uniform_(0.4, 0.8, generator=generator)
                    layer.bias.uniform_(0.1, 0.5, generator=generator)
            elif isinstance(layer, (nn.Linear, nn.modules.conv._ConvNd)) and not layer.weight.any():
                layer.weight.normal_(0, layer.weight[0].numel() ** -0.5, generator=generator)
        try:
            module(*(torch.from_numpy(example.copy()) for example in examples))
        finally:
            for hook in hooks:
                hook.remove()
