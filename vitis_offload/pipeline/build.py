"""`offload build`."""

from __future__ import annotations

import json
import platform
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import vitis_offload
from vitis_offload.bundle import contents
from vitis_offload.bundle.manifest import Manifest, MappedPort, SubgraphSpec, TensorSpec
from vitis_offload.bundle.reports import Report, Rewrite, SubgraphFacts
from vitis_offload.cache.encoding import digest
from vitis_offload.codegen.verify import verify
from vitis_offload.cpu import library
from vitis_offload.dpu.program import Port
from vitis_offload.graph.layer import Layer
from vitis_offload.graph.store import save_graph
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.calibrate import verdict
from vitis_offload.pipeline.calibrate.blocks import TooInexact, try_again
from vitis_offload.pipeline.calibrate.calibration import Calibration
from vitis_offload.pipeline.calibrate.quantized_models import QuantizedModel
from vitis_offload.pipeline.calibrate.samples import first_look
from vitis_offload.pipeline.calibrate.views import with_views
from vitis_offload.pipeline.checks import accuracy
from vitis_offload.pipeline.checks.import_check import check_import
from vitis_offload.pipeline.execution import Function, HostModel
from vitis_offload.pipeline.options import Options
from vitis_offload.pipeline.stages import Stages
from vitis_offload.pipeline.writing import board_runtime, finishing
from vitis_offload.pipeline.writing.folder import seal, staged
from vitis_offload.pipeline.writing.proof_folder import write_proof_folder
from vitis_offload.progress import Progress
from vitis_offload.quantize.aim import Aim
from vitis_offload.report import facts, profile, text
from vitis_offload.runtime import machine
from vitis_offload.xmodels import amd_compiler

_Seen = dict[str, tuple[list[np.ndarray], list[np.ndarray]]]  # each subgraph's inputs and outputs


def _mapped(ports: list[Port], layers: list[Layer]) -> list[Port]:
    return [MappedPort.of(port, *layer.port_map) if layer.port_map else port for port, layer in zip(ports, layers)]


def _with_limits(specs: list[TensorSpec], calibration: Calibration) -> list[TensorSpec]:
    """An input that was centred for int8 has its range around its own middle, and not around 0."""
    ports = [layer for result in list(calibration.subgraphs.values())[:1] for layer in result.graph.inputs]
    centred = [layer.offset for layer in ports if layer.offset is not None and layer.offset.all()]

    def limited(spec: TensorSpec, low: float, high: float) -> TensorSpec:
        centre = (low + high) / 2 * any(low <= offset.min() and offset.max() <= high for offset in centred)
        return replace(spec, limit=max(centre - low, high - centre), centre=centre)

    return [limited(spec, *ends) for spec, ends in zip(specs, calibration.extremes)]


def _remembering(run: Function) -> Function:
    """A trial build judges int8 on the very example that its import was checked on."""
    outputs: dict[str, list[np.ndarray]] = {}

    def remembered(inputs: list[np.ndarray]) -> list[np.ndarray]:
        if (key := digest(inputs)) not in outputs:
            outputs[key] = run(inputs)
        return outputs[key]

    return remembered


