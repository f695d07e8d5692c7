#!/usr/bin/env python
"""Write docs/reference/operators.md from the tables that the partitioner itself uses."""

from __future__ import annotations

from pathlib import Path

from vitis_offload.dpu.boards import resolve_target
from vitis_offload.ops.base.patterns import LIMITS, PATTERNS
from vitis_offload.partitioning.cost import CALL_MS
from vitis_offload.rewrite.approximate import APPROXIMATIONS

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "operators.md"
TEXT = """# Operators

`scripts/operators_page.py` writes this page from the compiler's own tables. What the DPU cannot run falls back to the
CPU, and `offload inspect MODEL` says why. [models.md](models.md) has the results for torchvision.

## On the DPU

On float32 values with fixed shapes.

| Relax operator | What is taken |
|---|---|
{patterns}

Reshapes, permutes, slices, splits and gathers with constant indices are followed symbolically. A chain of them stays on
the DPU if it amounts to nothing, a channel shuffle or slice, a crop or sub-sampling, a pixel shuffle or unshuffle, or
whole pixels in another order, as when a map is cut into windows.

A batch, or the slices of a volume, is one tall map whose frames lie one below the other.

## Smooth activations

Any elementwise function of one tensor runs on the DPU, however it is spelled: SiLU, GELU, Mish, hard-swish, ELU, SELU,
softplus, tanh, sigmoid, any clamp, or a chain such as `x * sigmoid(1.702 * x)`. In int8 it is a **curve**: the mean of
a few ramps, `clamp(a * x + b)`, each one pass of a 1x1 depthwise convolution. For `x * gate(x)`, the ramps make the
gate.

The ramps are fitted to the layer's calibration data, channel by channel. There are at most six, and as few as keep
their error near that of the rounding, or below it in a layer to which the outputs are sensitive. A build may [spend
time](../accuracy.md#time-spent-on-accuracy) on one more. `offload inspect BUNDLE` gives each layer's count and error.
They need no `--allow`, since the float model keeps the true function. A function that they cannot follow stays on the
CPU, with the reason. A root or a reciprocal is a curve where its operand can be shown never to be negative, or near 0,
as in GDN and local response norms.

The root of a sum of up to 8 squares, such as a complex signal's magnitude, is made without squaring: as the largest of
four projections, which is within 1.3% for each pair. Like a norm, it goes back to the CPU if calibration finds it
inexact.

## Attention

`softmax(scale * Q @ K.T + bias) @ V` is one layer, however it is spelled: with products or `einsum`,
`scaled_dot_product_attention` or `MultiheadAttention`, channels first or last, in heads and in windows, among pixels or
among channels. The softmax may be written out. The scale must be one number for each head, as in Swin V2's cosine
attention, and the bias or mask constant. The float model keeps the true function. In int8:

1. A map of N pixels and C channels is, byte for byte, N filters of 1x1xC, so a convolution multiplies two tensors.
2. A coarse, transposed copy of the logits gives each row's maximum, by max pooling. The fine logits lose that in the
   accumulator, before they are rounded.
3. Ramps make the exponentials, as two tensors: the small weights, and what their saturation cuts off.
4. The row's sum is divided out roughly before the weighted sum, and exactly after it.

Calibration centres the keys, and balances them against the queries channel by channel. Neither changes the function.

**No program of AMD's that we have seen loads convolution weights from anything but constants.** Nothing in AMD's open
sources forbids it, and AMD's simulator runs it, but no board has. The report lists it, and the self-test's
`weights_from_input` and `weights_from_workspace` try it. `--attention cpu` keeps attention, softmaxes, norms and
products of two tensors on the CPU, as does `--compiler vai_c_xir`, and a model that came quantized.

## Norms

Layer, RMS, group and instance norms run on the DPU, as operators or spelled out in means, squares and roots. So do
`F.normalize`, which is an RMS norm with a constant gain, and a norm on each head of queries or keys. In int8 a norm is
a square, a sum held to eleven bits, ramps for `1 / sqrt(x)`, and a multiplication. Where the calibration data's pixels
or maps differ much in size, a rough stage goes first. A layer norm's centring, gain and bias fold into the convolutions
after it.

## Retouching

Some models end in arithmetic between their photo and a map that they have made of it, as low-light enhancers do. That
runs on the DPU if the map is enlarged, or if there are four steps or more. The photo then has seven bits, and its
rounding is brightened with it. If the picture would be too inexact, the build puts these steps back on the CPU, and
`--attention cpu` keeps them there.

## Pairs

In a ViT a few tokens grow to a hundred times the others, and one int8 step would leave the others nothing. Such a
tensor is held as two: the *bulk*, which has the ordinary pixels' range and saturates, and the *excess*, which is what
that cuts off. A convolution starts a pair; adds, moves, gated activations and more convolutions take each half on its
own; a norm ends it. [The quantizer](../internals/quantizer.md#time-spent-on-accuracy) says when a build takes one. The
report's layers for it end in `__above`, `__below` and `__excess`.

## Limits

| Operator | Quantity | At most | Way out |
|---|---|--:|---|
{limits}

A filter may fill one bank: kernel area times lines in a pixel is at most 2048, and a pixel is at most 256 lines (4096
channels on B4096, 2048 on B512). A wider 1x1 convolution is folded into a larger kernel, which is exact. Any other is
split by channels; the DPU keeps no partial sums, so each part is rounded to int8 before the parts are added.

A kernel of over 16 taps along an axis is split into a sum in the same way. Focus, or a pixel unshuffle, in front of a
convolution becomes one strided convolution, which is exact.

## Left on the CPU by choice

The partition aims at the least time for a frame. A trip to the DPU costs an estimated {call_ms} ms, and the conversion
of each tensor to and from int8; [Timing](../internals/timing.md) has the Cortex-A53's figures. These stay on the CPU,
in float:

- Work that the CPU would finish sooner than its trip takes, such as a small last `Linear`, or YOLOv8's last fixed
  convolution. The subgraph that saves most always stays.
- A sigmoid, a curve like it, a softmax or a norm, with no convolution after it in its subgraph.
- Attention on so many tiny matrices that their instructions would take longer than the CPU and the trip.
- An attention block or a norm that calibration finds too inexact: under 18 dB on its own, and felt at the outputs. If
  the whole model's int8 is bad and no one block is to blame, the noisiest. The build then starts again.
  `--attention dpu` turns this check off.
- The steps of a recurrent layer, and most spectra: [their page](signals.md) says which.
- DPU work with no convolution or dense layer next to it.
- An add or multiplication none of whose inputs is made in its own subgraph.
- Box decoding: arithmetic with constants after the last convolution, where one int8 scale would not serve.
- The dense layers that place a DETR's boxes on the whole photo, where one int8 step is several pixels.
- The arithmetic that says where `grid_sample` samples, and a detector's anchors.

There, a slow function of a subgraph's output is looked up in a table of 256 entries. A gather, a top-k or a
`grid_sample` converts only the values that it takes. So a layer of deformable attention costs one more trip, and no
map is converted for it.

## ONNX's own tests

Of the 773 node tests for vision operators in `onnx` 1.24, 742 (96.0%) come out right. The other 31 are refused with the
cause: empty tensors, non-maximum suppression, NaN results, strings and an LSTM's peepholes. None gives a
wrong result or a traceback. `scripts/onnx_nodes.py` runs them, and lists the operators that it counts as vision. It
takes each test of one node that ONNX Runtime passes, with weights, axes and sizes as constants, as exporters store
them.

## Rewrites that change the function

These apply only under `--allow`. `inspect` suggests those that would help, and the build reports the error of each.

| `--allow` | Change |
|---|---|
{approximations}
"""


def page() -> str:
    names: dict[str, list[str]] = {}
    for op, pattern in sorted(PATTERNS.items(), key=lambda item: item[1].__module__.rpartition(".")[2]):
        names.setdefault(" ".join((pattern.__doc__ or "").split()), []).append(f"`{op}`")
    target, limits = resolve_target("B4096"), sorted(LIMITS, key=lambda limit: limit.operator)
    return TEXT.format(
        call_ms=CALL_MS,
        patterns="\n".join(f"| {', '.join(ops)} | {text} |" for text, ops in names.items()),
        limits="\n".join(f"| {x.operator} | {x.quantity} | {x.bound(target)} | {x.way_out} |" for x in limits),
        approximations="\n".join(f"| `{name}` | {entry.description} |" for name, entry in APPROXIMATIONS.items()),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
