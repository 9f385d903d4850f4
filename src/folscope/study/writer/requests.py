"""Rule instances or predicates from a language model. Every reply is logged, and the rest follows from the log."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from random import Random
from typing import Annotated, Any

from pydantic import Field

from folscope.errors import InputError
from folscope.logic.catalogue import Rule
from folscope.logic.syntax.printer import show
from folscope.progress import Bar
from folscope.store import reading
from folscope.store.files import claim, write_json, write_text
from folscope.store.sections import Count, Names, Natural, Section
from folscope.study.corpus.corpus_config import CorpusConfig
from folscope.study.corpus.inventory import STATEMENTS, Rejected, accepted
from folscope.study.corpus.lexicon import lexicon, words_in
from folscope.study.corpus.mixture import mixture, rule_named
from folscope.study.testsets import outside
from folscope.study.writer import prompts
from folscope.study.writer.endpoint import Endpoint

MARKER, LOG, PREDICATES = "writer.json", "log.jsonl", "predicates"
_FORMAT = 1
KEPT, REQUESTS = "kept", "requests"
_MOST_FRUITLESS = 5  # requests in a row that bring no text


class Job(Section):
    """The options of `folscope write`."""

    url: Annotated[str, Field(pattern=r"^https?://")]
    key_env: str | None = None
    model: str
    rule: Names
    rules: Path | None
    predicates: bool
    words: bool = False
    count: Count
    budget: Count
    per_request: Count
    max_tokens: Count
    concurrency: Annotated[Count, Field(le=256)]
    retries: Natural
    timeout: Annotated[float, Field(gt=0)]
    temperature: Annotated[float, Field(ge=0, le=2)]
    folio: Path | None
    logicbench: Path | None


class _Ledger:
    """What the replies so far have yielded."""

    def __init__(self, rules: dict[str, Rule], shown: set[str]) -> None:
        self.rules, self.seen = rules, set(shown)
        self.kept: list[tuple[str, str]] = []
        self.tally: dict[str, Counter[str]] = defaultdict(Counter)
        self.asked: Counter[str] = Counter()  # by topic, whether or not the server took the request
        self.fruitless: list[str] = []  # why each of the latest requests brought no text

    @property
    def requests(self) -> int:
        """The number of requests that may have cost something. One that the server turned away did not."""
        return sum(counts[REQUESTS] for counts in self.tally.values())

    def enter(self, entry: dict[str, Any]) -> None:
        topic, counts = entry["topic"], self.tally[entry["topic"]]
        self.asked[topic] += 1
        if not entry.get("failure", "").startswith("HTTP"):
            counts[REQUESTS] += 1
        reply = prompts.without_thinking(entry.get("reply", ""))
        if not reply.strip():
            self.fruitless.append(entry.get("failure", "cut off" if entry.get("cut_off") else "empty reply"))
            counts[self.fruitless[-1]] += 1
            return
        self.fruitless = []
        if entry.get("cut_off"):  # the last line may be half a statement that still parses
            reply = re.sub(r"[^\n,]*\Z" if "schema" in entry else r"[^\n]*\Z", "", reply)
            counts.update([] if "schema" in entry else ["cut off"])  # a list of words can end anywhere
        texts = list(prompts.statements(entry["schema"], reply)) if "schema" in entry else prompts.candidates(reply)
        if "schema" in entry and reply.strip() and not texts:
            counts["too few words"] += 1
        for text in texts:
            try:
                text, identity = self._judged(topic, text)
                if identity in self.seen or text in entry["prompt"].splitlines():
                    raise Rejected("not new")
                self.seen.add(identity)
                self.kept.append((topic, text))
                counts[KEPT] += 1
            except Rejected as cause:
                counts[str(cause)] += 1

    def _judged(self, topic: str, text: str) -> tuple[str, str]:
        if topic != PREDICATES:
            statement = show(accepted(text, self.rules[topic]))
            return statement, statement
        try:
            word, kind = next(words_in(text))
        except ValueError:
            raise Rejected("malformed") from None
        return word + ("(x)", "(x, y)")[kind], word


def write(job: Job, out: Path) -> dict[str, Counter[str]]:
    """Ask until each topic has `count` kept answers or the server has taken `budget` requests. Return the tally."""
    mix, words = mixture(CorpusConfig(rules=job.rules)), lexicon(CorpusConfig())
    named = {name: rule for name, rule in mix.rules.items() if rule.forms}
    topics = [rule_named(name, named, "--rule") for name in job.rule] or [name for name in mix.shares if name in named]
    topics = [PREDICATES] if job.predicates else topics
    formulas = [example.text for example in outside.folio_set(job.folio, []).examples] if job.folio else []
    passages = [example.text for example in outside.logicbench_passages(job.logicbench)] if job.logicbench else []
    endpoint = Endpoint(job.url, job.key_env, job.model, job.max_tokens, job.temperature, job.retries, job.timeout)

    def ask(topic: str, number: int) -> dict[str, Any]:
        ideas = (words.trained, formulas, passages, job.per_request)
        rng = Random(f"{topic}/{number}")
        if job.predicates:
            return endpoint.ask(topic, prompts.for_predicates(rng, *ideas))
        if job.words:
            prompt, schema = prompts.for_words(rng, named[topic], words.trained, job.per_request)
            return endpoint.ask(topic, prompt) | {"schema": schema}
        return endpoint.ask(topic, prompts.for_rule(rng, named[topic], *ideas))

    with claim(out, MARKER):
        write_json(out / MARKER, {"format": _FORMAT})
        ledger = _Ledger(named, set(words.words))
        for number, entry in _logged(out / LOG):
            if entry.get("topic") not in (*named, PREDICATES) or "prompt" not in entry:
                raise InputError(
                    f"{out / LOG}:{number}: not a reply for a known rule. Give the same --rules as before."
                )
            ledger.enter(entry)
        ledger.fruitless = []
        asked = ledger.asked.copy()
        flying: set[Future[dict[str, Any]]] = set()
        refusal: BaseException | None = None
        try:
            with ThreadPoolExecutor(job.concurrency) as pool, Bar("Requests", job.budget) as bar:
                while True:
                    wanting = [topic for topic in topics if ledger.tally[topic][KEPT] < job.count and not refusal]
                    while wanting and len(flying) < min(job.concurrency, job.budget - ledger.requests):
                        topic = min(wanting, key=asked.__getitem__)
                        flying.add(pool.submit(ask, topic, asked[topic]))
                        asked[topic] += 1
                    if not flying:
                        break
                    done, flying = wait(flying, return_when=FIRST_COMPLETED)
                    for future in done:
                        refusal = future.exception() or refusal
                        if not future.exception():
                            _append(out / LOG, future.result())
                            ledger.enter(future.result())
                            refusal = refusal or _reason_to_stop(ledger.fruitless, job)
                    bar.update(ledger.requests, f"{len(ledger.kept)} kept")
        finally:
            _save(ledger, out)
    if refusal:
        raise refusal
    return {topic: ledger.tally[topic] for topic in topics}


def _reason_to_stop(fruitless: list[str], job: Job) -> InputError | None:
    if len(fruitless) < _MOST_FRUITLESS:
        return None
    causes = ", ".join(dict.fromkeys(fruitless))
    advice = "The same command continues later."
    if {"cut off", "empty reply"}.intersection(fruitless):
        advice = f"A reasoning model may spend all {job.max_tokens:,} tokens on thinking. Raise --max-tokens."
    return InputError(f"{job.url}: {len(fruitless)} requests in a row brought no answer ({causes}). {advice}")


def _logged(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)  # a kill can leave half a line
        yield from reading.json_rows(path)


def _append(path: Path, entry: dict[str, Any]) -> None:
    with path.open("ab") as file:
        file.write(json.dumps(entry).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def _save(ledger: _Ledger, out: Path) -> None:
    rows = [{"rule": topic, "text": text} for topic, text in ledger.kept if topic != PREDICATES]
    write_text(out / STATEMENTS, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    write_text(out / "predicates.txt", "".join(text + "\n" for topic, text in ledger.kept if topic == PREDICATES))
