"""The probes of conclusions, on stand-in models whose skill is known."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from running import folscope

from folscope import open_run
from folscope.data.tokenizer import codec_of, logic_codec
from folscope.experiments.runs.model_series import Revisions
from folscope.inference.decoding import complete
from folscope.logic.english.parsing import first_statement
from folscope.logic.solvers.prover import is_valid_by_z3
from folscope.logic.syntax.parser import parse
from folscope.model import hf
from folscope.model.backends.backend import Backend
from folscope.probes import accuracy
from folscope.probes.isolation import measured
from folscope.probes.subject import ProbeInputs, Subject
from folscope.store.corpus_folder import Corpus
from folscope.store.evalset import TextExample, standard_set
from folscope.store.records import Details, Record
from folscope.study.corpus.study_exam import with_statements
from folscope.study.probes import knockout, nesting, pairs, roles


class Reciter(Backend):
    """A stand-in model that continues any beginning of the given texts, and else says end-of-text."""

    context = trained_context = 256
    vocabulary, device = None, torch.device("cpu")

    def __init__(self, codec, texts):
        super().__init__(model=None)
        self.vocabulary, self.end, self.following = codec.size, codec.end, {}
        for ids in codec.encode(texts):
            for place, token in enumerate(ids):
                self.following.setdefault((codec.end, *ids[:place]), token)

    def _logits(self, beginnings):
        tokens = [self.following.get(tuple(beginning), self.end) for beginning in beginnings]
        return 20 * torch.nn.functional.one_hot(torch.tensor(tokens, dtype=int), self.vocabulary).float()

    def logits(self, ids, wanted):
        rows, width = ids.tolist(), ids.shape[1]
        return self._logits(rows[at // width][: at % width + 1] for at in wanted.tolist())


@pytest.fixture
def corpus(small_laptop):
    return Corpus(small_laptop / "corpus")


def reciting(corpus, texts):
    subject = Subject(None, 0, ProbeInputs(codec_of(corpus), corpus))
    subject.backend = Reciter(subject.inputs.codec, texts)
    return subject


def table(results):
    return pd.DataFrame([result for result in results if isinstance(result, Record)])


def trained(small_laptop):
    corpus = Corpus(small_laptop / "corpus")
    return Subject(open_run(small_laptop).model(), 20, ProbeInputs(codec_of(corpus), corpus, training=[corpus.stream]))


def test_each_named_rule_that_is_trained_has_equally_many_fresh_conclusions(corpus, corpus_folder):
    rules = pd.Series([example.rule for example in corpus.eval_set("conclusions").examples]).value_counts()
    assert rules.to_dict() == dict.fromkeys(Corpus(corpus_folder).manifest["rules"].keys() - {"random", "proof"}, 2)
    assert folscope("corpus", "audit", corpus.folder, "--sample", 50).out.endswith("The audit passed.\n")


@pytest.mark.parametrize("stop", ["<eos>", "<end of turn>"])
def test_a_model_with_its_own_start_and_end_tokens_is_read_from_one_and_stops_at_the_other(corpus_folder, stop):
    transformers, corpus = hf.library(), Corpus(corpus_folder)
    backend = codec_of(corpus).tokenizer
    backend.add_special_tokens(["<bos>", "<eos>", "<end of turn>"])
    models = Revisions("stand-in", [])
    models.folder, models.stop_tokens = corpus_folder, [backend.token_to_id("<end of turn>")]
    models.hf_tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<bos>", eos_token="<eos>"
    )
    subject = Subject(None, 0, models.inputs(corpus))
    codec, text = subject.inputs.codec, "p ∧ q ⊨ q"
    whole = (backend.token_to_id("<bos>"), *codec.encode([text])[0], backend.token_to_id(stop))
    subject.backend = Reciter(codec, [])
    subject.backend.following = {whole[:place]: whole[place] for place in range(1, len(whole))}
    subject.backend.end = backend.token_to_id("p")  # after a wrong start or a missed end, it rambles
    assert codec.decode(complete(subject.backend, codec.encode(["p ∧ q ⊨ "]), [30], codec)) == [text]
    assert subject.token_losses([text])[0].max() < 1e-3


def kept(results, test_set):
    return next(one for one in results if isinstance(one, Details) and one.set == test_set).table.to_pandas()


def test_a_conclusion_counts_if_it_is_valid_whole_and_no_mere_repeat(corpus):
    spoilt = {
        "MP": lambda example: example.text + " ∧ True",
        "MT": lambda example: example.text[:-1],
        "HS": lambda example: example.text[: example.prompt] + " True",
    }
    examples = corpus.eval_set("conclusions").examples
    texts = [spoilt[example.rule](example) if example.rule in spoilt else example.text for example in examples]
    results = list(accuracy.measure(reciting(corpus, texts)))
    kinds = kept(results, "conclusions").groupby("rule").kind.agg(set)
    assert ({"other valid"}, {"malformed"}, {"trivial"}, {"exact"}) == (kinds.MP, kinds.MT, kinds.HS, kinds.DS)

    records = table(results).query("set == 'conclusions'")
    for metric, failing in [("accuracy", {"MT", "HS"}), ("exact_match", set(spoilt))]:
        values = records[records.metric == metric].set_index("rule").value
        assert set(values[values == 0].index) == failing
        assert values[values.index.isna()].item() == pytest.approx(1 - 2 * len(failing) / len(examples))
    assert records.query("metric == 'share'").value.sum() == pytest.approx(1)


def on_statement(statement, answer, step=0, final_step=0):
    """The stored row of a model that gives this answer to a user's statement."""
    codec, prompt = logic_codec([], 400), statement.index("⊨") + 1
    statements = standard_set("statements", [TextExample(statement, prompt=prompt)])
    inputs = ProbeInputs(codec, None, statements, final_step=final_step)
    inputs.add_statements = lambda exam: with_statements(exam, statements)
    subject = Subject(None, step, inputs)
    subject.backend = Reciter(codec, [f"{statement[:prompt]} {answer}"])
    results = list(accuracy.measure(subject))
    row = kept(results, "statements").iloc[0]
    assert table(results).query("metric == 'accuracy'").value.item() == row.is_right
    return row


