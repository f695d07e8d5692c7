"""Checkpoints as people save them, and seeded stand-ins for when there is none."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.files import read_bytes
from vitis_offload.frontend.from_torch.torch_import import run_module
from vitis_offload.frontend.sources.unpickling import HoldsCode, StandIn, load_tensors

_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights", "params")
_COUNTER = "num_batches_tracked"
_LISTED = 3


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise OffloadError(f"There is no weights file at {path}.")
    is_safetensors = read_bytes(path, 9)[8:] == b"{"
    try:
        content = safetensors.torch.load_file(path) if is_safetensors else load_tensors(path)
    except HoldsCode:
        raise _holds_objects(path) from None
    except Exception as error:
        is_pointer = read_bytes(path, 30).startswith(b"version https://git-lfs")
        problem = "a Git LFS pointer: run `git lfs pull`" if is_pointer else "truncated or is not a checkpoint"
        raise OffloadError(f"{path} is {problem} ({first_line(error)[:100]}).") from None
    return _tensors(content, path)


def _holds_objects(path: Path) -> OffloadError:
    return OffloadError(
        f"{path} holds Python objects, and loading those could run code. Save only the tensors: "
        "torch.save(model.state_dict(), FILE)."
    )


def _is_state(value: Any) -> bool:
    return isinstance(value, Mapping) and any(map(torch.is_tensor, value.values()))


def _tensors(content: Any, path: Path) -> dict[str, Any]:
    if isinstance(content, (list, tuple)):
        content = dict(enumerate(content))
    if not isinstance(content, Mapping):
        raise OffloadError(f"{path} holds a {type(content).__name__}, not a state dict.")
    nested = [key for key, value in content.items() if _is_state(value)]
    wrapped = [
        key
        for key in _WRAPPER_KEYS
        if key in nested or (isinstance(content.get(key), Mapping) and any(map(_is_state, content[key].values())))
    ]
    if not wrapped and len(nested) > 1:
        raise OffloadError(
            f"{path} holds several sets of weights ({', '.join(map(str, nested))}). Save the one you mean alone."
        )
    if wrapped or nested:
        return _tensors(content[(wrapped or nested)[0]], path)
    if not _is_state(content) and any(isinstance(value, StandIn) for value in (content, *content.values())):
        raise _holds_objects(path)
    return {str(key): value for key, value in content.items() if torch.is_tensor(value)}


def _without_prefix(state: dict[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """DataParallel, torch.compile and Lightning each put a prefix before every key."""
    prefixes = {"", *(key[: index + 1] for key in state for index, letter in enumerate(key[:60]) if letter == ".")}
    prefix = max(sorted(prefixes, key=len), key=lambda prefix: sum(prefix + key in state for key in wanted))
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def _some(items: list[str]) -> str:
    return ", ".join(items[:_LISTED]) + (f" and {len(items) - _LISTED} more" if len(items) > _LISTED else "")


def shapes_in(path: str | os.PathLike[str], module: nn.Module) -> dict[str, tuple[int, ...]]:
    """By the module's own names."""
    return {key: tuple(x.shape) for key, x in _without_prefix(_read(Path(path)), module.state_dict()).items()}


def load_checkpoint(
    module: nn.Module, path: str | os.PathLike[str], used: Callable[[], Collection[str]] | None = None
) -> None:
    """`used` names the state that the model's outputs depend on. The rest may be missing, or of another shape."""
    wanted = module.state_dict(keep_vars=True)
    wanted = {key: tensor for key, tensor in wanted.items() if torch.is_tensor(tensor)}
    state = _without_prefix(_read(Path(path)), wanted)
    state = {key: tensor for key, tensor in state.items() if not key.endswith(_COUNTER)}
    extra = [key for key in state if key not in wanted and "aux" not in key.lower()]  # a head that only training has
    fitting = {key: tensor for key, tensor in state.items() if key in wanted and tensor.shape == wanted[key].shape}
    given = {id(wanted[key]) for key in fitting}  # tied weights are saved once
    lacking = {key: tensor for key, tensor in wanted.items() if id(tensor) not in given and not key.endswith(_COUNTER)}
    if lacking and used and not extra:
        needed = {id(wanted[key]) for key in used() if key in wanted}
        lacking = {key: tensor for key, tensor in lacking.items() if id(tensor) in needed}
    missing = [key for key in lacking if key not in state]
    misshapen = [
        f"{key} is {tuple(state[key].shape)} in the file and {tuple(tensor.shape)} in the model"
        for key, tensor in lacking.items()
        if key in state
    ]
    problems = [
        f"{label}{_some(keys)}"
        for label, keys in (("", misshapen), ("it lacks ", missing), ("the model lacks ", extra))
        if keys
    ]
    if problems:
        raise OffloadError(f"The weights in {path} do not fit the model: {'; '.join(problems)}.")
    module.load_state_dict(fitting, strict=False)


def check_finite(module: nn.Module) -> None:
    def holding(tensors: Iterable[tuple[str, Any]], test: Any) -> list[str]:
        """A sum is much quicker, and clears nearly all."""
        return [name for name, x in tensors if torch.is_tensor(x) and not x.sum().isfinite() and test(x).any()]

    broken = holding(module.state_dict().items(), torch.isnan) + holding(module.named_parameters(), torch.isinf)
    if broken:
        raise OffloadError(f"The model's weights hold NaN or infinity, in {_some(broken)}.")


def fit_stand_ins(module: nn.Module, examples: list[np.ndarray]) -> list[np.ndarray] | None:
    """Make freshly initialised weights behave like trained ones: activations neither die nor blow up.

    Returns the fitted model's outputs for the examples, unless a batch norm is used twice and so changed on the way.
    """
    generator, fitted = torch.Generator().manual_seed(0), list[nn.Module]()

    def fit(norm: Any, inputs: tuple[Any, ...]) -> None:
        fitted.append(norm)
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
            outputs = run_module(module, *examples)
        finally:
            for hook in hooks:
                hook.remove()
    return outputs if len(set(fitted)) == len(fitted) else None
