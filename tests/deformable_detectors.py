"""A small RT-DETR and a small RF-DETR, made from the configurations of transformers, with stand-in weights."""

import functools
import tempfile
from pathlib import Path
from unittest import mock

import torch
from hub_models import NAMES, transformers
from support import write_photos

import vitis_offload
from vitis_offload.pipeline import build

_FOLDER = tempfile.TemporaryDirectory()
_DECODER = {"d_model": 64, "decoder_ffn_dim": 256, "num_queries": 48, "id2label": dict(enumerate(NAMES))}


def _rt_detr(t):
    sizes = {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [1, 1]}
    backbone = t.RTDetrResNetConfig(layer_type="basic", out_indices=[1, 2], **sizes)
    encoder = {"encoder_in_channels": [16, 32], "feat_strides": [4, 8], "encoder_hidden_dim": 32, "encoder_layers": 0}
    decoder = {"decoder_in_channels": [32, 32], "num_feature_levels": 2, "decoder_attention_heads": 2, **_DECODER}
    config = t.RTDetrConfig(backbone_config=backbone, encode_proj_layers=[1], decoder_layers=2, **encoder, **decoder)
    return t.RTDetrForObjectDetection(config)


def _rf_detr(t):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_ratio": 2}
    backbone = t.RfDetrDinov2Config(patch_size=8, image_size=64, num_windows=2, out_indices=[1], **sizes)
    heads = {"decoder_self_attention_heads": 2, "decoder_cross_attention_heads": 4, "decoder_n_points": 2}
    sizes = {"decoder_layers": 1, "group_detr": 1, "c2f_num_blocks": 1}
    return t.RfDetrForObjectDetection(t.RfDetrConfig(backbone_config=backbone, **heads, **sizes, **_DECODER))


KINDS = {"rt_detr": _rt_detr, "rf_detr": _rf_detr}


def _lively(model):
    """As transformers starts them, nothing would depend on the photo, and all scores would tie."""
    for layer in model.modules():
        if isinstance(layer, (torch.nn.Linear, torch.nn.Conv2d)):
            torch.nn.init.xavier_normal_(layer.weight)
        elif "BatchNorm" in type(layer).__name__:
            torch.nn.init.ones_(layer.weight)
    return model


@functools.cache
def built(kind):
    """The bundle, and the CPU part that the build compiled for it."""
    folder, package, compiled = Path(_FOLDER.name, kind), transformers(), []
    torch.manual_seed(0)
    _lively(KINDS[kind](package)).save_pretrained(folder)
    package.RTDetrImageProcessor(size={"height": 64, "width": 64}).save_pretrained(folder)
    options = {"calib": write_photos(folder / "photos", 8)[0].parent, "effort": "fast"}
    options |= {"attention": "dpu", "accept_loss": True}  # with such weights, rounding changes which queries are picked
    cpu_part = build._Build.cpu_part

    def kept(*arguments):
        compiled.append(cpu_part(*arguments))
        return compiled[-1]

    with mock.patch.object(build._Build, "cpu_part", kept):
        return vitis_offload.build(f"hf:{folder}", output=folder / "bundle", cache=False, **options), compiled[-1]
