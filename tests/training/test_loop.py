import pytest
import torch

from folscope.model import hf
from folscope.model.architecture import ModelConfig
from folscope.model.backends import products, torch_backends
from folscope.model.models import initialised
from folscope.store.corpus_folder import Corpus
from folscope.training import checkpoints
from folscope.training.hyperparameters import TrainConfig
from folscope.training.loop import first_state, train
from folscope.training.optimizers import Scheduled
from folscope.training.packing import PADDING, Batches
from folscope.training.world import World

GPT2_RECIPE = {"rows": "windows", "optimizer": "adamw", "schedule": "cosine", "weight_decay": 0.1}


class Setup:
    def __init__(self, folder, positions="learned", **settings):
        corpus = Corpus(folder)
        self.shape = ModelConfig(
            width=64, context=32, bias=True, positions=positions, tied=True, embedding_scale=0.02
        ).with_vocabulary(corpus.manifest["vocabulary"])
        self.config = TrainConfig(**GPT2_RECIPE | {"steps": 20, "batch": 6, "warmup": 5, "rate": 1e-3} | settings)
        self.model = initialised(self.shape, 0)
        self.batches = Batches({"corpus": corpus.stream}, self.config, 32)

    def states(self):
        return list(
            train(
                first_state(self.model, self.config),
                self.batches,
                self.config,
                World(torch.device("cpu")),
            )
        )

    def losses(self):
        return [state.measured["loss"] for state in self.states()[1:]]


@pytest.mark.parametrize(("positions", "packing"), [("learned", "windows"), ("rotary", "examples")])
def test_twenty_steps_match_transformers_with_plain_adamw(corpus_folder, positions, packing):
    setup, expected = Setup(corpus_folder, positions, rows=packing), []
    theirs = hf.to_hf(setup.model, 0).train()
    groups = [
        {"params": [w for w in theirs.parameters() if w.dim() == dim], "weight_decay": decay}
        for dim, decay in [(2, 0.1), (1, 0)]
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95))
    for step in range(1, 21):
        rows = torch.from_numpy(setup.batches.tokens(setup.batches.rows(step)))
        value = torch.nn.functional.cross_entropy(
            theirs(rows[:, :-1].abs()).logits.mT, rows[:, 1:], ignore_index=PADDING
        )
        value.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = setup.config.rate_at(step)
        optimizer.step()
        optimizer.zero_grad()
        expected.append(value.item())
    found = setup.losses()
    print("largest difference from transformers:", max(abs(a - b) for a, b in zip(found, expected, strict=True)))
    assert found == pytest.approx(expected, abs=1e-4) and found[-1] < found[0] - 0.5


def test_the_micro_batch_does_not_change_the_loss(corpus_folder):
    assert Setup(corpus_folder, micro_batch=4).losses() == pytest.approx(Setup(corpus_folder).losses(), abs=1e-5)


@pytest.mark.parametrize(
    ("packing", "micro_batch", "rows_at_once"), [("windows", 1, 1), ("examples", 4, 3), ("examples", 2, 2)]
)
def test_the_gradients_signal_is_the_mean_product_of_different_micro_batches(
    corpus_folder, packing, micro_batch, rows_at_once
):
    """Different rows have independent noise, so the product of their gradients is an unbiased estimate."""
    setup = Setup(corpus_folder, gradient_noise=True, rows=packing, micro_batch=micro_batch, stop_at=2)
    states = train(first_state(setup.model, setup.config), setup.batches, setup.config, World(torch.device("cpu")))
    next(states), next(states)
    gradients, targets = [], []
    for rows in torch.from_numpy(setup.batches.tokens(setup.batches.rows(2))).split(rows_at_once):
        logits = setup.model(rows[:, :-1].abs()).mT
        mean_loss = torch.nn.functional.cross_entropy(logits, rows[:, 1:], ignore_index=PADDING)
        of_weights = torch.autograd.grad(mean_loss, list(setup.model.parameters()))
        gradients.append(torch.cat([gradient.flatten() for gradient in of_weights]))
        targets.append((rows[:, 1:] != PADDING).sum())
    gradients, targets = torch.stack(gradients).double(), torch.stack(targets).double()
    pair_weights = targets.outer(targets).fill_diagonal_(0)
    signal = float((gradients @ gradients.T * pair_weights).sum() / pair_weights.sum())
    squared_norm = float((targets @ gradients / targets.sum()).square().sum())

    measured = next(states).measured
    assert measured["gradient_signal"] == pytest.approx(signal, rel=1e-3)
    assert measured["gradient_noise"] == pytest.approx(squared_norm - signal, rel=1e-3)


def test_measuring_the_noise_does_not_change_training_and_needs_two_rows_of_one_source(corpus_folder):
    assert Setup(corpus_folder, gradient_noise=True).losses() == Setup(corpus_folder, micro_batch=3).losses()
    with pytest.raises(ValueError, match="2 or more"):
        TrainConfig(batch=1, gradient_noise=True)
    with pytest.raises(ValueError, match="one source"):
        TrainConfig(stages=[{"mix": {"corpus": 1, "other": 1}}], gradient_noise=True)


