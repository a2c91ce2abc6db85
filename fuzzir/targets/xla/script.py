"""The script that traces a case with JAX, compiles it with XLA and runs it."""

from collections.abc import Mapping

from fuzzir.case import Case, OptionValue
from fuzzir.export.jax.module import HEAD, Shapes, Spelling, write_module
from fuzzir.targets.xla.options import SPELLINGS, compiler_options

TRACE, COMPILE = "trace", "compile"

_ON_CPU = 'jax.config.update("jax_platforms", "cpu")\n'
_BATCHED = '''
def batched(main):
    """Runs it on a batch of two copies of the inputs, and gives the last results."""
    each = jax.vmap(main, {axis}, axis_size=2)
    twice = lambda x: lax.optimization_barrier(jnp.stack([x, x], {axis}))
    return lambda *inputs: jax.tree.map(lambda y: y[-1], each(*map(twice, inputs)))

'''
_AXES = {"first_axis": 0, "last_axis": -1}
_BUILD = f"""
def build(stage=print):
    def compile_for(main, *types):
        stage("{TRACE}")
        jitted = jax.jit({{function}})
        lowered = jitted.lower(*(jax.ShapeDtypeStruct(*each) for each in types))
        stage("{COMPILE}")
        return lowered.compile({{options}})

    compiled = {{compiled}}

    def run(*inputs):
        stage("run")
        outputs = compiled{{choice}}(*{{inputs}})
        return [np.asarray(y) for y in jax.tree.leaves(outputs)]

    return run
"""


def write_functions(case: Case, settings: Mapping[str, OptionValue]) -> tuple[str, list[str]]:
    spelling = Spelling(**{name: str(settings[name]) for name in SPELLINGS})
    return write_module(case.module, _shapes(case), spelling)


def write_script(case: Case, settings: Mapping[str, OptionValue]) -> str:
    functions, entries = write_functions(case, settings)
    dtypes = [x.dtype for x in case.inputs[0]]
    calls = {
        shapes: f"compile_for({', '.join([entry, *map(repr, zip(shapes, dtypes, strict=True))])})"
        for shapes, entry in zip(_shapes(case), entries, strict=True)
    }
    if len(calls) == 1:
        (compiled,), choice = calls.values(), ""
    else:
        rows = "".join(f"        {shapes}: {call},\n" for shapes, call in calls.items())
        compiled, choice = f"{{\n{rows}    }}", "[tuple(x.shape for x in inputs)]"
    axis = _AXES.get(str(settings["vmap"]))
    function = "main" if axis is None else "batched(main)"
    build = _BUILD.format(
        function=function + (", donate_argnums=range(len(types))" if settings["donate"] else ""),
        options=compiler_options(settings, case.passes) or "",
        compiled=compiled,
        choice=choice,
        inputs="map(jnp.array, inputs)" if settings["donate"] else "inputs",
    )
    batched = "" if axis is None else _BATCHED.format(axis=axis)
    return f"{HEAD}{_ON_CPU}\n\n{functions}\n\n{batched}{build}"


def _shapes(case: Case) -> list[Shapes]:
    return list(dict.fromkeys(tuple(x.shape for x in tensors) for tensors in case.inputs))
