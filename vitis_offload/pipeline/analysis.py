"""A model imported and partitioned: all that can be known without calibration."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from vitis_offload.bundle.manifest import Manifest, TensorSpec
from vitis_offload.bundle.reports import Report, SubgraphFacts, Suggestion
from vitis_offload.codegen import estimate_on_both
from vitis_offload.data.samples import Samples
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError
from vitis_offload.frontend.loading import Declared, load_model
from vitis_offload.graph.source import SourceGraph
from vitis_offload.media.preprocess import WAYS_TO_DECLARE, image_size, takes_images
from vitis_offload.ops.base.patterns import Unsupported
from vitis_offload.partitioning import reasons
from vitis_offload.partitioning.module import float_module
from vitis_offload.partitioning.partitioner import Partition, partition_graph
from vitis_offload.pipeline.checks import variety
from vitis_offload.pipeline.options import Options
from vitis_offload.pipeline.purposes import purpose_of
from vitis_offload.progress import Progress
from vitis_offload.quantize.fitting.rounding import shape_only
from vitis_offload.report import estimates, facts, profile, rates
from vitis_offload.rewrite.approximate import APPROXIMATIONS, approximate, parse_allowed
from vitis_offload.rewrite.canonical import canonicalize
from vitis_offload.xmodels import amd_limits

_WORTHWHILE = 0.02  # of the time, for a rewrite that saves no subgraph

_SAMPLES_TRIED = 16  # for where a quantized model saturates


class Analysis:
    def __init__(self, spec: Any, examples: Any, options: Options, progress: Progress, download: bool = True) -> None:
        self.options, self.progress = options, progress
        self.allowed = parse_allowed(options.allow)
        self.inexact: dict[str, Unsupported] = {}
        with progress.step("Loading the model"):
            declared = Declared(options.trust_code, options.transform_input)
            self.model = load_model(spec, examples, options.weights, options.calib is not None, download, declared)
        for warning in self.model.warnings:
            progress.warn(warning)
        if self.model.quantization and (flag := options.requantizing_flag):
            self.model.quantization.obstacle = f"of {flag}"
        self.purpose = purpose_of(self.model, options)
        self.preprocessing = self.purpose.preprocessing
        self.accepted_losses: list[str] = []
        inputs: Iterable[list[np.ndarray]] = [self.model.examples]
        if options.calib is not None:  # bad data should not wait for the import
            samples = self._checked_data(options.calib)
            inputs = map(samples.inputs, samples.read(range(0, samples.count, -(-samples.count // _SAMPLES_TRIED))))
        if self.model.quantization:
            self.model = self.model.quantization.on_data(inputs)
        with progress.step("Importing it into TVM"):
            self.imported = self.model.import_graph()
            self.source = replace(canonicalize(self.imported.graph), logits=self.purpose.logits())
        with progress.step("Partitioning"):
            self.partition = self.partitioned(self.allowed)

    def refuse_or_accept(self, loss: str, way_out: str) -> None:
        """For what makes a bundle's answers unfit for use. Stand-in weights give none anyway."""
        if self.model.stand_in_weights:
            return
        if not self.options.accept_loss:
            raise OffloadError(f"{loss}\n{way_out}\nTo have the bundle all the same, build with --accept-loss.")
        self.accepted_losses.append(loss)

    def _checked_data(self, path: str | os.PathLike[str]) -> Samples:
        specs = [TensorSpec(f"input {i}", x.shape, str(x.dtype)) for i, x in enumerate(self.model.examples)]
        samples, known = Samples(path, specs, self.preprocessing, lambda _: None), self.purpose.knows_preprocessing
        samples.check()
        if samples.images and not known and not self.model.stand_in_weights:
            raise OffloadError(
                f"Nothing says how {self.model.name} wants a photo's pixels, and a wrong guess gives wrong answers. "
                f"Build it with {WAYS_TO_DECLARE}"
            )
        if problem := variety.problem(samples, known):
            self.refuse_or_accept(
                problem, "Calibrate on 32 or more varied samples, like those that the model will see."
            )
        return samples

    def _partition(self, source: SourceGraph) -> Partition:
        options = self.options
        if options.compiler == "vai_c_xir":
            return partition_graph(source, options.target, options.keep_on_cpu, amd_limits.check, amd_limits.narrow)
        blocks = reasons.ATTENTION_OFF if options.attention == "cpu" else self.inexact
        return partition_graph(source, options.target, options.keep_on_cpu, blocks=blocks)

    def partitioned(self, allowed: Sequence[str]) -> Partition:
        return self._partition(approximate(self.source, allowed))

    def _partitioned_again(self, step: str, **changes: Any) -> Analysis:
        """Without importing the model again."""
        other = copy(self)
        vars(other).update(changes)
        vars(other).pop("_own_ms", None)
        with self.progress.step(step):
            other.partition = other.partitioned(self.allowed)
        return other

    def leaving_on_cpu(self, blocks: dict[str, Unsupported]) -> Analysis:
        """With these attention blocks and norms there too."""
        inexact = self.inexact | blocks
        step = f"Partitioning again, with {len(inexact)} inexact block(s) on the CPU"
        return self._partitioned_again(step, inexact=inexact)

    def on(self, target: Target) -> Analysis:
        return self._partitioned_again(f"Partitioning for {target.name}", options=replace(self.options, target=target))

    @property
    def frame_ms(self) -> float:
        """As `inspect` estimates it."""
        return self._total_ms(self.partition, self._own_ms)

    def module(self) -> Any:
        return float_module(self.partition, self.imported.input_names)

    def ir(self, main: Any = None) -> str:
        """The module as text, with another `main` if one is given."""
        module = self.module()
        functions = {"main": module["main"] if main is None else main} | {
            sub.name: module[sub.name] for sub in self.partition.subgraphs
        }
        lines = []
        for name, function in functions.items():
            lines += [
                f'# mod["{name}"]',
                *(line for line in function.script().splitlines() if line and not line.startswith("#")),
                "",
            ]
        return "\n".join(lines)

    def _planned_ms(self, partition: Partition) -> list[list[float]]:
        """Each subgraph's time on the yardstick, and on the cautious ruler."""
        target, schedule = self.options.target, self.options.schedule
        return [
            [target.milliseconds(cycles) for cycles in estimate_on_both(shape_only(sub.graph), target, schedule)]
            for sub in partition.subgraphs
        ]

    @cached_property
    def _own_ms(self) -> list[list[float]]:
        return self._planned_ms(self.partition)

    def _total_ms(self, partition: Partition, planned: list[list[float]]) -> float:
        slower = max(map(sum, zip(*planned)), default=0)
        return estimates.frame(partition, slower, self.purpose.route(partition, None))["total_ms"]

    def suggestions(self) -> list[Suggestion]:
        """The rewrites that are not allowed yet and would help, each alone and then all together."""
        taken = {text.partition("=")[0] for text in self.allowed}
        names = [
            name for name in APPROXIMATIONS if name not in taken and approximate(self.source, [name]).rewrites[name]
        ]
        before = self._total_ms(self.partition, self._own_ms) if names else 0.0
        found: list[Suggestion] = []
        for choice in [[name] for name in names] + [names] * (len(names) > 1):
            partition = self.partitioned([*self.allowed, *choice])
            fewer = len(self.partition.subgraphs) - len(partition.subgraphs)
            saved = before - self._total_ms(partition, self._planned_ms(partition))
            if fewer > 0 or saved > _WORTHWHILE * before:
                found.append(
                    {
                        "allow": choice,
                        "description": " ".join(APPROXIMATIONS[name].description for name in choice),
                        "subgraphs": len(partition.subgraphs),
                        "subgraphs_saved": fewer,
                        "estimated_ms_saved": saved,
                    }
                )
        return found

    def facts(
        self, subgraphs: list[SubgraphFacts], method: str, manifest: Manifest | None = None, suggesting: bool = True
    ) -> Report:
        suggestions: list[Suggestion] = []
        if suggesting:
            with self.progress.step("Looking for rewrites that would help"):
                suggestions = self.suggestions()
        names, route = (
            (self.imported.input_names, self.imported.output_names),
            self.purpose.route(self.partition, manifest),
        )
        report: Report = {
            "model": self.model.name,
            "head": self.purpose.head_name,
            **profile.target_facts(self.options.target),
            "subgraphs": subgraphs,
            **facts.partition_facts(self.partition, *names, 0, method, route),
            "suggestions": suggestions,
            "warnings": list(self.purpose.advice),
        }
        estimates.update(report, self.options.target)
        if self.preprocessing.letterbox and takes_images(shape := self.model.examples[0].shape):
            report["wide_input"] = rates.wide_input(report["estimate"], image_size(shape))
        return report

    def planned_subgraphs(self) -> list[SubgraphFacts]:
        with self.progress.step("Planning"):
            planned = self._own_ms
        return [
            {
                **facts.subgraph_facts(sub.name, sub.graph, quantized=False),
                "estimated_ms": ms,
                "cautious_ms": cautious,
                "memory_ms": rates.least_memory_ms(sub.graph, self.options.target),
            }
            for sub, (ms, cautious) in zip(self.partition.subgraphs, planned)
        ]

    def report(self, suggesting: bool = True) -> Report:
        return {"kind": "model", **self.facts(self.planned_subgraphs(), facts.PLANNER, suggesting=suggesting)}
