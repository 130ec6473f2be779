"""The baselines' and bai-plus's formulas on cases worked by hand, and every method as a whole."""

import math

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from stopping import EVERY_METHOD
from torch import tensor
from torch.testing import assert_close

from bai_min import METHODS, InputError, Options, Pairs, fit
from bai_min.evaluate import predict
from bai_min.methods import WITH_BIAS, baselines, plus
from bai_min.run import Run
from bai_min.shortcuts import toy
from bai_min.shortcuts.overlap import overlap_features
from bai_min.train import BasicRun

# Two rows of class 0. The model gives them 1/2 and 3/4, and the bias model 4/5 and 1/5.
LOGITS, LABELS = tensor([[0.5, 0.5], [0.75, 0.25]]).log(), tensor([0, 0])
BIAS = tensor([[0.8, 0.2], [0.2, 0.8]]).log()
ln = math.log


def test_reweighting():
    weight = baselines.doubt(BIAS, LABELS)
    loss = baselines.weighted_loss(LOGITS, LABELS, weight / weight.mean())
    assert loss.item() == approx(0.2 * ln(2) + 0.8 * ln(4 / 3))


def test_product_of_experts():
    # The products are 0.4 : 0.1 and 0.15 : 0.2.
    assert baselines.product_loss(LOGITS, LABELS, BIAS).item() == approx(-ln(4 / 5 * 3 / 7) / 2)


def test_learned_mixin():
    # A gate of 1/2 turns odds of 4 : 1 into 2 : 1, and the products into 2 : 1 and 3 : 2.
    gate = torch.full((2, 1), ln(math.exp(0.5) - 1))
    entropy = ln(3) - 2 / 3 * ln(2)
    loss = baselines.mixin_loss(LOGITS, LABELS, BIAS, gate, weight=0.1)
    assert loss.item() == approx(-ln(2 / 3 * 3 / 5) / 2 + 0.1 * entropy)


def test_regularized_confidence():
    # To the power 1/5, odds of 32 : 1 are 2 : 1, and to the power 4/5 they are 16 : 1.
    teacher = tensor([[32.0, 1.0]] * 2).log()
    second = (16 * ln(4 / 3) + ln(4)) / 17
    assert baselines.distilled_loss(LOGITS, LABELS, BIAS, teacher).item() == approx(
        (ln(2) + second) / 2
    )


def test_self_debiasing():
    expected = (-ln(0.8 * 0.2) + 0.2 * ln(2) + 0.8 * ln(4 / 3)) / 2
    assert baselines.self_debias_loss(LOGITS, LABELS, BIAS).item() == approx(expected)


def test_irmv1_as_eiil_uses_it():
    slope = (0.75 - 1) * ln(0.75) + 0.25 * ln(0.25)  # the first row's is 0
    loss = baselines.irmv1_loss(LOGITS, LABELS, tensor([0, 1]), penalty=10)
    assert loss.item() == approx(ln(2) + ln(4 / 3) + 10 * slope**2)


def test_group_dro():
    # Groups with losses of 1 and 2, at a rate of ln 2, get weights of 2 : 4.
    log_q, group, share = torch.zeros(2), tensor([0, 0, 0, 1]), tensor([0.75, 0.25])
    loss = baselines.dro_loss(tensor([0.0, 1, 2, 2]), group, share, log_q, rate=ln(2))
    assert loss.item() == approx(5 / 3) and log_q.exp().tolist() == approx([2, 4])


def test_jtt():
    weights = baselines.error_weights(tensor([True, False, False, False]))
    assert weights.tolist() == approx([2, 2 / 3, 2 / 3, 2 / 3])


def test_forgetting():
    history = torch.zeros(2, 4, dtype=torch.bool)
    for epoch in ([1, 0, 1, 0], [1, 1, 0, 0], [1, 1, 1, 0]):
        baselines.track_forgetting(history, torch.arange(4), tensor(epoch).bool())
    assert history.int().tolist() == [[1, 1, 1, 0], [0, 0, 1, 0]]


def test_overlap_features():
    pairs = Pairs(["The cat saw a dog."] * 3, ["cat saw", "dog saw cat", "at saw"], ["x"] * 3)
    expected = tensor([[1, 1, 1, ln(4)], [0, 1, 1, ln(3)], [0, 0, 0.5, ln(4)]])
    assert_close(overlap_features(pairs), expected)


