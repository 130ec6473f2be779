"""The verdict on answers that are made by hand or drawn at random, so that the truth is known."""

import importlib.util
import math
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from bai_min import Pairs
from bai_min.verdict import verdict
from bai_min.verdict.measures import _Counts, _mean_change, _worst_change

spec = importlib.util.spec_from_file_location(
    "simulation", Path(__file__).parents[1] / "benchmarks/verdict.py"
)
simulation = importlib.util.module_from_spec(spec)
spec.loader.exec_module(simulation)

OTHER = {"x": "y", "y": "x"}


def rows(labels, name="row", **extra):
    return Pairs([f"{name} {i}" for i in range(len(labels))], None, list(labels), extra)


def wrong_on(pairs, mistakes):
    return [OTHER[label] if i in mistakes else label for i, label in enumerate(pairs.labels)]


def judge(pairs, old_mistakes, new_mistakes, **other_splits):
    models = {"naive": old_mistakes, "bai": new_mistakes}
    answers = {name: {"dev": wrong_on(pairs, mistakes)} for name, mistakes in models.items()}
    return verdict(answers, {"dev": pairs} | other_splits)


def advice(judged):
    return judged["text"].split("\n")[0]


# The intervals


@pytest.mark.parametrize("size", [6, 20, 80])
def test_the_exact_coverage_of_a_change_is_at_least_93_percent(size):
    """Every outcome of `size` rows is listed, with its multinomial probability."""
    outcomes = [(a, b) for a in range(size + 1) for b in range(size + 1 - a)]
    ways = np.array([float(math.comb(size, a) * math.comb(size - a, b)) for a, b in outcomes])
    changes = [_mean_change(_Counts(*np.array([[size], [0], [a], [b]])), 0.05) for a, b in outcomes]
    low, high = np.array([(change.low, change.high) for change in changes]).T
    gained, lost = np.array(outcomes).T
    for p_gained in np.arange(0, 1, 0.02):
        for p_lost in np.array([0, 0.02, 0.1, 0.3, 1]) * (1 - p_gained):
            chances = ways * p_gained**gained * p_lost**lost
            chances *= max(1 - p_gained - p_lost, 0) ** (size - gained - lost)
            truth = p_gained - p_lost
            assert chances[(low <= truth) & (truth <= high)].sum() >= 0.93


def test_no_gain_is_sure_that_the_exact_sign_test_doubts():
    for gained in range(1, 40):
        for lost in range(gained):
            total = gained + lost
            p = 2 * sum(math.comb(total, k) for k in range(lost + 1)) / 2**total
            change = _mean_change(_Counts(*np.array([[700], [600], [gained], [lost]])), 0.05)
            assert change.low <= 0 if p > 0.06 else change.low > 0 or p > 0.01, (gained, lost)


@pytest.mark.parametrize(
    "size, old, new",
    [
        (50, [0.7] * 20, [0.7] + [0.9] * 19),  # the old model's cells all tie
        (50, [0.7] + [0.9] * 19, [0.7] * 20),
        (12, [0.6] * 10, [0.6] + [1.0] * 9),
        (300, [0.5, 0.9], [0.9, 0.7]),  # the worst cell is another
    ],
)
def test_the_worst_groups_interval_covers_the_truth(size, old, new):
    old, new, rng = np.array(old), np.array(new), np.random.default_rng(0)
    chances = np.stack([new * old, new * (1 - old), old * (1 - new), (1 - new) * (1 - old)], 1)
    covered = 0
    for drawn in rng.multinomial(size, chances, (300, len(old))):
        change = _worst_change(_Counts(drawn.sum(1), *drawn.T[:3]), 0.05)
        covered += change.low <= new.min() - old.min() <= change.high
    assert covered >= 0.93 * 300


@pytest.mark.parametrize(
    "size, kinds", [(500, [0.7, 0.12, 0.07, 0.11]), (150, [0.4, 0.1, 0.3, 0.2])]
)
def test_the_intervals_cover_a_known_difference_95_times_in_100(size, kinds):
    """The kinds of row are: both models right, only the new, only the old, and neither."""
    covered = 0
    for both, gained, lost, _ in np.random.default_rng(0).multinomial(size, kinds, 1000):
        change = _mean_change(_Counts(*np.array([[size], [both], [gained], [lost]])), 0.05)
        covered += change.low <= kinds[1] - kinds[2] <= change.high
    assert 930 < covered < 980


def test_the_worst_groups_interval_is_that_of_its_few_rows():
    dev = rows("x" * 1020, group=["usual"] * 1000 + ["rare"] * 20)
    change = judge(dev, range(1000, 1020), range(1000, 1010))["changes"]["naive"]
    value, low, high = change["dev's worst group"].values()
    # Ten of twenty rows are gained. Alone, their exact interval would be 0.27 to 0.73.
    assert value == 0.5 and 0.1 < low < 0.27 and 0.73 < high < 0.9