@pytest.mark.parametrize(
    ("statement", "answer", "kind"),
    [
        ("p → q, p ⊨ q", "q", "exact"),
        ("p → q, p ⊨ q", "q ∧ p", "other valid"),
        ("p → q, p ⊨ q", "True", "trivial"),
        ("p → q, p ⊨ q", "p", "trivial"),
        ("p → q, q ⊨ p", "p", "wrong logic"),
    ],
)
def test_only_a_valid_answer_that_is_not_trivial_is_right(statement, answer, kind):
    row = on_statement(statement, answer)
    assert (row.kind, row.is_right) == (kind, kind in ("exact", "other valid"))


def test_an_answer_that_never_ends_is_wrong_wherever_it_is_cut():
    rows = [on_statement("p → q, p ⊨ q", start + "q" + " ∧ q" * 40) for start in ("", "p ∧ ", "¬p ∨ q ∧ ", "¬q → ")]
    assert not any(row.is_right for row in rows) and "too long" in {row.kind for row in rows}


def test_counter_examples_are_found_at_the_final_step_alone():
    early, final = (on_statement("p → q, p ⊨ q", "¬q", step, final_step=9) for step in (8, 9))
    assert (early.verdict, early.counter_example) == ("invalid", "")
    assert (final.verdict, final.counter_example) == ("invalid", "p = True, q = True")


def test_english_that_goes_on_is_cut_after_its_conclusion():
    assert first_statement(" Mira swims. The next day it rained. Then") == " Mira swims."


def test_a_statement_that_is_too_long_counts_as_wrong(corpus):
    examples = corpus.eval_set("conclusions").examples
    subject = reciting(corpus, [example.text for example in examples])
    subject.backend.context = 40
    fits = np.array([len(ids) < 40 for ids in subject.inputs.codec.encode([example.text for example in examples])])
    assert 0 < fits.mean() < 1
    assert kept(accuracy.measure(subject), "conclusions").kind.tolist() == np.where(fits, "exact", "too long").tolist()


def test_a_model_that_ignores_the_premises_scores_a_half_on_every_rule_and_edit(corpus):
    subject = reciting(corpus, [])
    likings = torch.randn(subject.inputs.codec.size, generator=torch.Generator().manual_seed(0))
    subject.backend.logits = lambda ids, wanted: likings.double().expand(len(wanted), -1)
    scores = table(pairs.measure(subject)).query("set.str.startswith('contrasts')")
    assert (scores.value == 0.5).all() and scores.rule.nunique() > 55 and scores.symbol.nunique() == 3


