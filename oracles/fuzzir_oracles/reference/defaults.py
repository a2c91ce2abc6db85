"""What each attribute means when it is left out, by the reference's own tables."""

from fuzzir_oracles.reference.rules import ATTRIBUTES

# By operator. An attribute that is not here must be given.
DEFAULTS = {
    op: {key: each.default for key, each in schema.items() if not each.is_required}
    for op, schema in ATTRIBUTES.items()
}
