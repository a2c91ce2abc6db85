"""Runs OpenVINO's CPU plugin, and blames a front end, the transformations or the plugin."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.case.original.excerpts import Tracer
from fuzzir.export.onnx.model import write_model
from fuzzir.export.program import Step
from fuzzir.generate.draw import Draw
from fuzzir.generate.originals import Dialect
from fuzzir.generate.originals.onnx import ONNX_FEATURES
from fuzzir.run.interpreter import OtherInterpreter
from fuzzir.targets import TARGETS, is_installed
from fuzzir.targets.onnxruntime.location import nodes_in
from fuzzir.targets.onnxruntime.weights import with_weights
from fuzzir.targets.openvino import errors, limits, script, watching
from fuzzir.targets.openvino.contract import CONTRACT
from fuzzir.targets.openvino.gelu import with_exact_constants
from fuzzir.targets.openvino.habits import habit_behind, swallowed_error
from fuzzir.targets.openvino.location import FIRST_WRONG_PASS
from fuzzir.targets.openvino.precision import why_beyond_precision
from fuzzir.targets.openvino.script import CPU, REFERENCE, TRANSFORMATIONS, TRANSFORMED
from fuzzir.targets.saturation import dequantises_wide_weights, onednn_has_vnni
from fuzzir.targets.scripted import Scripted
from fuzzir.targets.target import Bench, Options, Progress, Switch
from fuzzir.targets.trials import search
from fuzzir_oracles.judge import Status
from fuzzir_oracles.outcome import Failure, Kind, Outcome, Unsupported

_PLUGIN, _LOW_PRECISION, _SNIPPETS = "CPU plugin", "low precision", "snippets"
_SUSPECTS = "passes:"
_WEIGHTS_SHARE = 0.4
_WRONG_RESULTS = Kind.WRONG_VALUE, Kind.NON_FINITE, Kind.WRONG_TYPE
_OPTIONS: Options = {
    "shapes": {"declared": 7, "dynamic": 2, "static": 1},
    "threads": {1: 9, 2: 1},
    "snippets": {True: 5, False: 1},
    "low_precision": {True: 1, False: 0},
    "saved": {"no": 18, "ir": 1, "blob": 1},
    "second_run": {False: 6, True: 1},
    "runner": {CPU: 1, REFERENCE: 0, TRANSFORMED: 0},
}
_ONNX = Dialect("onnx", 0.3, ONNX_FEATURES, is_short=True)
# An exported program gets dense inputs, gives no gradients, and is captured whole.
_TORCH = Dialect(
    "torch", 0.04, frozenset({"symbolic", "empty_axes", "control_flow", "writes"}), is_short=True
)
# For the plugin's fusions, the operators that each matches.
_MATCHED = (
    "conv1d conv2d add multiply batch_norm relu clip sigmoid prelu",
    "matmul permute_dims add multiply divide reshape softmax",
    "pad conv2d avg_pool2d max_pool2d",
    "add subtract multiply divide negative maximum minimum where exp",
    "permute_dims reshape squeeze expand_dims sum mean max concat split",
    "strided_slice take concat split tile broadcast_to",
    "mean subtract square sqrt divide add multiply layer_norm rms_norm",
)


class OpenVino(Scripted):
    name = "openvino"
    packages = TARGETS["openvino"].packages
    contract = CONTRACT
    options = _OPTIONS
    original_formats = frozenset({"onnx", "torch"})
    lists_rules = True
    rewrite_patterns = tuple(tuple(operators.split()) for operators in _MATCHED)
    bfloat16_as_bits = True
    text_name = "MODEL"
    cases_per_worker = 2000

    def __init__(self) -> None:
        super().__init__()
        self.dialects = (_ONNX, _TORCH) if is_installed("torch") else (_ONNX,)

    def load(self) -> None:
        self.interpreter.prepare(watching.load_openvino)

    def move_to(self, interpreter: OtherInterpreter) -> None:
        super().move_to(interpreter)
        self.keep_dialects_of(interpreter)

    def supports(self, operator: str, dtype: str) -> bool:
        return limits.supports(operator, dtype)

    def why_unsupported(self, step: Step) -> str:
        return limits.why_unsupported(step)

    def without_inexact_rewrites(self, case: Case, failure: Failure) -> Case | None:
        """No setting switches the GELU fusions off, so they get nothing inexact to do."""
        if case.original and not onednn_has_vnni() and dequantises_wide_weights(case.original):
            case = case.with_options({"low_precision": False})
            return with_exact_constants(case) or case
        return with_exact_constants(case)

    def why_excused(self, case: Case, failure: Failure, tracer: Tracer) -> str:
        return why_beyond_precision(case, failure, tracer)

    def with_settings(self, draw: Draw, case: Case) -> Case:
        if case.original:
            return super().with_settings(draw, case)
        case = with_weights(case) if draw.chance(_WEIGHTS_SHARE) else case
        case = super().with_settings(draw, case)
        # One compilation serves all of a module's input sets.
        return replace(case, options=tuple(x for x in case.options if x != ("shapes", "static")))

    def script(self, case: Case) -> str:
        program = self.program(case)
        has_bfloat16 = any(x.dtype == "bfloat16" for x in program.inputs + program.outputs)
        model = self.program_text(case)
        return script.exported_script(model, self.settings(case), has_bfloat16=has_bfloat16)

    def original_script(self, case: Case) -> str:
        assert case.original
        return script.original_script(case.original, self.settings(case))

    def program_text(self, case: Case) -> str:
        if case.original:
            return super().program_text(case)
        return write_model(self.program(case), limits.OPSET, bfloat16_as_bits=False)

    def operator_names(self, case: Case) -> list[str]:
        """Without the nodes that only carry an input to the model's outputs."""
        if case.original:
            return case.operators()
        nodes = nodes_in(self.program_text(case))
        return [name for name in nodes if name != "Identity"] or nodes

    def watched(self) -> AbstractContextManager[object]:
        return self.interpreter.call(watching.watcher)

    def fired(self) -> tuple[str, ...]:
        return tuple(self.interpreter.call(watching.changed))

    def list_rules(self) -> Mapping[str, str]:
        return self.interpreter.call(watching.installed)

    def dry_run(self, case: Case, progress: Progress) -> Outcome:
        """A run costs little beside a compilation. An error's details name the suspects."""
        outcome = self.run(case, progress)
        if not isinstance(outcome, Failure):
            return outcome
        suspects = [*self.fired(), errors.pass_named_in(outcome.whole_message)]
        return replace(outcome, details=" ".join([_SUSPECTS, *suspects]))

    def may_have_failed_in(self, failure: Failure, rules: Collection[str]) -> bool:
        """A crash or a hang leaves no log, and so may be anyone's."""
        words = failure.details.split()
        return words[:1] != [_SUSPECTS] or any(rule in words for rule in rules)

    def explain(self, error: Exception, case: Case, stage: str) -> Unsupported | Failure:
        line = str(error).strip().partition("\n")[0][:300]
        if stage == script.TORCH_EXPORT:
            return Unsupported(f"torch.export cannot capture it: {line}")
        if stage == "export":
            raise error
        if self.settings(case)["runner"] != CPU and not stage:
            return Unsupported("openvino: Model.evaluate cannot run it")
        return errors.explain(str(error), stage)

    def switches(self, case: Case, failure: Failure) -> Sequence[Switch]:
        if failure.stage not in ("", script.COMPILE):
            return [Switch(failure.stage, case)]
        settings, plain = self.settings(case), {"snippets": False, "low_precision": False}
        switches = [Switch(_PLUGIN, case.with_options(plain))]
        if settings["low_precision"]:
            switches.append(Switch(_LOW_PRECISION, case.with_options({"snippets": False})))
        if settings["snippets"]:
            switches.append(Switch(_SNIPPETS, case))
        if failure.kind not in _WRONG_RESULTS:
            return switches
        return [
            Switch(f"{_front_end(case)} or core", case.with_options({"runner": REFERENCE})),
            Switch(TRANSFORMATIONS, case.with_options({"runner": TRANSFORMED})),
            *switches,
        ]

    def refine_blame(self, switch: Switch, failure: Failure, bench: Bench) -> str:
        """Only a right result from Model.evaluate clears the front end of a wrong one."""
        if switch.name != _PLUGIN:
            return switch.name
        if failure.kind not in _WRONG_RESULTS:
            return TRANSFORMATIONS if errors.pass_named_in(failure.whole_message) else _PLUGIN
        reference = bench.check(switch.case.with_options({"runner": REFERENCE}))
        is_cleared = reference.status == Status.PASS or reference.is_clean
        return _PLUGIN if is_cleared else f"{_front_end(switch.case)} or {_PLUGIN}"

    def locate(self, case: Case, failure: Failure, blame: str, bench: Bench) -> str:
        """What an error names, or the habit or the pass that makes the results wrong."""
        if place := errors.place_named_in(failure.whole_message) or habit_behind(case, failure):
            return place
        may_be_swallowed = failure.kind in _WRONG_RESULTS and self.settings(case)["threads"] == 1
        if may_be_swallowed and (place := swallowed_error(case, bench)):
            return place
        names = set(self.operator_names(case))
        if failure.kind in _WRONG_RESULTS and blame in (TRANSFORMATIONS, _PLUGIN, _LOW_PRECISION):
            source = f"CONFIG = {script.config_of(self.settings(case))}\n{FIRST_WRONG_PASS}"
            if name := search(self, case.with_options({"runner": REFERENCE}), bench, source):
                return f"{name} (transformation)"
        is_torch = case.original is not None and case.original.format == "torch"
        kind = "ATen operator" if is_torch else "ONNX node"
        return f"{names.pop()} ({kind})" if len(names) == 1 else ""


def _front_end(case: Case) -> str:
    return script.FRONT_ENDS[case.original.format if case.original else "onnx"]
