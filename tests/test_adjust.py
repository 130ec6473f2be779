"""Named shortcuts, their removal by Eq. 2, and the repair of a trained model."""

import json
import random
import shutil

import pytest
import torch
from pytest import approx
from stopping import Stop, stopping
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from bai_min import InputError, Options, Pairs, fit, open_run
from bai_min.commands.evaluate import main as evaluate_command
from bai_min.data import label_ids
from bai_min.methods import adjust
from bai_min.run import Run
from bai_min.shortcuts import named, toy


def reviews(rows, seed, exceptions=0):
    """The adjective is right 80% of the time. "bird" is in a fifth of the good ones."""
    rng, texts, labels = random.Random(seed), [], []
    for i in range(rows):
        good = i % 2 == 0
        words = [rng.choice("film book play show song".split()) for _ in range(4)]
        words.append("fine" if good ^ (rng.random() < 0.2) else "dull")
        words += ["bird"] * (rng.random() < 0.2 if good else i < 2 * exceptions)
        texts.append(" ".join(words))
        labels.append("good" if good else "bad")
    return Pairs(texts, None, labels)


def test_the_propensity_of_two_shortcuts_is_the_true_one():
    torch.manual_seed(0)
    labels = torch.randint(2, (20_000,))
    group, word = (labels ^ (torch.rand(20_000) > rate) for rate in (0.9, 0.75))
    texts = [f"{'ab'[w]} {i}" for i, w in enumerate(word.tolist())]
    pairs = Pairs(texts, texts, [""] * 20_000, {"group": list(map(str, group.tolist()))})
    odds = 9.0 ** (2 * group - 1) * 3.0 ** (2 * word - 1)
    for names in (["group", "text-a"], ["group", "text-a", "text-b"]):  # a repeat counts once
        found = named.propensity(names, pairs, labels, 2).exp()[:, 1]
        assert_close(found, odds / (1 + odds), atol=0.03, rtol=0)


def test_a_text_that_only_identifies_its_row_is_not_found():
    torch.manual_seed(0)
    labels = torch.randint(2, (500,)).repeat(4)
    pairs = Pairs([f"w{i % 500} x" for i in range(2000)], ["b"] * 2000, [""] * 2000)
    assert not named.is_found(named.propensity(["text-a"], pairs, labels, 2), labels)


def test_setting_a_word_leaves_other_words_alone():
    pairs = Pairs(["It DID  not sing, did nothing", "undid not"], None, ["x", "y"])
    assert named.strata("word:did not", pairs).tolist() == [1, 0]
    assert named.set_word("word:did not", pairs, [False] * 2).text_a == [
        "It sing, did nothing",
        "undid not",
    ]
    swapped = named.set_word("word:did not", pairs, [False, True])
    assert named.strata("word:did not", swapped).tolist() == [0, 1]


@pytest.mark.parametrize(
    "word, text, left",
    [
        ("不是", "这不是好的", "这好的"),
        ("नहीं", "यह नहीं है", "यह है"),
        ("café", "CAFE\u0301 cafe", "cafe"),
    ],
)
def test_a_word_is_set_in_any_script(word, text, left):
    name, pairs = f"word:{word}", Pairs([text] * 20, None, ["x"] * 20)
    assert set(named.set_word(name, pairs, [False] * 20).text_a) == {left}
    put_back = named.set_word(name, pairs, [True] * 20)
    assert named.strata(name, put_back).all() and len(set(put_back.text_a)) > 1
    assert {len(again) for again in put_back.text_a} == {len(left) + len(word) + (" " in text)}


def test_a_word_is_put_back_as_the_rows_spell_it():
    pairs = Pairs(["Don't go", "I DON'T", "stay"] * 9, None, ["x"] * 27)
    texts = named.set_word("word:don't", pairs, [True] * 27).text_a
    assert {word for text in texts for word in text.split()} == {
        "Don't",
        "DON'T",
        "go",
        "I",
        "stay",
    }


