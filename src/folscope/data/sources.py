"""The kinds of source. Each is a section of a config that makes its own tokens, and a plugin may bring more."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from random import Random
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, SerializeAsAny, model_validator

from folscope.data import prose
from folscope.data.corpus_kinds import kind_of_corpus
from folscope.data.tags import Wanted, rows_with
from folscope.data.tokenizer import Codec
from folscope.errors import InputError
from folscope.store import extensions, plugins
from folscope.store.corpus_folder import Corpus
from folscope.store.sections import Count, Names, Section, suggestion
from folscope.store.shards import NO_SCHEMA, end_to_end, write_shard

_SHARD_TOKENS = 4_000_000
_CHARACTERS_AT_ONCE = 1_000_000
_SAMPLE = 32  # texts, by which a function is told from others
_MOST_BLANK_TEXTS = 100_000  # in a row


class Chunk(NamedTuple):
    """Some examples, end to end, each followed by end-of-text."""

    tokens: np.ndarray
    lengths: np.ndarray
    schemas: np.ndarray

    @classmethod
    def of(cls, encoded: list[list[int]], codec: Codec) -> "Chunk":
        return cls(*end_to_end(encoded, codec.end, codec.size), np.full(len(encoded), NO_SCHEMA))

    def first(self, tokens: int) -> "Chunk":
        """Return the fewest whole examples that have so many tokens."""
        examples = np.searchsorted(np.cumsum(self.lengths), tokens) + 1
        lengths = self.lengths[:examples]
        return Chunk(self.tokens[: lengths.sum()], lengths, self.schemas[:examples])

    def split(self, longest: int, end: int) -> "Chunk":
        """Cut each example that has more than `longest` tokens into several, each with its own end-of-text."""
        parts = np.maximum(1, -(-(self.lengths - 1) // (longest - 1)))  # by example
        owner = np.repeat(np.arange(len(parts)), parts)  # by part
        before = (np.arange(len(owner)) - (np.cumsum(parts) - parts)[owner]) * (longest - 1)  # tokens of its example
        cuts = ((np.cumsum(self.lengths) - self.lengths)[owner] + before)[before > 0]
        lengths = np.minimum(longest, self.lengths[owner] - before)
        return Chunk(np.insert(self.tokens, cuts, end), lengths, self.schemas[owner])


class SourceInputs(NamedTuple):
    """What a source may draw on. `name` is its own, in the config."""

    name: str
    corpus: Corpus
    codec: Codec
    seed: int


class Source(Section):
    """The config of some training data beside the corpus, which also makes its tokens."""

    kind: str
    is_prose: ClassVar[bool] = False
    comes_from_corpus: ClassVar[bool] = False

    is_users: ClassVar[bool] = False  # whether it reads files or code that may have changed since it was stored

    def chunks(self, inputs: SourceInputs) -> Iterator[Chunk]:
        """Yield the source's examples, for as long as it has any."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse what can be seen to be wrong before anything is written."""

    def identity(self) -> dict[str, Any]:
        """Return what decides the source's tokens."""
        return self.model_dump(mode="json")


