"""The pieces of torch source that the rules for operators are written with."""

from collections.abc import Iterable

from fuzzir.export.calls import emit_scalar
from fuzzir_compiler import ir


def emit_sizes(sizes: Iterable[ir.Index]) -> str:
    return str(list(sizes)).replace("min(", "torch.sym_min(").replace("max(", "torch.sym_max(")


def full(shape: ir.Shape, value: float, dtype: str) -> str:
    return f"torch.full({emit_sizes(shape)}, {emit_scalar(value, dtype)}, dtype=torch.{dtype})"


def from_zero_point(x: str, zero: str | None) -> str:
    return f"({x}.int() - {zero}.int())" if zero else f"{x}.int()"