class _Build:
    def __init__(self, first: Analysis, analysis: Analysis, folder: Path, scratch: Path) -> None:
        """`first` is the analysis before any block was found too inexact."""
        self.first, self.analysis, self.folder, self.scratch = first, analysis, folder, scratch
        self.options, self.progress, self.names = analysis.options, analysis.progress, analysis.imported.input_names
        model, imported = analysis.model, analysis.imported
        self.stages, self.given = Stages(analysis), QuantizedModel(analysis)
        lacks_data = self.options.calib is None and self.given.needs_data
        self.manifest = Manifest(
            model=model.name,
            target=self.options.target,
            subgraphs=[],
            inputs=[TensorSpec(name, x.shape, x.dtype) for name, x in zip(self.names, imported.graph.inputs)],
            outputs=[
                TensorSpec(name, y.shape, y.dtype) for name, y in zip(imported.output_names, imported.graph.outputs)
            ],
            structure=imported.structure,
            preprocessing=analysis.preprocessing,
            preprocessing_guessed=not analysis.purpose.knows_preprocessing,
            classes=analysis.purpose.classes,
            timing_only=["its weights are seeded stand-ins"] * model.stand_in_weights
            + ["it is a trial build, calibrated on generated inputs (pass --calib)"] * lacks_data,
            needs_avx2=machine.has_avx2(),
            command=self.options.command,
            version=vitis_offload.__version__,
        )
        analysis.purpose.describe(self.manifest)

    def float_models(self) -> tuple[HostModel, HostModel, float]:
        """The model as it was, the model as it will be quantized, and how far the first is from the original."""
        analysis = self.analysis
        with self.progress.step("Checking the import against the original"):
            partition = analysis.partitioned([]) if analysis.allowed else analysis.partition
            exact = HostModel(partition, self.names, self.folder / contents.FLOAT_LIBRARY)
            self.in_float = _remembering(exact.bound())
            error = check_import(analysis.model, analysis.imported.output_names, self.in_float)
        for name, graph in exact.graphs.items():
            save_graph(graph, self.folder / contents.float_graph(name))
        allowed = HostModel(analysis.partition, self.names, self.scratch / "allowed.so") if analysis.allowed else exact
        return exact, allowed, error

    def rewrite_errors(
        self, allowed: HostModel, judges: list[list[np.ndarray]], expected: list[list[np.ndarray]]
    ) -> list[Rewrite]:
        """What each --allow rewrite costs alone, in float."""
        found: list[Rewrite] = []
        for index, name in enumerate(self.analysis.allowed):
            with self.progress.step(f"Measuring what {name} changes"):
                model = allowed
                if len(self.analysis.allowed) > 1:
                    model = HostModel(self.analysis.partitioned([name]), self.names, self.scratch / f"{index}.so")
                outputs = accuracy.compare(self.manifest, expected, list(map(model.bound(), judges)))
                found.append({"rewrite": name, "count": self.analysis.partition.rewrites[name], "outputs": outputs})
        return found

    def cpu_part(self, calibration: Calibration) -> HostModel:
        graphs = {name: result.graph for name, result in calibration.subgraphs.items()}
        with self.progress.step("Compiling the CPU part"):
            partition, path = self.analysis.partition, self.folder / "cpu" / f"{platform.machine()}.so"
            model = HostModel(
                partition, self.names, path, graphs, self.analysis.purpose.frame_entry(self.manifest, partition)
            )
            if not machine.is_arm():
                library.write_library(model.lowered, library.BOARD, self.folder / "cpu" / "aarch64.so")
        (self.folder / contents.IR).write_text(self.analysis.ir(model.module["main"]), encoding="utf-8")
        for name, graph in graphs.items():
            save_graph(graph, self.folder / contents.int8_graph(name))
        return model

    def golden(self, model: HostModel, inputs: list[np.ndarray]) -> tuple[list[np.ndarray], _Seen]:
        outputs, seen = model.recorded(inputs)
        groups = {"inputs": inputs, "outputs": list(map(contents.thinned, outputs))}
        for name, (x, y) in seen.items():
            groups |= {f"{name}.inputs": x, f"{name}.outputs": y}
        arrays: dict[str, Any] = {
            f"{group}.{index}": value for group, values in groups.items() for index, value in enumerate(values)
        }
        np.savez(self.folder / contents.GOLDEN, **arrays)
        return outputs, seen

    def native_code(self, model: HostModel, seen: _Seen, subgraphs: list[SubgraphFacts]) -> None:
        owners, fallbacks = {}, []
        for entry in subgraphs:
            name = entry["name"]
            data, program, instruction_layers = self.stages.generate_code(name, model.graphs[name])
            inputs, outputs = seen[name]
            with self.progress.step(f"Checking {name} on the simulator") as advance:
                given = {port.name: x for port, x in zip(program.inputs, inputs)}
                wanted = {port.name: y for port, y in zip(program.outputs, outputs)}
                verify(program, given, wanted, advance)
                entry |= profile.profile(program, instruction_layers)
            cycles = entry.pop("layer_cycles")
            for layer in entry["layers"]:
                layer |= cycles.get(layer["name"], {"cycles": 0})
            owners[name] = profile.runs(instruction_layers)
            spec, graph = SubgraphSpec.of(name, program, data, entry["yardstick_cycles"]), model.graphs[name]
            spec.inputs, spec.outputs = _mapped(spec.inputs, graph.inputs), _mapped(spec.outputs, graph.outputs)
            self.manifest.subgraphs.append(spec)
            (self.folder / spec.file).write_bytes(data)
            fallbacks.append(self.stages.fallback(graph, program, instruction_layers))
        if fallbacks:
            write_proof_folder(self.folder, self.manifest, fallbacks, self.options.schedule)
        (self.folder / contents.INSTRUCTION_LAYERS).write_text(json.dumps(owners))

    def calibrated(self, exact: HostModel, allowed: HostModel) -> Calibration:
        manifest, purpose = self.manifest, self.analysis.purpose
        samples = first_look(self.analysis, manifest.inputs)
        outputs = list(map(self.in_float, samples))
        purpose.settle(manifest, [x[0] for x in samples], [y[0] for y in outputs])
        if self.given.keeps_integers:
            return self.given.calibrate(exact, manifest.inputs)
        is_native, subgraphs = self.options.compiler == "native", self.analysis.partition.subgraphs
        may_differ = verdict.columns_may_differ_in_kind(self.analysis)
        would_lose = may_differ and accuracy.would_lose_columns(manifest, outputs)
        would_lose |= any(accuracy.would_lose_an_output(last.graph, outputs) for last in subgraphs[-1:])
        maps_ports = self.options.scaled_ports or purpose.maps_ports
        aim = Aim(
            maps_inputs=is_native and not manifest.timing_only,
            fills_inputs=maps_ports,
            maps_outputs=maps_ports,
            level_outputs=is_native and would_lose,
            one_sided=verdict.is_one_sided(self.analysis, manifest, exact.bound(), samples, outputs),
            for_amd_compiler=not is_native,
        )
        return self.stages.calibrate(allowed, manifest.inputs, aim, exact)

    def judge(
        self, report: Report, calibration: Calibration, usual: list[str], unusual: dict[str, verdict.Comparison]
    ) -> None:
        """Before any code is generated for a bundle that nobody should use."""
        losses = usual or [loss for found in unusual.values() for loss in found.losses]
        choices = ""
        if self.options.attention == "auto" and not self.manifest.timing_only:
            is_dark = bool("darker" in unusual and unusual["darker"].losses and (not usual or "brighter" in unusual))
            choices = try_again(self.first, self.analysis, calibration, bool(losses), is_dark)
        if losses and not self.manifest.timing_only:
            self.analysis.refuse_or_accept(" ".join(losses), choices or text.blame(report))
        self.manifest.accepted_losses = self.analysis.accepted_losses

    def run(self) -> Report:
        manifest, (exact, allowed, import_error) = self.manifest, self.float_models()
        calibration = self.calibrated(exact, allowed)
        manifest.inputs = _with_limits(manifest.inputs, calibration)
        model = self.cpu_part(calibration)
        judges = calibration.judges if manifest.timing_only else with_views(calibration.judges)
        with self.progress.step("Comparing int8 with float"):
            first, seen = self.golden(model, judges[0])
            expected, actual = list(map(self.in_float, judges)), [first, *map(model.bound(), judges[1:])]
            wanted = self.given.own_outputs(judges) or expected
            refitted = self.options.effort != "fast" or self.given.keeps_integers
            outputs, losses = verdict.compared(self.analysis, manifest, wanted, actual, refitted)
            unusual = verdict.on_unusual_frames(self.analysis, manifest, calibration, exact.bound(), model.bound())
        subgraphs: list[SubgraphFacts] = [
            {**facts.subgraph_facts(name, r.graph, quantized=True), "steps": r.steps, "spent": r.spent}
            for name, r in calibration.subgraphs.items()
        ]
        facts.add_layer_errors(subgraphs, calibration.errors)
        measured: Report = {"accuracy": outputs, "subgraphs": subgraphs, "calibration": calibration.facts}
        self.judge(measured, calibration, losses, unusual)
        for entry in subgraphs:
            facts.add_ramps(entry, calibration.subgraphs[entry["name"]].exact)
        if self.options.compiler == "native":
            self.native_code(model, seen, subgraphs)
        else:
            manifest.awaiting_compiler = amd_compiler.write_jobs(self.folder, model.graphs, self.options.target)
        with self.progress.step("Looking for shortcuts through the CPU part"):
            slow_route = self.analysis.purpose.add_shortcuts(manifest, model, judges[0], self.folder)
        report: Report = {
            "kind": "bundle",
            **self.analysis.facts(subgraphs, profile.YARDSTICK, manifest),
            "task": manifest.task,
            "task_evidence": self.analysis.purpose.evidence,
            "compiler": self.options.compiler,
            "schedule": self.options.schedule,
            "timing_only": manifest.timing_only,
            "accepted_losses": manifest.accepted_losses,
            "import_error": import_error,
            "calibration": calibration.facts,
            "accuracy": outputs,
            "unusual": {kind: found.outputs for kind, found in unusual.items()},
            "allowed": self.rewrite_errors(allowed, judges, expected),
            "masks": accuracy.pictures(manifest, judges[0][0], expected[0], actual[0]),
        }
        report["warnings"] += self.analysis.model.warnings + calibration.warnings + slow_route
        report["warnings"] += self.given.notes(calibration)
        if not subgraphs:
            report["warnings"].append("Nothing in this model runs on the DPU.")
        return report


def _write_bundle(first: Analysis, analysis: Analysis, output: Path) -> Report:
    options, progress = analysis.options, analysis.progress
    with staged(output) as folder, tempfile.TemporaryDirectory() as scratch:
        job = _Build(first, analysis, folder, Path(scratch))
        report = job.run()
        board_runtime.add_launcher(folder)
        finishing.complete(folder, output, job.manifest, report, options.compiler_command, progress)
        seal(folder, job.manifest)
    return report


def build_bundle(spec: Any, examples: Any, options: Options, output: Path, progress: Progress) -> Report:
    """Returns the report."""
    first = analysis = Analysis(spec, examples, options, progress)
    while True:
        try:
            return _write_bundle(first, analysis, output)
        except TooInexact as refusal:
            analysis = refusal.analysis
