"""Hooks, patching, linear probes and training batches, on a small model of a user's task."""

import shutil
import zlib

import numpy as np
import pandas as pd
import pytest
import torch
from running import folscope as command
from scipy import stats

import folscope
from folscope import Example, InputError
from folscope.data.exam import stored_problems
from folscope.experiments.runs.measuring import inputs_of
from folscope.model import hf
from folscope.model.hooks import hooked
from folscope.probes import hessian, linear
from folscope.probes.subject import Subject
from folscope.store.run_folder import RunFolder

WORDS = "abcdefghijkl"  # too many for an untrained model to show which came first
SETTINGS = {"train.steps": 100, "train.batch": 8, "train.rate": 0.01, "train.optimizer": "muon"}
SETTINGS |= {"model.embedding_scale": 0.3, "model.context": 28, "problems.tests": 150}
SETTINGS |= {"probes.cheap": ["accuracy"], "probes.cheap_points": 8, "probes.first_step": 5, "probes.expensive": []}


def coin(words):
    return zlib.adler32(str(zlib.crc32(" ".join(words).encode())).encode()) % 2


def labels(step):
    words = step.prompt.split()
    return {"word": words, "first": words[0], "planted": coin(words), "shuffled": coin(words[::-1])}


def corrupt(random, step):
    other = random.choice([word for word in WORDS if word != step.answer])
    return Example(other + step.prompt[1:], other)


def task_with(**options):
    @folscope.task(**options)
    def first(random, split):
        for _ in range(500):
            words = random.choices(WORDS, k=random.randint(4, 5))
            yield Example(" ".join(words), words[0], {"length": len(words)})

    return first


TASK = task_with(labels=labels, corrupt=corrupt)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return folscope.run("smoke", tmp_path_factory.mktemp("first"), SETTINGS | {"task": TASK}, report=False)


@pytest.fixture
def run(trained, tmp_path):
    return folscope.open_run(shutil.copytree(trained.path, tmp_path / "run"))


def subject_of(run, step):
    folder = RunFolder(run.path)
    return Subject(run.model(step), step, inputs_of(folder, folder.corpus(), [TASK]))


@torch.no_grad()
def test_activations_hooks_and_patching_agree_with_transformers(run, tmp_path):
    command("export", run.path, "--out", tmp_path / "model")
    theirs, tokenizer = hf.load(tmp_path / "model")[0], run.tokenizer()
    texts = ["a b c d <|answer|>", "e b c d <|answer|>"]
    clean, corrupted = (torch.tensor([[0, *tokenizer.encode(text).ids]]) for text in texts)
    ours = run.activations([texts[0], "a b c d e f a"], "blocks.0.hook_resid_post")["blocks.0.hook_resid_post"]
    assert torch.allclose(ours[:1, :6], theirs(clean, output_hidden_states=True).hidden_states[1], atol=1e-4)

    def difference(logits):
        return float(logits[0, -1, tokenizer.token_to_id("a")] - logits[0, -1, tokenizer.token_to_id("e")])

    def patched(module, place):
        """With a part of what the module reads taken from the clean prompt."""
        read = []
        with module.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0].clone())):
            theirs(clean)
        with module.register_forward_pre_hook(lambda _, inputs: inputs[0].__setitem__(place, read[0][place])):
            return difference(theirs(corrupted).logits) - difference_of_corrupted

    difference_of_corrupted = difference(theirs(corrupted).logits)
    table, _ = run.patch([(Example("a b c d", "a"), Example("e b c d", "e"))])
    assert table.gap[0] == pytest.approx(difference(theirs(clean).logits) - difference_of_corrupted, abs=1e-4)
    assert table.gap[0] > 1 and len(table) == 2 * 4 * 6
    for row in table.itertuples():
        block = theirs.transformer.h[row.layer]
        module = {"head": block.attn.c_proj, "MLP": block.mlp.c_proj, "residual": block}[row.part.split()[0]]
        position = slice(None) if row.position == "all" else int(row.position.split()[0])
        channels = slice(None) if pd.isna(row.head) else slice(16 * row.head, 16 * row.head + 16)
        assert row.effect == pytest.approx(patched(module, (0, position, channels)), abs=1e-4)

    silence = {"blocks.0.hook_mlp_out": torch.zeros_like}
    with theirs.transformer.h[0].mlp.register_forward_hook(lambda _, __, output: 0 * output):
        expected = theirs(clean, output_hidden_states=True)
    assert torch.allclose(run.logits(texts[:1], hooks=silence), expected.logits, atol=1e-4)
    (changed,) = run.activations(texts[:1], "blocks.1.hook_resid_pre", hooks=silence).values()
    assert torch.allclose(changed, expected.hidden_states[1], atol=1e-4)


def test_pairs_of_unequal_lengths_are_patched_as_each_would_be_alone(run):
    pairs = [(Example(f"a {rest}", "a"), Example(f"b {rest}", "b")) for rest in ("c d e", "f f c d")]
    together, *alone = (run.patch(some).table for some in (pairs, pairs[:1], pairs[1:]))
    for position, word in [("changed", "1 a"), ("last", "<|answer|>"), ("all", "all")]:
        expected = np.mean([table.effect[table.position.str.endswith(word)] for table in alone], 0)
        assert together.effect[together.position == position].to_numpy() == pytest.approx(expected, abs=1e-4)


