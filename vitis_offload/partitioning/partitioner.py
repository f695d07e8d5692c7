"""Lowers, looks at the result, sends back to the CPU what is better there, and repeats until nothing changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError
from vitis_offload.graph.layer import Layer, LayerGraph, ancestors
from vitis_offload.graph.names import name_layers
from vitis_offload.graph.source import DECODING, Node, SourceGraph, is_heavy, upstream_of
from vitis_offload.graph.stages import components, stages
from vitis_offload.ops import Attention, Input, Norm
from vitis_offload.ops.base.patterns import Layout, Unsupported
from vitis_offload.ops.curves.formula import OPERATORS, Chain
from vitis_offload.partitioning import boxes, cost, given, positions, powers, reasons, sparse, tables
from vitis_offload.partitioning.matching import LayerCheck, Matcher
from vitis_offload.rewrite.fit import fit_to_banks
from vitis_offload.rewrite.fuse import fuse
from vitis_offload.rewrite.norms import with_folded_norms
from vitis_offload.rewrite.spectra import kept_in_float

Item = Node | Layer
_ARITHMETIC = ("add", "subtract", "multiply", "divide")
_WIDEST_SPREAD = 16  # between the channels' scales, for one int8 scale to serve them all


@dataclass
class Subgraph:
    """A key is what `main` knows an input or output by: a node with a layout, or the layer that made it."""

    name: str
    graph: LayerGraph
    input_keys: list[tuple[Node, Layout] | Layer]
    output_keys: list[Layer]


@dataclass
class Partition:
    source: SourceGraph
    steps: list[Node | Subgraph]  # what `main` does, in order
    downloads: dict[
        Node, tuple[Layer, tuple[int, ...]]
    ]  # steps that only read a DPU output, whose axes are in that order
    cpu_ops: dict[Node, Unsupported]
    rewrites: Counter[str]

    @property
    def subgraphs(self) -> list[Subgraph]:
        return [step for step in self.steps if isinstance(step, Subgraph)]

    @cached_property
    def tabled(self) -> dict[Node, Chain]:
        return tables.tabled([step for step in self.steps if isinstance(step, Node)], self.downloads)

    @cached_property
    def readings(self) -> dict[Node, sparse.Reading]:
        return sparse.readings(self.cpu_ops, self.downloads)

    def operands(self, node: Node) -> list[Node]:
        """The values that the CPU makes it from."""
        return self.readings[node].operands if node in self.readings else [] if node in self.downloads else node.args

    @cached_property
    def _made(self) -> set[Node]:
        uploads = [key[0] for sub in self.subgraphs for key in sub.input_keys if not isinstance(key, Layer)]
        return set(ancestors([*uploads, *self.source.outputs], self.operands))

    @cached_property
    def converted_whole(self) -> set[Layer]:
        """Those of the subgraphs' outputs that become float. Others are read in place, or go on as int8."""
        return {self.downloads[node][0] for node in self._made if node in self.downloads}

    @cached_property
    def milliseconds(self) -> dict[Node, float]:
        """Estimated for each of the CPU's operators, on a Cortex-A53. What a reading does without costs nothing."""
        looked_up = {node for chain in self.tabled.values() for node in chain.nodes}
        spent = dict.fromkeys(self.cpu_ops, 0.0)
        for node in self._made.intersection(self.cpu_ops):
            if reading := self.readings.get(node):
                spent[reading.reader or node] += reading.milliseconds
            else:
                spent[node] += cost.cpu_milliseconds(node, node in looked_up)
        return spent


def _decoding(nodes: list[Node]) -> list[Node]:
    """Arithmetic with constants, after the last convolution, whose results would not share an int8 scale well.

    A FILE.py's own decoding counts whole.
    """
    before_heavy = upstream_of(node for node in nodes if is_heavy(node) or node.op == "nn.layer_norm")
    before_concat = upstream_of(node for node in nodes if node.op == "concat")
    found = [node for node in nodes if node.origin == DECODING and node.args]
    for node in nodes:
        constants = [arg.value for arg in node.args if arg.value is not None]
        if node.op not in _ARITHMETIC or node in before_heavy:
            continue
        if len(constants) != 1:  # such as the sum of a box's sides
            found += [node] * (node in before_concat and all(arg.op == "strided_slice" for arg in node.args))
            continue
        (value,), sizes = constants, np.abs(constants[0])
        per_channel = sum(size > 1 for size in value.shape) <= 1
        if (
            node.op == "add"
            and per_channel
            and any(is_heavy(arg) or (arg.move and is_heavy(arg.args[0])) for arg in node.args)
        ):
            continue  # a bias
        uneven = node.op in ("multiply", "divide") and sizes.max() > _WIDEST_SPREAD * sizes.min()
        if node in before_concat or uneven or not per_channel:
            found.append(node)
    return found


def _is_best_exact(layer: Layer) -> bool:
    """At a subgraph's end, these save no conversion by being on the DPU, and lose precision."""
    return (bool(layer.operators) and not layer.gate_gain) or (layer.is_composite and not layer.is_convolution)


