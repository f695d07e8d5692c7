"""Turns what the user named into a Model."""

from __future__ import annotations

import copy
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.frontend.examples import check_shape, example_inputs
from vitis_offload.frontend.from_torch import torch_import
from vitis_offload.frontend.model import WITH_INPUT_TRANSFORM, Model
from vitis_offload.frontend.sources import hugging_face, other_frameworks, recipes, ultralytics_checkpoints, weights
from vitis_offload.frontend.sources.exported_programs import load_program
from vitis_offload.heads import Stated
from vitis_offload.media.declaring import as_steps

RANDOM = "random"
_ULTRALYTICS = " For a YOLO checkpoint, put ultralytics: before its name."
_MODEL, _WITH_WEIGHTS = "MODEL", (".pt2", ".onnx")
_DEFAULT_SHAPE = (1, 3, 224, 224)
Weights = str | os.PathLike[str] | None


class Declared(NamedTuple):
    """What only the user can know of a model's file."""

    trust_code: bool = False
    transform_input: bool | None = None


def _as_arrays(examples: Any) -> list[np.ndarray]:
    """Tensors, arrays or shapes; one, or a sequence of them."""
    single = not isinstance(examples, (list, tuple)) or all(isinstance(size, int) for size in examples)
    arrays: list[np.ndarray] = []
    for example in [examples] if single else examples:
        if isinstance(example, (list, tuple)):
            example = example_inputs([tuple(example)], len(arrays))[0]
        elif torch.is_tensor(example):
            example = (example.float() if example.is_floating_point() else example).detach().cpu().numpy()
        elif not isinstance(example, np.ndarray):
            raise OffloadError(
                f"An example input must be a tensor, an array or a shape, not a {type(example).__name__}."
            )
        check_shape(example.shape or (1,))
        arrays.append(np.asarray(example, np.float32 if example.dtype.kind == "f" else None, order="C"))
    return arrays


def _seeded(create: Callable[[], Any]) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return create()


