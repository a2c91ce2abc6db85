"""Cases that keep to the syntax and ask for far too much, with what each must be told."""

F = '"float32"'


def tensor(*shape):
    return f"R.Tensor(({''.join(f'{size}, ' for size in shape)}), {F})"


def function(name, params, *lines):
    return f"@R.function\ndef {name}({params}):\n" + "".join(f"    {line}\n" for line in lines)


def case(*lines, before="", declared=None, **shapes):
    """`main` has those lines, and a parameter for each shape."""
    shapes = shapes or {"x": (2,)}
    params = ", ".join(f"{n}: {tensor(*(declared or {}).get(n, s))}" for n, s in shapes.items())
    inputs = ", ".join(f"{name}=uniform({shape}, {F}, 0, 1, 0)" for name, shape in shapes.items())
    return f"format = 1\n{before}{function('main', params, *lines)}inputs({inputs})\n"


def with_kernel(*lines):
    buffers = ", ".join(f"{name}: T.Buffer((2,), {F})" for name in "ab")
    kernel = f"@T.prim_func\ndef k({buffers}):\n" + "".join(f"    {line}\n" for line in lines)
    return case(f"return R.call_tir(k, (x,), {tensor(2)})", before=kernel)


def chain(count, *lines, param=None, first=("return R.exp(x)",)):
    """Functions `f0` to `f{count}`, in whose lines `g` is the one before."""
    params = f"x: {param or tensor(2)}"
    bodies = [first, *([line.replace("g(", f"f{n}(") for line in lines] for n in range(count))]
    return "".join(function(f"f{n}", params, *body) for n, body in enumerate(bodies))


M, T = 10**6, 10**12
SHAPE = "needs the shape"
COLUMN_AND_ROW = {"x": (M, 1), "y": (1, M)}
SYMBOLS = {"x": ("n",), "y": ("m",)}
SUM = " + ".join(f"n // {k}" for k in range(2, 60))
FAN = chain(30, "return R.add(g(x), g(R.sin(x)))")
SQUARE = "R.flatten(R.add(x, R.expand_dims(x, axes=[1])))"