class _Attempt:
    def __init__(self, source: SourceGraph, matcher: Matcher) -> None:
        self.source, self.matcher, self._exact = source, matcher, positions.of_samples(source.nodes())
        self.stage: dict[Item, int] = stages(list[Item](source.outputs), self.sources, self.on_dpu)

    def download(self, node: Node) -> tuple[Layer, tuple[int, ...]] | None:
        held = self.matcher.held.get(node)
        return (held.layer, held.order) if held and held.order is not None and node not in self._exact else None

    def sources(self, item: Item) -> Sequence[Item]:
        if isinstance(item, Node):
            download = self.download(item)
            return download[:1] if download else item.args
        if item.is_input:
            return self.matcher.imports[item][:1]
        return [source for source in item.inputs if not source.is_constant]

    def on_dpu(self, item: Item) -> bool:
        return isinstance(item, Layer) and not item.is_input

    def _joins_other_stages(self, layer: Layer) -> bool:
        """An add or multiplication of values that all come from earlier stages, and not just from the model's input."""
        earlier = all(self.stage.get(source, self.stage[layer]) < self.stage[layer] for source in layer.inputs)
        return layer.broadcasts and earlier and any(self.stage[source] for source in layer.inputs)

    @cached_property
    def _parts(self) -> list[list[Layer]]:
        """The connected pieces of each DPU stage."""
        layers = {item: stage for item, stage in self.stage.items() if isinstance(item, Layer) and stage % 2}
        return components(layers, lambda layer: layer.inputs)

    @cached_property
    def exported(self) -> set[Layer]:
        edges = ((source, item) for item in self.stage for source in self.sources(item))
        return {source for source, item in edges if isinstance(source, Layer) and self.stage[source] < self.stage[item]}

    def _is_convolution(self, layer: Layer) -> bool:
        return (layer.weight_count > 0 or layer.is_convolution) and is_heavy(self.matcher.owners[layer])

    def _misplaced(self, part: list[Layer]) -> dict[Layer, Unsupported]:
        convolutions = list(filter(self._is_convolution, part))
        if not convolutions:
            return dict.fromkeys(part, reasons.NO_CONVOLUTION)
        members = set(part)
        ends = convolutions + [x for x in part if self.matcher.owners[x] in self.matcher.retouching]
        before = set(ancestors(ends, lambda layer: layer.inputs if layer in members else []))
        last_curves = [x for x in part if x not in before and _is_best_exact(x)]
        gives_rows = all(x.shape[:2] == (1, 1) for x in members & self.exported)
        if gives_rows and any(isinstance(x, Attention) for x in before):
            # Of a transformer's stream only one row is wanted, whose large channels the last norm's gains tame.
            last_curves = [x for x in last_curves if not isinstance(x, Norm)]
        return dict.fromkeys(filter(self._joins_other_stages, part), reasons.INPUTS_ELSEWHERE) | dict.fromkeys(
            last_curves, reasons.CURVE_AT_THE_END
        )

    def _saving(self, part: list[Layer]) -> float:
        """In ms, apart from the call. The DPU's own time is left out: it is hundreds of times quicker."""
        members = set(part)
        ports = {source for layer in part for source in self.sources(layer) if source not in members}
        crossing = [x for x in ports | (members & self.exported) if isinstance(x, Layer)]
        return sum(map(cost.milliseconds_on_cpu, part)) - cost.conversion_milliseconds(crossing)

    def _is_slower(self, layer: Layer) -> bool:
        """Than leaving the DPU for this one layer."""
        if not layer.least_cycles:
            return False
        trip = cost.CALL_MS + cost.conversion_milliseconds([layer, *layer.inputs])
        return self.matcher.target.milliseconds(layer.least_cycles) > trip + cost.milliseconds_on_cpu(layer)

    def _not_worth_a_trip(self) -> dict[Layer, Unsupported]:
        """The stage that saves most stays in any case: whoever asks for a DPU bundle wants one."""
        by_stage: dict[int, list[list[Layer]]] = {}
        for part in self._parts:
            by_stage.setdefault(self.stage[part[0]], []).append(part)
        savings = {stage: sum(map(self._saving, parts)) for stage, parts in by_stage.items()}
        found: dict[Layer, Unsupported] = {}
        for stage in set(savings) - {max(savings, key=savings.__getitem__, default=0)}:
            worthwhile = sum(max(0, self._saving(part)) for part in by_stage[stage]) > cost.CALL_MS
            for part in by_stage[stage]:
                if not worthwhile or self._saving(part) < 0:
                    found |= dict.fromkeys(part, reasons.NOT_WORTH_A_TRIP)
        return found

    def better_on_cpu(self) -> dict[Node, Unsupported]:
        misplaced = {layer: reason for part in self._parts for layer, reason in self._misplaced(part).items()}
        misplaced |= {layer: reasons.SLOWER for part in self._parts for layer in part if self._is_slower(layer)}
        return {self.matcher.owners[layer]: why for layer, why in (misplaced or self._not_worth_a_trip()).items()}

    def subgraph(self, name: str, stage: int) -> Subgraph:
        copies: dict[Layer, Layer] = {}
        inputs: list[Layer] = []
        own = [item for item, at in self.stage.items() if at == stage and isinstance(item, Layer)]
        for layer in own:
            for source in layer.inputs:
                if source.is_constant:
                    copies.setdefault(source, replace(source))
                elif source not in copies:
                    copies[source] = Input(shape=source.shape, origin=source.origin, given_fix=source.given_fix)
                    inputs.append(source)
            copies[layer] = replace(layer, inputs=[copies[source] for source in layer.inputs])
        outputs = [layer for layer in own if layer in self.exported]
        graph = LayerGraph([copies[layer] for layer in inputs], [copies[layer] for layer in outputs])
        return Subgraph(name, graph, [self.matcher.imports.get(layer, layer) for layer in inputs], outputs)

    def _impossible_moves(self) -> list[Node]:
        """Where a value leaves the DPU only to come back in another layout: the rearrangement that is to blame."""
        held, found = self.matcher.held, []
        for layer, (node, _) in self.matcher.imports.items():
            if layer in self.stage and node in held:
                chain = ancestors([node], lambda n: [] if n.move else [arg for arg in n.args if arg in held][:1])
                found.append(chain[0] if chain[0].move else node)
        return found

    def cpu_ops(self) -> dict[Node, Unsupported]:
        steps = [item for item in self.stage if isinstance(item, Node)]
        nodes = [node for node in steps if node.args and node.op != "item" and not self.download(node)]
        found = {node: self.matcher.reasons.get(node, reasons.ONLY_MOVES) for node in nodes}
        found |= {node: reasons.PLACES_SAMPLES for node in nodes if node in self._exact and not node.move}
        for node in reversed(nodes):  # a comparison, say, is on the CPU only because what uses it is
            found |= {
                arg: found[node] for arg in node.args if arg in found and arg.dtype == "bool" and arg.op in OPERATORS
            }
        return found | dict.fromkeys(self._impossible_moves(), reasons.CANNOT_MOVE)


