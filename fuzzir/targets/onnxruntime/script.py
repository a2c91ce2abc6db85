"""The scripts that run a model on ONNX Runtime: one that fuzzir wrote, or the user's own.

Each has a second form that takes the model's bytes, for an interpreter without `onnx`.
"""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

from fuzzir.case import OptionValue
from fuzzir.case.original import Original
from fuzzir.case.original.graph import graph_of
from fuzzir.export.onnx.original import (
    SERIALISED,
    has_foreign_ends,
    inputs_source,
    is_quantised,
    model_source,
    plain_source,
)
from fuzzir.targets.onnxruntime import exactness
from fuzzir.targets.onnxruntime.optimisers import LEVELS

# By option, the entry in the session's configuration that it switches on.
CONFIG_ENTRIES = {
    "enable_gelu_approximation": "optimization.enable_gelu_approximation",
    "enable_cast_chain_elimination": "optimization.enable_cast_chain_elimination",
    "enable_dq_matmulnbits_fusion": "session.enable_dq_matmulnbits_fusion",
    "x64quantprecision": "session.x64quantprecision",
}
# A value of the options that lose precision by design, and for each, whether a model is safe.
IF_HARMLESS = "if_harmless"
IS_HARMLESS = {
    "enable_cast_chain_elimination": exactness.drops_casts_exactly,
}

_ENTRY = 'options.add_session_config_entry("{}", "{}")'
_NO_TELEMETRY = 'import os\n\nos.environ["ORT_DISABLE_TELEMETRY"] = "1"\n'
_SESSION = """\
options = ort.SessionOptions()
options.intra_op_num_threads = {threads}
options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
{entries}\
stage("session")
providers = ["CPUExecutionProvider"]
{start}"""
_CALL = "session.run(None, inputs)"
_START = "session = ort.InferenceSession({model}, options, providers{disabled})"
_START_FROM_SAVED = """\
import tempfile

with tempfile.TemporaryDirectory() as folder:
    options.optimized_model_filepath = path = f"{{folder}}/model.{suffix}"
    ort.InferenceSession({model}, options, providers{disabled})
    stage("saved model")
    options.optimized_model_filepath = ""
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(path, options, providers)"""
# By option and value, the lines that set it. Threads that spin would count as the case's time.
_SETTINGS: Mapping[tuple[str, OptionValue], Sequence[str]] = {
    **{
        ("threads", count): [_ENTRY.format("session.intra_op.allow_spinning", 0)]
        for count in (2, 4)
    },
    ("execution", "parallel"): [
        "options.execution_mode = ort.ExecutionMode.ORT_PARALLEL",
        "options.inter_op_num_threads = 2",
        _ENTRY.format("session.inter_op.allow_spinning", 0),
    ],
    ("memory", "no_pattern"): ["options.enable_mem_pattern = False"],
    ("memory", "no_arena"): ["options.enable_cpu_mem_arena = False"],
    ("memory", "no_reuse"): ["options.enable_mem_reuse = False"],
    **{(option, True): [_ENTRY.format(key, 1)] for option, key in CONFIG_ENTRIES.items()},
}
# A kernel may leave its result unwritten for an empty operand, and that must not be left to luck.
_FILLED = '''

@__import__("contextlib").contextmanager
def filled():
    """With M_PERTURB, glibc fills fresh memory, so unwritten elements show."""
    mallopt = getattr(__import__("ctypes").CDLL(None), "mallopt", lambda *_: 0)
    mallopt(-6, 0xBC)
    try:
        yield
    finally:
        mallopt(-6, 0)
'''
_EXPORTED = '''\
{imports}import onnxruntime as ort

MODEL = """
{model}
"""
{helper}

{decorator}def build(stage=print):
    model = {load}(MODEL)
{session}

    {inner_decorator}def run(*inputs):
        stage("run")
        inputs = {{x.name: array for x, array in zip({declared}, inputs)}}
{first_run}\
        return session.run(None, inputs)

    return run
'''
_ORIGINAL_HEAD = f"{_NO_TELEMETRY}import onnxruntime as ort\n"
_ORIGINAL = """{helper}

{decorator}def run(arrays, stage=print):
    model, inputs = {model}, load_inputs(arrays)
{session}
    stage("run")
{first_run}\
    outputs = {call}
    results = {{f"output {{number}}": plain(y) for number, y in enumerate(outputs)}}
    return results | {{f"{{name}} after the call": plain(x) for name, x in inputs.items()}}
"""
_BY_BYTES = '''

def run_by_bytes(session, inputs):
    """The runtime's Python API converts only NumPy's own dtypes."""
    import ctypes

    def inward(x):
        if x.dtype.type.__module__ == "numpy":
            return ort.OrtValue.ortvalue_from_numpy(x)
        tensor = onnx.numpy_helper.from_array(x)
        value = ort.OrtValue.ortvalue_from_shape_and_type(x.shape, tensor.data_type)
        ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
        return value

    def outward(y):
        data = ctypes.string_at(y.data_ptr(), y.tensor_size_in_bytes())
        tensor = onnx.TensorProto(data_type=y.element_type(), dims=y.shape(), raw_data=data)
        return onnx.numpy_helper.to_array(tensor)

    values = session.run_with_ort_values(None, {name: inward(x) for name, x in inputs.items()})
    return [outward(y) for y in values]
'''


