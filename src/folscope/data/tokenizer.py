"""The `logic` and `gpt2` tokenizers, behind the one interface that the rest of the package uses."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from tokenizers import Encoding, Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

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

    def encode_with_offsets(self, texts: Sequence[str]) -> list[Encoding]:
        self._require_known_words(texts)
        return list(self.tokenizer.encode_batch(list(texts), add_special_tokens=False))

    def decode(self, sequences: Iterable[Sequence[int]]) -> list[str]:
        """Return the text of each sequence, without end-of-text tokens."""
        return list(self.tokenizer.decode_batch(list(sequences), skip_special_tokens=True))

    def _require_known_words(self, texts: Sequence[str]) -> None:
        words = {word for text in texts for word in text.split()} if self.answer is not None else ()
        if unknown := sorted(word for word in words if self.tokenizer.token_to_id(word) is None):
            raise InputError(f'"{unknown[0][:50]}" is not a word of the task. Its tokens are the words between spaces.')


def word_codec(words: Sequence[str]) -> Codec:
    """Make a tokenizer of these words, in their order. End-of-text and the answer token must be among them."""
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens([END_OF_TEXT])
    return Codec.of(tokenizer, words.index(END_OF_TEXT))


def logic_codec(words: Sequence[str], vocabulary: int) -> Codec:
    """Train a byte-level BPE of at most `vocabulary` tokens on the lexicon."""
    return _trained(words, _LOGIC_SIGNS, _LOGIC_PIECE, vocabulary)


def english_codec(phrases: Sequence[str], grammar: Sequence[str], vocabulary: int) -> Codec:
    """Train a BPE for both English and formulas. The grammar's words are merged first, as the signs are."""
    return _trained(
        phrases, [*_SPACED_SIGNS, *dict.fromkeys(re.findall(r" \w+", "".join(grammar)))], _ENGLISH_PIECE, vocabulary
    )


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
    from huggingface_hub import hf_hub_download

    try:
        path = Path(hf_hub_download(GPT2, "tokenizer.json"))
    except Exception as error:  # the hub's client has a dozen kinds, with no common base
        raise InputError(
            f"Could not download the tokenizer of {GPT2} ({first_line(error)}). "
            "Without a network, set corpus.tokenizer_file to a copy of its tokenizer.json."
        ) from None
    return Codec.load(path)


def codec_of(corpus: Corpus) -> Codec:
    """Load a corpus's tokenizer."""
    return Codec.load(corpus.folder / TOKENIZER)
