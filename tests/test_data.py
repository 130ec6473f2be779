"""Samples, planted words, tokens and batches."""

import pytest
import torch
from pytest import approx
from transformers import AutoTokenizer

from bai_min import Pairs, data
from bai_min.run import splits
from bai_min.shortcuts import toy
from bai_min.shortcuts.overlap import overlaps


def test_the_toy_is_what_it_says():
    made = toy.make_toy()
    for name, rate in {"train": 0.95, "dev": 0.95, "ood": 0.5}.items():
        pairs = made[name]
        entailed = torch.tensor([label == "entailment" for label in pairs.labels])
        factive = [
            text.split()[2] in ("proved", "knew", "showed", "revealed") for text in pairs.text_a
        ]
        copied = overlaps(pairs) == 1
        assert (torch.tensor(factive) == entailed).float().mean() == approx(toy.CEILING, abs=0.02)
        assert (copied == entailed).float().mean() == approx(rate, abs=0.025)
        assert torch.equal(toy.true_environments(pairs), (copied != entailed).long())
    assert len({row[:2] for pairs in made.values() for row in pairs.rows()}) == 12_000


def test_two_planted_words_are_right_at_their_rates_and_independent(labelled):
    classes = ("x", "y", "z")
    planted = toy.plant(labelled(*classes * 2000), classes, (0.9, 0.6), seed=0)
    right = torch.tensor(
        [
            [toy.planted_word(j, classes.index(label), 3) in text.split() for j in (0, 1)]
            for _, text, label in planted.rows()
        ]
    ).float()
    assert right.mean(0).tolist() == approx([0.9, 0.6], abs=0.02)
    assert right.prod(1).mean() == approx(0.54, abs=0.02)


def test_a_sample_is_seeded_and_not_the_first_rows(labelled):
    pairs = labelled(*map(str, range(1000)))
    one, again, other = (splits.sample(pairs, 100, seed).labels for seed in (0, 0, 1))
    assert one == again != other
    assert len(set(one)) == 100 and max(map(int, one)) > 900


@pytest.mark.parametrize("seed", range(20))
def test_holding_out_loses_no_row_and_no_class(labelled, seed):
    train, dev = splits.hold_out(labelled(*"a" * 18, "b", "c"), seed)
    assert set(train.labels) == set("abc") and dev.labels == ["a", "a"] and len(train) == 18


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_is_what_the_tokenizer_would_pad(tiny_bert, side):
    tokenizer = AutoTokenizer.from_pretrained(tiny_bert, padding_side=side)
    a, b = ["the " * n for n in (1, 30, 11, 4)], ["doctor", "judge", "the nurse", "kid"]
    tokens = data.Tokens(Pairs(a, b, ["x"] * 4), tokenizer, max_length=16)
    theirs = tokenizer(a, b, padding=True, truncation=True, max_length=16)
    assert {key: value.tolist() for key, value in tokens[torch.arange(4)].items()} == dict(theirs)
    assert tokens[torch.tensor([0, 3])]["input_ids"].shape == (2, 8)


def test_batches_cover_every_row_with_little_padding_and_mixed_labels():
    lengths = torch.randint(5, 100, (6401,), generator=torch.Generator().manual_seed(0))
    rows = torch.arange(6401)  # as if sorted by label: the first half is one class
    batches = list(data.shuffled_batches(rows, lengths, 32, seed=0))
    assert torch.equal(torch.cat(batches).sort().values, rows)
    assert sum(len(b) * lengths[b].max() for b in batches) < 1.05 * lengths.sum()
    assert all(0 < (b < 3200).sum() < 32 for b in batches if len(b) == 32)
    longest = torch.stack([lengths[b].max() for b in batches])
    assert 0.3 < (longest.diff() > 0).float().mean() < 0.7
    assert not torch.equal(batches[0], next(data.shuffled_batches(rows, lengths, 32, seed=1)))


@pytest.mark.parametrize("seed", range(5))
def test_a_row_is_drawn_as_often_as_its_weight_says_to_within_one(seed):
    weights = torch.rand(50, generator=torch.Generator().manual_seed(seed)) ** 4
    weights[7] = 0
    counts = data.draw(weights, 333, seed).bincount(minlength=50)
    assert ((counts - 333 * weights / weights.sum()).abs() < 1).all() and counts[7] == 0
