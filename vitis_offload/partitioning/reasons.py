"""Why operators that no pattern claims stay on the CPU, and what a user can do about it."""

from __future__ import annotations

import fnmatch

from vitis_offload.graph.source import Node
from vitis_offload.ops.base.patterns import USE_NATIVE, BetterOnCpu, Unsupported

_CHEAP_MS = 1.0
_NORM = "Use one of PyTorch's own norms, which the DPU runs."
_AT_THE_END = "Replace it, or move it to the end of the model, where it splits no subgraph."
_WAYS_OUT = {"variance": _NORM, "rsqrt": _NORM, "nn.conv3d_transpose": "Use a resize and a convolution, and fine-tune."}
_WAYS_OUT |= dict.fromkeys(("lstm", "gru", "rnn"), "Only its steps run there. Fewer hidden values make them quicker.")
_WAYS_OUT |= dict.fromkeys(("fft", "ifft"), "Nothing is needed: it is a fast transform, and exact.")
_WAYS_OUT["framing"] = "Nothing is needed: it only cuts the signal into frames."
_WAYS_OUT["deformable_sampling"] = "Only its sampling runs there. A plain convolution, fine-tuned, needs none."

ONLY_MOVES = Unsupported(
    "it only rearranges data that the CPU holds or needs", "It goes away with the CPU operators next to it."
)
CANNOT_MOVE = Unsupported(
    "it rearranges data in a way that the DPU's loads and saves cannot, such as exchanging channels and pixels",
    "Keep maps in NCHW between convolutions.",
)
NO_CONVOLUTION = Unsupported(
    "no convolution or dense layer on the DPU is next to it, so moving its data there would cost more than it saves",
    "It joins the DPU when the CPU operators next to it do.",
)
INPUTS_ELSEWHERE = Unsupported(
    "none of its inputs is made in the DPU subgraph that would run it, so it stays in float",
    "It joins the DPU when the CPU operator before it does.",
)
WEAK_BINS = Unsupported(
    "it works on a spectrum, whose weak bins would all be 0 in int8", "Nothing is needed: it is exact on the CPU."
)
CURVE_AT_THE_END = BetterOnCpu("no convolution comes after it in its subgraph, so it stays in float")
NOT_WORTH_A_TRIP = BetterOnCpu("a trip to the DPU, with its conversions, would take longer than the CPU does")
SLOWER = BetterOnCpu("it is made of so many small matrices that the DPU would take longer than the CPU")
ATTENTION_OFF = Unsupported("--attention cpu keeps it in float", "Drop that flag.")
ATTENTION_NOT_AMD = Unsupported("AMD's compiler takes no attention, norm or product of two tensors", USE_NATIVE)
ATTENTION_QUANTIZED = Unsupported(
    "the quantized model gives no ranges for its inner steps", "Build with --requantize and --calib."
)
_EXACT_THERE = "It is exact on the CPU. --attention dpu puts it on the DPU all the same."
SPOILS_THE_OUTPUTS = Unsupported("with attention and norms in int8, the model would be too inexact", _EXACT_THERE)
FAILS_IN_THE_DARK = Unsupported("in int8 a dark frame would have too few levels left for it", _EXACT_THERE)
UNDER_A_ROOT = BetterOnCpu("a root undoes this power later, and in int8 its small values would all be 0")
WEIGHS_SAMPLES = Unsupported(
    "it weighs samples whose places depend on the data, which the CPU does as it takes them",
    "Fewer queries, points or decoder layers would shorten it.",
)
PLACES_SAMPLES = BetterOnCpu("it says where to sample, or where a box is, and one step of int8 would be several pixels")
ENDLESS = BetterOnCpu("some of its anchors are infinite, which no int8 scale can hold")
PLACES_BOXES = Unsupported(
    "it places boxes on the whole photo, and in int8 they would be several pixels out", "Nothing is needed."
)
DECODES = BetterOnCpu(
    "it rescales the network's results, as box decoding does, and one int8 scale would lose the small values"
)


def advice(node: Node, refusal: Unsupported, milliseconds: float) -> str:
    """`milliseconds` is what it and its like are estimated to cost a frame."""
    if not isinstance(refusal, BetterOnCpu) or refusal is PLACES_SAMPLES or milliseconds < _CHEAP_MS:
        return refusal.way_out
    if len(node.shape) == 4 and (node.op == "resize" or "softmax" in node.op):
        way_out = "A segmenter's `predict` finds the classes without it. Otherwise, end the model before it if you can"
    elif node.op == "sigmoid" or "softmax" in node.op:
        way_out = "It keeps the order of its values, so end the model before it, and compare those"
    else:
        way_out = "End the model before it if you can, and apply it only to the values that you use"
    return f"It takes an estimated {milliseconds:.1f} ms. {way_out}."


def no_engine(op: str) -> Unsupported:
    if op in ("quantize", "dequantize"):
        return Unsupported("it converts the model's own integers", "Nothing is needed at a model's input or output.")
    if op == "position_code":
        return Unsupported(
            "it makes sines of positions, which int8 would blur", "Nothing is needed: it is exact there."
        )
    return Unsupported(f"the DPU has no engine for {op.removeprefix('nn.')}", _WAYS_OUT.get(op, _AT_THE_END))


def too_inexact(decibels: float) -> Unsupported:
    return Unsupported(
        f"in int8 it would be too inexact: {decibels:.0f} dB on the calibration data",
        _EXACT_THERE,
    )


def wrong_type(node: Node) -> Unsupported | None:
    for value in (*node.args, *([node] if node.op != "argmax" else [])):
        if value.dtype != "float32":
            return Unsupported(f"it works on {value.dtype}, and only float32 values are quantized", _AT_THE_END)
        if 0 in value.shape or (not value.shape and value.value is None):
            return Unsupported(f"a value of shape {value.shape} is not a feature map", _AT_THE_END)
    return None


def matches(pattern: str, origin: str) -> bool:
    """A pattern is a module path, which covers the modules inside it, and may hold * and ?."""
    return any(origin == text or fnmatch.fnmatchcase(origin, text) for text in (pattern, f"{pattern}.*"))


def kept(pattern: str) -> Unsupported:
    return Unsupported(f"--keep-on-cpu {pattern} keeps it in float", "Drop that pattern.")
