import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from running import folscope as command

import folscope
from folscope.api import commands
from folscope.model import hf

TEXT = "∀x (Bird(x) → Fish(x)), Bird(tom) ⊨ Fish(tom)"


def test_dir_lists_the_interface_and_each_name_has_a_docstring():
    assert {"run", "sweep", "Run", "open_run", "score", "Record", "transitions", "InputError"} <= set(dir(folscope))
    things = [getattr(folscope, name) for name in dir(folscope)]
    things += [getattr(kind, name) for kind in (folscope.Run, folscope.Sweep) for name in dir(kind) if name[0] != "_"]
    assert [thing for thing in things if not thing.__doc__] == []


@pytest.mark.parametrize("preset", ["smoke", "small_laptop"])
def test_attention_and_the_residual_stream_are_those_of_transformers(request, preset, tmp_path):
    run = folscope.open_run(request.getfixturevalue(preset))
    command("export", run.path, "--out", tmp_path)
    theirs, tokenizer = hf.load(tmp_path)
    theirs.set_attn_implementation("eager")
    ids = torch.tensor([tokenizer(TEXT).input_ids])
    with torch.no_grad():
        output = theirs(ids, output_attentions=True, output_hidden_states=True)
        stream, attention = run.residual_stream(TEXT), run.attention(TEXT, step=run.steps[-1])
        print("largest difference in attention:", (attention - torch.cat(output.attentions)).abs().max())
        assert torch.allclose(attention, torch.cat(output.attentions), rtol=0, atol=1e-4)
        stream[-1] = run.model().norm(stream[-1])  # theirs has the final norm in it
        assert torch.allclose(stream, torch.cat(output.hidden_states), atol=1e-4)
    assert "".join(run.tokens(TEXT)) == "<|endoftext|>" + TEXT and not torch.equal(attention, run.attention(TEXT, 0))


def test_a_curve_has_its_records_label_direction_and_baselines(smoke):
    run = folscope.open_run(smoke)
    curve, table = run.curve("held-out/loss/C9"), run.metrics().query("rule == 'C9' and symbol.isna()")
    assert curve.values.tolist() == table.query("metric == 'loss'").value.tolist()
    assert curve.baselines == {"trigram": table.query("metric == 'trigram_loss'").value.item()}
    assert (curve.label, curve.unit, curve.better) == ("loss on held-out rules, C9", "nats per token", "lower")
    top = run.metrics().query("metric == 'prefix_matching'").groupby("step").value.max()
    assert run.curves["circuits/prefix_matching"].values.tolist() == top.tolist()


def test_a_mistyped_or_unmeasured_curve_is_an_error(smoke):
    with pytest.raises(folscope.InputError, match='Did you mean "dyck-1/loss"'):
        folscope.open_run(smoke).plot("dyck1/loss")
    with pytest.raises(folscope.InputError, match="was not measured"):
        folscope.open_run(smoke).curve("folio/loss")


def test_a_plot_draws_the_curves_values(smoke):
    run = folscope.open_run(smoke)
    (axes,) = run.plot("validation/loss", "held-out/loss").axes
    assert axes.lines[1].get_ydata().tolist() == run.curve("held-out/loss").values.tolist()
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("step", "nats per token")


def test_the_studys_claims_are_on_the_page_only_when_asked_for_and_always_in_the_table(smoke, tmp_path):
    assert "The study&#39;s claims" not in (smoke / "report.html").read_text("utf-8")
    assert pd.read_csv(smoke / "tables/claims.csv").claim.nunique() == 13
    run = shutil.copytree(smoke, tmp_path / "run", ignore=shutil.ignore_patterns("circuits", "dyck*", "loss"))
    command("report", run, "--claims")
    assert "The study&#39;s claims" in (run / "report.html").read_text("utf-8")


@pytest.mark.parametrize("preset", ["paper", "paper-primed", "replicate", "replicate-paper", "paper-start"])
def test_the_studys_presets_ask_for_its_claims(preset):
    from folscope.store import config_files

    assert config_files.read(preset)["claims"] == ["study"]


def test_a_damaged_run_json_is_named_with_the_key(smoke, tmp_path):
    (tmp_path / "run.json").write_text(
        (smoke / "run.json").read_text("utf-8").replace('"sources"', '"sauces"'), "utf-8"
    )
    assert "run.json: the file is damaged: sources" in command("metrics", tmp_path, code=2).err


def test_a_list_of_names_or_curves_is_plotted_as_the_names_are(smoke):
    run = folscope.open_run(smoke)
    (axes,) = run.plot(["validation/loss", run.curve("held-out/loss")]).axes
    assert axes.lines[1].get_ydata().tolist() == run.curve("held-out/loss").values.tolist()


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "store/format-1.tar.xz", tmp_path)
    return folscope.open_run(tmp_path / "run")


@pytest.mark.parametrize("at", [np.int64(1), 0.8])
def test_a_run_branches_at_numpys_number_or_at_a_fractional_step(released, at, tmp_path):
    branch = released.branch(at, tmp_path / "branch", settings={"train.stop_at": 2}, report=False)
    assert branch._folder.trained.lineage.step == 1


def test_why_takes_a_curve_and_numpys_numbers(released, tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "why", lambda inquiry, *_: (inquiry,))
    monkeypatch.setattr("folscope.experiments.causes.inquiry.Inquiry", lambda _, request, *others: request)
    request = released.why(released.curve("validation/loss"), tmp_path / "why", at=np.int64(1), until=1.9)
    assert json.dumps([request.curve, request.at, request.until]) == '["validation/loss", 1, 2]'


def test_a_plot_says_that_the_parent_has_moved_and_the_branchs_command_mends_the_link(released, tmp_path, capsys):
    options = {"settings": {"train.stop_at": 2}, "report": False}
    branch = released.branch(1, tmp_path / "branch", **options)
    moved = folscope.open_run(released.path.rename(tmp_path / "moved"))
    branch.plot("validation/loss")
    assert "The parent of branch is no longer at" in capsys.readouterr().err
    plotted = command("plot", branch.path, "--curve", "validation/loss", "--out", tmp_path / "x.svg")
    assert "The parent of branch is no longer at" in plotted.err
    moved.branch(1, branch.path, **options)
    assert branch.parent.path == moved.path
