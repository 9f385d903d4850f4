"""A user's own probe, source and claim."""

import json
import shutil

import pandas as pd
import pytest
import torch
from running import folscope as command
from running import sets

import folscope

QUICK = {"probes.expensive_points": 0, "probes.cheap": []}
PROBE = """import folscope
def size(subject):
    if subject.step == {fails_at}:
        raise KeyError("oops")
    yield folscope.Record("value", {value})
"""


@pytest.fixture
def probed(tmp_path, corpus_folder):
    """Writes a probe beside a config in another folder than the working one, and runs that."""
    (tmp_path / "run.toml").write_text('extends = "smoke"\nprobes = { cheap = ["own.py:size"], expensive = [] }')

    def run(value, fails_at=None, *more, code=0):
        (tmp_path / "own.py").write_text(PROBE.format(value=value, fails_at=fails_at))
        options = ["--out", tmp_path / "run", "--corpus", corpus_folder, "--no-report"]
        return command("run", tmp_path / "run.toml", *options, *more, code=code).err

    return run


def test_a_probe_that_raises_is_named_with_its_line_and_costs_no_training(probed, tmp_path, smoke):
    message = probed(1, 3, code=2)
    assert f'{tmp_path}/own.py:4: The probe "size" failed at step 3: KeyError' in message and "Traceback" not in message
    assert "from step 3 of" in probed(1)
    assert (
        folscope.open_run(tmp_path / "run")
        .curve("train/loss")
        .values.equals(folscope.open_run(smoke).curve("train/loss").values)
    )


def test_an_edited_probe_starts_its_curve_again_and_the_old_records_are_kept(probed, tmp_path):
    probed(1, None, *sets(train__stop_at=12))
    assert "has changed" not in probed("(1)", None, *sets(train__stop_at=14))
    assert "has changed" in probed(2)
    curve = folscope.open_run(tmp_path / "run").curve("size/value").values
    assert set(curve) == {2} and {0, 30} <= set(curve.index)
    (kept,) = (tmp_path / "run/superseded").iterdir()
    assert set(pd.read_parquet(kept).value) == {1}


@pytest.mark.parametrize(
    "edit",
    [("return 2", "return 3"), ('["p"]', '["p", "q"]'), ("n=1", "n=2"), ("size = 1", "size = 2"), ("min", "max")],
)
def test_a_probe_starts_again_after_an_edit_of_whatever_it_uses(smoke, tmp_path, edit):
    source = 'import folscope\nTEXTS, OP = ["p"], min\ndef used():\n    return 2\nclass Base:\n    size = 1\n'
    source += "class Options(Base):\n    pass\ndef probe(subject, n=1):  # why\n"
    source += "    yield folscope.Record('sum', used() + len(TEXTS) + n + Options.size + OP(0, 1))\n"
    for text, expected in [(source, 5), (source.replace("why", "because"), 5), (source.replace(*edit), 6)]:
        (tmp_path / "own.py").write_text(text)
        scores = folscope.score(smoke, tmp_path / "scores", [f"{tmp_path}/own.py:probe"])
        assert set(scores.curve("probe/sum").values) == {expected}
        assert (scores.path / "superseded").exists() == (expected == 6)


def test_a_probes_records_come_back_with_its_definition(probed, tmp_path):
    probed(1)
    before = folscope.open_run(tmp_path / "run").curve("size/value").values
    assert "NameError" in probed("typo", code=2)
    probed(1)
    assert folscope.open_run(tmp_path / "run").curve("size/value").values.equals(before)


def test_two_probes_of_one_name_are_refused(tmp_path, smoke):
    for value in (1, 2):
        (tmp_path / f"{value}.py").write_text(PROBE.format(value=value, fails_at=None))
    both = [f"{tmp_path}/1.py:size", f"{tmp_path}/2.py:size"]
    with pytest.raises(folscope.InputError, match='Two different probes are named "size"'):
        folscope.score(smoke, tmp_path / "scores", both)
    with pytest.raises(folscope.InputError, match='Two different probes are named "size"'):
        folscope.run("smoke", tmp_path / "run", {"probes.cheap": both[:1], "probes.expensive": both[1:]})


@folscope.probe(metrics={"height": folscope.Metric(label="a planted fall", unit="cubits", baselines={"floor": 0.5})})
def planted(subject):
    yield folscope.Record("height", 3.0 if subject.step < 12 else 1.0)
    for layer in range(2):
        yield folscope.Record("by_layer", float(layer == 1 and subject.step >= 20), layer=layer)
        for head in range(6):
            yield folscope.Record("by_head", layer * head, layer=layer, head=head)
    yield folscope.Record("loss", -1, set="validation")


def test_whatever_a_probe_records_is_analysed_and_drawn(tmp_path, corpus_folder):
    settings = QUICK | {"train.snapshots": 30, "train.steps": 40}
    run = folscope.run("smoke", tmp_path / "run", settings, corpus=corpus_folder, report=False)
    scores = folscope.score(run.path, tmp_path / "scores", [planted])
    page = scores.report().read_text("utf-8")
    assert "a planted fall falls by" in page and "by layer, layer 1 rises by" in page and "Too few steps" not in page
    assert [round(fall.step) for fall in scores.transitions("planted/height")] in ([11], [12])
    assert scores.curve("planted/height").baselines == {"floor": 0.5}
    assert scores.curve("planted/by_head/head 1.4").last == 4 and scores.curve("planted/by_head").last == 15 / 12
    assert {"layer 0", "layer 1", "floor"} <= set(pd.read_csv(scores.path / "figures/probe-planted.csv").line)
    assert pd.read_csv(scores.path / "figures/probe-planted-parts-1.csv").part.nunique() == 12


