"""Takes in the drivers' reports, and commits what they add up to."""

from collections.abc import Iterator
from dataclasses import replace

from fuzzir.campaign import feedback, summary
from fuzzir.campaign.cursor import Cursor
from fuzzir.campaign.exploration import Exploration
from fuzzir.campaign.feedback import Feedback
from fuzzir.campaign.findings import Findings
from fuzzir.campaign.jobs import Recheck, Report, Waiting
from fuzzir.campaign.known import Known, digest_of
from fuzzir.campaign.leftovers import Differences, Untriaged
from fuzzir.campaign.migrate import SUMMARY_FORMAT
from fuzzir.campaign.queue import TriageQueue
from fuzzir.campaign.settings import Settings
from fuzzir.campaign.store import Store
from fuzzir.campaign.summary import Earlier, Entry, Summary, Totals
from fuzzir.case import Case
from fuzzir.generate.capabilities import ALL_CALLS
from fuzzir.run.baselines import BaselineRunner
from fuzzir.run.sandbox import CUT_SHORT
from fuzzir.triage.bucket import signature_of
from fuzzir.triage.finding import Finding
from fuzzir.triage.pattern import stored_pattern
from fuzzir_compiler import ir
from fuzzir_oracles.contract import STRICT
from fuzzir_oracles.judge import Status, Verdict, without_particulars

# Variants are numbered from here, apart from the seed's own cases.
_FIRST_VARIANT = 10**15
# And the cases that `--known` brings from here, by a digest.
_FIRST_BROUGHT = 10**16


