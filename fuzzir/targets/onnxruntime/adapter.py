"""Runs ONNX Runtime's CPU provider, and blames a kernel or an optimiser."""

import importlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.case.original.graph import graph_of
from fuzzir.errors import UnsupportedError, UsageError
from fuzzir.export.literals import IMPORTS
from fuzzir.export.onnx.model import IR_VERSIONS, RULES, opset_for, write_model
from fuzzir.export.program import Step
from fuzzir.generate.draw import Draw
from fuzzir.generate.originals import Dialect
from fuzzir.generate.originals.onnx import ONNX_FEATURES
from fuzzir.run.interpreter import OWN, OtherInterpreter
from fuzzir.targets.execution import ignore_stage, stage_of
from fuzzir.targets.onnxruntime import release, watching, without_onnx
from fuzzir.targets.onnxruntime.contract import CONTRACT
from fuzzir.targets.onnxruntime.errors import explain, too_new
from fuzzir.targets.onnxruntime.limits import left_open, turned_down
from fuzzir.targets.onnxruntime.location import FIRST_WRONG_NODE, node_named_in, nodes_in
from fuzzir.targets.onnxruntime.optimisers import CANNOT_FIRE, LEVELS, OPTIMISERS, REWRITE_PATTERNS
from fuzzir.targets.onnxruntime.script import (
    CONFIG_ENTRIES,
    exported_script,
    exported_script_without_onnx,
    original_script,
    original_script_without_onnx,
)
from fuzzir.targets.onnxruntime.settings import EXACT_STEPS, OPTIONS, aimed, for_original
from fuzzir.targets.onnxruntime.weights import with_weights
from fuzzir.targets.saturation import dequantises_wide_weights
from fuzzir.targets.scripted import Scripted, with_bfloat16_as_bits
from fuzzir.targets.target import Bench, Progress, Switch
from fuzzir.targets.trials import search
from fuzzir_compiler import ir
from fuzzir_compiler.ir.text.source import unknown
from fuzzir_oracles.outcome import Failure, Outcome, Returned, Unsupported

_KERNEL, _SAVED, _SUSPECTS = "kernel", "saved model", "optimisers:"
_TRIVIAL_MODEL = '<ir_version: {}, opset_import: ["": {}]> g (float x) => (float y) {{y = Abs(x)}}'