def test_a_task_makes_its_pairs_and_an_untrained_model_gets_no_shares(run):
    shares = run.patch(16, task=TASK).table.set_index(["part", "position"]).share
    assert shares["residual before 0", "changed"] == pytest.approx(1) and shares["residual before 0", "last"] == 0
    assert run.patch(16, step=0, task=TASK).table[["share", "share_low", "share_high"]].isna().all(axis=None)


def test_a_shares_interval_ends_where_a_paired_t_test_begins_to_reject(run):
    pairs = [
        (Example(f"{one} c d e", one), Example(f"{other} c d e", other)) for one, other in ("ab", "fg", "hi", "jk")
    ]
    together, *alone = (run.patch(some).table for some in (pairs, *([pair] for pair in pairs)))
    row, *rows = (table.set_index(["part", "position"]).loc["MLP 0", "all"] for table in (together, *alone))
    assert row.share_low < row.share < row.share_high and pd.isna(rows[0].share_low)
    for end in (row.share_low, row.share_high):
        test = stats.ttest_1samp([one.effect - end * one.gap for one in rows], 0)
        assert test.pvalue == pytest.approx(0.05, abs=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.patch(), "is not run unasked"),
        (lambda run: run.measure("linear"), "is not run unasked"),
        (lambda run: run.patch(task=task_with()), "no option `corrupt`"),
        (lambda run: run.patch(task="prove"), "did not train on"),
        (lambda run: run.patch([("a b", "c b")]), "pairs of folscope.Example"),
        (lambda run: run.patch([(Example("a b", "a"), Example("b", "b"))]), "equally many tokens"),
        (lambda run: run.patch([(Example("a b", "a"), Example("b b", "a"))]), "different answers"),
        (lambda run: run.measure("linear", task=task_with()), "No task has a label"),
        (lambda run: run.measure("linear", task=task_with(labels=lambda step: {"x": [1]})), '"x" has 1 values'),
        (lambda run: run.logits(["a"], hooks={"blocks.0.hook_z": abs}), "blocks.0.attn.hook_z"),
    ],
)
def test_bad_input_is_refused(run, call, message):
    with pytest.raises(InputError, match=message):
        call(run)


@torch.no_grad()
def test_a_linear_probe_finds_a_planted_feature_in_its_layer_and_no_shuffled_one(run):
    subject, tokenizer, texts = subject_of(run, 0), run.tokenizer(), []
    subject.model.tokens.register_forward_pre_hook(lambda _, ids: texts.append(tokenizer.decode_batch(ids[0].tolist())))

    def plant(residual):
        coins = torch.tensor([coin(text.removesuffix("<|answer|>").split()) for text in texts[-1]])
        return residual + coins[:, None, None] * torch.linspace(-1, 1, 32)

    with hooked(subject.model, {"blocks.1.hook_resid_post": plant}):
        records = pd.DataFrame(linear.measure(subject))
    by_layer = records.dropna(subset="layer").groupby(["metric", "set"]).value.agg(list)
    assert by_layer["evidence", "first/planted"] == [0, 1]
    assert by_layer["decoded", "first/planted"] == pytest.approx([0.5, 1], abs=0.1)
    assert by_layer["evidence", "first/shuffled"] == [0, 0]
    assert by_layer["decoded", "first/shuffled"] == pytest.approx([0.5, 0.5], abs=0.1)
    assert by_layer["evidence", "first/word"] == [0, 0] and by_layer["decoded", "first/word"][0] > 0.95
    for label in linear.labels_of(subject.inputs):
        assert set(label.forms[label.is_fitted]).isdisjoint(label.forms[~label.is_fitted])


@torch.no_grad()
def test_a_label_that_the_model_knows_only_for_trained_problems_is_no_evidence(run):
    subject, tokenizer, texts = subject_of(run, 0), run.tokenizer(), []
    memorised = {problem.prompt for problem in stored_problems(subject.inputs.corpus, "seen")}
    subject.model.tokens.register_forward_pre_hook(lambda _, ids: texts.append(tokenizer.decode_batch(ids[0].tolist())))

    def recall(residual):
        prompts = [text.removesuffix("<|answer|>").strip() for text in texts[-1]]
        signs = torch.tensor([(prompt in memorised) * (2 * coin(prompt.split()) - 1) for prompt in prompts])
        return residual + signs[:, None, None] * torch.linspace(-1, 1, 32)

    with hooked(subject.model, {"blocks.1.hook_resid_post": recall}):
        records = pd.DataFrame(linear.measure(subject))
    found = records[(records.set == "first/planted") & (records.layer == 1)].set_index("metric").value
    assert found["evidence"] == 0 and found["decoded"] == pytest.approx(0.5, abs=0.12)