OVERSIZED = {
    "input": (case("return x", x=(M, M)), "a tensor may have"),
    "empty input": (case("return x", x=(0, M, M)), "a tensor may have"),
    "inputs in all": (case("return x", x=(2**26,), y=(2**26,), z=(1,)), "elements in all"),
    "broadcast": (case("return R.sum(R.add(x, y))", **COLUMN_AND_ROW), SHAPE),
    "symbolic broadcast": (
        case("return R.add(x, y)", declared={"x": ("n", 1), "y": (1, "n")}, **COLUMN_AND_ROW),
        SHAPE,
    ),
    "tile": (case(f"return R.tile(x, repeats=[{T}])"), SHAPE),
    "full": (case(f"return R.full(shape=[{M}, {M}], value=0, dtype={F})"), SHAPE),
    "empty full": (case(f"return R.full(shape=[0, {T}], value=0, dtype={F})"), SHAPE),
    "pad": (case(f"return R.pad(x, widths=[{T}, 0])"), SHAPE),
    "arange": (case(f"return R.arange(stop={T}, dtype={F})"), SHAPE),
    "resize": (case(f"return R.resize2d(x, size=[{M}, {M}])", x=(1, 1, 2, 2)), SHAPE),
    "outer product": (case("return R.matmul(x, y)", **COLUMN_AND_ROW), SHAPE),
    "long product": (case("return R.matmul(x, x)", x=(8192, 8192)), "2^36 terms"),
    "wide window": (case("return R.conv1d(x, y)", x=(1, 1, 2 * M), y=(1, 1, M)), SHAPE),
    "wide padding": (
        case(f"return R.conv1d(x, x, padding=[{T}], strides=[{T}])", x=(1, 1, 2)),
        SHAPE,
    ),
    "window on nothing": (case(f"return R.max_pool1d(x, window=[{T}])", x=(0, 1, 2)), SHAPE),
    "attention scores": (case("return R.attention(x, x, x)", x=(1, M, 1, 1)), SHAPE),
    "many large values": (case(*["x = R.exp(x)"] * 99, "return x", x=(2**26,)), "elements made"),
    "many large results": (case("return x, x, x", x=(2**26,)), "elements returned"),
    "scratch": (with_kernel(f"s = T.alloc_buffer(({M}, {M}), {F})", "b[0] = a[0]"), SHAPE),
    "long loop": (with_kernel(f"for i in range({T}):", "    b[0] = a[0]"), "steps of kernels"),
    "empty loop": (with_kernel(f"for i in range({T}):", "    pass"), "steps of kernels"),
    "triangle of loops": (
        with_kernel(f"for i, j in T.grid({M}, i):", "    b[0] = a[0]"),
        "steps of kernels",
    ),
    "fan of calls": (case("return f30(x)", before=FAN), "2^15 bindings"),
    "fan that nothing calls": (case("return x", before=FAN), "2^15 bindings"),
    "size passed on": (
        case(
            "return f(x, sizes=[n * n * n * n])",
            before=function("f", f"x: {tensor('n')}, m: R.Size", "return x"),
            declared=SYMBOLS,
            x=(M,),
        ),
        "64 bits",
    ),
    "growing integer": (case(*[f"x = R.tile(x, repeats=[{T}])"] * 9, "return x"), "64 bits"),
    "long integer": (case(f"return R.tile(x, repeats=[0x{'f' * 9999}])"), "64 bits"),
    "long product of sums": (
        case("return x", declared={"x": (f"({SUM}) * " * 9 + "n",)}),
        "expands",
    ),
    "shape of sums": (case("return R.flatten(x)", declared={"x": (SUM,) * 8}), "expands"),
    "growing degree": (
        case(*[f"x = {SQUARE}"] * 40, "return x", declared=SYMBOLS),
        "expands",
    ),
    "growing text": (
        case(
            "return f30(x)",
            before=chain(
                30,
                "return g(g(x))",
                param=tensor("n"),
                first=[f"return R.full(shape=[n // 2 + n // 3], value=0, dtype={F})"],
            ),
        ),
        "expands",
    ),
    "growing tuple": (case(*["x = (x, x)"] * 40, "return x"), "a tuple may nest"),
    "many passes": (case("return x", before=f"passes = {['CSE'] * 9999}\n"), "64 passes"),
    "wide split": (case("return x", before=f"schedule = [split(factor={T})]\n"), "factor may be"),
    "many splits": (
        case("return x", before=f"schedule = [{'split(factor=8), ' * 9}]\n"),
        "factor may",
    ),
    "far diagonal": (case(f"return R.tril(x, diagonal={2**64})", x=(2, 2)), "64 bits"),
    "wide dilation": (
        case(f"return R.max_pool1d(x, window=[3], dilation=[{2**62}])", x=(1, 1, 2)),
        SHAPE,
    ),
    "groups of nothing": (case(f"return R.group_norm(x, groups={T})", x=(2, 0)), SHAPE),
    "long attribute": (case(f"return R.flip(x, axes={[0] * 9999})"), "4096 numbers"),
    "formatted string": (case("return x", before=f'f"{"{x}" * M}"\n'), "a plain string"),
    "deep brackets": (case(f"return {'(' * 9999}x{')' * 9999}"), "too many nested"),
    "deep signs": (case(f"return x[{'-' * 9999}0]"), "nested deeper"),
    "deep fields": (case(f"return x{'[0]' * 9999}"), "nested deeper"),
    "deep loops": (
        with_kernel(*(f"{' ' * n}for i{n} in range(1):" for n in range(30)), " " * 30 + "pass"),
        "loops nest",
    ),
    "NUL": (case("return x\0"), "a NUL"),
}