class OnnxRuntime(Scripted):
    """A case's passes are the optimisers that stay on. The runtime keeps its own order."""

    name = "onnxruntime"
    packages = ("onnxruntime", "onnx")
    own_packages = ("onnx",)
    contract = CONTRACT
    options = OPTIONS
    original_formats = frozenset({"onnx"})
    own_format = "onnx"
    # One costs as much as nine modules, but half of the optimisers match nothing else.
    dialects = (Dialect("onnx", 0.15, ONNX_FEATURES),)
    lists_rules = True
    rewrite_patterns = REWRITE_PATTERNS
    is_probed = True
    bfloat16_as_bits = True
    text_name = "MODEL"
    cases_per_worker = 20_000

    _missing_levels: frozenset[str] = frozenset()

    def load(self) -> None:
        importlib.import_module("onnx")
        self.interpreter.prepare(release.load_runtime)

    def move_to(self, interpreter: OtherInterpreter) -> None:
        """The opsets and levels that its release lacks are no longer drawn."""
        super().move_to(interpreter)
        texts = (_TRIVIAL_MODEL.format(version, opset) for opset, version in IR_VERSIONS.items())
        models = (without_onnx.serialised(text).hex() for text in texts)
        levels, errors = interpreter.ask(release.levels_and_errors, *models)
        refused = [opset for opset, said in zip(IR_VERSIONS, errors, strict=True) if too_new(said)]
        self._missing_levels = frozenset(k for k, name in LEVELS.items() if name not in levels)
        self.options = {
            **OPTIONS,
            "level": {**OPTIONS["level"], **dict.fromkeys(self._missing_levels, 0)},
            # If it refuses all, the probe is to say so.
            "opset": {**OPTIONS["opset"], **{n: 0 for n in refused if n != min(IR_VERSIONS)}},
        }

    def source(self, case: Case) -> str:
        if (level := self.settings(case)["level"]) in self._missing_levels:
            raise UnsupportedError(f"this release has no level {level}")
        if self.interpreter is OWN:
            return super().source(case)
        settings, disabled = self.settings(case), _disabled(case)
        if case.original:
            return IMPORTS + original_script_without_onnx(case.original, settings, disabled)
        model = without_onnx.serialised(self.program_text(case))
        has_empty = _has_empty(case)
        return IMPORTS + exported_script_without_onnx(
            model, settings, disabled, has_empty=has_empty
        )

    def original_arrays(self, case: Case) -> dict[str, ir.Array]:
        assert case.original
        if self.interpreter is OWN:
            return super().original_arrays(case)
        return without_onnx.original_arrays(case.original)

    def watched(self) -> AbstractContextManager[object]:
        return self.interpreter.call(watching.watcher)

    def without_inexact_rewrites(self, case: Case, failure: Failure) -> Case | None:
        """That entry makes signed weights unsigned, and only on a CPU where they would saturate."""
        if case.original and dequantises_wide_weights(case.original):
            return case.with_options({"x64quantprecision": True})
        return None

    def fired(self) -> tuple[str, ...]:
        return tuple(self.interpreter.call(watching.fired))

    def dry_run(self, case: Case, progress: Progress) -> Outcome:
        """Makes the session, and does not run it. An error's details name the suspects."""
        outcome = self.attempt(self._make_session, case, progress)
        if not isinstance(outcome, Failure):
            return outcome
        suspects = self.interpreter.call(watching.suspects)
        return replace(outcome, details=" ".join([_SUSPECTS, *suspects]))

    def _make_session(self, case: Case, progress: Progress) -> Returned:
        if case.original:
            self._make_originals_session(case, progress)
        else:
            self.compile(case, progress)
        return Returned((), self.fired())

    def _make_originals_session(self, case: Case, progress: Progress) -> None:
        self.cool_down()
        progress.compiling("export")
        run, arrays = self.define(self.source(case))["run"], self.original_arrays(case)
        stage = self.interpreter.call(stage_of, progress)
        with self.watched():
            self.interpreter.call(watching.make_session, run, arrays, stage)

    def may_have_failed_in(self, failure: Failure, rules: Collection[str]) -> bool:
        """A crash or a hang leaves no log, and so may be anyone's."""
        words = failure.details.split()
        return words[:1] != [_SUSPECTS] or any(rule in words for rule in rules)

    def list_rules(self) -> Mapping[str, str]:
        opset, version = min(IR_VERSIONS.items())
        model = without_onnx.serialised(_TRIVIAL_MODEL.format(version, opset))
        self.interpreter.call(release.load_runtime)
        names = self.interpreter.call(watching.installed, model.hex(), *CONFIG_ENTRIES.values())
        return {name: CANNOT_FIRE.get(name, "") for name in names}

    def supports(self, operator: str, dtype: str) -> bool:
        # Expand has no such kernel, but the probe meets one that is optimised away.
        return operator in RULES and (operator, dtype) != ("broadcast_to", "bfloat16")

    def why_unsupported(self, step: Step) -> str:
        return left_open(step) or turned_down(step)

    def with_settings(self, draw: Draw, case: Case) -> Case:
        if not case.original:
            return super().with_settings(draw, with_weights(case) if draw.chance(0.4) else case)
        return for_original(draw, super().with_settings(draw, case))

    def aimed(self, draw: Draw, case: Case, rules: Sequence[str]) -> Case:
        return aimed(case, rules)

    def simpler_settings(self, case: Case) -> Iterator[Case]:
        """First names the opset that really runs, so that the operator that forces it can go."""
        if opset := self._forced_opset(case):
            yield case.with_options({"opset": opset})
        if case.passes is not None:
            yield replace(case, passes=None)
        # Without it, a bug would give way to the rounding that the runtime means to do.
        kept = dict(each for each in case.options if each == EXACT_STEPS)
        yield from (each.with_options(kept) for each in super().simpler_settings(case))

    def settings_cost(self, case: Case) -> int:
        """An opset that is forced and not named costs more than every option together."""
        hidden = len(self.options) + 1 if self._forced_opset(case) else 0
        return super().settings_cost(case) + hidden + (case.passes is not None)

    def _forced_opset(self, case: Case) -> int | None:
        """The opset that runs, if it is not the one that the case asks for."""
        if case.original or self.objection(case):
            return None
        wanted = int(self.settings(case)["opset"])
        opset = opset_for(self.program(case), wanted)
        return None if opset == wanted else opset

    def check_passes(self, passes: Sequence[str]) -> None:
        for name in passes:
            if name not in OPTIMISERS:
                raise UsageError(unknown(f"optimiser of {self.name}", name, OPTIMISERS))

    def script(self, case: Case) -> str:
        text, settings = self.program_text(case), self.settings(case)
        return exported_script(text, settings, _disabled(case), has_empty=_has_empty(case))

    def program_text(self, case: Case) -> str:
        if case.original:
            return super().program_text(case)
        return write_model(self.program(case), int(self.settings(case)["opset"]))

    def operator_names(self, case: Case) -> list[str]:
        """Without the nodes that only carry bfloat16 or an input to the model's ends."""
        if case.original:
            return case.operators()
        nodes = nodes_in(self.program_text(case))
        return [name for name in nodes if name not in ("BitCast", "Identity")] or nodes

    def original_script(self, case: Case) -> str:
        assert case.original
        return original_script(case.original, self.settings(case), _disabled(case))

    def explain(self, error: Exception, case: Case, stage: str) -> Unsupported | Failure:
        if stage == "export":
            raise error
        return explain(str(error).strip(), stage, lambda: self._error_when_unoptimised(case))

    def switches(self, case: Case, failure: Failure) -> Sequence[Switch]:
        """Each level up to the case's own, and within a level, its optimisers."""
        names = tuple(name for name in OPTIMISERS if case.passes is None or name in case.passes)
        levels = list(LEVELS)
        switches = [Switch(_KERNEL, case.with_options({"level": "off"}))]
        for level in levels[1 : levels.index(str(self.settings(case)["level"])) + 1]:
            whole = case.with_options({"level": level})
            labels = level, *(f"{level}/{name}" for name in names)
            parts = [
                Switch(each, replace(whole, passes=names[:n])) for n, each in enumerate(labels)
            ]
            switches.append(Switch(level, whole, parts))
        return switches

    def refine_blame(self, switch: Switch, failure: Failure, bench: Bench) -> str:
        """A result that is left to chance can end the bisection at an idle optimiser."""
        level, _, optimiser = switch.name.partition("/")
        if not optimiser or not isinstance(outcome := bench.run(switch.case), Returned):
            return switch.name
        # The log names only the transformer that holds a rule.
        holders = (holder for holder, rules in watching.RULES.items() if optimiser in rules)
        if any(name in outcome.fired for name in (optimiser, *holders)):
            return switch.name
        return level if outcome.fired else _KERNEL

    def locate(self, case: Case, failure: Failure, blame: str, bench: Bench) -> str:
        """The optimiser, or else the first node that is wrong on right operands."""
        if blame != _KERNEL:
            level, _, optimiser = blame.partition("/")
            return f"{optimiser} (graph optimiser, at level {level})" if optimiser else ""
        if failure.stage == _SAVED:
            return "The saved model (from optimized_model_filepath)"
        names = self.operator_names(case)
        if not case.original and len(names) == 1:
            return self._node(case, names[0])
        text = "" if case.original else self.program_text(case)
        count = len(graph_of(case.original).nodes if case.original else nodes_in(text))
        unoptimised = case.with_options({"level": "off"})
        if found := search(self, unoptimised, bench, f"NODES = {count}\n{FIRST_WRONG_NODE}"):
            return found
        named = names[0] if len(names) == 1 else node_named_in(failure.message)
        return f"{named} (ONNX node)" if named else ""

    def _node(self, case: Case, name: str) -> str:
        program = self.program(case)
        opset = opset_for(program, int(self.settings(case)["opset"]))
        dtype = f", {program.steps[0].dtype}" if program.steps else ""
        return f"{name} (ONNX node, opset {opset}{dtype})"

    def is_per_operator(self, stage: str) -> bool:
        # Folding runs the kernels, and transposes are pushed through each operator by its own code.
        return not re.search("Fusion|Fuse|Elimina", stage)

    def _error_when_unoptimised(self, case: Case) -> str:
        case = case.with_options({"level": "off"})
        script = self.define(self.source(case))
        try:
            if case.original:
                script["run"](self.original_arrays(case), ignore_stage)
            else:
                run = with_bfloat16_as_bits(script["build"](ignore_stage))
                for arrays in case.arrays():
                    run(*arrays)
        except Exception as error:
            return str(error)
        return ""


def _has_empty(case: Case) -> bool:
    types = (x for x in case.module.main.types().values() if isinstance(x, ir.TensorType))
    inputs = (x for tensors in case.inputs for x in tensors)
    return any(0 in x.shape for x in types) or any(0 in x.shape for x in inputs)


def _disabled(case: Case) -> list[str]:
    return [] if case.passes is None else [name for name in OPTIMISERS if name not in case.passes]