KNOWN = [dict(method=name, bias="known") for name in WITH_BIAS]


def name_of(options):
    return " ".join(str(options[key]) for key in ("method", "bias") if key in options)


@pytest.mark.parametrize("options", [{"method": name} for name in METHODS] + KNOWN, ids=name_of)
def test_every_method_finds_the_only_signal_there_is(options):
    pairs = Pairs(["a cat"] * 200, [f"word {i % 2}" for i in range(200)], ["x", "y"] * 100)
    needed = {"adjust": {"shortcut": "length"}, "bai-plus": {"probe_steps": 32}}
    result = fit(pairs, model="toy", epochs=8, **options, **needed.get(options["method"], {}))
    assert result.scores[options["method"]]["dev"]["auc"] == 1


@pytest.mark.parametrize(
    "options",
    [*EVERY_METHOD.values(), KNOWN[1], dict(method="bai", stratify_steps=5, reference="shallow")],
    ids=name_of,
)
def test_a_basic_run_gives_the_numbers_of_a_run_with_dropout_on(splits, options):
    options = dict(model="toy", epochs=2, dropout=0.3) | options
    run = BasicRun(splits, Options(**options), toy.ToyTokenizer(), lambda: toy.ToyEncoder(0.3))
    model = METHODS[options["method"]](run)
    expected = fit(splits, **options).logits
    assert_close(predict(model, run.tokens["ood"]), expected.pop("final")["ood"])
    assert_close(run.logits, expected, rtol=0, atol=0)


def test_the_known_bias_is_binary_and_balanced():
    # Copies: 6 of 8 entailments, and 6 of 24 others. Balanced, a copy is entailed 3 times in 4.
    labels = tensor([1] * 6 + [0] * 6 + [1] * 2 + [0] * 2 + [2] * 16)
    pairs = Pairs(["a b"] * 32, ["a b"] * 12 + ["c d"] * 20, ["x"] * 32)
    bias = baselines.overlap_bias(pairs, labels, ["contradiction", "entailment", "neutral"]).exp()
    assert_close(bias[[0, -1]], tensor([[1, 6, 1], [3, 2, 3]]) / 8, atol=0.01, rtol=0)


def trust(method, **options):
    """The log-odds that a model gives to overlap, where that is all there is, and right 9 to 1."""
    labels = ["x", "y"] * 450 + ["y", "x"] * 50
    pairs = Pairs(["a b c d"] * 1000, ["a b", "e f"] * 500, labels)
    splits = {"train": pairs, "dev": pairs.take(range(2))}
    result = fit(splits, model="toy", method=method, epochs=3, dropout=0, **options)
    return float(result.logits["final"]["dev"].diff().diff(dim=0)) / 2


def test_naive_training_trusts_a_shortcut_as_far_as_it_is_right():
    assert trust("naive") == approx(ln(9), abs=0.2)


RIVALS = sorted(set(METHODS) - {"naive", "naive-heads", "bai-plus"})


@pytest.mark.parametrize("options", [{"method": name} for name in RIVALS] + KNOWN, ids=name_of)
def test_every_rival_trusts_it_less_and_does_not_reverse_it(options):
    share = trust(**options) / ln(9)  # of the naive model's trust
    if options["method"] == "forgettable":  # it only fine-tunes, at a low rate
        assert 0.5 < share < 0.85
    else:
        assert share == approx(0, abs=0.25)


@pytest.mark.parametrize("method", ["naive-heads", "bai-plus"])
def test_the_other_methods_trust_it_as_naive_training_does(method):
    # bai-plus keeps a shortcut without which nothing is left to learn.
    assert trust(method) == approx(ln(9), abs=0.2)


def test_naive_heads_are_as_many_as_bais_and_each_has_learnt_the_task(splits):
    model = baselines.naive_heads(run := Run(Options(method="naive-heads"), splits))
    logits = predict(model.encoder, run.tokens["train"]) @ model.heads.weight.mT
    assert len(logits.unique(dim=0)) == 7
    assert (logits.argmax(2) == run.labels).float().mean(1).min() > 0.9


