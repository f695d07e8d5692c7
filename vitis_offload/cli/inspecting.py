"""inspect."""
# mypy: disable-error-code="arg-type, typeddict-item, return-value"

from __future__ import annotations

import json
import math
from argparse import Namespace
from pathlib import Path
from typing import Any

from vitis_offload.bundle import contents, manifest
from vitis_offload.bundle.reports import Report
from vitis_offload.cli.console import Console
from vitis_offload.cli.outputs import check_output_file
from vitis_offload.dpu.program import Program
from vitis_offload.errors import OffloadError
from vitis_offload.files import write_file
from vitis_offload.report import page, text
from vitis_offload.report.reaching import described


def chosen(programs: list[Program], name: str | None) -> list[Program]:
    found = [program for program in programs if name in (None, program.name)]
    if name is not None and not found:
        raise OffloadError(
            f"There is no DPU subgraph {name!r}. There are: {', '.join(program.name for program in programs)}."
        )
    return found


class _Subject:
    def __init__(self, arguments: Namespace, console: Console) -> None:
        self.arguments, self.console = arguments, console

    def report(self) -> Report:
        raise NotImplementedError

    def ir(self) -> str:
        raise OffloadError("--ir needs a model or a bundle. An xmodel has --asm.")

    def programs(self) -> list[Program]:
        raise OffloadError(
            "A model has no machine code until it is built. Use --asm and --trace on a bundle or an xmodel."
        )

    def instruction_layers(self) -> dict[str, list[list[Any]]]:
        return {}


class _Model(_Subject):
    def __init__(self, arguments: Namespace, console: Console) -> None:
        super().__init__(arguments, console)
        from vitis_offload.cli.building import model_options

        options = model_options(arguments)
        from vitis_offload.pipeline.analysis import Analysis

        self.analysis = Analysis(arguments.subject, arguments.input_shape, options, console, download=False)

    def report(self) -> Report:
        return self.analysis.report()

    def ir(self) -> str:
        return self.analysis.ir()


class _Bundle(_Subject):
    def __init__(self, arguments: Namespace, console: Console) -> None:
        super().__init__(arguments, console)
        self.bundle = contents.Bundle(arguments.subject)
        if self.bundle.notice and (arguments.ir or arguments.asm or arguments.html or arguments.trace):
            console.warn(self.bundle.notice)

    def report(self) -> Report:
        return self.bundle.report()

    def ir(self) -> str:
        return self.bundle.file(contents.IR).read_text(encoding="utf-8")

    def programs(self) -> list[Program]:
        return [self.bundle.program(subgraph) for subgraph in self.bundle.manifest.subgraphs]

    def instruction_layers(self) -> dict[str, list[list[Any]]]:
        name = contents.INSTRUCTION_LAYERS
        return json.loads(self.bundle.file(name).read_bytes()) if self.bundle.has(name) else {}


class _Xmodel(_Subject):
    def __init__(self, arguments: Namespace, console: Console) -> None:
        super().__init__(arguments, console)
        from vitis_offload.dpu import xir

        self.graph = xir.read(arguments.subject)

    def report(self) -> Report:
        from vitis_offload.report.xmodel_facts import xmodel_facts

        return xmodel_facts(self.graph, Path(self.arguments.subject).name)

    def programs(self) -> list[Program]:
        from vitis_offload.dpu import xmodel

        return xmodel.read_programs(self.graph)


def _means_a_bundle(subject: str) -> bool:
    """A folder that happens to be called like a model is none; nor is a saved model, or OWNER/NAME from a hub."""
    path = Path(subject)
    is_on_a_hub = len(path.parts) == 2 and not path.parent.exists()
    names_a_model = path.suffix or ":" in subject or path.name == subject or (path / "config.json").is_file()
    return (path / manifest.NAME).is_file() or not (names_a_model or is_on_a_hub)