class Selection(Source):
    """The corpus's examples of some rules, or with some tags. Any further key is a tag, as in `depth = [1, 2]`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Wanted]

    kind: Literal["corpus", "shuffled"] = "corpus"
    rules: Names | None = None
    notation: Literal["plain", "study", "english"] | None = None  # an English corpus has plain too
    comes_from_corpus: ClassVar[bool] = True

    def chunks(self, inputs: SourceInputs) -> Iterator[Chunk]:
        wanted = self._wanted_schemas(inputs)
        corpus = inputs.corpus
        if self.notation not in (None, corpus.notation) and (self.notation, corpus.notation) != ("plain", "english"):
            raise InputError(
                f'sources.{inputs.name}.notation: the corpus is only in "{corpus.notation}". '
                'With corpus.notation = "english", it has both English and plain formulas.'
            )
        for shard in corpus.formulas if self.notation == "plain" else corpus.stream:
            kept = wanted[shard.schemas]
            yield Chunk(shard.tokens[np.repeat(kept, shard.lengths)], shard.lengths[kept], shard.schemas[kept])

    def _wanted_schemas(self, inputs: SourceInputs) -> np.ndarray:
        corpus = inputs.corpus
        wanted = np.full(len(corpus.schemas), True)
        tags = dict(self.model_extra or {})
        if self.rules is not None:
            groups = kind_of_corpus(corpus).groups(corpus)
            tags["rule"] = tuple(groups.rule_named(rule, f"sources.{inputs.name}.rules") for rule in self.rules)
        for tag, values in tags.items():
            wanted &= rows_with(corpus.tags, tag, values, f"sources.{inputs.name}")
        return wanted


class Shuffled(Selection):
    """A selection of the corpus's examples, each with its tokens in random order."""

    def chunks(self, inputs: SourceInputs) -> Iterator[Chunk]:
        for number, chunk in enumerate(super().chunks(inputs)):
            example_of_token = np.repeat(np.arange(len(chunk.lengths)), chunk.lengths)
            keys = np.random.default_rng([inputs.seed, 3, number]).random(len(chunk.tokens)) / 2
            keys[np.cumsum(chunk.lengths) - 1] = 0.75  # end-of-text stays last
            yield chunk._replace(tokens=chunk.tokens[np.argsort(example_of_token + keys, kind="stable")])


class Prose(Source):
    """The documents in a user's files."""

    kind: Literal["prose"] = "prose"
    path: Path
    column: str = "text"
    is_prose: ClassVar[bool] = True
    is_users: ClassVar[bool] = True

    def chunks(self, inputs: SourceInputs) -> Iterator[Chunk]:
        for texts in prose.batched(self._documents(), _CHARACTERS_AT_ONCE):
            yield Chunk.of(inputs.codec.encode(texts), inputs.codec)

    def _documents(self) -> Iterator[str]:
        return filter(None, map(str.strip, prose.documents(self.path, self.column)))

    def check(self) -> None:
        if not any(self._documents()):
            raise InputError(f"{self.path}: there is no text in it.")

    def identity(self) -> dict[str, Any]:
        """Count only the files' names and sizes, as prose may be vast. Its stored part is read again later."""
        listing = repr([(file.name, file.stat().st_size) for file in prose.prose_files(self.path)])
        return super().identity() | {"path": "files:" + hashlib.sha256(listing.encode()).hexdigest()[:16]}