def test_group_dro_meets_a_rare_group_as_often_as_any(monkeypatch, splits):
    seen, loss = [], baselines.dro_loss
    monkeypatch.setattr(baselines, "dro_loss", lambda *a, rate: seen.append(a[1]) or loss(*a, rate))
    fit(splits, model="toy", method="group-dro")
    assert torch.cat(seen).bincount().tolist() == approx([200] * 4, abs=15)


def test_conf_reg_removes_the_toys_shortcut_given_a_teacher_that_is_right(monkeypatch):
    def teacher(run, predict_train):
        run.reference = 4.0 * F.one_hot(run.labels)

    monkeypatch.setattr(baselines, "naive", teacher)
    assert fit(method="conf-reg", bias="known", epochs=2).metrics["accuracy"]["ood"] > 0.75


def test_single_texts_have_no_known_bias():
    with pytest.raises(InputError, match='bias="unknown"'):
        fit(Pairs(["a", "b"] * 9, None, ["x", "y"] * 9), model="toy", method="poe", bias="known")


def test_offsets_by_hand():
    # Each cell has labels 3 : 1, and with its added row 3.5 : 1.5. Overall they are even.
    cell, labels = tensor([0] * 4 + [7] * 4), tensor([0, 0, 0, 1, 1, 1, 1, 0])
    assert_close(plus.offsets(cell, labels, 2).exp()[[0, 7]], tensor([[1.4, 0.6], [0.6, 1.4]]))


def test_with_offsets_a_model_learns_the_effect_of_the_cue_alone():
    torch.manual_seed(0)
    labels = torch.randint(2, (100_000,))
    cue, shortcut = (labels ^ (torch.rand(100_000) > rate) for rate in (0.75, 0.9))
    signs, offset = 2.0 * torch.stack([cue, shortcut], 1) - 1, plus.offsets(shortcut, labels, 2)
    weight = torch.zeros(2, requires_grad=True)
    for _ in range(60):
        loss = F.binary_cross_entropy_with_logits(
            signs @ weight + offset.diff()[:, 0], labels.float()
        )
        weight.data -= 5 * torch.autograd.grad(loss, weight)[0]
    assert weight.tolist() == approx([ln(3), 0], abs=0.04)


def test_sharpness_of_two_values_of_a_normal_and_of_a_constant():
    torch.manual_seed(0)
    normal = torch.randn(50_000, 2)
    assert plus.sharpness(F.one_hot(normal.argmax(1)) + normal[:, :1]) == approx(1)
    assert plus.sharpness(normal) == approx(2 / math.pi, abs=0.01)
    assert plus.sharpness(torch.ones(9, 2)) == 0


def test_evidence_is_standard_normal_for_logits_that_know_only_the_cell():
    torch.manual_seed(0)
    cell = torch.randint(2, (500,))
    labels = cell ^ (torch.rand(500) > 0.9)
    z = tensor(
        [plus.evidence(3 * F.one_hot(cell) + torch.randn(500, 2), labels, cell) for _ in range(300)]
    )
    assert (z.mean().item(), z.std().item()) == approx((0, 1), abs=0.15)
    assert plus.evidence(F.one_hot(labels) + torch.randn(500, 2), labels, cell) > 3


def test_changing_the_toy_leaves_the_next_one_as_it_was():
    changed = toy.make_toy()["dev"]
    digest = changed.sha256()
    changed.text_a[0] = changed.labels[0] = changed.extra["genre"][0] = "changed"
    fresh = toy.make_toy()["dev"]
    assert fresh.sha256() == digest and fresh.extra["genre"][0] != "changed"


def test_a_probe_recovers_the_toys_shortcut():
    run = Run(Options())
    wrong = plus.peel(run)[0]["train"] != run.labels
    assert torch.equal(wrong.long(), toy.true_environments(run.splits["train"]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_bai_plus_reaches_the_toys_ceiling_without_the_true_environments(dynamic):
    splits = {k: Pairs(v.text_a, v.text_b, v.labels) for k, v in toy.make_toy().items()}
    result = fit(splits, model="toy", method="bai-plus", dynamic=dynamic, epochs=3)
    assert result.metrics["accuracy"]["ood"] > toy.CEILING - 0.03


def test_bai_plus_keeps_a_shortcut_that_is_the_whole_task(capsys):
    result = fit(method="bai-plus", toy_rates=0.5, probe_steps=256, epochs=1)
    assert result.metrics["accuracy"]["ood"] > 0.8
    assert "the task itself" in capsys.readouterr().err