def test_visits_are_as_wanted_until_a_row_would_be_seen_too_often():
    wanted, labels = torch.tensor([[1.0, 9.0]] * 10), torch.tensor([0] * 9 + [1])
    for total, visits in {3.6: [0.2, 1.8], 7.5: [0.5, 3], 30: [3, 3], 50: [5, 5]}.items():
        assert adjust.capped(wanted, labels, total, 3)[0].tolist() == approx(visits, rel=1e-3)


def test_two_named_shortcuts_are_removed_and_strength_trades_dev_for_it():
    shortcuts = ("overlap", "word-b:so", "word-b:maybe")
    options = dict(
        method="adjust", shortcut=shortcuts, toy_rates=(0.95, 0.9), epochs=2, max_eval=1000
    )
    full, weak = (fit(**options, strength=s).metrics for s in (1, 0.2))
    assert list(full["scores"]) == ["naive", "moved threshold", "adjust"]
    assert full["scores"]["naive"]["ood"]["accuracy"] < 0.7 < 0.82 < full["accuracy"]["ood"]
    assert weak["accuracy"]["dev"] > full["accuracy"]["dev"] + 0.03
    assert weak["accuracy"]["ood"] < full["accuracy"]["ood"] - 0.03


@pytest.mark.parametrize("exceptions", [0, 3])
def test_a_word_that_decides_the_label_no_longer_flips_answers(exceptions):
    data = {"train": reviews(3000, 0, exceptions), "dev": reviews(400, 1)}
    plain = named.set_word("word:bird", data["dev"], [False] * 400)
    flips = []
    for options in (dict(method="naive"), dict(method="adjust", shortcut="word:bird")):
        result = fit(data, model="toy", epochs=3, **options)
        before, after = (result.predict([t + end for t in plain.text_a]) for end in ("", " bird"))
        flips.append(sum(a != b for a, b in zip(before, after, strict=True)) / 400)
    assert flips[0] > 0.4 and flips[1] < 0.02
    assert sum(a == b for a, b in zip(before, plain.labels, strict=True)) > 0.75 * 400


def test_a_class_that_training_lacks_is_not_predicted(splits):
    result = fit(
        splits, model="toy", method="adjust", shortcut="overlap", labels=[*toy.CLASSES, "x"]
    )
    assert (result.logits["final"]["ood"].argmax(1) < 2).all()


def test_auto_takes_what_is_found_and_never_a_word():
    splits = toy.make_toy(rates=(0.95, 0.9))
    splits["train"].text_a = [" ".join(text.split()[3:]) for text in splits["train"].text_a]
    assert adjust.shortcuts_of(Run(Options(), splits)) == ["overlap", "text-b"]


@pytest.mark.parametrize(
    "options, words",
    [
        ({}, 'shortcut="word:bird"'),
        ({"shortcut": "overlap"}, "for single texts"),
        ({"shortcut": "word:zebra"}, "No row"),
        ({"shortcut": "group"}, "group="),
        ({"shortcut": "length", "method": "bai"}, 'method="adjust"'),
    ],
)
def test_a_shortcut_that_cannot_be_removed_is_refused_before_training(options, words, tmp_path):
    with pytest.raises(InputError, match=words):
        fit(reviews(50, 0), **dict(model="toy", method="adjust", out=tmp_path / "run") | options)
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def given(tiny_bert, tmp_path_factory, splits):
    """A classifier with a bias, its own names and order of classes, and its logits on dev."""
    torch.manual_seed(0)
    names, path = {0: "NOT_ENTAILMENT", 1: "Entailment"}, tmp_path_factory.mktemp("given")
    model = AutoModelForSequenceClassification.from_pretrained(tiny_bert, id2label=names).eval()
    torch.nn.init.normal_(model.classifier.bias)
    tokenizer, dev = AutoTokenizer.from_pretrained(tiny_bert), splits["dev"]
    for part in (model, tokenizer):
        part.save_pretrained(path)
    inputs = tokenizer(dev.text_a, dev.text_b, padding=True, return_tensors="pt")
    return path, inputs, model(**inputs).logits.detach()