def test_contrasts_alternate_valid_and_invalid_and_a_model_that_knows_which_wins_them(corpus):
    texts = [example.text for example in corpus.eval_set("contrasts-held-out").examples]
    assert [is_valid_by_z3(parse(text)) for text in texts] == [True, False] * (len(texts) // 2)
    scores = table(pairs.measure(reciting(corpus, texts[::2]))).query("set == 'contrasts-held-out'")
    assert (scores.value == 1).all()


def test_nesting_is_won_only_at_the_depths_that_are_closed_exactly(corpus):
    examples = corpus.eval_set("nesting").examples
    for example in examples:
        assert len(re.findall(r"\(x\)", example.text)) == example.variables and parse(example.text + " True").sides
        assert example.text.endswith("(x)" + ")" * example.depth + " ↔")
    known = [(example.text if example.depth <= 2 else example.alternatives[0]) + " " for example in examples]
    by_depth = table(nesting.measure(reciting(corpus, known))).query("metric == 'accuracy'").dropna(subset="symbol")
    assert dict(zip(by_depth.symbol, by_depth.value, strict=True)) == {f"{n} open": n <= 2 for n in range(1, 7)}


def test_deep_and_flat_schemas_differ_in_depth_and_not_in_variables(corpus):
    deep, flat = (corpus.eval_set(name).examples for name in ("harder-deep", "harder-flat"))
    assert min(example.depth for example in deep) >= 5 and {example.depth for example in flat} == {2}
    assert {example.variables for example in deep + flat} == {6}


def test_roles_part_the_losses_on_names_and_on_tokens(small_laptop):
    table = open_run(small_laptop).metrics().query("step == 20 and set == 'validation'")
    totals = (table.value * table.n).groupby([table.metric, table.symbol.fillna("")]).sum()
    repeated = totals["name_loss"][["repeated_predicate", "repeated_constant"]].sum()
    assert repeated == pytest.approx(totals["loss"]["later_mention"])
    assert totals["side_loss"].sum() == pytest.approx(totals["loss"][""])
    mentions = [re.findall(r"([A-Z]\w*)\(", text) for text in trained(small_laptop).texts()]
    counts = table.query("metric == 'name_loss'").set_index("symbol").n
    assert counts["repeated_predicate"] == sum(len(names) - len(set(names)) for names in mentions)


def test_ablating_a_head_equals_zeroing_its_output_weights(small_laptop):
    subject = trained(small_laptop)

    def repeated():
        return table(measured(roles.measure, subject)).query("symbol == 'repeated_predicate'").value.item()

    rise = table(measured(knockout.measure, subject)).query("symbol.isna() and layer == 1 and head == 0").value.item()
    before = repeated()
    subject.model.blocks[1].attention.out.weight.data[:, :16] = 0
    assert rise == pytest.approx(repeated() - before, abs=1e-4) and abs(rise) > 1e-3


def test_ask_gives_the_stored_completion_with_or_without_a_trailing_space(small_laptop):
    stored = open_run(small_laptop).completions().query("step == 20 and set == 'conclusions' and rule == 'MT'").iloc[0]
    for question in (stored.prompt, stored.prompt.replace("⊨", "|=") + " "):
        answer = json.loads(folscope("ask", small_laptop, question, "--json", code=1).out)
        assert (answer["prompt"], answer["verdict"]) == (stored.prompt, stored.verdict)
        assert answer["conclusion"].startswith(stored.completion)
    assert "never closed" in folscope("ask", small_laptop, "(p ∧ q", code=2).err


@pytest.mark.parametrize(
    "question",
    [
        "(Teacher(x) -> Honest(x)) & ~Honest(x) |= Teacher(x)",
        "Teacher(x) ⊃ Honest(x) ∴ Teacher(x)",
        "¬¬Teacher(x) <-> Honest(x)",
        "Mira swims. So Tom swims.",
    ],
)
def test_ask_gives_no_verdict_beside_a_typed_conclusion(smoke, question):
    refusal = folscope("ask", smoke, question, code=2)
    assert "has a conclusion already" in refusal.err and not refusal.out


def test_word_frequencies_follow_zipfs_law(corpus):
    rows = map(json.loads, folscope("corpus", "export", corpus.folder).out.splitlines())
    words = [word for row in rows if row["split"] == "train" for word in re.findall(r"([A-Z]\w*)\(", row["text"])[:1]]
    counts = pd.Series(words).value_counts()
    harmonic = sum(1 / rank for rank in range(1, 2000))
    assert counts.iloc[:3].tolist() == pytest.approx([len(words) / harmonic / rank for rank in (1, 2, 3)], rel=0.25)
