"""Each operator as a JAX expression. Every size in a step is a plain number.

Layers, and the operators that only move elements, have their rules in files of their own.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from fuzzir.errors import UnsupportedError
from fuzzir.export.calls import Ints, Rule, emit_call, emit_scalar
from fuzzir.export.jax import indexing, layers
from fuzzir.export.program import Step, Tensor
from fuzzir_compiler import ir

_FORMULAS = """gelu gelu_tanh silu softplus selu elu mish hard_sigmoid hard_swish leaky_relu
log_add_exp multiply_add integer_power cumsum cumprod log_sum_exp log_cum_sum_exp vector_norm std
softmax log_softmax layer_norm rms_norm group_norm instance_norm batch_norm attention einsum
nll_loss cross_entropy lstm_cell gru_cell embedding_bag avg_pool1d avg_pool2d avg_pool3d"""
# JAX takes several steps for each of these, in the operands' dtype. Its users widen 16-bit floats
# around them, and that is also what the IR means.
_IN_FLOAT32 = frozenset(_FORMULAS.split())


def expression(step: Step) -> str:
    """An array, or a sequence of them if the operator gives a tuple."""
    if step.operator not in RULES:
        raise UnsupportedError(f"JAX has no {step.operator}")
    if step.operator in _IN_FLOAT32 and step.dtype in ir.HALVES:
        wide, narrow = expression(_widened(step)), f"astype(jnp.{step.dtype})"
        is_tuple = ir.OPERATORS[step.operator].gives_tuple
        return f"tuple(y.{narrow} for y in {wide})" if is_tuple else f"({wide}).{narrow}"
    named = {k: v.name if isinstance(v, Tensor) else v for k, v in step.attributes.items()}
    return RULES[step.operator](step, *(x.name for x in step.operands), **named)


def _widened(step: Step) -> Step:
    def wide(x: Tensor) -> Tensor:
        if x.dtype not in ir.HALVES:
            return x
        return Tensor(f"{x.name}.astype(jnp.float32)", x.shape, "float32")

    attributes = {k: wide(v) if isinstance(v, Tensor) else v for k, v in step.attributes.items()}
    operands = tuple(map(wide, step.operands))
    return replace(step, operands=operands, attributes=attributes, dtype="float32")


def _plain(function: str) -> Rule:
    return lambda step, *operands, **attributes: emit_call(
        function, *operands, *attributes.values()
    )


def _kept_dtype(step: Step) -> str | None:
    """JAX would widen sums and products of integers to 64 bits."""
    return f"jnp.{step.dtype}" if ir.is_integer(step.dtype) else None


def _reduction(function: str, step: Step, x: str, *, axes: Ints | None, keepdims: bool) -> str:
    extra: dict[str, str | None] = {}
    if step.operator in ("sum", "prod"):
        extra["dtype"] = _kept_dtype(step)
    elif step.operator in ("max", "min") and 0 in step.operands[0].shape:
        identity = ir.extremes(step.dtype)[step.operator == "min"]
        extra["initial"] = f"np.{step.dtype}({identity})" if _kept_dtype(step) else repr(identity)
    axis = None if axes is None else tuple(axes)
    return emit_call(function, x, axis=axis, keepdims=keepdims or None, **extra)


def _vector_norm(step: Step, x: str, *, order: str, axes: Ints | None, keepdims: bool) -> str:
    axis = None if axes is None else tuple(axes)
    named = {"axis": axis, "keepdims": keepdims or None, "ord": order[1]}
    return emit_call("jnp.linalg.vector_norm", x, **named)


def _sum_to(step: Step, x: str, *, shape: ir.Shape) -> str:
    given = step.operands[0].shape
    padded = (1,) * (len(given) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != given[axis])
    return f"{emit_call('jnp.sum', x, axes, dtype=_kept_dtype(step))}.reshape({shape})"


def _scan(function: str, step: Step, x: str, *, axis: int) -> str:
    return emit_call(function, x, axis % step.result.rank)


def _topk(step: Step, x: str, *, k: int, axis: int, largest: bool) -> str:
    """The least are the greatest in the opposite order."""
    opposite = "" if largest else "-" if ir.is_float(step.dtype) else "~"
    axis %= step.result.rank
    found = f"lax.top_k({opposite}{x}, {k}, axis={axis})"
    return f"{opposite}{found}[0], {found}[1].astype(jnp.int64)"


def _median(step: Step, x: str, *, axis: int, keepdims: bool) -> str:
    middle = (step.operands[0].shape[axis] - 1) // 2
    return f"lax.index_in_dim(jnp.sort({x}, {axis}), {middle}, {axis}, {keepdims})"


def _bucketize(step: Step, x: str, boundaries: str, *, right: bool) -> str:
    side = "right" if right else "left"
    return f'jnp.searchsorted({boundaries}, {x}, "{side}").astype(jnp.int64)'


def _filled(step: Step, *_: str, value: float, **__: object) -> str:
    dtype = step.result.dtype
    return f"jnp.full({step.result.shape}, {emit_scalar(value, dtype)}, jnp.{dtype})"


def _hamming_window(step: Step, *, size: int, periodic: bool, dtype: str) -> str:
    return f"jnp.hamming({size + periodic})[:{size}].astype(jnp.{dtype})"


_SAME_NAME = """abs sign square exp expm1 log log1p log2 sqrt sin cos tan asin acos atan atan2 sinh
cosh tanh asinh acosh atanh floor ceil round trunc isnan isinf isfinite maximum minimum power clip
logical_not logical_and logical_or logical_xor where outer tril triu"""
_ACTIVATIONS = """relu sigmoid silu softplus selu elu mish hard_sigmoid hard_swish leaky_relu
softmax log_softmax"""
_RENAMED = {
    **{name: f"jnp.{name}" for name in _SAME_NAME.split()},
    **{name: f"jax.nn.{name}" for name in _ACTIVATIONS.split()},
    **{name: f"lax.{name}" for name in ("rsqrt", "erf", "erfc", "lgamma")},
    "log_add_exp": "jnp.logaddexp",
    "trunc_mod": "jnp.fmod",
    "integer_power": "lax.integer_pow",
}
_FORMS = {
    "negative": "-{}",
    "bitwise_not": "~{}",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "matmul": "{} @ {}",
    "floor_divide": "{} // {}",
    "floor_mod": "{} % {}",
    "trunc_divide": "lax.div(*jnp.broadcast_arrays({}, {}))",
    "left_shift": "{} << {}",
    "right_shift": "{} >> {}",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "multiply_add": "{} * {} + {}",
    "prelu": "jnp.where({0} > 0, {0}, {0} * {1})",
    "gelu": "jax.nn.gelu({}, approximate=False)",
    "gelu_tanh": "jax.nn.gelu({}, approximate=True)",
    "cast": "{}.astype(jnp.{dtype})",
    "bitcast": "lax.bitcast_convert_type({}, jnp.{dtype})",
    "argmax": "jnp.argmax({}, {axis}, keepdims={keepdims})",
    "argmin": "jnp.argmin({}, {axis}, keepdims={keepdims})",
    "sort": "jnp.sort({}, {axis}, descending={descending})",
    "argsort": "jnp.argsort({}, {axis}, descending={descending})",
    "arange": "jnp.arange({start}, {stop}, {step}).astype(jnp.{dtype})",
    "eye": "jnp.eye({rows}, {columns}, {diagonal}, jnp.{dtype})",
    "shape_of": "jnp.array({}.shape, jnp.int64)",
    "count_elements": "jnp.array({}.size, jnp.int64)",
}
_REDUCTIONS = {
    **{name: f"jnp.{name}" for name in ("sum", "prod", "max", "min", "mean", "std", "any", "all")},
    "variance": "jnp.var",
    "log_sum_exp": "jax.nn.logsumexp",
}
_SCANS = {"cummax": "lax.cummax", "log_cum_sum_exp": "lax.cumlogsumexp"}


def _form(call: Step, /, *operands: str, **attributes: object) -> str:
    return _FORMS[call.operator].format(*operands, **attributes)


RULES: Mapping[str, Rule] = {
    **indexing.RULES,
    **layers.RULES,
    **{name: _plain(function) for name, function in _RENAMED.items()},
    **{name: partial(_reduction, function) for name, function in _REDUCTIONS.items()},
    **{name: partial(_scan, function) for name, function in _SCANS.items()},
    **dict.fromkeys(_FORMS, _form),
    **dict.fromkeys(
        ("cumsum", "cumprod"),
        lambda step, x, axis: emit_call(f"jnp.{step.operator}", x, axis, dtype=_kept_dtype(step)),
    ),
    **dict.fromkeys(("full", "full_like"), _filled),
    "vector_norm": _vector_norm,
    "sum_to": _sum_to,
    "topk": _topk,
    "median": _median,
    "bucketize": _bucketize,
    "hamming_window": _hamming_window,
}
