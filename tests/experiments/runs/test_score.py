import json
import shutil

import pandas as pd
import pytest
import torch
from running import folscope, sets

from folscope import open_run
from folscope.model import hf

KEY = ["step", "probe", "set", "rule", "metric", "symbol", "layer", "head"]


@pytest.fixture(params=["learned", "rotary"])
def run(request, smoke, made_once):
    if request.param == "learned":
        return smoke
    return made_once(
        "rotary", "run", "smoke", "--corpus", smoke / "corpus", "--no-report", *sets(model__positions="rotary")
    )


def test_an_export_has_the_runs_logits_and_scores(run, smoke, tmp_path):
    folscope("export", run, "--step", 30, "--out", tmp_path / "model")
    (theirs, tokenizer), ours, text = hf.load(tmp_path / "model"), open_run(run), "∀x (Café(x) → ¬Bird(x))"
    ids = tokenizer(text, return_tensors="pt").input_ids
    assert ids[0].tolist() == [ours.tokenizer().token_to_id("<|endoftext|>"), *ours.tokenizer().encode(text).ids]
    assert torch.allclose(theirs(ids).logits, ours.model(30)(ids), atol=1e-5)
    saved = json.loads((tmp_path / "model" / "config.json").read_text())
    if saved["model_type"] == "gpt_neox":  # older readers know only the first name
        assert saved["rotary_pct"] == saved["rope_parameters"]["partial_rotary_factor"] == 1

    probes = [
        part for name in ("loss", "dyck", "pairs", "circuits", "accuracy", "knockout") for part in ("--probe", name)
    ]
    folscope("score", tmp_path / "model", "--out", tmp_path / "scores", "--corpus", smoke / "corpus", *probes)
    both = open_run(tmp_path / "scores").metrics().query("step == 30").merge(ours.metrics(), "left", KEY)
    print("largest difference between a run and its export:", abs(both.value_x - both.value_y).max())
    assert len(both) > 2000 and both.value_x.to_numpy() == pytest.approx(both.value_y.to_numpy(), abs=1e-4)


def test_transformer_lens_puts_one_end_of_text_before_a_prompt(smoke, made_once):
    from transformer_lens.model_bridge import TransformerBridge

    lens = TransformerBridge.boot_transformers(str(made_once("exported", "export", smoke)), device="cpu")
    tokenizer, text = open_run(smoke).tokenizer(), "Bird(x) ⊨ "
    assert lens.to_tokens(text)[0].tolist() == [tokenizer.token_to_id("<|endoftext|>"), *tokenizer.encode(text).ids]
    assert lens.to_tokens(text, prepend_bos=False)[0].tolist() == tokenizer.encode(text).ids


def test_own_statements_are_scored_on_each_snapshot_once(smoke, tmp_path):
    (tmp_path / "own.txt").write_text("p ∨ ¬p\n(broken\n∀x Bird(x) ⊨ Bird(tom)\n", "utf-8")
    arguments = ["score", smoke, "--out", tmp_path / "scores", "--statements", tmp_path / "own.txt"]
    assert "own.txt:2: left out" in folscope(*arguments, "--per-token").err
    tokens, examples = (pd.read_parquet(tmp_path / "scores" / of / "statements") for of in ("tokens", "examples"))
    table = open_run(tmp_path / "scores").metrics().query("metric == 'loss' and symbol.isna()")
    assert table.step.tolist() == open_run(smoke).steps
    assert tokens.groupby("step").loss.mean().tolist() == pytest.approx(table.value.tolist())
    assert tokens.groupby(["step", "example"]).loss.sum().tolist() == pytest.approx(
        examples.loss_per_statement.tolist()
    )
    assert folscope(*arguments).err.count("already scored") == len(table)
    (tmp_path / "own.txt").write_text("q ∨ ¬q\n", "utf-8")
    assert "Choose another folder" in folscope(*arguments, code=2).err


def test_a_series_of_revisions_is_placed_by_its_steps(smoke, tmp_path):
    for step in (0, 30):
        folscope("export", smoke, "--step", step, "--out", tmp_path / f"model/step{step}")
    folscope("score", tmp_path / "model", "--out", tmp_path / "scores", "--revision", "step30", "--revision", "step0")
    found, expected = (
        open_run(own).metrics().query("metric == 'ov_positivity' and step in (0, 30)")
        for own in (tmp_path / "scores", smoke)
    )
    assert found.step.tolist() == expected.step.tolist() and found.value.tolist() == pytest.approx(
        expected.value.tolist(), abs=1e-6
    )
    assert folscope("report", tmp_path / "scores").out.strip().endswith("report.html")


def test_any_causal_model_gets_loss_probes_and_circuits(smoke, tmp_path):
    folscope("export", smoke, "--out", tmp_path / "ours")
    library, sizes = (
        hf.library(),
        {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2},
    )
    library.LlamaForCausalLM(library.LlamaConfig(vocab_size=1024, **sizes)).save_pretrained(tmp_path / "llama")
    for file in (tmp_path / "ours").glob("tokenizer*"):
        shutil.copy(file, tmp_path / "llama")
    arguments = ["score", tmp_path / "llama", "--out", tmp_path / "scores", "--corpus", smoke / "corpus"]
    folscope(*arguments)
    assert {"loss", "dyck", "pairs", "circuits"} <= set(open_run(tmp_path / "scores").metrics().probe)


def test_a_probe_without_its_material_is_refused(tmp_path):
    assert "needs --corpus" in folscope("score", tmp_path, "--out", tmp_path / "scores", "--probe", "dyck", code=2).err


def test_a_mistyped_path_is_not_taken_for_a_models_name(tmp_path):
    for name in ("runs/smok", tmp_path / "smok"):
        assert "no such folder" in folscope("score", name, "--out", tmp_path / "scores", code=2).err