def test_the_gradient_is_measured_and_clipped_by_its_norm_in_float64(corpus_folder, monkeypatch):
    setup, norms = Setup(corpus_folder, steps=1, warmup=0, clip=0.5), []
    setup.model = initialised(ModelConfig(width=64, context=32).with_vocabulary(50_000), 0)

    def note_norm(*_):
        norms.append(torch.cat([weight.grad.flatten() for weight in setup.model.parameters()]).double().norm().item())

    monkeypatch.setattr(Scheduled, "step", note_norm)
    recorded = setup.states()[-1].measured["gradient_norm"]
    setup.model.zero_grad()
    setup.config = setup.config.model_copy(update={"clip": 1e9})
    setup.states()
    assert norms == pytest.approx([0.5, recorded], rel=3e-6)


def test_muon_rate_scales_the_update_of_the_blocks_matrices_alone(corpus_folder):
    updates = []
    for muon_rate in (0.01, 0.03):
        setup = Setup(corpus_folder, steps=1, warmup=0, optimizer="muon", muon_rate=muon_rate)
        weights = [setup.model.blocks[0].up.weight, setup.model.tokens.weight]
        before = [weight.detach().clone() for weight in weights]
        setup.states()
        updates.append([(new - old).norm().item() for new, old in zip(weights, before, strict=True)])
    assert updates[1] == pytest.approx([3 * updates[0][0], updates[0][1]], rel=1e-3)


def test_bf16_follows_fp32(corpus_folder):
    narrow, wide = Setup(corpus_folder, precision="bf16").losses(), Setup(corpus_folder).losses()
    assert narrow == pytest.approx(wide, abs=0.02) and narrow != wide


@pytest.mark.parametrize("onednn", [False, True][: 1 + hasattr(torch.ops.mkldnn, "_linear_pointwise")])
@pytest.mark.parametrize(("tied", "sharpness"), [(True, 1), (False, 1), (False, 500)])
def test_the_tiled_loss_gives_the_plain_loss_and_gradients(monkeypatch, tied, sharpness, onednn):
    monkeypatch.setattr(products, "_TILE_ROWS", 256)
    monkeypatch.setattr(products, "_TILE_COLUMNS", 400)
    for module in (products, torch_backends):
        monkeypatch.setattr(module, "ONEDNN", onednn)
    model = initialised(ModelConfig(tied=tied, embedding_scale=0.02).with_vocabulary(900), 0)
    model.unembedding.data *= sharpness  # at 500, the logits would overflow a bare exp
    rows = torch.randint(900, (7, 101), generator=torch.Generator().manual_seed(0))
    rows[3, -20:] = PADDING
    fast = torch_backends.FusedBackend(model).loss(rows[:, :-1].clamp(min=0), rows[:, 1:]) / 680
    plain = torch.nn.functional.cross_entropy(model.eval()(rows[:, :-1].abs()).mT, rows[:, 1:], ignore_index=PADDING)
    assert fast.item() == pytest.approx(plain.item(), rel=1e-6)
    for ours, theirs in zip(
        *(torch.autograd.grad(own, list(model.parameters())) for own in (fast, plain)), strict=True
    ):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_what_is_saved_compiled_loads_plain(corpus_folder, tmp_path, monkeypatch):
    compile_quickly, used = torch.compile, []
    monkeypatch.setattr(
        torch,
        "compile",
        lambda module, **_: used.append(1) or compile_quickly(module, backend="aot_eager", fullgraph=True),
    )
    states, plain = Setup(corpus_folder, compile=True, stop_at=3).states(), Setup(corpus_folder, stop_at=3)
    checkpoints.save(states[-1], tmp_path)
    loaded = checkpoints.restored(first_state(initialised(plain.shape, 1), plain.config), checkpoints.latest(tmp_path))
    assert used and [state.measured["loss"] for state in states[1:]] == pytest.approx(plain.losses(), abs=1e-5)
    assert loaded.step == 3 and torch.equal(loaded.model.tokens.weight, states[-1].model.tokens.weight)


def test_a_small_model_trains_to_the_same_bits_on_any_number_of_threads(corpus_folder):
    corpus, config, before = Corpus(corpus_folder), TrainConfig(steps=4, batch=24), torch.get_num_threads()
    shape, results = ModelConfig(convolution=3).with_vocabulary(corpus.manifest["vocabulary"]), []
    batches, world = Batches({"corpus": corpus.stream}, config, shape.context), World(torch.device("cpu"))
    try:
        for count in (1, 2, 3):
            torch.set_num_threads(count)
            *_, last = train(first_state(initialised(shape, 0), config), batches, config, world)
            results.append(torch.cat([weight.flatten() for weight in last.model.parameters()]))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(results[0], results[1])
    assert torch.equal(results[0], results[2])
