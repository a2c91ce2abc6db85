"""The scripts that run a program on OpenVINO: one that fuzzir exported, or an original."""

import re
import textwrap
from collections.abc import Mapping

from fuzzir.case import OptionValue
from fuzzir.case.original import Original
from fuzzir.errors import UnsupportedError
from fuzzir.export.onnx import original as onnx_original
from fuzzir.export.torch import original as torch_original
from fuzzir_compiler import ir

Settings = Mapping[str, OptionValue]

# The stages that a script announces, beside "run".
FRONT_ENDS = {"onnx": "ONNX front end", "torch": "PyTorch front end"}
TORCH_EXPORT, RESHAPE, COMPILE = "torch.export", "reshape", "compile_model"
SAVED_IR, SAVED_BLOB, TRANSFORMATIONS = "saved IR", "exported blob", "transformations"
# The runners. Only the first is the plugin. The others are Model.evaluate, and serve for blame.
CPU, REFERENCE, TRANSFORMED = "cpu", "reference", "transformed"

WITHOUT_CONVERTER = """\
# The converter starts telemetry as it is imported, and is not needed.
sys.modules["openvino.tools.ovc"] = None
import openvino as ov
"""
_PREPARE = """

def prepare(core, model, stage):
{steps}

    def infer(inputs):
        stage("run")
{infer}

    return infer
"""
_SAVE_IR = f"""\
import tempfile

stage("{SAVED_IR}")
with tempfile.TemporaryDirectory() as folder:
    ov.save_model(model, f"{{folder}}/model.xml", compress_to_fp16=False)
    model = core.read_model(f"{{folder}}/model.xml")"""
_SAVE_BLOB = f"""\
stage("{SAVED_BLOB}")
compiled = core.import_model(compiled.export_model(), "CPU", config)"""
_TRANSFORM = f"""\
from openvino._offline_transformations import apply_moc_transformations

stage("{TRANSFORMATIONS}")
apply_moc_transformations(model, cf=True)"""
_ALL_DYNAMIC = f"""\
stage("{RESHAPE}")
model.reshape({{x: ov.PartialShape([-1] * len(x.partial_shape)) for x in model.inputs}})"""
_STATIC = f"""\
    stage("{RESHAPE}")
    model.reshape({{port: ov.PartialShape(list(x.shape)) for port, x in zip(model.inputs, inputs)}})
"""
_EVALUATE = """\
outputs = ov.TensorVector([ov.Tensor(y.element_type, [0]) for y in model.outputs])
model.evaluate(outputs, ov.TensorVector(inputs))
return list(outputs)"""
_INFER = "request.infer(inputs)"
_OUTPUTS = "return [request.get_output_tensor(n) for n in range(len(compiled.outputs))]"

