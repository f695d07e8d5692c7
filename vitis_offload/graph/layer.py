"""The layer graph: what a DPU does, with NumPy weights. The quantizer and the code generator know nothing else."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.target import Target
from vitis_offload.fixedpoint import LOWEST_FIX
from vitis_offload.graph.kernels import Kernel
from vitis_offload.graph.views import Shape, View

Value = TypeVar("Value")
Kind = TypeVar("Kind", bound="Layer")
# Channel a[i] of the input is channel b[i] of the output, but for the layer's own arithmetic.
ChannelLink = tuple["Layer", np.ndarray, np.ndarray]


class XirForm(NamedTuple):
    """A layer as an XIR operator. Only a quantized xmodel spells out the activation and the gain after it."""

    type: str
    attrs: dict[str, object]
    parameters: tuple[tuple[str, np.ndarray, int], ...] = ()  # argument, int8 values, fix point
    activation: Activation | None = None
    gain: float | None = None


class Builder(Protocol):
    """What a layer sees of the code generator."""

    target: Target
    homes: dict[Layer, View]  # where layers' outputs lie in DDR

    def home(self, layer: Layer) -> View:
        """The layer's place in DDR, given one now if it has none."""

    def emit(self, kernel: Kernel) -> None: ...

    def copy(self, source: View, destination: View, shift: int = 0) -> None:
        """Copy, dividing by 2**shift. A source one pixel wide is repeated along the row."""

    def alias(self, layer: Layer, view: View, shift: int = 0) -> None:
        """Say that the layer's output is `view`. This costs a copy only if it must be elsewhere, or be rescaled."""


