"""The operators that vision models use, with their optional arguments. Each takes a map of 1x6x7x9."""

import math

import torch
from torch import nn
from torch.nn import functional as F

SHAPE = (1, 6, 7, 9)


def weights(*shape):
    return torch.linspace(-1, 1, math.prod(shape)).mul(97).sin().reshape(shape)


def assigned(x, where, value):
    y = x.clone()
    y[where] = value
    return y


def unpooled(x):
    return F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)


def backwards(x, axis):
    """Computed indices that count from the end."""
    return x.argmax(axis, keepdim=True) - x.shape[axis]


ALL = slice(None)
ACTIVATIONS = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu tanh": lambda x: F.gelu(x, approximate="tanh"),
    "mish": F.mish,
    "elu": lambda x: F.elu(x, 0.7),
    "selu": F.selu,
    "celu": lambda x: F.celu(x, 0.6),
    "softplus": F.softplus,
    "softplus beta": lambda x: F.softplus(x, 3, 2),
    "softsign": F.softsign,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "logsigmoid": F.logsigmoid,
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "hardtanh": lambda x: F.hardtanh(x, -0.5, 2),
    "relu6": F.relu6,
    "leaky": lambda x: F.leaky_relu(x, 0.2),
    "prelu": lambda x: F.prelu(x, weights(6)),
    "prelu shared": lambda x: F.prelu(x, weights(1)),
    "rrelu": F.rrelu,
    "threshold": lambda x: F.threshold(x, 0.3, -2),
    "shrinks": lambda x: F.hardshrink(x) + F.softshrink(x, 0.2) + F.tanhshrink(x),
    "glu": lambda x: F.glu(x, 1),
    "clamp": lambda x: x.clamp(min=-1) + x.clamp(max=1) + x.clamp_min(0.1),
    "clamp crossed": lambda x: x.clamp(1, -1),
    "clamp by tensors": lambda x: x.clamp(weights(9), weights(9) + 1) + x.clamp(min=x.flip(1)),
    "softmaxes": lambda x: x.softmax(1) + x.log_softmax(-2) + F.softmin(x, 3),
}
ARITHMETIC = {
    "add alpha": lambda x: torch.add(x, x.flip(1), alpha=0.3) + torch.add(x, 2, alpha=3),
    "sub alpha": lambda x: torch.sub(x, x.flip(2), alpha=-2) + torch.rsub(x, 1, alpha=0.5),
    "addcmul": lambda x: torch.addcmul(x, x, x, value=0.2) + torch.addcdiv(x, x, x.exp(), value=3),
    "lerp": lambda x: torch.lerp(x, x.flip(3), 0.3),
    "div modes": lambda x: torch.div(x, 0.7, rounding_mode="floor") + 9 * torch.div(x, 0.7, rounding_mode="trunc"),
    "remainders": lambda x: x % 0.7 + 9 * x.fmod(0.7) + x % -2,
    "whole division": lambda x: (x * 9).long() // 4 + 9 * torch.div((x * 9).long(), 4, rounding_mode="trunc"),
    "whole remainders": lambda x: (x * 9).long() % 4 + 9 * (x * 9).long().fmod(4),
    "whole by fraction": lambda x: x.argmax(1) * 0.5 + x.argmax(1) / 4 + x.argmax(1).sqrt(),
    "whole against fraction": lambda x: x.argmax(1) >= 2.5,
    "powers": lambda x: x**2 + x**3 + x.abs() ** 0.3 + 2**x + (x.abs() + 1) ** -1,
    "truth values": lambda x: ((x > 0) & ~(x > 1) | (x < -1)) * x + ((x > 0) + (x > 1)) + (x > 0) * (x < 1),
    "roundings": lambda x: (x * 2).round().div(2).round() + x.floor() + x.ceil() + x.trunc() + x.frac() + x.sign(),
    "logs": lambda x: x.abs().log1p() + x.exp().log2() + x.exp().log10() + x.expm1() + x.exp2(),
    "roots": lambda x: x.exp().rsqrt() + x.exp().reciprocal() + x.abs().sqrt(),
    "angles": lambda x: x.sin() + x.cos() + x.atan() + torch.atan2(x, x.flip(1)) + torch.hypot(x, x.flip(1)),
    "logit": lambda x: torch.logit(x.sigmoid(), 0.1),
    "where": lambda x: torch.where(x > 0, 1, x) + x.masked_fill(x < -1, 5),
    "nan_to_num": lambda x: x.log().nan_to_num(3),
    "extremes": lambda x: torch.max(x, x.flip(1)) + torch.min(x, weights(9)),
    "casts": lambda x: (x * 20).clamp(0, 255).to(torch.uint8).float() + x.int() + x.bool() + x.double().float(),
    "addmm": lambda x: torch.addmm(weights(4), x[0, 0], weights(9, 4), beta=0.5, alpha=2),
    "baddbmm": lambda x: torch.baddbmm(weights(7, 7), x[0], x[0].mT, beta=0.5, alpha=2),
    "einsum": lambda x: torch.einsum("nchw,ndhw->ncd", x, x),
    "matrix by vector": lambda x: x @ weights(9),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, weights(7, 7), scale=0.2),
    "causal attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "cosine": lambda x: F.cosine_similarity(x, x.flip(2)),
    "cdist": lambda x: torch.cdist(x[0], x[0].flip(0)),
}
REDUCTIONS = {
    "sums": lambda x: x.sum((2, 3), keepdim=True) + x.sum(-1, keepdim=True) + x.sum() + x.mean(),
    "mean over channels": lambda x: x.mean(1),
    "count": lambda x: (x > 0).sum(1),
    "product": lambda x: x.prod(1),
    "amax": lambda x: x.amax((1, -1), keepdim=True) + x.amin(2, keepdim=True) + x.max() + x.min(),
    "max with index": lambda x: x.max(-1)[0] + x.min(-1)[1],
    "argmax": lambda x: x.argmax(-3, keepdim=True) + x.argmin() + x.relu().argmin(2, keepdim=True),
    "any and all": lambda x: (x > 1).any(1) ^ (x > -1).all(1) ^ (x > 0).any(),
    "variances": lambda x: x.var(1) + x.var(1, unbiased=False) + x.std(1, correction=2) + x.std(),
    "var_mean": lambda x: sum(torch.var_mean(x, (2, 3))) + sum(torch.std_mean(x, (2, 3))),
    "norms": lambda x: x.norm(dim=1) + x.norm(1, 1) + x.norm(3, 1) + x.norm(torch.inf, 1) + x.norm(),
    "normalize": lambda x: F.normalize(x, dim=1) + F.normalize(x, 1, -1),
    "logsumexp": lambda x: x.logsumexp(1),
    "running": lambda x: x.cumsum(-1) + x.cumprod(1) + (x > 0).cumsum(2),
    "topk": lambda x: x.topk(3, 1)[0] + x.topk(3, 1, largest=False)[1],
    "sort": lambda x: x.sort(2, descending=True)[0] + x.argsort(-1) + x.sort(dim=1, stable=True)[1],
    "median": lambda x: x.median(1)[0],
    "group norm": lambda x: F.group_norm(x, 2) + F.group_norm(x, 3, weights(6), weights(6), 0.1),
    "layer norm": lambda x: F.layer_norm(x, (7, 9)) + F.layer_norm(x, (9,), weights(9), None, 0.1),
    "instance norm": lambda x: F.instance_norm(x) + F.instance_norm(x, weight=weights(6), bias=weights(6), eps=0.1),
    "batch norm, plain": lambda x: F.batch_norm(x, weights(6), weights(6) + 2, eps=0.1),
    "batch norm, no statistics": lambda x: F.batch_norm(x[0], None, None, weights(7), training=True),
    "rms norm": lambda x: F.rms_norm(x, (9,), weights(9), 0.1),
    "local response": lambda x: F.local_response_norm(x, 4, 0.5),
}
INDEXING = {
    "last": lambda x: x[..., -1],
    "last row and channel": lambda x: x[:, -2, -1],
    "list from the end": lambda x: x[:, [-1, 0, -6]],
    "two lists": lambda x: x[:, :, [-1, 2], [0, -2]],
    "two lists apart": lambda x: x[:, [-1, 2], :, [0, -2]],
    "outer lists": lambda x: x[:, :, torch.tensor([[-1], [2]]), torch.tensor([0, -2, 3])],
    "computed from the end": lambda x: x[..., backwards(x, 3)[0, 0, :, 0]],
    "two computed": lambda x: x[0, backwards(x, 1)[0, 0, 0], :, backwards(x, 2)[0, 0, 0]],
    "take": lambda x: x.take(torch.tensor([-1, 5])),
    "take_along_dim": lambda x: x.take_along_dim(x.argmax(2, keepdim=True), 2),
    "gather": lambda x: x.gather(-1, x.argmax(-1, keepdim=True)[:, :3]),
    "index_select": lambda x: x.index_select(-2, torch.tensor([6, 0])),
    "embedding": lambda x: F.embedding(x.argmax(1), weights(6, 3)),
    "one hot": lambda x: F.one_hot(x.argmax(1), 6),
    "slices": lambda x: x[:, -100:100, -3:, 1:-1:3],
    "narrow": lambda x: x.narrow(-1, -4, 3),
    "empty slice": lambda x: torch.cat([x[:, 4:2], x], 1),
    "chunks": lambda x: torch.cat([*x.chunk(4, -1)[::-1], *x.split([2, 7], 3), *x.tensor_split(2, 3)], 3),
    "unbind": lambda x: torch.stack(x.unbind(-1)[::-2], -3),
    "assign slice": lambda x: assigned(x, (..., slice(-3, -1)), x[..., :2] * 2),
    "assign strided": lambda x: assigned(x, (ALL, slice(1, None, 2)), 3),
    "assign last": lambda x: assigned(x, (..., -1), x[..., 0]),
    "assign list": lambda x: assigned(x, (ALL, [-1, 0]), x[:, 2:4]),
    "assign computed": lambda x: assigned(x, (0, 0, backwards(x, 2)[0, 0, 0]), 7),
    "assign constant mask": lambda x: assigned(x, (ALL, torch.tensor([True, False] * 3)), x[:, :3]),
    "assign mask": lambda x: assigned(x, x > 0, -1),
    "scatter": lambda x: x.scatter(1, x.argmax(1, keepdim=True), 5) + x.scatter_add(-1, x.argmin(3, True), x),
    "index_add": lambda x: x.index_add(1, torch.tensor([0, 0]), x[:, 2:4], alpha=2),
    "flip and roll": lambda x: x.flip(-1, 1) + x.roll((-2, 3), (2, -1)) + x.roll(5),
    "rot90": lambda x: x.rot90(3, (2, 3)),
    "repeats": lambda x: x.repeat(2, 1, 2, 1, 1) + x.repeat_interleave(2, 1),
    "expand": lambda x: x[:, :1].expand(2, -1, 3, -1, -1),
    "squeezes": lambda x: x[:, :1, None].squeeze((1, 3)).movedim(-1, 0).squeeze(),
    "shuffles": lambda x: F.pixel_shuffle(F.pixel_unshuffle(F.channel_shuffle(x, 2)[..., :6, :], 3).flip(1), 3),
    "unfold": lambda x: x[..., 1:].unfold(2, 3, 2),
    "patches": lambda x: F.fold(F.unfold(x, 3, 2, 1, 2), (7, 9), 3, 2, 1, 2),
    "diagonal": lambda x: x.diagonal(-1, 2, 3),
    "triangles": lambda x: x.tril(-1) + x.triu(2),
    "channels last": lambda x: F.adaptive_avg_pool2d(x.contiguous(memory_format=torch.channels_last), 1),
    "pad": lambda x: F.pad(x, (1, -2, -1, 3, 1, 0), value=0.5),
    "pad whole numbers": lambda x: F.pad(x.argmax(1), (1, 2), value=7),
    **{f"pad {mode}": lambda x, m=mode: F.pad(x, (2, 1, 0, 3), m) for mode in ("reflect", "replicate", "circular")},
}
WINDOWS = {
    "conv": lambda x: F.conv2d(x, weights(4, 3, 2, 3), weights(4), (2, 1), (3, 0), (1, 2), 2),
    "conv same": lambda x: F.conv2d(x, weights(4, 6, 4, 2), padding="same", dilation=(1, 3)),
    "conv past the map": lambda x: F.conv2d(x[:, :, :1], weights(4, 6, 2, 2), padding=2, dilation=3),
    "conv without a batch": lambda x: F.conv2d(x[0], weights(4, 6, 3, 3)),
    "conv 1d": lambda x: F.conv1d(x[:, 0], weights(4, 7, 3), None, 2, 1),
    "conv 3d": lambda x: F.conv3d(x[None], weights(2, 1, 3, 3, 3), weights(2), 2, 1),
    "transposed": lambda x: F.conv_transpose2d(x, weights(6, 2, 3, 2), weights(4), (2, 3), (1, 0), (1, 2), 2, (2, 1)),
    "transposed, cut deep": lambda x: F.conv_transpose2d(x, weights(6, 2, 2, 2), None, 2, 3),
    "transposed, dilated": lambda x: F.conv_transpose2d(x, weights(6, 2, 2, 2), None, 1, 0, 2, 1, 3),
    "transposed 1d": lambda x: F.conv_transpose1d(x[:, 0], weights(7, 2, 4), None, 2, 1),
    "transposed 3d": lambda x: F.conv_transpose3d(x[None], weights(1, 2, 2, 2, 2), None, 2),
    "max pool": lambda x: F.max_pool2d(x, (3, 2), 2, 1, ceil_mode=True),
    "max pool, dilated": lambda x: F.max_pool2d(x, 2, 1, 1, 3),
    "max pool 1d and 3d": lambda x: F.max_pool1d(x[0], 2) + F.max_pool3d(x, (6, 1, 2)),
    "max pool's indices": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)[1],
    "unpool": unpooled,
    "average": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "average, hanging": lambda x: F.avg_pool2d(x, 4, 3, 1, True) + F.avg_pool2d(x, 4, 3, 1, True, False),
    "average, divisor": lambda x: F.avg_pool2d(x, 2, 2, 0, True, divisor_override=3),
    "average 1d and 3d": lambda x: F.avg_pool1d(x[0], 2, ceil_mode=True) + F.avg_pool3d(x, (6, 1, 2), ceil_mode=True),
    "lp pool": lambda x: F.lp_pool2d(x, 2, 3, 2),
    "adaptive": lambda x: F.adaptive_avg_pool2d(x, (3, None)) + F.adaptive_max_pool2d(x, (3, 9)),
    "adaptive, larger": lambda x: F.adaptive_avg_pool2d(x, 11),
    "adaptive indices": lambda x: F.adaptive_max_pool2d(x, (2, 4), True)[1],
    "adaptive 1d and 3d": lambda x: F.adaptive_avg_pool1d(x[0], 4) + F.adaptive_avg_pool3d(x, (1, 7, 4)),
    "affine grid": lambda x: F.affine_grid(x[:, 0, :2, :3], (1, 6, 4, 5), False),
    **{
        f"grid sample, {mode}, {padding}": lambda x, m=mode, p=padding: F.grid_sample(
            x, x[:, :2, :5].permute(0, 2, 3, 1), m, p, p == "border"
        )
        for mode, padding in (("bilinear", "zeros"), ("nearest", "border"), ("bicubic", "reflection"))
    },
}
RESIZES = {
    f"{mode}, {options}": nn.Upsample(mode=mode, **options)
    for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
    for options in ({"size": (1, 14)}, {"scale_factor": (2.5, 0.6)}, {"scale_factor": 2})
} | {
    "corners": lambda x: F.interpolate(x, (10, 4), mode="bilinear", align_corners=True),
    "recomputed": lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear", recompute_scale_factor=True),
    "barely larger": lambda x: F.interpolate(x, scale_factor=1.12, mode="bilinear"),
    "antialiased": lambda x: sum(F.interpolate(x, (3, 4), mode=m, antialias=True) for m in ("bilinear", "bicubic")),
    "area": lambda x: F.interpolate(x, (3, 4), mode="area"),
    "1d": lambda x: F.interpolate(x[:, 0], 13, mode="linear") + F.interpolate(x[:, 0], 13),
    "3d": lambda x: F.interpolate(x[None], (4, 9, 5), mode="trilinear") + F.interpolate(x[None], (4, 9, 5)),
}
FAMILIES = {
    "activations": ACTIVATIONS,
    "arithmetic": ARITHMETIC,
    "reductions": REDUCTIONS,
    "indexing": INDEXING,
    "windows": WINDOWS,
    "resizes": RESIZES,
}