_EXPORTED = '''\
import onnx

MODEL = """
{model}
"""
{prepare}

def build(stage=print):
    core, proto = ov.Core(), {parsed}
    stage("{front_end}")
    model = core.read_model(proto.SerializeToString())
    places = kept_inputs(model, [x.name for x in proto.graph.input])
    infer = prepare(core, model, stage)

    def run(*inputs):
        outputs = infer([{inward} for n, x in enumerate(inputs) if n in places])
        return [{outward} for y in outputs]

    return run
'''
# Names decide only where they must, since a Dropout gives its own name to the input that it reads.
_KEPT_INPUTS = '''

def kept_inputs(model, names):
    """Older releases leave out the inputs that nothing reads."""
    kept = set().union(*(port.names for port in model.inputs))
    return [n for n, name in enumerate(names) if name in kept or len(model.inputs) == len(names)]
'''
# An empty constant stays as it is, since OpenVINO reads one with empty `raw_data` as a scalar.
_AS_BYTES = '''

def as_bytes(message):
    """Stores constants as exporters do. OpenVINO misreads the field that ONNX's parser uses."""
    if isinstance(message, onnx.TensorProto) and message.int32_data:
        array = onnx.numpy_helper.to_array(message)
        message.CopyFrom(onnx.numpy_helper.from_array(array, message.name))
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                as_bytes(part)
    return message
'''
# A constant in ONNX's text, of a dtype that is held as bits in a list of int32.
_PACKED_CONSTANT = re.compile(r"\b(?:bfloat16|float[48]\w+|u?int[24])\b[^{}()]*\{")
_BITS = '''

def tensor(x):
    """NumPy has no bfloat16, so its bits travel as uint16."""
    return ov.Tensor(x, x.shape, ov.Type.bf16) if x.dtype == "uint16" else ov.Tensor(x)


def array(y):
    return y.data.view("uint16").copy() if y.element_type == ov.Type.bf16 else y.data.copy()
'''
_FOREIGN = '''
FOREIGN = {
    "bfloat16": ov.Type.bf16,
    "float8_e4m3fn": ov.Type.f8e4m3,
    "float8_e5m2": ov.Type.f8e5m2,
}


def tensor(x):
    """The dtypes that NumPy lacks travel as their bits."""
    if x.dtype.name not in FOREIGN:
        return ov.Tensor(x)
    return ov.Tensor(x.view(f"uint{8 * x.itemsize}"), x.shape, FOREIGN[x.dtype.name])


def array(y):
    names = [name for name, type_ in FOREIGN.items() if type_ == y.element_type]
    return y.data.view(getattr(ml_dtypes, names[0])).copy() if names else y.data.copy()
'''
_FROM_ONNX = """

def run(arrays, stage=print):
    core, data = ov.Core(), {parsed}.SerializeToString()
    given = load_inputs(arrays)
    stage("{front_end}")
    model = core.read_model(data)
    places = kept_inputs(model, given)
    inputs = [{inward} for n, x in enumerate(given.values()) if n in places]
{reshape}\
    outputs = prepare(core, model, stage)(inputs)
    results = {{f"output {{number}}": plain({outward}) for number, y in enumerate(outputs)}}
    return results | {{f"{{name}} after the call": plain(x) for name, x in given.items()}}
"""
_TORCH_IMPORTS = """\
from openvino.frontend import FrontEndManager
from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder
"""
_FROM_TORCH = """

def tensor(x):
    x = x.detach().contiguous()
    if x.dtype == torch.bfloat16:
        return ov.Tensor(x.view(torch.uint16).numpy(), x.shape, ov.Type.bf16)
    return ov.Tensor(x.numpy())


def array(y):
    x = torch.tensor(y.data)
    return x.view(torch.bfloat16) if y.element_type == ov.Type.bf16 else x


def run(arrays, stage=print):
    stage("{export}")
    tensors = make_tensors(arrays)
    inputs = tuple(tensors[name] for name in {inputs})
    program = torch.export.export(Model(tensors), inputs, dynamic_shapes={dynamic})
    stage("{front_end}")
    decoder = TorchFXPythonDecoder.from_exported_program(program)
    front_end = FrontEndManager().load_by_framework("pytorch")
    loaded = front_end.load(decoder)
{set_shapes}\
    model = front_end.convert(loaded)
    # The front end leaves out the inputs that nothing reads.
    inputs = [tensor(tensors[x.friendly_name]) for x in model.get_parameters()]
    outputs = prepare(ov.Core(), model, stage)(inputs)
    return {{f"output {{number}}": plain(array(y)) for number, y in enumerate(outputs)}}
"""
_SET_SHAPES = """\
    for place, shape in zip(loaded.get_inputs(), {shapes}):
        loaded.set_partial_shape(place, ov.PartialShape(shape))
"""
_HEAD = f"import sys\n\n{WITHOUT_CONVERTER}"
_PLAIN_ENDS = {"inward": "ov.Tensor(x, shared_memory=True)", "outward": "y.data.copy()"}
_FOREIGN_ENDS = {"inward": "tensor(x)", "outward": "array(y)"}
_CARRIED = frozenset({*ir.DTYPES, "float8_e4m3fn", "float8_e5m2"})


def config_of(settings: Settings) -> dict[str, OptionValue]:
    """By default the plugin computes in 16 bits where it can, and pins each process to one core."""
    config: dict[str, OptionValue] = {
        "EXECUTION_MODE_HINT": "ACCURACY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": settings["threads"],
        "ENABLE_CPU_PINNING": False,
    }
    if settings["threads"] != 1:
        config["ENABLE_HYPER_THREADING"] = True
    if not settings["snippets"]:
        config["SNIPPETS_MODE"] = "DISABLE"
    if not settings["low_precision"]:
        config["LP_TRANSFORMS_MODE"] = False
    return config


