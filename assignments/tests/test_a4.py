from functools import cache

import pytest
import torch
from checks import SEED, close, gradient, require, seeded  # noqa: F401

from bai_min import train
from bai_min.data import Features
from bai_min.evaluate import predict
from bai_min.irm import Heads, Model
from bai_min.run import Run
from bai_min.run.options import Options
from bai_min.shortcuts.toy import make_toy

pytestmark = pytest.mark.a4

ROWS = 96


@cache
def toy():
    return {name: pairs.take(range(ROWS)) for name, pairs in make_toy(seed=SEED).items()}


def small_run(**changes):
    options = dict(epochs=4, lr=0.02, batch_size=16, penalty=(1.0,), stratify_steps=5, dropout=0.0)
    options |= dict(loss="paper", membership="argmax", head_init="mean", select="last", tries=1)
    return Run(Options(seed=SEED, device="cpu", **options | changes), toy())


def by_label(run):
    """Two environments that want opposite things: each holds one class."""
    return torch.eye(2)[run.labels]


def stages(run):
    return [stage["id"] for stage in run.stages]


def gap(heads):
    return torch.dist(*heads.weight.detach())


def test_mean_of_one_round():
    centre, step = torch.randn(2, 3, 4)
    heads = Heads(torch.stack([centre + step, centre + step, centre - 2 * step]))
    close(heads.mean(), centre, "The mean head lies at the centre of the heads.")


def test_mean_gives_every_head_one_vote():
    heads = Heads(torch.full((1, 2, 2), 8.0), frozen=torch.zeros(3, 2, 2))
    why = "Three frozen heads are 0 and a new one is 8. Every head counts the same."
    close(heads.mean(), torch.full((2, 2), 2.0), why)


def test_mean_passes_gradients():
    heads = Heads(torch.randn(2, 3, 4))
    why = "Plain fine-tuning trains through the mean head, so gradients must pass."
    close(gradient(heads.mean().sum(), heads.weight, why), torch.full((2, 3, 4), 0.5), why)


def test_grow_freezes_every_earlier_head():
    old = torch.randn(5, 3, 4)
    heads = Heads(old[3:], frozen=old[:3])
    grown = heads.grow(4)
    require(isinstance(grown, Heads) and grown is not heads, "It should return new Heads.")
    close(heads.all(), old, "The Heads that it was called on must stay as they were.")
    require(len(grown.frozen) == 5, "The heads of all earlier rounds stay, not only the last's.")
    close(grown.frozen, old, "The frozen heads keep their values and their order.")


def test_grow_leaves_the_prediction_as_it_was():
    heads = Heads(torch.randn(2, 3, 4), frozen=torch.randn(3, 3, 4))
    grown = heads.grow(4)
    require(grown.weight.shape == (4, 3, 4), "There should be n trainable heads, each (K, H).")
    for head in grown.weight:
        close(head, heads.mean(), "A new head starts out predicting as the model did before.")


def test_fine_round_is_one_stage_with_a_head_for_each_environment():
    run, membership = small_run(epochs=1), torch.eye(3)[torch.arange(ROWS) % 3]
    model = train.fine_round(run, membership)
    require(isinstance(model, Model), "It should return the trained Model.")
    require(stages(run) == ["fine"], f"It should train one stage, named fine, not {stages(run)}.")
    require(run.stages[0].get("env_sizes") == [32] * 3, "Let `train` record the membership.")
    counts = len(model.heads.weight), len(model.heads.frozen)
    require(counts == (3, 0), "Three environments need three trainable heads, and no frozen one.")
    before, after = (predict(m.encoder, run.tokens["dev"]) for m in (run.new_model(), model))
    require(not torch.allclose(before, after), "The encoder should learn in this round.")


def test_fine_round_fits_each_head_to_its_environment():
    run = small_run(penalty=(0.0,))
    model = train.fine_round(run, by_label(run))
    features = predict(model.encoder, run.tokens["train"])
    for e, head in enumerate(model.heads.weight):
        why = "With λ = 0, a head whose environment holds one class should predict that class."
        require(((features @ head.T).argmax(1) == e).float().mean() > 0.8, why)


def test_fine_round_uses_the_first_penalty():
    runs = small_run(penalty=(1e4, 0.0)), small_run(penalty=(0.0, 1e4))
    tied, free = (gap(train.fine_round(run, by_label(run)).heads) for run in runs)
    require(tied < free / 3, "A large first λ should hold the heads together.")


