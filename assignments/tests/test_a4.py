import math
import random

import pytest
import torch
import torch.nn.functional as F
import votes
from checks import SEED, close, differentiable, gradient, require, seeded  # noqa: F401

from bai_min import train
from bai_min.data import Features, Pairs
from bai_min.evaluate import predict
from bai_min.irm import Heads, Model
from bai_min.shortcuts.toy import ToyEncoder, ToyTokenizer

pytestmark = pytest.mark.a4

ROWS = 96


def made_up_rows(split):
    """Pairs of random words. The tests ask how a round trains, and not what it learns."""
    generator = random.Random(f"{split} {SEED}")
    words = [f"w{number}" for number in range(30)]
    texts = [" ".join(generator.choices(words, k=6)) for _ in range(2 * ROWS)]
    return Pairs(texts[:ROWS], texts[ROWS:], ["entailment", "non-entailment"] * (ROWS // 2))


def small_run(**changes):
    options = dict(epochs=4, lr=0.02, batch_size=16, penalty=(1.0,), stratify_steps=5, dropout=0.0)
    options |= dict(seed=SEED, coarse_steps=None, coarse_lr=None)
    splits = {split: made_up_rows(split) for split in ("train", "dev")}
    hyperparameters = train.Hyperparameters(**options | changes)
    return train.BasicRun(splits, hyperparameters, ToyTokenizer(), lambda: ToyEncoder(dropout=0.0))


def by_label(run):
    """Two environments that want opposite things: each holds one class."""
    return torch.eye(2)[run.labels]


def stages(run):
    return [stage["id"] for stage in run.stages]


def gap(heads):
    return torch.dist(*heads.weight.detach())


# The warm-ups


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
    require(second < first / 3, "Each turn has its own λ, and the first is the fine round's.")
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


# The main task


def column(*numbers):
    return torch.tensor(numbers, dtype=torch.float32)[:, None]


def test_place_rows_by_the_nearest_row():
    known, env = torch.randn(30, 3), torch.randint(4, (30,))
    order = torch.randperm(30)[:12]
    got = votes.place_rows(known, env, known[order] + 1e-4, 1)
    close(got, env[order], "With one neighbour, a copy of a training row joins that row.")


def test_place_rows_by_euclidean_distance():
    known = torch.tensor([[3.0, 3], [0, 5], [10, 14.5], [14, 14]])
    got = votes.place_rows(known, torch.arange(4), torch.tensor([[0.0, 0], [10, 10]]), 1)
    close(got, [0, 2], "(3, 3) is nearer to the origin than (0, 5), and (0, 4.5) than (4, 4).")


def test_place_rows_by_all_of_the_neighbours():
    known, env = column(0, 1, 2, 10, 11, 12), torch.tensor([0, 1, 1, 1, 0, 0])
    got = votes.place_rows(known, env, column(0, 10), 3)
    close(got, [1, 0], "The environments are of one size, so two neighbours outweigh the nearest.")


def test_place_rows_give_a_small_environment_its_due():
    known, env = column(*range(10)), torch.tensor([0, 0, 1, 0, 0, 0, 0, 0, 0, 1])
    got = votes.place_rows(known, env, column(0.9, 5.1), 3)
    close(got, [1, 0], "One neighbour from an environment of 2 rows outweighs two from one of 8.")


def test_place_rows_when_a_number_has_no_rows():
    got = votes.place_rows(column(0, 1, 8, 9), torch.tensor([3, 3, 1, 1]), column(9, 0, 7), 2)
    close(got, [1, 3, 1], "Only environments 1 and 3 have rows. They keep their numbers.")


def held_out(heads=3, rows=12):
    """Each head's logits, and the labels."""
    return 2 * torch.randn(heads, rows, 2), torch.randint(2, (rows,))


def test_environment_losses_mix_the_logits():
    head_logits = torch.tensor([[0.0, 0], [math.log(81), 0]])[:, None].repeat(1, 2, 1)
    labels = env = torch.arange(2)
    got = votes.environment_losses(torch.tensor([0.75, 0.25]), head_logits, labels, env)
    close(got, [0.2877, 1.3863], "The mixed logits are (log 3, 0). Probabilities are not mixed.")


def test_environment_losses_of_the_mean_head():
    heads, features, labels = Heads(torch.randn(4, 3, 5)), torch.randn(6, 5), torch.arange(6) % 3
    head_logits = features @ heads.weight.detach().mT
    got = votes.environment_losses(torch.full((4,), 0.25), head_logits, labels, 0 * labels)
    close(got, F.cross_entropy(heads(features), labels)[None], "Equal votes are Eq. 9.")


def test_environment_losses_of_those_that_occur():
    (head_logits, labels), env = held_out(rows=4), torch.tensor([5, 5, 5, 2])
    got = votes.environment_losses(torch.eye(3)[1], head_logits, labels, env)
    expected = [F.cross_entropy(head_logits[1, rows], labels[rows]) for rows in ([3], [0, 1, 2])]
    close(got, torch.stack(expected), "Environment 2 comes first, then 5. Each loss is a mean.")


def test_environment_losses_pass_gradients():
    (head_logits, labels), env = held_out(), torch.arange(12) % 3

    def last_loss(mixture):
        return votes.environment_losses(mixture, head_logits, labels, env)[-1]

    differentiable(last_loss, torch.randn(3).softmax(0), "The votes must get a gradient.")


def check_fair(head_logits, labels, env, lowest, why):
    __tracebackhide__ = True
    got = votes.fair_votes(head_logits, labels, env)
    require(got.shape == (len(head_logits),), "There should be one vote for each head.")
    require(not got.requires_grad, "Return the votes without their graph.")
    require(got.min() >= 0, f"No vote may be negative, but they are {got.tolist()}.")
    close(got.sum(), 1, "The votes must sum to 1.", 1e-3)
    worst = votes.environment_losses(got.float(), head_logits, labels, env).max()
    require(worst <= lowest + 0.02, f"{why} The worst loss is {worst:.3f}, not {lowest:.3f}.")


def with_margins(margins):
    """Heads (m, B, 2) with these margins (m, B) for the true label, which is always 0."""
    margins = torch.as_tensor(margins, dtype=torch.float32)
    labels = torch.zeros(margins.shape[1], dtype=torch.long)
    return torch.stack([margins, 0 * margins], dim=2), labels


def test_fair_votes_balance_two_environments():
    first = random.uniform(6, 9)
    head_logits, labels = with_margins([[first, -2], [-2, 2]])
    margin = 2 - 4 * 4 / (first + 6)
    why = "Each head is right in one environment. At the best votes, the two losses are equal."
    check_fair(head_logits, labels, torch.arange(2), math.log1p(math.exp(-margin)), why)


def test_fair_votes_ignore_the_sizes():
    head_logits, labels = with_margins([[3] * 19 + [-3], [0] * 19 + [1]])
    env = torch.tensor([0] * 19 + [1])
    why = "One environment has a single row, and counts as much as the other."
    check_fair(head_logits, labels, env, math.log1p(math.exp(-3 / 7)), why)


def test_fair_votes_can_all_go_to_one_head():
    margins = -2 - torch.rand(7, 6)
    margins[random.randrange(7)] = 1
    why = "One of seven heads is better than all others on every row."
    check_fair(*with_margins(margins), torch.arange(6) % 3, math.log1p(math.exp(-1)), why)


def test_fair_votes_among_many_heads():
    strengths = 2 + 8 * torch.rand(5)
    strengths[0] = 1
    margins = torch.cat([strengths.diag(), -torch.ones(2, 5)])[torch.randperm(7)]
    margin = 1 / (1 / strengths).sum()
    why = "Each environment has one head that helps it, and the weakest needs the largest vote."
    check_fair(*with_margins(margins), torch.arange(5), math.log1p(math.exp(-margin)), why)


def test_fair_votes_match_a_search():
    (head_logits, labels), env = held_out(), torch.arange(12) % 3
    head_logits[0] *= 4
    grid = [torch.tensor([a, b, 12 - a - b]) / 12 for a in range(13) for b in range(13 - a)]
    lowest = min(votes.environment_losses(mix, head_logits, labels, env).max() for mix in grid)
    check_fair(head_logits, labels, env, lowest, "A search on a grid found better votes.")