class Statistics:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings, self._store = settings, store
        self.cursor = Cursor(settings, store.state.get("cursor"))
        self.findings, self.queue = Findings(store), TriageQueue()
        self._differences, self._untriaged = Differences(store), Untriaged(store)
        self.exploration = Exploration(store)
        self._stray_signatures: set[tuple[str, ...]] = set()
        self.totals = totals = Totals()
        totals.calls.update({(n, d): 0 for n, each in ir.OPERATORS.items() for d in each.dtypes})
        self._target = target = settings.load_target()
        # Where triage is cheap, random cases meet a bug's variants, and its repeats cost little.
        self._explores = not target.has_cheap_blame
        totals.fired.update(dict.fromkeys(settings.rules, 0))
        totals.unreachable = {name: reason for name, reason in settings.rules.items() if reason}
        self.feedback = Feedback(totals.fired, settings.passes, settings.is_chosen)
        totals.not_taken = set(ALL_CALLS - settings.capabilities.calls)
        self.earlier_wall_seconds, self._versions = 0.0, [settings.version]
        # On the clock: the longest that it has taken to show a failure to be a known bug. It
        # decides when fuzzing stops, so without it a finished campaign would go on when resumed.
        self.longest_recognition: float = store.state.get("longest_recognition", 0.0)
        if store.state:
            totals.add_summary(store.state["summary"])
            self.earlier_wall_seconds = store.state["summary"]["wall_seconds"]
            self._versions[:0] = store.state["summary"]["version"].split("; ")
            self.feedback.take_over(feedback.read_corpus(store.folder))
            for waiting in self._untriaged.read_back():
                self.queue.push(waiting)

    def take_over(self, known: Known) -> None:
        self.findings.remember(known.findings.values())
        self.feedback.take_over(feedback.merged(known.corpora))
        for case in known.untriaged:
            if self._target.unnamed_passes(case):
                self._remember_untriaged(case, passes=False)
            else:
                self._bring(case, None)

    def rechecks(self) -> Iterator[Recheck]:
        """A case that runs a user's pass stays unchecked until a campaign names that pass."""
        return (x for x in self.findings.rechecks() if not self._target.unnamed_passes(x.case))

    def _bring(self, case: Case, verdict: Verdict | None) -> None:
        case = replace(case, origin=())
        index = _FIRST_BROUGHT + int(digest_of(case)[:12], 16)
        if index not in self._untriaged:
            self._queue(Waiting(index, case, verdict, 0.0))

    def charge(self, report: Report) -> None:
        for account, seconds in report.cpu_seconds.items():
            self.totals.cpu_seconds[account] += seconds
        if report.error:
            self.totals.add_error(report.index, report.error)

    def add_recognition(self, seconds: float) -> None:
        self.longest_recognition = max(self.longest_recognition, seconds)

    def add_run(self, report: Report, *, is_mutant: bool) -> None:
        self.cursor.check_off(report.index)
        totals = self.totals
        totals.counts["dropped_cases"] += report.dropped
        if (verdict := report.verdict) is None:
            if report.dropped and not report.error:
                self.cursor.extend()
            return
        totals.verdicts[verdict.status] += 1
        totals.operators.update(report.operators)
        totals.calls.update(report.calls)
        untested = [name for name in self.settings.passes if not totals.fired[name]]
        # Or a campaign could end clean, though no result of an aimed pass was ever judged.
        withheld = untested if verdict.status == Status.INCONCLUSIVE else []
        totals.add_fired([rule for rule in report.fired if rule not in withheld])
        # The mutants of a case that could not be judged would seldom fare better.
        if report.recipe and verdict.status == Status.PASS:
            counted = [rule for rule in report.fired if rule in totals.fired]
            self.feedback.add(report.recipe, counted, report.operators)
        totals.counts["aimed_cases"] += any(name in report.fired for name in self.settings.passes)
        totals.counts["mutant_cases"] += is_mutant
        totals.counts["elements"] += verdict.elements
        totals.counts["tight_elements"] += verdict.tight
        totals.counts["avoided_cases"] += report.avoided
        if verdict.status == Status.UNSUPPORTED:
            totals.add_declined(without_particulars(verdict.reason))
        if report.case and verdict.difference:
            self._differences.add(report.case, verdict.difference)
        elif report.case:
            now = totals.cpu_seconds["total"]
            waiting = Waiting(report.index, report.case, verdict, now, report.history)
            self._add_failure(waiting, is_suspected=report.is_suspected)

    def add_variant(self, report: Report) -> None:
        if (verdict := report.verdict) is None:
            return
        counts, now = self.totals.counts, self.totals.cpu_seconds["total"]
        counts["neighbour_cases"] += 1
        if report.case and verdict.failure:
            counts["neighbour_failures"] += 1
            index = _FIRST_VARIANT + counts["neighbour_cases"]
            self._add_failure(Waiting(index, report.case, verdict, now), is_suspected=False)

    def _add_failure(self, waiting: Waiting, *, is_suspected: bool) -> None:
        assert waiting.verdict and waiting.verdict.failure
        if waiting.verdict.failure.signature == CUT_SHORT:
            # Whether it hangs is for a run with its whole time to show.
            self._queue(replace(waiting, verdict=None))
        elif not self._is_counted_by_its_words(waiting):
            self._queue(waiting, is_suspected=is_suspected)

    def next_for_triage(self) -> Waiting | None:
        """Passes over the errors that have become known while they waited."""
        while self.queue:
            if not self._is_counted_by_its_words(waiting := self.queue.pop()):
                return waiting
            self._dequeue(waiting)
        return None

    def _is_counted_by_its_words(self, waiting: Waiting) -> bool:
        failure = waiting.verdict and waiting.verdict.failure
        name = self.findings.id_of_known_error(waiting.case, failure) if failure else ""
        return self.findings.count(name, waiting.failed_at_cpu_seconds)

    def _queue(self, waiting: Waiting, *, is_suspected: bool = False) -> None:
        self.totals.counts["untriaged_count"] += 1
        self._untriaged.add(waiting)
        self.queue.push(waiting, is_suspected=is_suspected)

    def add_triage(self, waiting: Waiting, report: Report) -> Entry | Earlier | None:
        """Gives what there is to announce."""
        findings, found, entry = self.findings, report.triaged, None
        for case, crash in report.strays:
            if signature_of(crash) not in self._stray_signatures:
                self._stray_signatures.add(signature_of(crash))
                self._bring(case, Verdict(Status.FAIL, crash))
        if report.verdict and not report.verdict.failure:
            return self._clear(waiting, report.verdict)
        name = report.known_id
        if isinstance(found, Finding):
            name, entry = findings.keep(found, waiting.failed_at_cpu_seconds, name)
            self._explore(entry, found)
        elif found:
            name = findings.id_of(found)
        if report.example:
            findings.add_example(report.example)
        self._settle(waiting, name)
        return entry

    def _clear(self, waiting: Waiting, verdict: Verdict) -> Earlier | None:
        """It was only slow when time ran out, or an earlier night left it and it fails no more."""
        self._dequeue(waiting)
        if waiting.index < _FIRST_BROUGHT:
            return None
        earlier = self._remember_untriaged(waiting.case, passes=verdict.is_clean)
        return earlier if earlier.passes else None

    def _remember_untriaged(self, case: Case, *, passes: bool) -> Earlier:
        name, message = f"untriaged-{digest_of(case)[:12]}", "it failed on an earlier night"
        earlier = Earlier(name, "", "", message, not passes, passes=passes)
        self.findings.remember([(earlier, case)])
        return earlier

    def _explore(self, news: Entry | None, finding: Finding) -> None:
        if self._explores and news and not (news.reason or news.flaky):
            self.exploration.add(news.id, finding.case)

    def _settle(self, waiting: Waiting, name: str) -> None:
        if self.findings.count(name, waiting.failed_at_cpu_seconds):
            self._dequeue(waiting)

    def _dequeue(self, waiting: Waiting) -> None:
        self.totals.counts["untriaged_count"] -= 1
        self._untriaged.remove(waiting.index)

    def add_recheck(self, job: Recheck, report: Report) -> Entry | Earlier | None:
        """A case that fails in another way than it did is a failure like any other."""
        if (verdict := report.verdict) is None or report.error:
            return None
        if isinstance(found := report.triaged, Finding):
            if job.is_reported:
                self.findings.confirm(job, found)
                return None
            _, news = self.findings.keep(found, 0.0, job.id)
            # The variants of a bug that has a pattern were run when it was found.
            if not (job.kind and stored_pattern(job.case)):
                self._explore(news, found)
            return news
        if verdict.failure and report.case:
            self._bring(report.case, verdict)
        elif verdict.is_clean:
            if verdict.difference:
                self._differences.add(job.case, verdict.difference)
            if self._explores and not job.flaky:
                self.exploration.add(job.id, job.case)
            return self.findings.mark_passing(job)
        return None

    def keep_histories(self) -> None:
        """At the end: a crash or a hang that had no triage may need the cases before it."""
        with BaselineRunner(STRICT, self.settings.limits) as runner:
            self._untriaged.keep_histories(
                lambda recipe: self.settings.case_of(recipe, runner.write).case
            )

    def commit(self, wall_seconds: float) -> Summary:
        settings = self.settings
        described = {
            "format": SUMMARY_FORMAT,
            "target": settings.target,
            "version": "; ".join(dict.fromkeys(self._versions)),
            "seed": settings.seed,
            "faults": list(settings.faults),
            "options": settings.options,
            "strict": settings.strict,
            "passes": list(settings.passes),
            "parts": [_part(settings)],
            "wall_seconds": round(wall_seconds, 3),
            **self.findings.described(),
            "contract_differences": self._differences.described(),
            **self.totals.described(),
        }
        self._store.put(summary.FILE, summary.summary_text(described))
        if self.feedback.has_changed:
            self._store.put(feedback.FILE, feedback.corpus_text(self.feedback.corpus))
            self.feedback.has_changed = False
        state = {
            "settings": settings.saved(),
            "summary": described,
            "cursor": self.cursor.state(),
            "unexplored": self.exploration.waiting,
            "untriaged": self._untriaged.state(),
            "longest_recognition": self.longest_recognition,
        }
        self._store.commit(state | self.findings.state())
        return described


def _part(settings: Settings) -> str:
    """Two campaigns with the same one have run the same cases."""
    remainder, count = settings.shard
    words = [f"--seed {settings.seed}", *[f"--shard {remainder or count}/{count}"] * (count > 1)]
    faults = [f"--fault {name}" for name in settings.faults]
    return " ".join([*words, *settings.module_flags(), *faults, *settings.option_flags()])