@dataclass(eq=False, repr=False, kw_only=True)
class Layer(abc.ABC):
    """A layer and the one tensor that it makes. `fix` means something only in a quantized graph."""

    kinds: ClassVar[dict[str, type[Layer]]] = {}
    shifts_by_copying: ClassVar[bool] = False  # a copy can bring an input to its fix point, should the two differ
    absorbs_scales: ClassVar[bool] = False  # its own parameters can undo a scale on each channel of its input
    is_input: ClassVar[bool] = False
    is_constant: ClassVar[bool] = False
    is_composite: ClassVar[bool] = False  # attention, a softmax or a norm, which many int8 layers stand for
    only_moves: ClassVar[bool] = False  # it does no arithmetic
    broadcasts: ClassVar[bool] = False  # it joins its inputs element by element, repeating the smaller
    aggregates: ClassVar[bool] = False  # each channel is a summary of the same channel of its input

    inputs: list[Layer] = field(default_factory=list)
    shape: Shape
    name: str = ""
    origin: str = ""  # the module path in the user's model
    fix: int = 0
    given_fix: int | None = None  # the one that a model that came quantized has here
    # While quantizing, a channel holds (the model's own value - offset) * scale. Outputs and keys may have an offset.
    scale: np.ndarray | None = None
    offset: np.ndarray | None = None
    reach: np.ndarray | None = None  # how far from its offset the values of a mapped output, or of a bulk, matter

    def __init_subclass__(cls) -> None:
        Layer.kinds[cls.__name__] = cls

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.shape})"

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @property
    def multiplications(self) -> int:
        return 0

    @property
    def exponentials(self) -> int:
        return 0

    @property
    def least_cycles(self) -> int:
        """If it is made of many small pieces, roughly what their instructions cost however little each does."""
        return 0

    @property
    def weight_count(self) -> int:
        return 0

    @property
    def scales(self) -> np.ndarray:
        return np.ones(self.shape[2]) if self.scale is None else self.scale

    @property
    def port_map(self) -> tuple[np.ndarray, np.ndarray] | None:
        """(gain, offset) by channel, if the model's own value is not what it holds, but that * gain + offset."""
        if self.scale is None and self.offset is None:
            return None
        gain = (1 / self.scales).astype(np.float32)
        return gain, np.zeros_like(gain) if self.offset is None else self.offset

    def held(self, real: np.ndarray) -> np.ndarray:
        """From the model's own values, with channels last."""
        return real if (mapped := self.port_map) is None else (real - mapped[1]) / mapped[0]

    def real(self, held: np.ndarray) -> np.ndarray:
        return held if (mapped := self.port_map) is None else held * mapped[0] + mapped[1]

    @property
    def is_gate(self) -> bool:
        """Whether its values fill the range of fix point 7, so that they are better not rescaled."""
        return False

    @property
    def is_convolution(self) -> bool:
        """Whether its weights mix pixels or channels, and are not just a scale."""
        return False

    @property
    def carries_offsets(self) -> bool:
        """Whether its output can have an offset on each channel: from its own bias, or else from its inputs."""
        return False

    @property
    def is_pixelwise(self) -> bool:
        """Whether each of its pixels comes from that pixel of its inputs alone, and all in the same way."""
        return False

    @property
    def moves_only_pixels(self) -> bool:
        """Whether each of its pixels is a whole pixel of its one input."""
        return False

    @property
    def keeps_channels_apart(self) -> bool:
        """Whether each of its channels comes from that channel of its inputs alone."""
        return False

    @property
    def has_relu6(self) -> bool:
        return False

    @property
    def gives_index(self) -> bool:
        """Whether its values are positions, which have fix point 0 and no gradient."""
        return False

    @property
    def gate_gain(self) -> float:
        """If it is x * gate(x), the top of the gate. Otherwise 0."""
        return 0.0

    @property
    def ends_like_relu(self) -> bool:
        """Whether it is a curve that far from 0 is x above, and 0 below."""
        return False

    @property
    def operators(self) -> list[str]:
        """If int8 only approximates it with ramps, the Relax operators of its true function."""
        return []

    def linear(self, *x: Any) -> Any:
        """The float function before its activation."""
        return self.forward(*x)

    def activate(self, y: Any) -> Any:
        return y

    def rescaled(self, before: Sequence[np.ndarray], after: np.ndarray) -> Layer:
        """With the parameters that it needs when each channel of its inputs, and of its output, is times a factor."""
        return self

    def with_repeated_channels(self, counts: np.ndarray) -> Layer:
        """Making each channel so many times. If it keeps them apart, its inputs must do the same."""
        scale, offset, reach = (x if x is None else np.repeat(x, counts) for x in (self.scale, self.offset, self.reach))
        return replace(self, shape=(*self.shape[:2], int(counts.sum())), scale=scale, offset=offset, reach=reach)

    def with_gain(self, gain: float) -> Layer | None:
        """Itself times a factor near 1, if a constant of its own can take that up."""
        return None

    @abc.abstractmethod
    def forward(self, *x: Any) -> Any:
        """The float function, on torch tensors of shape [sample, channel, row, column]."""

    @abc.abstractmethod
    def reference(self, *x: np.ndarray) -> np.ndarray:
        """The exact int8 function, on arrays of shape [row, column, channel]."""

    @abc.abstractmethod
    def to_relax(self, *x: Any) -> Any:
        """The float function as a Relax expression in NHWC."""

    @abc.abstractmethod
    def lower(self, builder: Builder) -> None:
        """Emit kernels."""

    def place_inputs(self, builder: Builder) -> None:  # noqa: B027
        """Called from the outputs backwards, before `lower`: ask for the inputs to be written where they are needed."""

    def compiled_form(self) -> XirForm | None:
        """Its operator in a compiled xmodel, if XIR has one."""
        return None

    def quantized_form(self) -> XirForm:
        """Its operator in a quantized xmodel, for AMD's compiler."""
        raise NotImplementedError(f"AMD's quantizer has no {self.kind}")

    @classmethod
    def probes(cls, x: Layer) -> Iterator[tuple[str, str, Layer]]:
        """Self-test programs of its own on the int8 map `x`: (name, what it tests, last layer)."""
        return iter(())

    def check_limits(self, target: Target) -> None:  # noqa: B027
        """Raise Unsupported if this DPU cannot run it."""

    def check_amd_limits(self, target: Target) -> None:  # noqa: B027
        """Raise Unsupported if AMD's compiler cannot take it. The limits are from its manuals and open quantizer."""

    def check_shifts(self) -> None:  # noqa: B027
        """Raise Unsupported if the fix points that a file gave it do not fit an instruction."""

    def channel_links(self) -> list[ChannelLink] | None:
        """How a positive scale on each channel passes through the layer. None, which is always safe, says that its
        tensors cannot be rescaled.
        """
        return None

    def straight_links(self) -> list[ChannelLink]:
        """Each channel of each input passes to the same channel of the output."""
        channels = np.arange(self.shape[2])
        return [(source, channels, channels) for source in self.inputs]

    def input_bounds(self) -> tuple[float, float]:
        """Its input may saturate beyond these, because the result no longer changes."""
        return -math.inf, math.inf

    def settle_fix(self) -> None:  # noqa: B027
        """Lower its own or its inputs' fix points until its shifts are legal. Lowering never saturates anything."""

    @property
    def lowest_fix(self) -> int:
        return 2 * LOWEST_FIX

    @property
    def shares_fix(self) -> bool:
        """Whether its inputs and output should all have one fix point."""
        return False

    def cap_fix(self, highest: int) -> None:
        self.fix = max(min(self.fix, highest), self.lowest_fix)


