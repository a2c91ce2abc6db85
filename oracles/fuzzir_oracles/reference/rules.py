"""The tables of operators. A rule is `rule(contract, *operands, **attributes)`."""

from collections.abc import Callable, Mapping

from fuzzir_oracles.bounded import Tree
from fuzzir_oracles.reference import elementwise, image, network, reduction, shape
from fuzzir_oracles.reference.attributes import Schemas

RULES: Mapping[str, Callable[..., Tree]] = {
    **elementwise.RULES,
    **reduction.RULES,
    **network.RULES,
    **image.RULES,
    **shape.RULES,
}
ATTRIBUTES: Schemas = {
    op: family.ATTRIBUTES.get(op, {})
    for family in (elementwise, reduction, network, image, shape)
    for op in family.RULES
}
