"""Lowering of operators to kernels: a rule for each operator that the compiler takes."""

from fuzzir_compiler.context import Rules
from fuzzir_compiler.legalize import elementwise, image, network, reduction, shape

RULES: Rules = {
    f"legalize.{name}": rule
    for family in (elementwise, reduction, network, image, shape)
    for name, rule in family.RULES.items()
}
# The compiler declines every other operator.
LOWERED = frozenset(name.removeprefix("legalize.") for name in RULES)
STEPS: Rules = {**elementwise.STEPS, **network.STEPS}