def test_a_probes_section_is_stored_and_drawn_without_the_probe(smoke, tmp_path):
    figure = {"name": "norms", "title": "Weight norms", "caption": "One line a layer."}
    figure["panels"] = [{"title": "MLP", "parts_of": ["norms/norm"], "by": "layer"}]

    @folscope.probe(sections=[{"title": "Do the weights grow?", "figures": [figure]}])
    def norms(subject):
        for layer, block in enumerate(subject.model.layers):
            yield folscope.Record("norm", block.up.weight.norm(), layer=layer)

    folscope.score(smoke, tmp_path, [norms])
    assert "Do the weights grow?" in folscope.open_run(tmp_path).report().read_text("utf-8")
    drawn = pd.read_csv(tmp_path / "figures/norms.csv").query("line == 'layer 1' and step == 30").value.item()
    assert drawn == pytest.approx(folscope.open_run(smoke).model().layers[1].up.weight.norm().item())


def test_a_probe_sees_the_attention_that_the_run_gives(smoke, tmp_path):
    def looks_back(subject):
        yield folscope.Record("first", subject.attention("p ∨ ¬p")[1, 0, -1, 0])

    expected = folscope.open_run(smoke).attention("p ∨ ¬p")[1, 0, -1, 0].item()
    assert folscope.score(smoke, tmp_path, [looks_back]).curve("looks_back/first").last == pytest.approx(expected)


def test_a_probe_never_takes_the_name_of_a_built_in_curve(smoke, tmp_path):
    run = folscope.open_run(shutil.copytree(smoke, tmp_path / "run"))
    before = run.curve("validation/loss").last
    assert run.measure(planted).curve("validation/loss").last == before
    assert run.curve("planted/validation/loss").values.to_dict() == dict.fromkeys(run.steps, -1)


def test_a_probe_that_asks_for_gradients_gets_those_of_its_loss(smoke, tmp_path):
    @folscope.probe(gradients=True)
    def slope(subject):
        subject.loss(["p ∨ ¬p"]).backward()
        yield folscope.Record("norm", subject.model.norm.weight.grad.norm())

    run = folscope.open_run(smoke)
    model, tokenizer = run.model(), run.tokenizer()
    ids = torch.tensor([tokenizer.token_to_id("<|endoftext|>"), *tokenizer.encode("p ∨ ¬p").ids])
    torch.nn.functional.cross_entropy(model(ids[None, :-1])[0], ids[1:]).backward()
    measured = folscope.score(smoke, tmp_path, [slope]).curve("slope/norm").last
    assert measured == pytest.approx(model.norm.weight.grad.norm().item(), rel=1e-4)


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ([3.0], "must yield folscope.Record objects, not float"),
        ([folscope.Record("x", 1, layer="top")], "layer must be a whole number"),
        ([folscope.Record("x", [1, 2])], "TypeError"),
        (None, "TypeError"),
    ],
)
def test_what_is_no_record_is_refused_by_the_probes_name(smoke, tmp_path, result, cause):
    def odd(subject):
        return result

    with pytest.raises(folscope.InputError, match=f'"odd" failed at step 0: .*{cause}'):
        folscope.score(smoke, tmp_path, [odd])


def test_a_source_is_trained_on_and_cannot_change_under_a_run(tmp_path, corpus_folder):
    def settings(word):
        def counting(rng):
            while True:
                yield f"{word} {rng.randrange(100)}"

        return QUICK | {"sources.mine": counting, "train.stages": [{"mix": {"mine": 1}}], "train.stop_at": 2}

    run = folscope.run("smoke", tmp_path, settings("one"), corpus=corpus_folder, report=False)
    whole = run.seen(1).query("not cut").text
    assert whole.str.fullmatch(r"one \d+").all() and whole.nunique() > 5
    with pytest.raises(folscope.InputError, match=r"no longer gives the text"):
        folscope.run("smoke", tmp_path, settings("two"), corpus=corpus_folder, report=False)


def test_a_mistyped_curve_in_a_claim_is_an_error_with_the_users_line(smoke):
    def mistyped(experiment):
        return experiment.mean(lambda run: run.curve("validation/los").last)

    with pytest.raises(folscope.InputError, match=r'test_extensions\.py:\d+: .*Did you mean "validation/loss"'):
        folscope.open_run(smoke).judge(mistyped)


def test_a_sweep_takes_functions_and_keeps_its_verdicts_without_running_them_again(tmp_path, one_real_job):
    def doubled(subject):
        yield folscope.Record("step", 2 * subject.step)

    def grows(experiment):
        """It grows."""
        return experiment.mean(lambda run: run.curve("doubled/step").last + run.seed, above=10)

    settings = QUICK | {"seeds": 3, "train.steps": 12, "probes.cheap": [doubled], "claims": [grows]}
    sweep = folscope.sweep("smoke", tmp_path, settings, report=False)
    assert (len(sweep.runs), sweep.failures, set(sweep.metrics().seed)) == (3, [], {0, 1, 2})
    command("report", tmp_path)
    row = pd.read_csv(tmp_path / "tables/claims.csv").set_index("claim").loc["grows"]
    assert (row.verdict, row.effect, row.seeds) == ("supported", 25, 3)
    assert "It grows." in (tmp_path / "report.html").read_text("utf-8")

    marker = json.loads((tmp_path / "sweep.json").read_bytes())
    marker["arms"]["main"].pop()
    (tmp_path / "sweep.json").write_text(json.dumps(marker))
    assert "changed since your claim grows was judged" in sweep.report().read_text("utf-8")