def exported_script(model: str, settings: Settings, *, has_bfloat16: bool) -> str:
    helper, parsed = _stored(model, "onnx.parser.parse_model(MODEL)")
    prepare = helper + _KEPT_INPUTS + _prepare(settings) + (_BITS if has_bfloat16 else "")
    ends = _FOREIGN_ENDS if has_bfloat16 else _PLAIN_ENDS
    return _HEAD + _EXPORTED.format(
        model=model, prepare=prepare, parsed=parsed, front_end=FRONT_ENDS["onnx"], **ends
    )


def original_script(original: Original, settings: Settings) -> str:
    write = _onnx_script if original.format == "onnx" else _torch_script
    return _HEAD + write(original, settings)


def _onnx_script(original: Original, settings: Settings) -> str:
    if not onnx_original.has_only_tensors(original):
        raise UnsupportedError("its inputs and outputs must be tensors of numbers")
    _check_ends(original, onnx_original.output_dtypes(original))
    is_foreign = onnx_original.has_foreign_ends(original)
    helper, parsed = _stored(original.source, "load_model(arrays)")
    run = _FROM_ONNX.format(
        parsed=parsed,
        front_end=FRONT_ENDS["onnx"],
        reshape=_STATIC if settings["shapes"] == "static" else "",
        **(_FOREIGN_ENDS if is_foreign else _PLAIN_ENDS),
    )
    source = onnx_original.model_source(original)
    if is_foreign:
        source = f"import ml_dtypes\n{source}\n{_FOREIGN}"
    return source + helper + _KEPT_INPUTS + _prepare(settings) + run


def _stored(source: str | bytes, model: str) -> tuple[str, str]:
    """What the script must define, and its expression for the model."""
    is_packed = isinstance(source, str) and _PACKED_CONSTANT.search(source)
    return (_AS_BYTES, f"as_bytes({model})") if is_packed else ("", model)


def _torch_script(original: Original, settings: Settings) -> str:
    if reason := torch_original.why_not_exportable(original):
        raise UnsupportedError(reason)
    _check_ends(original, [])
    original = original.without_gradients()
    run = _FROM_TORCH.format(
        export=TORCH_EXPORT,
        inputs=[each.name for each in torch_original.inputs_of(original)],
        dynamic=torch_original.dynamic_shapes(original),
        front_end=FRONT_ENDS["torch"],
        set_shapes=_set_shapes(original, settings),
    )
    prepare = _prepare({**settings, "shapes": "declared"})
    return _TORCH_IMPORTS + torch_original.model_source(original, observes=False) + prepare + run


def _set_shapes(original: Original, settings: Settings) -> str:
    """The decoder opens every axis, unless it is given shapes."""
    if settings["shapes"] == "dynamic":
        return ""
    shapes = []
    for each in torch_original.inputs_of(original):
        open_axes = each.dynamic_axes if settings["shapes"] == "declared" else ()
        shapes.append([-1 if n in open_axes else size for n, size in enumerate(each.data.shape)])
    return _SET_SHAPES.format(shapes=shapes) if shapes else ""


def _check_ends(original: Original, outputs: list[str | None]) -> None:
    inputs = [each.data.dtype for each in original.arguments if each.role == "input"]
    for dtype in (*inputs, *outputs):
        if dtype and dtype not in _CARRIED:
            raise UnsupportedError(f"fuzzir passes no {dtype} to it or from it")


def _prepare(settings: Settings) -> str:
    """Defines `prepare(core, model, stage)`, which gives a function on OpenVINO's tensors."""
    steps = [_ALL_DYNAMIC] if settings["shapes"] == "dynamic" else []
    steps += [_SAVE_IR] if settings["saved"] == "ir" else []
    if settings["runner"] == CPU:
        entries = "".join(f'    "{k}": {_emit(v)},\n' for k, v in config_of(settings).items())
        steps += [f"config = {{\n{entries}}}", f'stage("{COMPILE}")']
        steps += ['compiled = core.compile_model(model, "CPU", config)']
        steps += [_SAVE_BLOB] if settings["saved"] == "blob" else []
        steps += ["request = compiled.create_infer_request()"]
        infer = "\n".join([_INFER] * (2 if settings["second_run"] else 1) + [_OUTPUTS])
    else:
        steps += [_TRANSFORM] if settings["runner"] == TRANSFORMED else []
        infer = _EVALUATE
    return _PREPARE.format(
        steps=textwrap.indent("\n".join(steps), " " * 4), infer=textwrap.indent(infer, " " * 8)
    )


def _emit(value: OptionValue) -> str:
    return f'"{value}"' if isinstance(value, str) else str(value)
