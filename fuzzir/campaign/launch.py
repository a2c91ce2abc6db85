"""Begins or resumes a campaign, and sees it through to its report."""

import contextlib
import shlex
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from fuzzir.campaign.coordinator import Coordinator, Display
from fuzzir.campaign.driver import Driver
from fuzzir.campaign.known import Known, read_known
from fuzzir.campaign.migrate import open_state
from fuzzir.campaign.settings import Settings
from fuzzir.campaign.statistics import Statistics
from fuzzir.campaign.store import DATABASE, Store
from fuzzir.campaign.summary import Summary
from fuzzir.case import Case
from fuzzir.errors import HarnessError, UsageError
from fuzzir.generate.capabilities import Capabilities
from fuzzir.report.morning import write_report
from fuzzir.run.check import Checker
from fuzzir.run.pool import LocalPool, Pool
from fuzzir.targets import check_named_by_case, is_own
from fuzzir.targets.probe import capabilities_of
from fuzzir.targets.rules import check_aim, rules_of
from fuzzir.targets.target import Adapter
from fuzzir.triage.control import failure_of_add
from fuzzir_compiler import ir

# What a resumed campaign may change. The rest decides which cases it runs, or what they mean.
_BUDGETS = "seconds", "cases", "max_findings", "strict", "limits", "feedback"


def run_campaign(
    settings: Settings,
    *,
    resume: bool,
    given: Collection[str],
    started: float,
    display: Callable[[Statistics], contextlib.AbstractContextManager[Display]],
    probe: Callable[[Adapter], Capabilities] = capabilities_of,
) -> Summary:
    """`given` names the settings that were asked for by flags, and so must hold on resuming."""
    with contextlib.ExitStack() as stack:
        store, known = None, Known()
        if resume and (settings.out / DATABASE).exists():
            store = stack.enter_context(Store(settings.out, resume=True))
        if store and store.state:
            store.state = open_state(store.state, str(settings.out / DATABASE))
            settings = _learnt(_resumed(settings, store, given), probe)
        else:
            # Bad settings are refused before anything is written.
            settings = _learnt(settings, probe)
            known = _known(settings)
        pool = _pool(settings, stack)
        statistics = Statistics(
            settings, store or stack.enter_context(Store(settings.out, resume=resume))
        )
        statistics.take_over(known)
        try:
            with display(statistics) as shown:
                summary = Coordinator(statistics, shown, started).run(pool)
        except HarnessError:
            # What it found until then is worth reading, unless it is the disk that has failed.
            with contextlib.suppress(OSError, UsageError):
                write_report(settings.out)
            raise
        write_report(settings.out)
        return summary


def _resumed(asked: Settings, store: Store, given: Collection[str]) -> Settings:
    try:
        saved = asked.with_saved(store.state["settings"])
    except (LookupError, TypeError):
        raise UsageError(f"{asked.out / DATABASE}: its settings are damaged") from None
    for name in set(given) - set(_BUDGETS):
        if getattr(asked, name) != getattr(saved, name):
            was, wanted = _as_flags(saved, name), _as_flags(asked, name)
            began = f"with {was}" if was else f"without {wanted}"
            raise UsageError(f"{asked.out}: it began {began}, and that cannot change")
    if saved.target != asked.target:
        check_named_by_case(saved.target)
    if any(map(is_own, set(saved.passes) - set(asked.passes))):
        flags = shlex.join(saved.pass_flags())
        raise UsageError(f"{asked.out}: it cannot load code: if you trust it, pass {flags}")
    return replace(saved, **{name: getattr(asked, name) for name in _BUDGETS if name in given})


def _as_flags(settings: Settings, name: str) -> str:
    """One setting as a user gives it. Empty if it takes no flag to get that."""
    if name == "selection":
        return shlex.join(settings.selection.flags())
    index, count = settings.shard
    flag, values = {
        "faults": ("fault", settings.faults),
        "options": ("option", [f"{key}={value}" for key, value in settings.options.items()]),
        "passes": ("pass", settings.passes),
        "shard": ("shard", [f"{index or count}/{count}"] * (count > 1)),
        "starts": ("from", settings.starts),
    }.get(name, (name, [getattr(settings, name)]))
    return shlex.join(w for each in values if each is not None for w in (f"--{flag}", str(each)))


def _learnt(settings: Settings, probe: Callable[[Adapter], Capabilities]) -> Settings:
    target = settings.load_target()
    target.check_settings(Case(ir.Module(), ()).with_options(settings.options))
    if not settings.scheduler:
        # Here, so that no driver and no worker has to, however often it crashes.
        try:
            target.load()
        except (ImportError, OSError) as error:
            raise HarnessError(f"{target.name} did not load: {error}") from None
    if settings.baseline:
        _check_baseline(settings)
    declined = target.capabilities.calls - probe(target).calls
    rules = rules_of(target)
    check_aim(target, settings.passes, rules)
    settings = replace(settings, version=target.version, rules=rules, declined=declined)
    settings.case_of(settings.recipe(0))
    return settings


def _check_baseline(settings: Settings) -> None:
    """A baseline that fails every case would pass every bug off as an old one."""
    with Checker(settings.load_baseline(), settings.limits) as checker:
        if failure := failure_of_add(checker):
            raise UsageError(f"{settings.baseline}: it fails even a plain add: {failure.message}")


def _known(settings: Settings) -> Known:
    target = settings.load_target(has_faults=False)
    known = read_known(settings.known, settings.target)
    for earlier, case in known.findings.values():
        try:
            if not target.unnamed_passes(case):
                target.check_settings(case)
        except UsageError as error:
            raise UsageError(f"the known case {earlier.id}: {error}") from None
    return known


def _pool(
    settings: Settings, stack: contextlib.ExitStack
) -> contextlib.AbstractContextManager[Pool]:
    handler = partial(Driver, settings)
    if not settings.scheduler:
        return LocalPool(settings.jobs, handler)
    from fuzzir.campaign.cluster import ClusterPool, connect

    return ClusterPool(stack.enter_context(connect(settings.scheduler)), handler)
