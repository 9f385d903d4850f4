"""Tokenizers of words, of characters and of pieces, behind the one interface that the rest of the package uses."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, cast

from tokenizers import AddedToken, Encoding, Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from folscope.errors import InputError, first_line
from folscope.store import reading
from folscope.store.corpus_folder import TOKENIZER, Corpus

END_OF_TEXT = "<|endoftext|>"
ANSWER = "<|answer|>"  # between a task's prompt and its answer
GPT2 = "openai-community/gpt2"

# A binary sign takes its spaces with it and a comma its space. Every other sign and bracket stands alone.
_LOGIC_PIECE = r" ?[∧∨⊕⊙→↔⊨] ?|, ?|[\p{L}\p{N}]+|[\s\S]"
_LOGIC_SIGNS = [*(f" {sign} " for sign in "∧∨⊕⊙→↔⊨"), *"∧∨⊕⊙→↔⊨¬∀∃", ", ", "True", "False"]
# With English, a space goes with what follows it, in formulas too.
_ENGLISH_PIECE = r" ?[\p{L}\p{N}]+| ?\S|\s"
_SPACED_SIGNS = [*(f" {sign}" for sign in "∧∨⊕⊙→↔⊨¬∀∃("), *"¬∀∃", " True", " False"]


@dataclass(frozen=True)
class Codec:
    """A tokenizer that adds no token of its own, with the tokens that go before and after an example.

    In our tokenizers, end-of-text is both. Another model may have a `start` of its own, and several `ends`.
    """

    tokenizer: Tokenizer
    start: int
    ends: tuple[int, ...]

    @classmethod
    def of(cls, tokenizer: Tokenizer, *ends: int, start: int | None = None) -> "Codec":
        """Wrap a tokenizer, and switch off its padding and truncation."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # "<|endoftext|>" in a user's text is text
        return cls(tokenizer, ends[0] if start is None else start, ends)

    @classmethod
    def load(cls, path: Path) -> "Codec":
        """Read a tokenizer.json that has an end-of-text token."""
        source = reading.text(path)
        try:
            tokenizer = Tokenizer.from_str(source)
        except Exception as error:  # tokenizers raises nothing narrower
            raise InputError(f"{path}: not a tokenizer.json file ({error}).") from None
        end = tokenizer.token_to_id(END_OF_TEXT)
        if end is None:
            raise InputError(f"{path}: the tokenizer has no {END_OF_TEXT} token.")
        return cls.of(tokenizer, end)

    @property
    def end(self) -> int:
        return self.ends[0]

    @property
    def answer(self) -> int | None:
        """The token between a prompt and its answer, which only a task's vocabulary has."""
        return cast(int | None, self.tokenizer.token_to_id(ANSWER))

    @property
    def size(self) -> int:
        return int(self.tokenizer.get_vocab_size())

    @property
    def space_joins_word(self) -> bool:
        """Whether a space is tokenized with the word after it, as GPT-2 does."""
        splitter = self.tokenizer.pre_tokenizer
        return splitter is None or len(splitter.pre_tokenize_str("a b")) == 2

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's tokens, with no start or end."""
        self._require_known_words(texts)
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)]

    def as_prompt(self, text: str) -> str:
        """Add what follows a prompt in training: the answer token, or the space that is part of its last sign."""
        if self.answer is not None:
            return f"{text} {ANSWER}"
        return text.rstrip() if self.space_joins_word else text.rstrip() + " "

    def as_answer(self, written: str) -> str:
        """Return the answer in what a model wrote. Only a task's answer can have several lines."""
        return (written if self.answer is not None else written.partition("\n")[0]).strip()

    @cached_property
    def unit(self) -> Literal["word", "character", "piece"]:
        """What a token is. Only a tokenizer of pieces can spell every text."""
        if not isinstance(self.tokenizer.model, models.WordLevel):
            return "piece"
        return "character" if isinstance(self.tokenizer.pre_tokenizer, pre_tokenizers.Split) else "word"

    def spelt(self, text: str) -> list[str]:
        """Split a text into its tokens as strings, whether or not the vocabulary has them yet."""
        if self.unit == "piece":
            return [str(self.tokenizer.id_to_token(token)) for token in self.encode([text])[0]]
        if self.unit == "word":
            return text.split()
        prompt, separator, answer = text.partition(ANSWER)
        return [*prompt.rstrip(), ANSWER, *answer.lstrip()] if separator else list(text)

    @property
    def words(self) -> list[str]:
        """The tokens as strings, in the order of their ids."""
        return [self.tokenizer.id_to_token(number) or f"<|unused {number}|>" for number in range(self.size)]

    def with_words(self, words: Sequence[str]) -> "Codec":
        """Return this kind of tokenizer with these words, which begin with its own."""
        return self if self.unit == "piece" else word_codec(words, by_character=self.unit == "character")

    def encode_with_offsets(self, texts: Sequence[str]) -> list[Encoding]:
        self._require_known_words(texts)
        return list(self.tokenizer.encode_batch(list(texts), add_special_tokens=False))

    def decode(self, sequences: Iterable[Sequence[int]]) -> list[str]:
        """Return the text of each sequence, without end-of-text tokens."""
        return list(self.tokenizer.decode_batch(list(sequences), skip_special_tokens=True))

    def require_lossless(self, texts: Sequence[str]) -> None:
        """Refuse texts that their tokens do not give back. A model could be right in tokens, and wrong in words."""
        if self.unit != "piece":
            return
        for text, again in zip(texts, self.decode(self.encode(texts)), strict=True):
            if text.split() != again.split():
                raise InputError(f"The tokenizer turns {text[:60]!r} into {again[:60]!r}. Choose one that keeps it.")

    def _require_known_words(self, texts: Sequence[str]) -> None:
        words = {word for text in texts for word in self.spelt(text)} if self.unit != "piece" else ()
        if unknown := sorted(word for word in words if self.tokenizer.token_to_id(word) is None):
            hint = " Its tokens are the words between spaces." if self.unit == "word" else ""
            raise InputError(f'"{unknown[0][:50]}" is not a {self.unit} of the task.{hint}')