class Generated(Source):
    """A user's function. It takes a seeded `random.Random` and yields texts, for as long as it likes."""

    kind: Literal["function"] = "function"
    function: extensions.Reference
    is_users: ClassVar[bool] = True

    def chunks(self, inputs: SourceInputs) -> Iterator[Chunk]:
        for texts in prose.batched(self._texts(inputs.name, inputs.seed), _CHARACTERS_AT_ONCE // 10):
            yield Chunk.of(inputs.codec.encode(texts), inputs.codec)

    def _texts(self, name: str, seed: int) -> Iterator[str]:
        function = extensions.load(self.function).function
        with extensions.wrap_user_errors(f'The source "{name}" failed'):
            texts = function(Random(f"{seed}/source/{name}"))
            if isinstance(texts, str) or texts is None:
                raise InputError("it must yield its texts one by one, or return a list of them")
            blanks = 0
            for text in texts:
                if not isinstance(text, str):
                    raise InputError(f"it must yield strings, not {type(text).__name__}")
                blanks = 0 if text else blanks + 1
                if blanks > _MOST_BLANK_TEXTS:
                    raise InputError("it yields only empty strings")
                if text:
                    yield text.encode(errors="replace").decode()

    def identity(self) -> dict[str, Any]:
        user = extensions.load(self.function)
        code = extensions.behaviour_hash(user.function, lambda: list(islice(self._texts(user.name, 0), _SAMPLE)))
        return {"kind": self.kind, "code": code}


class Attempts(Source):
    """The model's own attempts at training problems, as the task's judge rewards them. Training samples them."""

    kind: Literal["attempts"] = "attempts"
    """This must be given."""
    samples: Annotated[Count, Field(le=1024)] = 8
    """Attempts at each problem."""
    every: Count = 50
    """Steps between rounds."""
    problems: Annotated[Count, Field(le=4096)] = 128
    """In each round."""
    objective: Literal["expert-iteration", "policy-gradient"] = "expert-iteration"
    """Imitate each problem's best attempt, or follow the gradient of its reward."""
    rate_factor: Annotated[float, Field(gt=0)] = 0.1
    """Multiplies the learning rates in a stage that has this source. At pretraining's, a model tends to get worse."""
    temperature: Annotated[float, Field(gt=0, le=100)] = 1.0
    """Of sampling, in expert iteration."""
    tidy: bool = True
    """Let the task tidy an attempt, in expert iteration."""
    clip: Annotated[float, Field(gt=0)] = 0.2
    """How far the policy gradient lets a token's probability ratio move from 1."""
    kl: Annotated[float, Field(ge=0)] = 0.0
    """The weight of its KL divergence from the model of the first round."""
    brevity: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of its reward that an attempt loses there, if it has the most turns in its group."""

    @model_validator(mode="after")
    def _keys_take_effect(self) -> Self:
        is_gradient = self.objective == "policy-gradient"
        for key in ("temperature", "tidy") if is_gradient else ("clip", "kl", "brevity"):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f'{key} would have no effect with objective = "{self.objective}".')
        if is_gradient and self.samples < 2:
            raise ValueError("the policy gradient compares attempts, so it needs 2 samples or more.")
        return self


_KINDS: dict[str, type[Source]] = {
    "corpus": Selection,
    "shuffled": Shuffled,
    "prose": Prose,
    "function": Generated,
    "attempts": Attempts,
}


def _of_its_kind(given: Any) -> Source:
    """Validate a source. A function, or FILE.py:function, is short for a source of that kind."""
    if isinstance(given, Source):
        return given
    if not isinstance(given, dict):
        given = {"function": given}
    kind = str(given.get("kind", "function" if "function" in given else "corpus"))
    known = [*_KINDS, *plugins.names("sources")]
    if kind not in known:
        raise ValueError(f'there is no kind "{kind}". {suggestion(kind, known)}')
    section: type[Source] = _KINDS.get(kind) or plugins.load("sources", kind)
    of_any_kind = {key for other in _KINDS.values() if other is not Attempts for key in other.model_fields}
    if stray := sorted(of_any_kind & given.keys() - section.model_fields.keys()):
        raise ValueError(f'"{stray[0]}" does not apply to a source of kind "{kind}".')
    return section.model_validate(given)


AnySource = Annotated[SerializeAsAny[Source], BeforeValidator(_of_its_kind)]


def store(chunks: Iterable[Chunk], needed: int, folder: Path) -> int:
    """Write about `needed` tokens, or all that there are. Returns how many."""
    waiting: list[Chunk] = []
    total = written = shards = 0
    for chunk in chunks:
        waiting.append(chunk.first(needed - total))
        total += len(waiting[-1].tokens)
        if total >= needed:
            break
        if total - written >= _SHARD_TOKENS:
            _write(folder, shards, waiting)
            waiting, written, shards = [], total, shards + 1
    if total > written:
        _write(folder, shards, waiting)
    return total


def _write(folder: Path, number: int, chunks: list[Chunk]) -> None:
    tokens, lengths, schemas = map(np.concatenate, zip(*chunks, strict=True))
    write_shard(folder, number, tokens, lengths, schemas)
