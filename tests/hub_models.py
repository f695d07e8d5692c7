"""A tiny model of each kind that transformers has, saved as its users save theirs."""

import functools
import importlib.util
import os
import tempfile
from pathlib import Path

import cv2
import torch
from support import need, write_photos

import vitis_offload

NAMES = ["cat", "dog", "fox"]
_FOLDER = tempfile.TemporaryDirectory()
_LABELS = {"id2label": dict(enumerate(NAMES))}
_VIT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}
_RESNET = {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [1, 1], "layer_type": "basic"}
_SQUARE = {"height": 32, "width": 32}


def transformers():
    need(importlib.util.find_spec("transformers"), "the hf extra")
    return importlib.import_module("transformers")


def _resnet(t):
    return t.ResNetForImageClassification(t.ResNetConfig(**_RESNET, **_LABELS)), t.ConvNextImageProcessor(size=32)


def _vit(t):
    config = t.ViTConfig(**_VIT, **_LABELS, intermediate_size=64, initializer_range=0.1)
    return t.ViTForImageClassification(config), t.ViTImageProcessor(size=_SQUARE)


def _dinov2(t):
    config = t.Dinov2Config(**{**_VIT, "image_size": 64}, mlp_ratio=2, initializer_range=0.1)
    return t.Dinov2Model(config), t.BitImageProcessor(size={"shortest_edge": 37}, crop_size=_SQUARE)


def _segformer(t):
    sizes = {"depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [16, 32], "num_attention_heads": [1, 2]}
    sizes |= {"patch_sizes": [7, 3], "strides": [4, 2], "mlp_ratios": [2, 2], "decoder_hidden_size": 16}
    config = t.SegformerConfig(num_encoder_blocks=2, initializer_range=0.1, **sizes, **_LABELS)
    return t.SegformerForSemanticSegmentation(config), t.SegformerImageProcessor(size={"height": 40, "width": 56})


def _detr(t):
    sides = {"layers": 1, "ffn_dim": 32, "attention_heads": 2}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sides.items()}
    backbone = t.ResNetConfig(**_RESNET, out_features=["stage2"])
    config = t.DetrConfig(backbone_config=backbone, d_model=32, num_queries=8, init_std=0.2, **sizes, **_LABELS)
    return t.DetrForObjectDetection(config), t.DetrImageProcessor(size={"height": 48, "width": 64})


def _depth(t):
    stages = {"num_hidden_layers": 2, "out_indices": [1, 2], "reshape_hidden_states": False}
    backbone = t.Dinov2Config(**_VIT | stages, mlp_ratio=2, initializer_range=0.1)
    sizes = {"reassemble_hidden_size": 32, "reassemble_factors": [2, 1], "neck_hidden_sizes": [16, 16]}
    sizes |= {"fusion_hidden_size": 16, "head_hidden_size": 16, "patch_size": 8, "initializer_range": 0.1}
    model = t.DepthAnythingForDepthEstimation(t.DepthAnythingConfig(backbone_config=backbone, **sizes))
    model.head.conv3.weight.data.abs_()
    return model, t.DPTImageProcessor(size=_SQUARE)


KINDS = {make.__name__[1:]: make for make in (_resnet, _vit, _dinov2, _segformer, _detr, _depth)}


@functools.cache
def saved(kind):
    """The folder, the model and its image processor."""
    torch.manual_seed(0)
    folder, (model, processor) = Path(_FOLDER.name, kind), KINDS[kind](transformers())
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder, model.eval(), processor


def theirs(model, processor, frame):
    with torch.no_grad():
        return model(**processor(images=cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), return_tensors="pt"))


@functools.cache
def built(kind):
    photos = write_photos(Path(_FOLDER.name, "photos"), 12)[0].parent
    output, name = Path(_FOLDER.name, f"{kind}-bundle"), os.fspath(saved(kind)[0])
    return vitis_offload.build(name if kind == "vit" else f"hf:{name}", calib=photos, output=output, cache=False)