def _barred(nodes: list[Node], keep_on_cpu: Sequence[str]) -> dict[Node, Unsupported]:
    barred = dict.fromkeys(_decoding(nodes), reasons.DECODES) | given.before_any_rounding(nodes)
    barred |= dict.fromkeys(kept_in_float(nodes), reasons.WEAK_BINS)
    barred |= dict.fromkeys(powers.under_roots(nodes), reasons.UNDER_A_ROOT)
    barred |= dict.fromkeys(sparse.weighing_of_samples(nodes), reasons.WEIGHS_SAMPLES)
    barred |= dict.fromkeys(positions.with_endless_anchors(nodes), reasons.ENDLESS)
    for pattern in keep_on_cpu:
        matched = [node for node in nodes if node.args and reasons.matches(pattern, node.origin)]
        if not matched:
            paths = list(dict.fromkeys(node.origin for node in nodes if node.origin))
            raise OffloadError(f"--keep-on-cpu {pattern} matches no module. The model has: {', '.join(paths[:6])}, ...")
        barred |= dict.fromkeys(matched, reasons.kept(pattern))
    return barred


def partition_graph(
    source: SourceGraph,
    target: Target,
    keep_on_cpu: Sequence[str] = (),
    check: LayerCheck | None = None,
    narrow: Callable[[LayerGraph], LayerGraph] = lambda graph: graph,
    blocks: Unsupported | Mapping[str, Unsupported] | None = None,
) -> Partition:
    """For AMD's compiler, `check` refuses the layers that it cannot take and `narrow` rewrites those that it could.

    `blocks` is why all attention and norms must stay on the CPU, or why some must, by their `block`.
    """
    nodes = source.nodes()
    barred = dict.fromkeys(boxes.whole_positions(source), reasons.PLACES_BOXES) | _barred(nodes, keep_on_cpu)
    if check or any(node.given_fix is not None for node in nodes):
        blocks = reasons.ATTENTION_NOT_AMD if check else reasons.ATTENTION_QUANTIZED
    while True:
        matcher = Matcher(nodes, source.outputs, target, barred, check, blocks or {})
        attempt = _Attempt(source, given.pass_on_fixes(matcher))
        more = attempt.better_on_cpu()
        if not more:
            break
        barred |= more
    stage, rewrites = attempt.stage, source.rewrites + attempt.matcher.notes
    steps: list[Node | Subgraph] = []
    for number in sorted(set(stage.values())):
        if number % 2 == 0:
            steps += [item for item, at in stage.items() if at == number and isinstance(item, Node)]
            continue
        subgraph = attempt.subgraph(f"vitis_ai_{sum(isinstance(step, Subgraph) for step in steps)}", number)
        fused = fuse(with_folded_norms(subgraph.graph, target, rewrites), target, rewrites)
        subgraph.graph = fit_to_banks(narrow(fused), target, rewrites, check is not None)
        name_layers(subgraph.graph, subgraph.name)
        steps.append(subgraph)
    downloads = {step: found for step in steps if isinstance(step, Node) and (found := attempt.download(step))}
    return Partition(source, steps, downloads, attempt.cpu_ops(), +rewrites)
