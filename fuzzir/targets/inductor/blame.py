"""The stages of torch.compile that can be blamed, in the order in which they are switched on."""

from dataclasses import replace

from fuzzir.case import Case
from fuzzir.targets.inductor.errors import COMPILE, EAGER
from fuzzir.targets.inductor.options import (
    ALL_PASSES,
    DEFAULTS,
    EARLY_BACKENDS,
    MODES,
    STILL_WITHOUT,
    Settings,
)
from fuzzir.targets.target import Switch
from fuzzir_oracles.outcome import Failure

_STAGES_OF_BACKENDS = EAGER, "dynamo", "aot_autograd", "decomposition"


def switches(case: Case, settings: Settings, failure: Failure) -> list[Switch]:
    """The user's own passes come last, since a graph that one has broken may fail anywhere."""
    own = case.passes or ()
    if failure.stage in own:
        return [Switch(failure.stage, case)]
    plain = replace(case, passes=None)
    later = [Switch(name, replace(case, passes=own[:count])) for count, name in enumerate(own, 1)]
    if failure.stage not in ("", COMPILE):
        return [Switch(failure.stage, plain), *later]
    first, *others = _built_in(plain, settings)
    return [first, Switch("inductor", plain, others), *later] if own else [first, *others]


def _built_in(case: Case, settings: Settings) -> list[Switch]:
    """The earlier backends, and then Inductor with more and more of its optimisations."""
    *before, decomposition = (
        Switch(stage, case.with_options({"backend": backend}))
        for backend, stage in zip(EARLY_BACKENDS, _STAGES_OF_BACKENDS, strict=True)
    )
    switches = [decomposition]
    usual = replace(case, options=tuple(each for each in case.options if each[0] not in MODES))
    plain = usual.with_options({"without": ALL_PASSES})
    switches.append(Switch("lowering_or_codegen", plain.with_options({"vectorize": False})))
    if settings["vectorize"]:
        switches.append(Switch("vector_codegen", plain))
    for name, without in STILL_WITHOUT.items():
        switches.append(Switch(name, usual.with_options({"without": without})))
    for mode in (each for each in MODES if settings[each] != DEFAULTS[each]):
        usual = usual.with_options({mode: settings[mode]})
        switches.append(Switch(mode, usual))
    # Unlike aot_eager and Inductor, the backend that decomposes keeps no write to an input in the
    # graph. It may pass where both fail, so it must not be tried before aot_eager.
    return [*before, Switch("inductor", case, switches)]
