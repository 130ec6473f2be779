"""The audit's counts name what was put there, and nothing under chance."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx

from bai_min import Options, Pairs, audit
from bai_min.audit.findings import Counts
from bai_min.data import label_ids
from bai_min.output.tables import as_markdown
from bai_min.run.splits import load_splits, sample
from bai_min.shortcuts import environment_report, named, word_counts
from bai_min.shortcuts.interventions import rate_of
from bai_min.shortcuts.toy import CLASSES, make_toy, plant


def noise(rows, seed=0, yes=0.5):
    """Single texts of 300 words that say nothing of the label."""
    rng = random.Random(seed)
    texts = [" ".join(f"w{rng.randrange(300)}" for _ in range(8)) for _ in range(rows)]
    return Pairs(texts, None, ["yes" if rng.random() < yes else "no" for _ in texts])


def add(pairs, text, yes, no, seed=0):
    """Append a text to this many rows of each label."""
    for label, rows in (("yes", yes), ("no", no)):
        own = [i for i, y in enumerate(pairs.labels) if y == label]
        for i in random.Random(f"{seed} {text}").sample(own, rows):
            pairs.text_a[i] += f" {text}"
    return pairs


def found_words(pairs, top=10):
    return word_counts.find_words(pairs, label_ids(pairs, sorted(set(pairs.labels))).numpy(), top)


def search(train, dev, classes=("no", "yes")):
    return Counts(train, dev, classes).search(top=10)


def test_a_hand_worked_table():
    # 30 and 10 with the word, 20 and 40 without: 20, 20, 30 and 30 are expected.
    g = 2 * sum(n * math.log(n / e) for n, e in [(30, 20), (10, 20), (20, 30), (40, 30)])
    assert word_counts.z_score(30, 40, 50, 100) == approx(g**0.5)
    assert word_counts.z_score(10, 40, 50, 100) == approx(-(g**0.5))
    assert word_counts.odds_ratio(30, 40, 50, 100) == approx(30.5 / 10.5 / (20.5 / 40.5))


def test_a_words_figures_are_those_of_a_plain_count():
    train, dev = add(noise(1000), "Bird, bird!", 90, 10), add(noise(200, 1), "bird", 6, 2)
    finding = search(train, dev)[0]["word:bird"]
    figures, yes = finding.figures, train.labels.count("yes")
    assert [figures[key] for key in ("name", "label", "rows")] == ["word:bird", "yes", 100]
    assert (figures["share"], figures["prior"]) == (0.9, yes / 1000)
    assert figures["strata"]["without it"] == {"yes": yes - 90, "no": 990 - yes}
    assert (figures["held_out"]["rows"], figures["held_out"]["share"]) == (8, 0.75)
    assert figures["also"] == ["word:bird bird"]
    assert finding.examples.labels == ["yes", "yes", "no", "no"]


def test_the_words_found_are_in_the_rows_that_a_plain_scan_gives():
    pairs = add(add(noise(1500), "did not", 200, 10), "Only, only", 5, 150)
    found = found_words(pairs)
    assert {word.text for word in found} == {"did", "only"}
    for word in found:
        rows = [i for i, text in enumerate(pairs.text_a) if word.text in text]
        assert word.rows.tolist() == rows


def test_a_pair_of_words_never_spans_two_rows_or_a_rare_word():
    texts = [text for i in range(60) for text in (f"b a rare{i} b a", "b a")]
    assert found_words(Pairs(texts, None, ["yes", "no"] * 60)) == []


@pytest.mark.parametrize("yes", [0.5, 0.03])
def test_chance_is_not_named(yes):
    assert sum(bool(found_words(noise(1000, seed, yes))) for seed in range(40)) <= 2


@pytest.mark.parametrize("shared", ["the row", "its own text", "the other text"])
def test_rows_that_share_a_text_are_not_counted_as_new_evidence(shared):
    def alarms(seed):
        few, many = noise(150, seed).take(list(range(150)) * 12), noise(1800, seed + 100)
        if shared == "the other text":  # what is written about one text has the same words
            echo = [f"{a} {i}" for i, a in enumerate(few.text_a)]
            return found_words(Pairs(["." * (i % 150) for i in range(1800)], echo, few.labels))
        return found_words(few if shared == "the row" else replace(few, text_b=many.text_a))

    assert sum(bool(alarms(seed)) for seed in range(10)) <= 1


def test_a_word_is_still_found_beside_a_few_prompts_that_sway_the_label():
    pairs, rng = add(noise(2000), "bird", 80, 2), random.Random(0)
    prompts = [y if rng.random() < 0.4 else rng.choice(["yes", "no"]) for y in pairs.labels]
    assert "word-a:bird" in [word.name for word in found_words(replace(pairs, text_b=prompts))]


def test_a_rare_decisive_word_comes_before_common_weak_ones():
    pairs = add(noise(8000), "rare", 40, 0)
    for i in range(12):
        add(pairs, f"weak{i}", 1200, 800)
    found = found_words(pairs, 5)
    assert len(found) == 5 and found[0].name == "word:rare"
    assert all(word.z > found[0].z for word in found[1:])  # by z it would be last


def test_near_duplicates_fold_and_other_words_of_the_label_do_not():
    pairs = add(add(noise(4000), "did not", 300, 10), "only", 200, 20)
    add(add(pairs, "not", 150, 150), "did", 200, 200)
    add(pairs, "violin", 1700, 200)  # which most rows with the others have too
    found = {word.name: word.also for word in found_words(pairs)}
    assert list(found) == ["word:violin", "word:did not", "word:only"]
    assert {"word:did", "word:not"} <= set(found["word:did not"])


def test_the_toy_gives_overlap_and_planted_words_with_the_strongest_first():
    train, dev, _ = (pairs.take(range(1500)) for pairs in make_toy().values())
    found, too_weak = search(train, dev, CLASSES)
    assert set(too_weak) == {"length", "text-b"}
    assert [CLASSES[k] for k in found["overlap"].points] == dev.extra["shortcut"]

    listed = audit({"train": plant(train, CLASSES, [0.9], 0), "dev": dev}).shortcuts
    strengths = [finding["explained"] for finding in listed]
    assert strengths == sorted(strengths, reverse=True)
    words = [finding["name"] for finding in listed if ":" in finding["name"]]
    assert set(words[:2]) == {"word-b:violin", "word-b:tiger"}


def test_a_group_is_named_and_dev_may_lack_it_or_have_new_ones():
    train, dev = noise(600), noise(50, 1)
    groups = ["x" if y == "yes" and i % 2 else "z" for i, y in enumerate(train.labels)]
    train.extra["group"] = groups
    for extra, rows in (({}, 0), ({"group": ["x", "new"] * 25}, 25)):
        finding = search(train, replace(dev, extra=extra), ["no", "yes", "absent"])[0]["group"]
        assert [finding.figures[key] for key in ("where", "share")] == ["x", 1]
        assert finding.figures["held_out"]["rows"] == (finding.points == 1).sum() == rows
        assert (finding.points == -1).sum() == 50 - rows


def test_a_copy_of_a_training_row_confirms_nothing():
    train = add(noise(600), "bird", 80, 0)
    dev = Pairs([*train.text_a, "a bird", "a cat"], None, [*train.labels, "no", "yes"])
    held_out = search(train, dev)[0]["word:bird"].figures["held_out"]
    assert held_out == {"rows": 1, "share": 0, "all_rows": 2, "prior": 0.5}


@pytest.mark.parametrize("rows", [1, 3, 10, 40, 100])
def test_an_interval_covers_every_true_rate(rows):
    intervals = [rate_of([True] * hits + [False] * (rows - hits)) for hits in range(rows + 1)]
    for truth in np.linspace(0, 1, 1001):
        coverage = sum(
            math.comb(rows, hits) * truth**hits * (1 - truth) ** (rows - hits)
            for hits, interval in enumerate(intervals)
            if interval["low"] <= truth <= interval["high"]
        )
        assert coverage >= 0.95 - 1e-9


def test_copies_of_a_few_rows_make_no_shortcut_of_their_length():
    rng = random.Random(0)
    texts = ["word " * length for length in range(1, 21)]
    few = Pairs(texts, None, [rng.choice(["yes", "no"]) for _ in texts])
    found, too_weak = search(few.take(list(range(20)) * 40), few)
    assert not found and "length" in too_weak


def test_a_text_alone_is_checked_on_dev():
    def pairs(rows, seed, says):
        plain = noise(rows, seed)
        return Pairs(
            [says[y] + f" {seed} {i}" for i, y in enumerate(plain.labels)],
            plain.text_a,
            plain.labels,
        )

    train = pairs(600, 0, {"yes": "up", "no": "down"})
    dev = pairs(60, 1, {"yes": "down", "no": "up"})  # where the shortcut is always wrong
    figures = search(train, dev)[0]["text-a"].figures
    held_out, of_label = figures["held_out"], dev.labels.count(figures["label"])
    assert figures["share"] == 1
    assert [held_out[key] for key in ("rows", "share", "prior")] == [
        60 - of_label,
        0,
        of_label / 60,
    ]


def test_with_many_classes_the_fitted_models_get_only_the_commonest():
    classes = [f"c{k}" for k in range(200)]
    labels = classes * 2 + classes[100:130] * 10
    texts = [f"{label} row{i}" for i, label in enumerate(labels)]
    train = Pairs(texts, noise(len(labels)).text_a, labels)
    finding = Counts(train, train.take(range(200)), classes).measure("text-a")
    assert finding.points.tolist() == [-1] * 100 + list(range(100, 130)) + [-1] * 70


def test_the_bag_of_words_is_a_logistic_regression_on_the_other_folds():
    texts = [f"{word} row{i}" for i, word in enumerate(["up", "down"] * 100)]
    labels = (torch.rand(200, generator=torch.Generator().manual_seed(0)) < 0.2).long()
    labels[1::2] = 1 - labels[1::2]
    prior = torch.tensor([0.3, 0.7])
    one_hot = torch.eye(2)[labels]
    votes = named.bag_of_words(texts, one_hot, prior)

    # Rows with one word get one vote within a fold, which is how we tell the folds from outside.
    with_up = torch.arange(200) % 2 == 0
    learnt_from = with_up & (votes != votes[0]).any(dim=1)
    weight = votes[0].clone().requires_grad_()
    log_p = (weight + prior.log()).log_softmax(dim=0)
    loss = -log_p[labels[learnt_from]].sum() + 10 / 2 * weight.square().sum()
    assert weight.abs().min() > 0.1 and torch.autograd.grad(loss, weight)[0].abs().max() < 0.05


def test_an_emoji_is_found():
    assert [word.name for word in found_words(add(noise(1000), "🐦", 90, 10))] == ["word:🐦"]


def test_environments_name_a_decisive_word_and_no_noise():
    pairs = noise(3000)
    labels = label_ids(pairs, ["no", "yes"])

    def page(env):
        return as_markdown(environment_report.report(pairs, {2: env}, torch.empty(0, 2), labels))

    # As a reference model's errors would: the environment depends on a word and the label.
    assert page((named.strata("word:w7", pairs) == labels).long()).count("words: none") == 2
    add(pairs, "bird", 60, 1)
    with_bird = page(named.strata("word:bird", pairs))
    assert 'Environment 1 of 2. Telling words: "bird" with yes' in with_bird
    assert "| 61 " in with_bird and "yes 98%, no 2%" in with_bird


@pytest.mark.parametrize(
    "task, expected",
    [
        ("fever", {"word-a:only", "word-a:did not", "text-a"}),
        ("mnli", {"word-b:no", "word-b:never", "text-b", "overlap"}),
        ("qqp", {"overlap"}),
    ],
)
def test_the_known_shortcuts_of_real_data(task, expected, real):
    splits = load_splits(Options(task=task, data_dir=real(task).parent), ["train"])
    pairs = sample(splits["train"], 12_000, 0)
    found, _ = search(pairs, pairs.take(range(9)), sorted(set(pairs.labels)))
    assert expected <= {*found, *(name for f in found.values() for name in f.figures["also"])}
    shuffled = replace(pairs, labels=random.Random(0).sample(pairs.labels, len(pairs)))
    assert found_words(shuffled) == []