def _subject(arguments: Namespace, console: Console) -> _Subject:
    arguments.subject = arguments.subject or arguments.home
    path = Path(arguments.subject)
    if path.suffix.lower() == ".xmodel":
        return _Xmodel(arguments, console)
    if _means_a_bundle(arguments.subject):
        if any(
            getattr(arguments, flag) for flag in ("target", "input_shape", "weights", "allow", "keep_on_cpu", "head")
        ):
            raise OffloadError(
                f"{path} is a bundle, so its target and model flags are fixed. Inspect the model to try others."
            )
        return _Bundle(arguments, console)
    return _Model(arguments, console)


def _wants_details(arguments: Namespace) -> bool:
    return bool(arguments.ir or arguments.asm or arguments.html or arguments.trace or arguments.layers)


def _each_size(arguments: Namespace, console: Console) -> None:
    if _wants_details(arguments):
        raise OffloadError("--target all gives one table. For anything more, name one target.")
    arguments.target = "B4096"
    if not isinstance(subject := _subject(arguments, console), _Model):
        raise OffloadError("--target all takes a model. `offload compile` retargets an xmodel.")
    from vitis_offload.pipeline.sizing import on_each_size

    name, sizes = subject.analysis.model.name, on_each_size(subject.analysis)
    console.result({"model": name, "sizes": sizes}, text.sizes(name, sizes))


def _reaching(arguments: Namespace, console: Console) -> None:
    if not 0 < arguments.fps < math.inf:
        raise OffloadError(f"--fps takes a number of frames a second above 0, not {arguments.fps:g}.")
    if arguments.target == "all" or _wants_details(arguments):
        raise OffloadError("--fps gives one answer, for one target. Leave out --target all and the other outputs.")
    if not isinstance(subject := _subject(arguments, console), _Model):
        raise OffloadError("--fps takes a model. A bundle's or an xmodel's DPU and input are fixed.")
    from vitis_offload.pipeline.analysis import Analysis
    from vitis_offload.pipeline.sizing import reaching
    from vitis_offload.progress import Progress

    def at_shape(shape: tuple[int, ...]) -> Analysis:
        with console.step(f"Trying {'x'.join(map(str, shape))}"):
            return Analysis(arguments.subject, [shape], subject.analysis.options, Progress(), download=False)

    found = reaching(subject.analysis, at_shape, arguments.fps)
    console.result(found, described(found))


def inspect(arguments: Namespace, console: Console) -> None:
    if arguments.fps is not None:
        return _reaching(arguments, console)
    if arguments.target == "all":
        return _each_size(arguments, console)
    check_output_file(arguments, "trace", [".json"])
    check_output_file(arguments, "html", [".html", ".htm"])
    subject = _subject(arguments, console)
    data: dict[str, object] = {}
    parts = []
    if arguments.ir:
        data["ir"] = ir = subject.ir()
        parts.append(ir.rstrip())
    if arguments.asm:
        listing = {p.name: list(map(repr, p.instructions)) for p in chosen(subject.programs(), arguments.subgraph)}
        parts += ["\n".join([f"# {name}", *lines]) for name, lines in listing.items()]
        data["asm"] = listing
    if arguments.trace:
        from vitis_offload.report.profile import perfetto_trace

        trace = perfetto_trace(chosen(subject.programs(), arguments.subgraph), subject.instruction_layers())
        write_file(Path(arguments.trace), json.dumps(trace).encode())
        parts.append(f"Wrote {arguments.trace}, the estimated timeline. Open it at ui.perfetto.dev.")
    report: Report = subject.report() if arguments.html or arguments.json or not parts else {}
    if arguments.html:
        write_file(Path(arguments.html), page.render(report).encode())
        parts.append(f"Wrote {arguments.html}.")
    if not parts and (arguments.verbose or arguments.layers):
        parts.append(text.details(report, arguments.layers))
    console.result({**data, **report}, "\n".join(parts) or text.overview(report, str(arguments.subject)))