def exported_script(
    model: str, settings: Mapping[str, OptionValue], disabled: Sequence[str], *, has_empty: bool
) -> str:
    return _NO_TELEMETRY + _EXPORTED.format(
        imports="import onnx\n",
        model=model,
        load="onnx.parser.parse_model",
        session=_session("model.SerializeToString()", settings, disabled),
        declared="model.graph.input",
        first_run=_first_run(_CALL, settings, depth=2),
        **_filling(has_empty=has_empty),
    )


def exported_script_without_onnx(
    model: bytes, settings: Mapping[str, OptionValue], disabled: Sequence[str], *, has_empty: bool
) -> str:
    return _NO_TELEMETRY + _EXPORTED.format(
        imports="",
        model=model.hex(),
        load="bytes.fromhex",
        session=_session("model", settings, disabled),
        declared="session.get_inputs()",
        first_run=_first_run(_CALL, settings, depth=2),
        **_filling(has_empty=has_empty),
    )


def original_script(
    original: Original, settings: Mapping[str, OptionValue], disabled: Sequence[str]
) -> str:
    session = _session("model.SerializeToString()", settings, disabled, original)
    run = _run(original, "load_model(arrays)", session, settings)
    return _ORIGINAL_HEAD + model_source(original) + run


def original_script_without_onnx(
    original: Original, settings: Mapping[str, OptionValue], disabled: Sequence[str]
) -> str:
    """Only `onnx` can pack the dtypes that NumPy lacks, so a model with those still needs it."""
    imports = "import onnx\n" if has_foreign_ends(original) else ""
    model, session = (
        f'arrays["{SERIALISED}"].tobytes()',
        _session("model", settings, disabled, original),
    )
    helpers = inputs_source(original) + plain_source(original)
    return _ORIGINAL_HEAD + imports + helpers + _run(original, model, session, settings)


def _run(original: Original, model: str, session: str, settings: Mapping[str, OptionValue]) -> str:
    helper, call = "", _CALL
    if has_foreign_ends(original):
        helper, call = _BY_BYTES, "run_by_bytes(session, inputs)"
    first_run = _first_run(call, settings, depth=1)
    # An empty weight mostly stands for an operand that is left out.
    inputs = (each for each in graph_of(original).arguments if each.role == "input")
    filling = _filling(has_empty=any(0 in each.data.shape for each in inputs))
    return helper + _ORIGINAL.format(
        model=model, session=session, first_run=first_run, call=call, **filling
    )


def _filling(*, has_empty: bool) -> dict[str, str]:
    """The session is made so too, since its arena may take its memory then."""
    parts = {"helper": _FILLED, "decorator": "@filled()\n", "inner_decorator": "@filled()\n    "}
    return parts if has_empty else dict.fromkeys(parts, "")


def _first_run(call: str, settings: Mapping[str, OptionValue], depth: int) -> str:
    line = f"{call}  # The next run uses the memory pattern that this one records.\n"
    return textwrap.indent(line, "    " * depth) if settings["second_run"] else ""


def _session(
    model: str,
    settings: Mapping[str, OptionValue],
    disabled: Sequence[str],
    original: Original | None = None,
) -> str:
    entries = [line for each in settings.items() for line in _SETTINGS.get(each, ())]
    if original:
        entries += _entries_for(original, settings)
    if original and _keeps_steps(original, settings):
        # By design, these rewrites round a quantised model's values to other steps than it names.
        entries.append(_ENTRY.format("session.qdq_matmulnbits_accuracy_level", 1))
        if not exactness.merges_pairs_exactly(original):
            entries.append(_ENTRY.format("session.disable_double_qdq_remover", 1))
        if not exactness.quantises_biases_exactly(original):
            disabled = list(dict.fromkeys([*disabled, "WeightBiasQuantization"]))
    start = (_START if settings["saved"] == "no" else _START_FROM_SAVED).format(
        model=model,
        suffix=settings["saved"],
        disabled=f", disabled_optimizers={list(disabled)}" if disabled else "",
    )
    lines = _SESSION.format(
        threads=settings["threads"],
        level=LEVELS[str(settings["level"])],
        entries="".join(f"{x}\n" for x in entries),
        start=start,
    )
    return textwrap.indent(lines, "    ")


def _keeps_steps(original: Original, settings: Mapping[str, OptionValue]) -> bool:
    return not settings["requantise"] and is_quantised(original)


def _entries_for(original: Original, settings: Mapping[str, OptionValue]) -> list[str]:
    """The lines that depend on the model. Each form that a reducer tries is asked anew."""
    lines = [
        _ENTRY.format(CONFIG_ENTRIES[option], 1)
        for option, is_harmless in IS_HARMLESS.items()
        if settings[option] == IF_HARMLESS and is_harmless(original)
    ]
    if settings["named_sizes"] == "fixed":
        sizes = named_sizes(original).items()
        lines += [f"options.add_free_dimension_override_by_name({k!r}, {n})" for k, n in sizes]
    return lines


def named_sizes(original: Original) -> dict[str, int]:
    """What each is in the original's inputs, if they agree on it."""
    from fuzzir.case.original.onnx_values import model_of

    shapes = {each.name: each.data.array().shape for each in graph_of(original).arguments}
    found = {
        (dim.dim_param, size)
        for x in model_of(original).graph.input
        for dim, size in zip(x.type.tensor_type.shape.dim, shapes[x.name], strict=False)
        if dim.dim_param
    }
    counts = Counter(name for name, _ in found)
    return {name: size for name, size in sorted(found) if counts[name] == 1}
