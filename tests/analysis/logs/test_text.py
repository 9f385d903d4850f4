"""Text logs. Each is written here from known values, so the reader must give those back."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from running import folscope

from folscope import InputError
from folscope.analysis.logs.opening import runs_in

CASES = Path(__file__).with_name("cases")


def read(folder, lines, **options):
    """The curves, and the account of how they were read."""
    (folder / "train.log").write_text("\n".join(lines) + "\n", "utf-8")
    (run,) = runs_in([folder / "train.log"], **options).values()
    return {curve.name: curve.values.to_dict() for curve in run.analysed}, "\n".join(run.info.notes)


def loss(step):
    return round(12 - step / 8, 4)


def val(step):
    return round(13 - step / 16, 4)


def curve(function, steps):
    return pytest.approx({step: function(step) for step in steps})


@pytest.mark.parametrize(
    ("name", "counter", "expected"),
    [
        ("padded.log", "step", {"loss": (200, -4), "acc": (200, 100)}),
        ("padded_step.log", "step", {"loss": (200, -2)}),
        ("colours.log", "step", {"loss": (200, -2)}),
        ("slurm_tail.log", "iteration", {"lm loss": (310, -2)}),
        ("two_counters.log", "step", {"loss": (200, -1.5), "val loss": (200, -1.5)}),
        ("accumulation.log", "step", {"loss train": (30, -1.5)}),
        ("hf_console.log", "epoch", {"loss": (0.12, -1.5)}),
        ("training_validation.log", "epoch", {"Training Loss": (10, -1.5), "Validation Loss": (40, -1.5)}),
        ("val_without_step.log", "step", {"loss": (200, -2), "val loss": (200, -2)}),
        ("step_name_value.txt", "the first number of each line", {"train": (200, -2), "val": (200, -2)}),
        ("history_lists.json", "epoch", {"loss": (15, -1.5), "val_loss": (20, -1.4)}),
        ("history_lists_with_epoch.json", "epoch", {"loss": (15, -1.5)}),
        ("epoch_own_line.log", "epoch", {"train loss": (15, -1.5), "val loss": (20, -1.5)}),
        ("bracketed_epoch.log", "epoch", {"Train Loss": (15, -1.5)}),
    ],
)
def test_the_planted_change_is_found_where_it_was_planted(name, counter, expected):
    (run,) = runs_in([CASES / name]).values()
    assert f'against "{counter}"' in run.info.notes[0]
    for measure, place_and_change in expected.items():
        (transition,) = run.curve(measure).transitions
        assert (transition.step, transition.change) == pytest.approx(place_and_change, rel=0.06)


def test_a_learning_rate_with_a_space_in_its_name_explains_a_fall():
    (fall,) = json.loads(folscope("phases", CASES / "spaced_learning_rate.log", "--json").out)["lm loss"]
    assert fall["coincides"] == ["a change of learning rate at step 300"]


def test_the_account_names_curves_counter_and_unused_lines():
    said = folscope("phases", CASES / "slurm_tail.log").err
    assert 'read "learning rate", "lm loss", "grad norm" against "iteration"' in said
    assert 'not used: 1 of 101, such as line 101: "slurmstepd: error' in said


def nanogpt(steps):
    yield "tokens per iteration will be: 491,520\nnumber of parameters: 123.59M"
    yield "num decayed parameter tensors: 50, with 124,354,560 parameters"
    for step in steps:
        if step % 10 == 0:
            yield f"step {step}: train loss {loss(step) + 1:.4f}, val loss {val(step):.4f}\nsaving checkpoint to out"
        yield f"iter {step}: loss {loss(step):.4f}, time {300 + step:.2f}ms, mfu {-100 if step < 5 else 33:.2f}%"


def test_nanogpt_even_when_it_was_resumed(tmp_path):
    curves, _ = read(tmp_path, [*nanogpt(range(45)), *nanogpt(range(20, 25)), *nanogpt(range(20, 35))])
    assert curves == {
        "train loss": curve(lambda step: loss(step) + 1, range(0, 35, 10)),
        "val loss": curve(val, range(0, 35, 10)),
        "loss": curve(loss, range(35)),
    }


def test_build_nanogpt_whose_evaluation_comes_before_its_step(tmp_path):
    lines = ["total desired batch size: 524288", "=> calculated gradient accumulation steps: 4"]
    for step in range(31):
        if step % 10 == 0:
            lines += [f"validation loss: {val(step):.4f}", f"HellaSwag accuracy: {step}/100={step / 100:.4f}"]
            lines += [f"rank 0 sample {n}: Hello, I'm a language model, version {step + n}" for n in range(4)]
        lines.append(
            f"step {step:5d} | loss: {loss(step):.6f} | lr 6.0000e-04 | norm: 1.5000 | dt: 3.10ms | tok/sec: 9.5"
        )
    curves, account = read(tmp_path, lines)
    assert curves == {
        "validation loss": curve(val, range(0, 31, 10)),
        "HellaSwag accuracy": curve(lambda step: step / 100, range(0, 31, 10)),
        "loss": curve(loss, range(31)),
        "lr": dict.fromkeys(range(31), 6e-4),
        "norm": dict.fromkeys(range(31), 1.5),
    }
    assert "not used: 18 of 57" in account


def test_torchtitan_whose_validation_loss_is_also_called_loss(tmp_path):
    lines = []
    for step in range(1, 41):
        start = f"[rank0]:[titan] 2030-01-{step // 2 + 1:02} 03:04:{step:02},123 - root - INFO - "
        memory = "\x1b[38;2;54;234;195mmemory:  1.39GiB(1.46%)  \x1b[34mtps: 14,100"
        lines.append(
            f"{start}\x1b[31mstep: {step:2}  \x1b[32mloss: {loss(step):8.5f}  \x1b[38;2;180;60;0mgrad_norm:  1.5000  "
            f"{memory}  \x1b[36mtflops: 1,001.50  \x1b[35mmfu: N/A\x1b[39m"
        )
        if step % 10 == 0:
            lines.append(f"{start}\x1b[33mvalidate step: {step:2}  \x1b[32mloss: {val(step):7.4f}  {memory}\x1b[39m")
            lines.append(f"{start}Finished saving the checkpoint in {step / 7:.2f} seconds.")
    curves, _ = read(tmp_path, lines)
    assert curves["loss"] == curve(loss, range(1, 41)) and curves["validate loss"] == curve(val, range(10, 41, 10))
    assert set(curves) == {"loss", "validate loss", "grad_norm", "memory", "validate memory"}


def test_megatron_with_its_evaluations_and_checkpoints(tmp_path):
    lines = ["  train_iters ..................................... 40", "  lr ................ 0.0003"]
    for step in range(2, 41, 2):
        lines.append(
            f" [2030-01-02 03:04:{step:02}] iteration {step:8d}/{40:8d} | consumed samples: {step * 8:12d} |"
            f" elapsed time per iteration (ms): 51.0 | throughput per GPU (TFLOP/s/GPU): 99.{step} |"
            f" learning rate: 3.000000E-04 | global batch size:     8 | lm loss: {loss(step):.6E} | loss scale: 1.0 |"
            " grad norm: 1.500 | number of skipped iterations:   0 | number of nan iterations:   0 |"
        )
        if step % 10 == 0:
            lines += [f"Evaluating iter {n}/3" for n in (1, 2, 3)]
            lines.append(f"    evaluate .......................: ({step}.10, {step}.90)")
            lines.append(
                f" validation loss at iteration {step} | lm loss value: {val(step):.6E} | lm loss PPL: 2.0E+01 | "
            )
            lines.append(f"saving checkpoint at iteration {step:7d} to checkpoints/gpt in torch_dist format")
    lines.append(" validation loss at iteration 40 on test set | lm loss value: 1.0E+00 | lm loss PPL: 2.7E+00 | ")
    curves, _ = read(tmp_path, lines)
    assert curves.pop("lm loss") == curve(loss, range(2, 41, 2))
    assert curves.pop("lm loss value") == curve(val, range(10, 41, 10))
    assert set(curves) == {
        *("learning rate", "global batch size", "loss scale", "grad norm", "lm loss PPL"),
        *("number of skipped iterations", "number of nan iterations"),
    }


KERAS_BARS = {
    "3": "\b\b\b\r\x1b[1m{:2}/{}\x1b[0m \x1b[32m━━━━\x1b[0m\x1b[37m━━\x1b[0m \x1b[1m2s\x1b[0m 4ms/step",
    "2": "\r{:2}/{} [=====>......] - 2s 4ms/step",
    "quiet": "\n{}/{} - 2s - 812us/step",
}


@pytest.mark.parametrize("style", KERAS_BARS)
def test_keras_by_the_end_of_each_bar(tmp_path, style):
    bar, lines = KERAS_BARS[style].format, ["Total params: 34,826 (136.04 KB)"]
    for epoch in range(1, 9):
        lines.append(f"Epoch {epoch}/8")
        running = "".join(f"{bar(done, 20)} - loss: {done}.5000" for done in (1, 7, 19))
        lines.append(f"{running}{bar(20, 20)} - loss: {loss(epoch):.4f} - val_loss: {val(epoch):.4f}")
        lines.append(f"Epoch {epoch}: val_loss improved from {val(epoch - 1)} to {val(epoch)}, saving model to a.keras")
    lines.append(f"{bar(2, 5)} - loss: 0.1000{bar(5, 5)} - loss: 0.2000")  # model.evaluate
    assert read(tmp_path, lines)[0] == {"loss": curve(loss, range(1, 9)), "val_loss": curve(val, range(1, 9))}


@pytest.mark.parametrize(
    "progress",
    [
        "\rEpoch {epoch}: {done}0%|███   | {done}/10 [00:01<00:02,  9.10it/s, loss=0.{done}]",
        "\rTraining: {done}0%|###   | {done}/10 [00:01<00:02,  1.10s/it, loss=0.{done}]",
        "Epoch [{epoch}/8], Step [{done}/10], loss: 0.{done}\n",
        "Train Epoch: {epoch} [{done}/11 ({done}0%)]\tloss: 0.{done}\n",
    ],
)
def test_epoch_summaries_among_reports_of_progress(tmp_path, progress):
    lines = []
    for epoch in range(1, 9):
        lines.append("".join(progress.format(epoch=epoch, done=done) for done in (1, 4, 10)))
        lines.append(f"Epoch {epoch}: loss={loss(epoch)} val_loss={val(epoch)}")
    assert read(tmp_path, lines)[0] == {"loss": curve(loss, range(1, 9)), "val_loss": curve(val, range(1, 9))}


def test_a_step_that_restarts_with_each_epoch_is_no_counter(tmp_path):
    lines = [f"Epoch [{e}/5], Step [{s}/3], Loss: {loss(e) + s - 2}" for e in range(1, 6) for s in (1, 2, 3)]
    curves, account = read(tmp_path, lines)
    assert curves == {"Loss": curve(loss, range(1, 6))} and "Averaged within each epoch" in account


@pytest.mark.parametrize(
    ("wording", "names"),
    [
        ("[train] step {0} loss {1}\n[ema] step {0} loss {2}", ["train loss", "ema loss"]),
        ("Epoch {0}\ntrain Loss: 1.0 Acc: {1}\nval Loss: 1.0 Acc: {2}", ["train Acc", "val Acc"]),
        ("Epoch {0} | Train: loss {1} | Val: loss {2}", ["loss", "Val loss"]),
        ("Epoch {0} train loss: 1.0 acc: {1} val loss: 1.0 acc: {2}", ["acc", "val acc"]),
        ("step {0} loss {1}\nEvaluation:\n  loss: {2}", ["loss", "(own line) loss"]),
        ('{{"step": {0}, "a": {1}, "b": {2}}}\nWarning: slow', ["a", "b"]),
        ("step={0} {{'loss': tensor({1}, device='cuda:0'), 'f1@5': np.float64({2})}}", ["loss", "f1@5"]),
    ],
)
def test_namesakes_are_told_apart_by_the_logs_own_words(tmp_path, wording, names):
    curves, _ = read(tmp_path, [wording.format(step, loss(step), val(step)) for step in range(1, 9)])
    assert [curves.get(name) for name in names] == [curve(loss, range(1, 9)), curve(val, range(1, 9))]


def test_stray_bytes_cost_only_the_word_that_they_are_in(tmp_path):
    (tmp_path / "log").write_bytes(b"step 1 loss 3.5\nstep 2 loss 2\0\0.5\n\xe2\x96 step 3 loss 1.5\n")
    (run,) = runs_in([tmp_path / "log"]).values()
    assert run.curve("loss").values.to_dict() == {1: 3.5, 3: 1.5} and "not used: 1 of 3" in run.info.notes[1]


def test_a_counter_that_only_checkpoints_name_is_passed_over(tmp_path):
    lines = [
        f"Epoch {n}: loss {loss(n)}" + f"\nsaved at step {n}00, best {val(n)}" * (n % 4 == 0) for n in range(1, 13)
    ]
    assert read(tmp_path, lines)[0]["loss"] == curve(loss, range(1, 13))


def test_a_comma_that_may_be_a_decimal_mark_is_refused(tmp_path):
    with pytest.raises(InputError, match=r":1: .*a decimal mark"):
        read(tmp_path, ["step 1 loss 4,801", "step 2 loss 3,950"])


def test_a_pair_of_numbers_is_named_and_left_out(tmp_path):
    curves, account = read(tmp_path, [f"step {n} loss {loss(n)} correct {n}/50" for n in (1, 2)])
    assert list(curves) == ["loss"] and 'like 45/50: "correct"' in account


def test_abbreviated_numbers_are_read_whole(tmp_path):
    assert read(tmp_path, ["step 500 size 950K", "step 1k size 1.5M"])[0] == {"size": {500: 950e3, 1000: 1.5e6}}


@pytest.mark.parametrize(
    ("wording", "cause"),
    [
        ("loss: {1}", "no counter"),
        ("[{0}, 200] loss: {1}", "no counter"),
        ("{0} {1} {2}", "no counter"),
        ("step {0} loss {1}\nstep {0} loss {2}", "nothing tells them apart"),
        ("step {0} loss {1} (train)\nstep {0} loss {2} (val)", "nothing tells them apart"),
        ("Epoch {0}\nTrain\nloss: {1}\nTest\nloss: {2}", "nothing tells them apart"),
    ],
)
def test_a_guess_is_refused_with_the_way_out(tmp_path, wording, cause):
    with pytest.raises(InputError, match=f"{cause}.*--pattern"):
        read(tmp_path, [wording.format(step, loss(step), val(step)) for step in range(1, 9)])


def test_a_pattern_reads_anything_else(tmp_path):
    lines = [line for step in range(1, 30) for line in (f"<{step}> {loss(step)}", f"  ~{val(step)}", "on 4 GPUs")]
    pattern = r"<(?P<step>\d+)> (?P<loss>\S+)|~(?P<val_time>\S+)"
    curves, account = read(tmp_path, lines, pattern=pattern)
    assert curves == {"loss": curve(loss, range(1, 30)), "val_time": curve(val, range(1, 30))}
    assert 'not used: 29 of 87, such as line 3: "on 4 GPUs"' in account
    log = [tmp_path / "train.log", "--pattern", pattern]
    assert list(json.loads(folscope("phases", *log, "--json").out)) == ["loss", "val_time"]
    folscope("plot", *log, "--curve", "loss", "--out", tmp_path / "loss.svg")
    folscope("report", *log, "--out", tmp_path / "report")
    assert "val_time" in (tmp_path / "report/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(", "not a regular expression"),
        (r"(?P<loss>\S+)", 'a group named "step"'),
        (r"(?P<step>\d+)#(?P<loss>\S+)", "no line matches"),
        (r"(?P<step>\d+) (?P<loss>\S+)", ':2: "oops"'),
    ],
)
def test_a_faulty_pattern_is_refused(tmp_path, pattern, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, ["1 2.5", "2 oops"], pattern=pattern)


NAMES = ["loss", "Train Loss", "val/loss", "lm loss", "top-1", "acc@5", "grad_norm", "layer.0.rms", "précision"]
PREFIXES = ["", "2030-01-02 03:04:05,678 - INFO - ", "[rank0]: ", "Jan  2 03:04:05 ", "\x1b[32m", "0: ", "[a.py:12] "]
NOISE = ["", "Using 8 GPUs", "slurmstepd: *** STEP 77.0 ON n1 CANCELLED ***", "resuming from step 3", "warmup = 0.5"]


@settings(max_examples=60)
@given(
    names=st.lists(st.sampled_from(NAMES), min_size=1, max_size=4, unique=True),
    counter=st.sampled_from(["step {}", "Step: {:6}", "iter={:,}", "iteration {:8}/ 9999", "Epoch [{:04}/9999]"]),
    prefix=st.sampled_from(PREFIXES),
    link=st.sampled_from([" ", ":", ": ", "=", " = ", ":   "]),
    gap=st.sampled_from([" ", "  ", ", ", " | ", " - ", "\t", "\x1b[0m "]),
    form=st.sampled_from(["{}", "{:9.4f}", "{:.3E}", "{:+.2f}", "{:,.1f}"]),
    noise=st.sampled_from(NOISE),
    random=st.randoms(use_true_random=False),
)
def test_values_come_back_however_a_line_is_laid_out(
    tmp_path_factory, names, counter, prefix, link, gap, form, noise, random
):
    steps = sorted(random.sample(range(1, 9999), 5))
    texts = {name: {step: form.format(random.uniform(-20, 2000)) for step in steps} for name in names}
    lines = [
        prefix + gap.join([counter.format(step), *(name + link + texts[name][step] for name in names)])
        for step in steps
    ]
    lines.insert(random.randrange(6), noise)
    curves, account = read(tmp_path_factory.mktemp("log"), lines)
    assert curves == {
        name: {step: float(text.replace(",", "")) for step, text in texts[name].items()} for name in names
    }
    assert f"not used: {int(bool(noise))} of" in account


PIECES = [
    "step ",
    "iter ",
    "Epoch ",
    "loss ",
    "val ",
    "1 ",
    "2 ",
    "3/3 ",
    "0/0 ",
    "0.5 ",
    "nan ",
    "n/a ",
    "-1 ",
    "9ms ",
]


@settings(max_examples=60)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), min_size=1, max_size=4), st.data())
def test_any_lines_give_finite_curves_or_a_message(tmp_path_factory, wordings, data):
    lines = [line.replace("2", str(data.draw(st.integers(0, 4)))) for line in wordings * 3]
    folder = tmp_path_factory.mktemp("log")
    try:
        curves, _ = read(folder, lines)
    except InputError as error:
        assert str(error).startswith(str(folder))
    else:
        assert curves and all(abs(value) < float("inf") for values in curves.values() for value in values.values())


def test_a_pattern_can_take_the_names_from_the_log(tmp_path):
    lines = [f"{name}#{step}#{function(step)}" for step in (1, 2) for name, function in (("a", loss), ("b", val))]
    curves, _ = read(tmp_path, lines, pattern=r"(?P<tag>\w+)#(?P<step>\d+)#(?P<value>.+)")
    assert curves == {"a": curve(loss, (1, 2)), "b": curve(val, (1, 2))}


@pytest.mark.parametrize(
    ("name", "measures"), [("llmc-adamw.log", ["tel", "trl"]), ("nanogpt-muon.log", ["val_loss", "train_loss"])]
)
def test_every_value_of_a_real_log_is_read(data, name, measures):
    expected = {measure: {} for measure in measures}
    for line in (data / "curves" / name).read_text().splitlines():
        (_, step), (measure, value) = (word.split(":") for word in line.split()[:2])
        expected[measure][int(step.partition("/")[0])] = float(value)
    (run,) = runs_in([data / "curves" / name]).values()
    assert {curve.name: curve.values.to_dict() for curve in run.analysed} == expected