def word_codec(words: Sequence[str], by_character: bool = False) -> Codec:
    """Make a tokenizer of these words, in their order. End-of-text and the answer token must be among them."""
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens([END_OF_TEXT])
    if by_character:
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated"), decoders.Fuse()
        return for_tasks(tokenizer)
    return Codec.of(tokenizer, words.index(END_OF_TEXT))


def for_tasks(tokenizer: Tokenizer) -> Codec:
    """Copy a tokenizer, and add end-of-text and the answer token, which takes the spaces on both sides with it."""
    tokenizer = Tokenizer.from_str(tokenizer.to_str())
    tokenizer.add_special_tokens([END_OF_TEXT])
    tokenizer.add_tokens([AddedToken(ANSWER, lstrip=True, rstrip=True, normalized=False)])
    return Codec.of(tokenizer, tokenizer.get_vocab()[END_OF_TEXT])


def task_codec(name: str) -> Codec:
    """Return the tokenizer that `problems.tokenizer` names. One of words or characters starts without any."""
    if name in ("words", "characters"):
        return word_codec([END_OF_TEXT, ANSWER], by_character=name == "characters")
    advice = 'Set problems.tokenizer to "words", "characters", or a model\'s name or folder.'
    return for_tasks(_downloaded(name, advice))


def logic_codec(words: Sequence[str], vocabulary: int) -> Codec:
    """Train a byte-level BPE of at most `vocabulary` tokens on the lexicon."""
    return _trained(words, _LOGIC_SIGNS, _LOGIC_PIECE, vocabulary)


def english_codec(phrases: Sequence[str], grammar: Sequence[str], vocabulary: int) -> Codec:
    """Train a BPE for both English and formulas. The grammar's words are merged first, as the signs are."""
    grammar_words = dict.fromkeys(re.findall(r" \w+", "".join(grammar)))
    return _trained(phrases, [*_SPACED_SIGNS, *grammar_words], _ENGLISH_PIECE, vocabulary)


def _trained(words: Sequence[str], signs: Sequence[str], piece: str, vocabulary: int) -> Codec:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(piece), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        special_tokens=[END_OF_TEXT],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    # The signs outnumber any pair of letters, so that they are merged before the vocabulary is spent.
    tokenizer.train_from_iterator([*words, *list(signs) * (2 * len(words) + 2)], trainer)
    return Codec.of(tokenizer, tokenizer.get_vocab()[END_OF_TEXT])


def gpt2_codec() -> Codec:
    """Download GPT-2's tokenizer, or take it from the cache."""
    tokenizer = _downloaded(GPT2, "Without a network, set corpus.tokenizer_file to a copy of its tokenizer.json.")
    return Codec.of(tokenizer, tokenizer.get_vocab()[END_OF_TEXT])


def _downloaded(model: str, advice: str) -> Tokenizer:
    from huggingface_hub import hf_hub_download

    try:
        path = Path(model, TOKENIZER) if Path(model).is_dir() else hf_hub_download(model, TOKENIZER)
        return Tokenizer.from_file(str(path))
    except Exception as error:  # the hub's client has a dozen kinds, with no common base
        raise InputError(f"Could not download the tokenizer of {model} ({first_line(error)}). {advice}") from None


def codec_of(corpus: Corpus) -> Codec:
    return Codec.load(corpus.folder / TOKENIZER)