def _from_file(path: Path, attribute: str) -> tuple[Any, Any, Any]:
    """The model, its example inputs, and the file after it was run.

    The callable returns a module, or a module and its example inputs. The file's MODEL may also name another model.
    """
    if not path.is_file():
        raise OffloadError(f"There is no file {path}.")
    spec = importlib.util.spec_from_file_location(f"_offload_model_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))  # as when it is run, so that it finds its neighbours
    try:
        spec.loader.exec_module(code)
        attribute = _MODEL if _is_recipe(code, attribute) else attribute
        if not hasattr(code, attribute):
            own = [key for key, value in vars(code).items() if getattr(value, "__module__", "") == spec.name]
            raise OffloadError(
                f"Name what makes the model, as {path}:CALLABLE. {attribute!r} is not one of: {', '.join(own)}. "
                f'Or say it in the file, as in {_MODEL} = "net.onnx".'
            )
        maker = getattr(code, attribute)
        if attribute == _MODEL and isinstance(maker, (str, os.PathLike)):
            return maker, None, code
        made = maker if isinstance(maker, nn.Module) else _seeded(maker)
    except OffloadError:
        raise
    except (Exception, SystemExit) as error:
        raise OffloadError(f"{path}:{attribute} failed: {first_line(error)}") from error
    finally:
        sys.path.pop(0)
    module, examples = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(module, nn.Module):
        raise OffloadError(f"{path}:{attribute} returned a {type(module).__name__}, not a torch.nn.Module.")
    return module, examples, code


def _is_recipe(code: Any, attribute: str) -> bool:
    """Only then are its `decode` and CLASSES ours: in a network's own file, they may be anything."""
    return attribute in ("", "decode") and hasattr(code, _MODEL)


def _from_python(
    path: Path, attribute: str, examples: list[np.ndarray] | None, source: Weights, find: Callable[..., Model]
) -> Model:
    made, own, code = _from_file(path, attribute)
    if isinstance(made, nn.Module):
        model = _from_module(attribute, made, examples or _as_arrays(_DEFAULT_SHAPE if own is None else own), source)
    elif Path(made).suffix.lower() == ".py":
        raise OffloadError(f"{_MODEL} in {path} must name a model, as FILE.onnx or FILE.py:CALLABLE does, not {made}.")
    elif Path(made).suffix.lower() in _WITH_WEIGHTS and source not in (None, RANDOM):
        model = find(source, examples, None)
    else:
        made = os.path.expanduser(made)
        is_beside = (path.parent / made.partition(":")[0]).exists()
        if not is_beside and Path(made).suffix.lower() in _WITH_WEIGHTS and not Path(made).is_file():
            raise OffloadError(f"{path} names {made}, which is not beside it. Put it there, or pass --weights FILE.")
        model = find(path.parent / made if is_beside else made, examples, source)
    model.declared = {**model.declared, **as_steps(getattr(code, "PREPROCESSING", None))}
    if not _is_recipe(code, attribute):
        return model
    _tried(lambda: model.example_outputs, model.examples)
    return recipes.applied(model, code, path)


def _from_pt2(path: Path, examples: list[np.ndarray] | None, trust_code: bool) -> Model:
    program = load_program(path, trust_code)
    module = program.module()
    if examples is None and not program.example_inputs:
        raise OffloadError(f"{path} holds no example inputs. Give --input-shape.")
    examples = examples or _as_arrays(list(program.example_inputs[0]))
    weights.check_finite(module)

    def import_graph() -> Any:
        return torch_import.import_program(
            torch_import.export(module, examples) if program.range_constraints else program
        )

    return Model(path.stem, examples, lambda *x: torch_import.run_module(module, *x), import_graph)


def _from_module(name: str, module: nn.Module, examples: list[np.ndarray], source: Weights) -> Model:
    module, outputs = module.cpu().float().eval(), None
    if source == RANDOM:
        outputs = _tried(lambda: weights.fit_stand_ins(module, examples), examples)
    elif source:
        weights.load_checkpoint(
            module, source, lambda: torch_import.used_state(torch_import.lowered(torch_import.export(module, examples)))
        )
    weights.check_finite(module)
    model = Model(
        name,
        examples,
        lambda *x: torch_import.run_module(module, *x),
        lambda: torch_import.import_program(torch_import.export(module, examples)),
        stand_in_weights=source == RANDOM,
    )
    if outputs is not None:
        model.example_outputs = outputs
    return model


def _from_name(
    name: str, examples: list[np.ndarray] | None, source: Weights, need_real_weights: bool, declared: Declared
) -> Model:
    from vitis_offload.frontend.sources import ssd, zoo  # only named models wait for torchvision

    named = ssd.named(name, examples[0].shape if examples else None) if name in ssd.SSDS else zoo.find(name)
    module, warnings = None, []
    if source is None:
        try:
            module = named.create(True)
        except Exception as error:
            problem = f"The pretrained weights of {name} could not be downloaded ({first_line(error)[:120]})."
            if need_real_weights:
                raise OffloadError(
                    f"{problem} Pass --weights FILE, or --weights random to build for timing only."
                ) from error
            source, warnings = RANDOM, [f"{problem} Going on with seeded stand-ins."]
    module = _seeded(lambda: named.create(False)) if module is None else module
    if source and source != RANDOM:
        if options := named.options_for(module, weights.shapes_in(source, module)):
            module = _seeded(lambda: named.create(False, **options))
        if name.lower() in WITH_INPUT_TRANSFORM:
            zoo.set_input_transform(name, module, declared.transform_input, need_real_weights)
    fixed = getattr(module, "image_size", None)  # a ViT takes one size, which depends on how it was created
    shape = (1, 3, fixed, fixed) if isinstance(fixed, int) else named.shape
    model = _from_module(name, module, examples or example_inputs([shape]), source)
    model.preprocessing, model.head, model.warnings = named.preprocessing, named.head, warnings
    model.classes, model.task = named.classes if source is None else [], named.task
    return model


def _from_hub(name: str, examples: list[np.ndarray] | None, source: Weights, download: bool, trust_code: bool) -> Model:
    if source not in (None, RANDOM):
        raise OffloadError(f"{name} carries its own weights, so --weights does not apply.")
    source = source or (None if download or Path(name).is_dir() else RANDOM)
    shape = examples[0].shape if examples else None
    found = _seeded(lambda: hugging_face.load(name, shape, source is None, trust_code))
    examples = examples or example_inputs([found.shape])
    model = _from_module(Path(name).resolve().name, found.module, examples, source)
    if found.missing:  # transformers makes them up
        used = torch_import.used_state(torch_import.lowered(torch_import.export(found.module, examples)))
        if lacking := sorted(found.missing.intersection(used)):
            raise OffloadError(f"The files of {name} lack {len(lacking)} of its weights, such as {lacking[0]}.")
    model.task, model.classes = found.task, found.classes
    model.preprocessing, model.warnings = found.preprocessing, found.warnings
    if found.task == "detect":
        logits = _tried(lambda: model.example_outputs, examples)[0]
        model.head, model.stated = "detr", Stated(found.class_count, softmax=logits.shape[-1] > found.class_count)
    return model


def _tried(run: Callable[[], Any], examples: list[np.ndarray]) -> Any:
    try:
        return run()
    except Exception as error:
        shapes = ", ".join("x".join(map(str, example.shape)) for example in examples)
        raise OffloadError(
            f"The model fails on inputs of shape {shapes}: {first_line(error)}. Check --input-shape."
        ) from error


def _find(
    spec: Any,
    examples: list[np.ndarray] | None,
    source: Weights,
    need_real_weights: bool,
    download: bool,
    declared: Declared,
) -> Model:
    if isinstance(spec, nn.Module):
        if examples is None:
            raise OffloadError("A torch.nn.Module needs example inputs.")
        return _from_module(type(spec).__name__, copy.deepcopy(spec), examples, source)
    if not isinstance(spec, (str, os.PathLike)):
        raise OffloadError(f"A model is a torch.nn.Module, a name or a path, not a {type(spec).__name__}.")
    text = os.fspath(spec)
    if text.startswith(ultralytics_checkpoints.PREFIX):
        with ultralytics_checkpoints.exported(
            text, examples[0].shape if examples else None, declared.trust_code
        ) as export:
            return _find(export, examples, source, need_real_weights, download, declared)
    if text.startswith(hugging_face.PREFIX) or hugging_face.is_saved_folder(Path(text)):
        name = os.path.expanduser(text.removeprefix(hugging_face.PREFIX))
        return _from_hub(name, examples, source, download, declared.trust_code)
    file, colon, attribute = text.rpartition(":")
    if text.endswith(".py") or (colon and file.endswith(".py")):
        find = partial(_find, need_real_weights=need_real_weights, download=download, declared=declared)
        file, attribute = (text, "") if text.endswith(".py") else (file, attribute)
        return _from_python(Path(file), attribute, examples, source, find)
    other_frameworks.refuse(text)
    path = Path(text)
    if path.suffix.lower() in (".pt", ".pth", ".ckpt", ".safetensors"):
        raise OffloadError(
            f"{path} holds weights, not a model. Name the model, and pass --weights {path}.{_ULTRALYTICS}"
        )
    if path.suffix.lower() not in _WITH_WEIGHTS:
        return _from_name(text, examples, source or (None if download else RANDOM), need_real_weights, declared)
    if not path.is_file():
        raise OffloadError(f"There is no file {path}.")
    if source:
        raise OffloadError(f"{path} carries its own weights, so --weights does not apply.")
    if path.suffix.lower() == ".pt2":
        return _from_pt2(path, examples, declared.trust_code)
    from vitis_offload.frontend.from_onnx.onnx_import import load_onnx  # only ONNX users wait for its import

    return load_onnx(path, examples or [])


def load_model(
    spec: Any,
    examples: Sequence[Any] | None = None,
    source: Weights = None,
    need_real_weights: bool = False,
    download: bool = True,
    declared: Declared = Declared(),  # noqa: B008
) -> Model:
    """`source` is a checkpoint, "random", or None for the model's own weights, which a named model must download."""
    is_transformable = isinstance(spec, str) and spec.lower() in WITH_INPUT_TRANSFORM
    if declared.transform_input is not None and not (is_transformable and source):
        raise OffloadError("--[no-]transform-input is for googlenet or inception_v3 with --weights.")
    given = examples is not None and (not isinstance(examples, (list, tuple)) or len(examples) > 0)
    model = _find(spec, _as_arrays(examples) if given else None, source, need_real_weights, download, declared)
    outputs = _tried(lambda: model.example_outputs, model.examples)
    if any(np.isnan(output).any() for output in outputs):
        raise OffloadError(
            "The model's output holds NaN for an ordinary input. Check its weights and its example inputs."
        )
    return model