def ancestors(outputs: Iterable[Any], sources: Callable[[Any], Sequence[Any]]) -> list[Any]:
    """Everything that `outputs` depend on, depth first, each after its sources. Deep networks forbid recursion."""
    done: dict[Any, None] = {}
    stack = list(outputs)[::-1]
    while stack:
        waiting = [] if stack[-1] in done else [source for source in sources(stack[-1]) if source not in done]
        if waiting:
            stack += waiting[::-1]
        else:
            done[stack.pop()] = None
    return list(done)


class LayerGraph:
    def __init__(self, inputs: Sequence[Layer], outputs: Sequence[Layer]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.layers: list[Layer] = ancestors([*inputs, *outputs], lambda layer: layer.inputs)

    def of(self, kind: type[Kind]) -> list[Kind]:
        return [layer for layer in self.layers if isinstance(layer, kind)]

    def users(self) -> dict[Layer, list[Layer | None]]:
        """Each layer's consumers; None stands for the graph's caller."""
        users: dict[Layer, list[Layer | None]] = {layer: [] for layer in self.layers}
        for layer in self.layers:
            for source in layer.inputs:
                users[source].append(layer)
        for output in self.outputs:
            users[output].append(None)
        return users

    def bounds(self) -> dict[Layer, tuple[np.ndarray, np.ndarray]]:
        """For each layer whose users cannot tell large values apart: the limits of each channel that matter."""
        found = {}
        for layer, users in self.users().items():
            limits = [(-math.inf, math.inf) if user is None else user.input_bounds() for user in users]
            low, high = min((x for x, _ in limits), default=-math.inf), max((x for _, x in limits), default=math.inf)
            if layer.reach is not None or math.isfinite(low) or math.isfinite(high):
                reach = math.inf if layer.reach is None else layer.reach
                ends = np.maximum(low, -reach), np.minimum(high, reach)
                lowest, highest = ((end * layer.scales).astype(np.float32) for end in ends)
                found[layer] = lowest, highest
        return found

    def rebuilt(self, change: Callable[[Any, Any], Layer] = lambda old, new: new, kind: type = Layer) -> LayerGraph:
        """A copy, with `change(old, new)` for each layer of a kind; `new` is `old` with its inputs already changed."""
        changed: dict[Layer, Layer] = {}
        for layer in self.layers:
            new = replace(layer, inputs=[changed[source] for source in layer.inputs])
            changed[layer] = change(layer, new) if isinstance(layer, kind) else new
        return LayerGraph([changed[layer] for layer in self.inputs], [changed[layer] for layer in self.outputs])

    def walk(self, values: Sequence[Value], compute: Callable[..., Value]) -> Iterator[tuple[Layer, Value]]:
        """Yield each layer with `compute(layer, *inputs)`, holding only the values that are still needed."""
        live = dict(zip(self.inputs, values, strict=True))
        last_user = {source: layer for layer in self.layers for source in layer.inputs}
        for layer in self.layers:
            if layer not in live:
                live[layer] = compute(layer, *(live[source] for source in layer.inputs))
            yield layer, live[layer]
            for source in (*layer.inputs, layer):
                if last_user.get(source, layer) is layer:
                    live.pop(source, None)

    def run(self, values: Sequence[Value], compute: Callable[..., Value]) -> list[Value]:
        kept = {layer: value for layer, value in self.walk(values, compute) if layer in self.outputs}
        return [kept[layer] for layer in self.outputs]

    def forward(self, *x: Any) -> list[Any]:
        return self.run(x, lambda layer, *inputs: layer.forward(*inputs))

    def reference(self, *x: np.ndarray) -> list[np.ndarray]:
        return self.run(x, lambda layer, *inputs: layer.reference(*inputs))

    @property
    def multiplications(self) -> int:
        return sum(layer.multiplications for layer in self.layers)
