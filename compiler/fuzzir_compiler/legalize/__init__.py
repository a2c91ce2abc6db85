"""Lowering of operators to kernels: one rule for each operator, by family."""

from fuzzir_compiler.context import Rules
from fuzzir_compiler.legalize import elementwise, image, network, reduction, shape

RULES: Rules = {
    f"legalize.{name}": rule
    for family in (elementwise, reduction, network, image, shape)
    for name, rule in family.RULES.items()
}
STEPS: Rules = {**elementwise.STEPS, **network.STEPS}