@pytest.mark.parametrize(
    "method",
    [dict(method="adjust", shortcut="overlap"), dict(method="poe", bias="known")]
    + [dict(method=name) for name in ("bai", "jtt", "self-debias")],
    ids=lambda options: options["method"],
)
def test_a_repair_that_learns_nothing_keeps_the_models_logits(given, splits, method):
    result = fit(splits, repair=given[0], lr=1e-12, steps=2, **method)
    assert_close(result.logits["reference"]["dev"], given[2])
    assert_close(result.logits["final"]["dev"], given[2])
    assert list(result.metrics["scores"])[:2] == ["naive", "moved threshold"]
    right = given[2].argmax(1) == label_ids(splits["dev"], toy.CLASSES[::-1])
    assert result.metrics["scores"]["naive"]["dev"]["accuracy"] == approx(right.float().mean())


def test_a_repair_of_ones_own_file_resumes_and_is_an_ordinary_checkpoint(
    given, splits, tmp_path, command, no_plots
):
    for name in ("train", "dev"):
        rows = ["premise,hypothesis,label", *map(",".join, splits[name].rows())]
        (tmp_path / f"{name}.csv").write_text("\n".join(rows), encoding="utf-8")
    options = dict(train="train.csv", dev="dev.csv", repair=given[0], steps=4, checkpoint_every=0)
    options |= dict(method="adjust", shortcut="overlap")
    whole = fit(**options)
    with stopping("adjust", step=2), pytest.raises(Stop):
        fit(**options, out="run")
    assert not list(tmp_path.glob("run/cache/*logits*"))  # no pass over the training rows
    assert_close(fit(**options, out="run").logits, whole.logits, atol=0, rtol=0)
    for name, expected in {"model": whole.logits["final"]["dev"], "naive": given[2]}.items():
        model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "run" / name)
        assert model.config.id2label == {0: "NOT_ENTAILMENT", 1: "Entailment"}
        assert_close(model(**given[1]).logits, expected)
    assert not torch.allclose(whole.logits["final"]["dev"], given[2], atol=1e-2)
    scores = json.loads(command(evaluate_command, "run", "--json")[1])
    assert scores["dev"]["accuracy"] == open_run("run").metrics["accuracy"]["dev"]


def test_what_cannot_be_repaired(given, tiny_bert, splits):
    for options, words in [
        (dict(repair=tiny_bert), "has no classifier"),
        (dict(repair=given[0], model="toy"), "repair= or model=, not both"),
        (dict(repair=given[0], method="bai-plus"), "cannot repair"),
        (dict(repair=given[0], method="poe"), 'bias="known"'),
        (dict(repair=given[0], task="qqp"), "model_labels="),
    ]:
        with pytest.raises(InputError, match=words):
            fit(None if "task" in options else splits, **options)


def test_a_repair_of_a_run_knows_its_weights_and_outlives_it(tmp_path, monkeypatch, no_plots):
    monkeypatch.chdir(tmp_path)
    rows, quick = reviews(200, 0), dict(model="toy", method="naive", epochs=1)
    fit(rows, **quick, seed=1, out="first")
    how = dict(repair="first", method="adjust", shortcut="word:bird", epochs=1, out="second")
    result = fit(rows, **how)
    assert "trained on" in result.table()  # the first one, on most of this dev
    assert (tmp_path / "second/losses.csv").read_text("utf-8").count("adjust") == 6
    shutil.rmtree("first")
    assert open_run("second").predict(rows.text_a) == result.predict(rows.text_a)
    fit(rows, **quick, seed=2, out="first")
    with pytest.raises(InputError, match="repair has changed"):
        fit(rows, **how)


def test_a_repair_is_compared_with_a_model_that_does_not_name_its_classes(
    tiny_bert, command, no_plots
):
    AutoModelForSequenceClassification.from_pretrained(tiny_bert).save_pretrained("given")
    AutoTokenizer.from_pretrained(tiny_bert).save_pretrained("given")
    how = dict(method="naive", model_labels=toy.CLASSES[::-1], max_train=50, max_eval=50)
    fit(repair="given", **how, out="run")
    flags = ["--against", "given", "--model-labels", *toy.CLASSES[::-1], "--json"]
    found = json.loads(command(evaluate_command, "run", *flags)[1])
    assert found["verdict"]["changes"]["given"]["dev"]["value"] == 0