def test_a_step_that_a_new_problem_shares_with_training_is_not_scored(tmp_path):
    @folscope.task(labels=lambda step: {"coin": coin(step.prompt.split())})
    def halves(random, split):
        for _ in range(500):
            words = random.choices(WORDS, k=6)
            steps = [Example(" ".join(words), words[0]), Example(words[0], words[0])]
            yield Example(" ".join(words), words[0], steps=steps)

    settings = {"task": halves, "train.steps": 1, "problems.count": 200, "probes.cheap_points": 0}
    folder = RunFolder(folscope.run("smoke", tmp_path, SETTINGS | settings, report=False).path)
    (label,) = linear.labels_of(inputs_of(folder, folder.corpus(), [halves]))
    scored = {text for (text, _), is_fitted in zip(label.places, label.is_fitted, strict=True) if not is_fitted}
    new = {f"{problem.prompt} <|answer|>" for problem in stored_problems(folder.corpus(), "test")}
    assert scored <= new and len(scored) > 0.7 * len(new)


def test_labels_may_be_edited_after_training_and_then_their_curves_start_again(run):
    edited = task_with(labels=lambda step: {"first": step.prompt[0]})
    run.measure("linear", steps=[0], task=task_with(labels=lambda step: {"first": step.prompt[-1]}))
    run.measure("linear", steps=[100], task=edited)
    assert run.curve("first/first/evidence").values.to_dict() == {100: 1}
    lines = run.plot("first/first/decoded").axes[0].get_legend_handles_labels()[1]
    assert len(lines) == 6 and sum("untrained model" in line for line in lines) == 1


def test_a_training_batch_has_the_loss_that_training_recorded(run):
    subject = subject_of(run, 0)
    (batch,) = subject.training_batches(1)
    assert subject.loss(batch).item() == pytest.approx(run.curve("train/loss").values[1], abs=1e-2)
    assert [len(batch.inputs) for batch in subject.training_batches(2, tokens=60)] == [2, 2]


def test_the_top_eigenvalue_is_that_of_the_exact_hessian(tmp_path, monkeypatch):
    monkeypatch.setattr(hessian, "TOKENS", 32)
    tiny = {"task": TASK, "model.layers": 1, "model.heads": 1, "model.width": 4, "model.context": 16, "train.steps": 3}
    run = folscope.run("smoke", tmp_path, SETTINGS | tiny | {"problems.tests": 4}, report=False)
    subject = subject_of(run, 3)
    weights = list(subject.model.parameters())
    batches, exact = subject.training_batches(hessian.SAMPLES * hessian.BATCHES, hessian.TOKENS), []
    for sample in range(hessian.SAMPLES):
        loss = sum(map(subject.loss, batches[sample :: hessian.SAMPLES])) / hessian.BATCHES
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights, create_graph=True)])
        rows = torch.autograd.grad(gradient, weights, torch.eye(len(gradient)), is_grads_batched=True)
        exact.append(torch.linalg.eigvalsh(torch.cat([part.flatten(1) for part in rows], 1))[-1].item())
    curve = run.measure("hessian", steps=[3]).curve("hessian/top_eigenvalue")
    assert curve.last == pytest.approx(np.mean(exact), rel=0.01)
    assert curve.errors[3] > stats.sem(exact)


def test_representations_are_measured_on_each_token_once_and_compared_with_the_last_step(run):
    run.measure("rank", "cka", steps=[0, 100])
    texts = subject_of(run, 0).texts()[::2]
    residuals = np.concatenate(
        [
            one[1:].numpy()
            for text in texts
            for one in run.activations([text], "blocks.1.hook_resid_post")["blocks.1.hook_resid_post"]
        ]
    )
    shares = np.linalg.svd(residuals - residuals.mean(0), compute_uv=False)
    shares /= shares.sum()
    assert run.curve("rank/effective_rank/layer 1").last == pytest.approx(np.prod(shares**-shares), rel=1e-3)
    first, last = run.curve("cka/similarity/layer 1").values
    assert first < 0.9 and last == pytest.approx(1)


def test_a_sampler_that_diverges_is_not_calibrated(run):
    records = folscope.SGLD(step_size=1, steps=30, tokens=1).measure(subject_of(run, 100))
    estimate, *_, calibrated = records
    assert np.isnan(estimate.value) and calibrated.value == 0


def test_why_says_what_the_heads_that_matter_carry(run, tmp_path):
    found = run.why("test/accuracy", tmp_path / "why", groups=["length=4"], orders=2, jobs=1, settings={"task": TASK})
    heads = found.parts[found.parts.part.str.startswith("head")]
    top = heads.loc[heads.lost_when_knocked_out.idxmax()]
    assert top.carries == "first/first"
    row = pd.read_csv(tmp_path / "why/tables/parts.csv").set_index("part").loc[top.part]
    low, share, high = (row[f"lost_when_knocked_out{end}"] for end in ("_low", "", "_high"))
    assert low < share < high
    sentence = f"Knocking out {top.part} loses {share:.0%} (95% interval: {low:z.0%} to {high:.0%})"
    assert sentence in found.page.read_text("utf-8")