def test_cells_beyond_the_candidates_still_give_the_worst_one():
    dev = rows("x" * 6000, group=[str(i // 40) for i in range(6000)])
    value, low, high = judge(dev, range(5960, 6000), ())["changes"]["naive"][
        "dev's worst group"
    ].values()
    assert value == high == 1 and 0.6 < low < 1


# The rule, by simulation


@pytest.mark.parametrize(
    "name",
    [
        "8 splits of 300 rows",
        "20 cells of 50 rows, all alike",
        "300 rows, a tenth of them copied 30 times",
        "A rare class: 15 of 1,000 rows",
    ],
)
def test_without_a_true_gain_the_new_model_is_seldom_advised(name):
    advised, covered = simulation.simulate(simulation.NO_GAIN[name], trials=200)
    assert advised <= 0.05 and min(covered.values()) >= 0.93


def test_a_true_gain_of_five_points_is_found():
    scenario = simulation.GAIN["5 points on 2,000 rows, disagreeing on a fifth"]
    assert simulation.simulate(scenario, trials=50)[0] >= 0.9


# The rule, by hand


def test_four_rows_gained_and_none_lost_are_not_sure():
    judged = judge(rows("xy" * 350), range(74), range(70))
    change = judged["changes"]["naive"]["dev"]
    assert change["value"] == approx(4 / 700) and change["low"] < 0
    assert advice(judged) == "Keep the naive model: BAI shows no sure gain."


@pytest.mark.parametrize("labels", ["xy" * 3, "xy" * 49, "x" * 300, "x" * 300 + "yy"])
def test_too_few_rows_give_no_advice(labels):
    judged = judge(rows(labels), range(len(labels)), ())
    assert advice(judged).startswith("No advice") and "too small" in judged["warnings"][-1]


def test_copies_are_one_piece_of_evidence():
    once = rows("xy" * 60)
    copied = once.take(list(range(120)) * 40)
    copied.text_a[120:240] = [f" {text.upper()}" for text in once.text_a]
    judged = judge(copied, {i for i in range(4800) if i % 120 < 4}, ())
    expected = judge(once, range(4), ())["changes"]["naive"]["dev"]
    assert judged["changes"]["naive"]["dev"] == approx(expected)
    assert advice(judged).startswith("Keep") and judged["rows"] == {"dev": 120}


def test_rows_that_were_trained_on_are_no_gain_in_any_split():
    tests = {name: rows("xy" * 200, name) for name in ("dev", "test")}
    answers = {
        model: {name: wrong_on(pairs, mistakes) for name, pairs in tests.items()}
        for model, mistakes in [("naive", range(100)), ("bai", ())]
    }
    assert advice(verdict(answers, tests)).startswith("Use BAI")
    texts = tests["dev"].text_a[:100] + tests["test"].text_a[:100]
    judged = verdict(answers, tests | {"train": Pairs(texts, None, ["x"] * 200)})
    assert advice(judged).startswith("Keep")
    for name, warning in zip(tests, judged["warnings"], strict=True):
        assert judged["changes"]["naive"][name]["value"] == 0
        assert warning.startswith(f"100 of the 400 rows of {name} were trained on")


def test_a_model_that_finds_a_rare_class_is_useful_though_less_accurate_than_a_constant():
    dev = rows("y" * 15 + "x" * 385)
    finds_13 = range(13, 35)  # with 20 false alarms
    judged = verdict({"naive": {"dev": wrong_on(dev, finds_13)}}, {"dev": dev})
    assert advice(judged).startswith("You can use the naive model") and judged["warnings"] == []
    balanced = judge(dev, range(15), finds_13)["changes"]["naive"]["dev with balanced classes"]
    assert balanced["value"] == approx((13 / 15 + 365 / 385) / 2 - 0.5) and balanced["low"] > 0


def test_a_gain_that_is_sure_alone_is_not_among_many_splits():
    pairs = rows("xy" * 200)
    old, new = wrong_on(pairs, range(30)), wrong_on(pairs, range(20, 37))  # 20 gained, 7 lost
    assert advice(judge(pairs, range(30), range(20, 37))).startswith("Use BAI")
    splits = dict.fromkeys("abcdef", pairs)
    naive = dict.fromkeys(splits, old)
    judged = verdict({"naive": naive, "bai": naive | {"a": new}}, splits)
    assert advice(judged).startswith("Keep") and "with a 99.2% interval" in judged["text"]


def test_coin_tosses_are_not_advised_for_lifting_the_worst_group():
    dev = rows("xy" * 1000, group=["a"] * 200 + ["b"] * 1800)
    judged = judge(dev, range(200), {i for i in range(2000) if i % 4 < 2})
    assert judged["changes"]["naive"]["dev's worst group"]["low"] > 0
    assert advice(judged).startswith("Keep the naive model")


def test_the_advice_comes_first_and_the_seed_is_mentioned():
    judged = judge(rows("xy" * 200), range(100), ())
    first, _, table, notes = judged["text"].split("\n\n")
    assert first == (
        "Use BAI: against the naive model it is 25.0 points better on dev, and shows no sure loss."
    )
    assert "+25.0 (+20.5 to +29.4)" in table and "another seed" in notes


# Removals


def rate(share, size=400):
    return {"rows": size, "rate": share, "low": share - 0.03, "high": share + 0.03}


@pytest.mark.parametrize(
    "after, worse, mistakes, choice, words",
    [
        (0.05, False, (), "new", "it is less prone to the shortcut word:a, and"),
        (0.05, False, range(60), "depends", "but is 15.0 points worse on dev"),
        (0.25, False, (), "old", "more than half of the shortcut is left"),
        (0.05, True, (), "old", "AUC fell from 90.0 to 70.0"),
        (0.05, False, range(0, 400, 2), "old", "50.0 points worse"),  # a constant answer
    ],
)
def test_a_removal_counts_if_it_halves_its_measure_and_does_no_harm(
    after, worse, mistakes, choice, words
):
    dev = rows("xy" * 200)
    models = {"naive": {"dev": dev.labels}, "adjust": {"dev": wrong_on(dev, mistakes)}}
    checks = {
        "removed": {"word:a": {"before": rate(0.4), "after": rate(after)}},
        "ranking": {"word:a": {"rows": 50, "before": 0.9, "after": 0.7, "worse": worse}},
    }
    judged = verdict(models, {"dev": dev}, checks=checks)
    assert judged["choice"] == choice and words in judged["text"] + str(judged["warnings"])
    assert "40.0% (37.0 to 43.0)" in judged["text"] and f"{100 * after:.1f}% (" in judged["text"]