def coarse(turn=1, **changes):
    """A run, three earlier heads, made-up features, and what a coarse round makes of them."""
    run, noise = small_run(**changes), torch.Generator().manual_seed(SEED)
    old = 1 + 0.1 * torch.randn(3, 2, 4, generator=noise)
    features = {name: Features(torch.rand(ROWS, 4, generator=noise)) for name in run.splits}
    new = train.coarse_round(run, Heads(old[2:], old[:2]), features, by_label(run), turn)
    require(isinstance(new, Heads), "It should return Heads.")
    return run, old, features, new


def test_coarse_round_trains_only_the_new_heads():
    run, old, features, new = coarse(turn=2, penalty=(0.0,))
    require(stages(run) == ["coarse-2"], f"Turn 2 is one stage, coarse-2, not {stages(run)}.")
    require("env_sizes" in run.stages[0], "Let `train` record the membership.")
    require(len(new.frozen) == 3 and len(new.weight) == 2, "Expected 3 frozen heads and 2 new.")
    close(new.frozen, old, "The earlier heads must not move.")
    why = "The stage scored something else than these heads on the features as they were given."
    close(run.logits["coarse-2"]["dev"], new(features["dev"].values), why)
    for e, head in enumerate(new.weight):
        why = "With λ = 0, a head whose environment holds one class should predict that class."
        require(((features["dev"].values @ head.T).argmax(1) == e).float().mean() > 0.8, why)


def test_coarse_round_uses_the_penalty_of_its_turn():
    first, second, third = (gap(coarse(turn, penalty=(1e4, 0.0, 1e4))[3]) for turn in (1, 2, 3))
    require(
        second < first / 3, "Each turn has its own λ, and the list's first is the fine round's."
    )
    require(third < first / 3, "When the list of λ runs out, its last one repeats.")


def test_coarse_round_has_its_own_steps_and_rate():
    run, old, _, new = coarse(coarse_steps=3, coarse_lr=1e-9)
    steps = len(run.losses["coarse-1"])
    require(steps == 3, f"With `coarse_steps` = 3 it should take 3 steps, not {steps}.")
    why = "With `coarse_lr` = 1e-9 the new heads should stay where they start, at the mean head."
    close(new.weight, old.mean(0).expand(2, 2, 4), why)


def test_coarse_round_starts_where_the_options_say():
    _, old, _, new = coarse(lr=1e-9, epochs=1)
    close(new.weight.sum(0) / 2, old.sum(0) / 3, "By default new heads start at the mean head.")
    new = coarse(lr=1e-9, epochs=1, head_init="random")[3]
    require(0.005 < new.weight.std() < 0.05, 'With head_init "random" they start as small noise.')
    require(new.weight.abs().max() < 0.2, 'With head_init "random" they start around 0.')
    close(new.frozen, old, "The earlier heads must not be drawn again.")


def test_coarse_round_applies_dropout():
    plain, dropped = (coarse(epochs=1, dropout=rate)[3].weight for rate in (0.0, 0.5))
    require(not torch.equal(plain, dropped), "The options' dropout should act on the features.")


@pytest.mark.parametrize("envs", [(3,), (4, 2, 2)], ids=["one round", "three rounds"])
def test_bai_goes_from_fine_to_coarse(envs):
    run = small_run(envs=envs, epochs=1)
    model = train.bai(run)
    require(isinstance(model, Model), "It should return the Model.")
    expected = ["reference", "fine", "coarse-1", "coarse-2"][: len(envs) + 1]
    require(stages(run) == expected, f"For {envs} the stages are {expected}, not {stages(run)}.")
    require(set(run.partitions) == set(envs), "Every number of environments needs its partition.")
    sizes = [run.partitions[n].sum(0).tolist() for n in envs]
    used = [stage.get("env_sizes") for stage in run.stages[1:]]
    require(used == sizes, "Each round should use the partition with its number of environments.")
    why = "The model should end with the heads of every round."
    require(len(model.heads.all()) == sum(map(len, sizes)), why)
    why = "The model that is returned should predict as its last stage did."
    close(predict(model, run.tokens["dev"]), run.logits[expected[-1]]["dev"], why)


def test_bai_keeps_what_the_fine_round_learnt():
    run = small_run(envs=(3, 2), epochs=1)
    model = train.bai(run)
    fine = Model(model.encoder, Heads(model.heads.frozen))
    why = "The encoder and the fine heads should end exactly as the fine round left them."
    close(predict(fine, run.tokens["dev"]), run.logits["fine"]["dev"], why)
