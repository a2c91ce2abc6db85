"""Prints a kernel as a compute DAG: one line for each tensor, without the loops."""

from fuzzir_compiler import ir
from fuzzir_compiler.ir.text.printer import format_expr
from fuzzir_compiler.kernel.folds import target_of, terms_of


def format_dag(kernel: ir.Kernel) -> str:
    written = {store.buffer for store in ir.stores_in(kernel.body)}
    lines = [f"{b.name} = placeholder {b.type}" for b in kernel.params if b.name not in written]
    for loops, block in ir.blocks_in(kernel.body):
        conditions = [f"{name} < {extent}" for name, extent in loops if name in block.reduce]
        over = ", ".join(conditions + [f"{guard} >= 0" for guard in block.guards])
        for store, (op, term) in zip(block.body, terms_of(block), strict=True):
            sign = {"": "=", "add": "+=", "multiply": "*="}.get(op, f"{op}=")
            line = f"{format_expr(target_of(store))} {sign} {format_expr(term)}"
            lines.append(f"{line} for {over}" if over else line)
    return "\n".join(lines) + "\n"
