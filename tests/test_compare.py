"""`compare` and the command `evaluate`: what they take, warn of, refuse and display."""

import csv
import html
import json
import os
import random
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from bai_min import InputError, Pairs, compare, fit, open_run
from bai_min.commands.evaluate import main as evaluate_command
from bai_min.run._setup import _check_setup

CLASSES = ["bad", "fine", "<b>good</b> | $x$"]


def reviews(size, seed):
    """Rows whose first words name the class."""
    rng = random.Random(seed)
    return [
        {
            "text": f"cue{i % 3} hint{i % 3} sign{i % 3} "
            + " ".join(f"w{rng.randrange(50)}" for _ in range(4)),
            "label": CLASSES[i % 3],
            "shop": "ab"[i % 2],
        }
        for i in range(size)
    ]


def write(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def as_pairs(rows):
    return Pairs([row["text"] for row in rows], None, [row["label"] for row in rows])


TRAIN, TEST = reviews(300, 0), reviews(150, 1)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    """A stored run that is always right."""
    folder = tmp_path_factory.mktemp("good")
    train = write(folder / "train.csv", TRAIN)
    return fit(train=train, model="toy", method="naive", epochs=6, out=folder / "run")


@pytest.fixture(scope="module")
def poor():
    """A run in memory that has learnt nothing, from other rows."""
    return fit(as_pairs(reviews(60, 2)), model="toy", method="naive", steps=1, lr=1e-9)


def test_a_table_a_file_and_the_command_give_one_result(good, command, tmp_path):
    poor = fit(as_pairs(TRAIN), model="toy", method="naive", steps=1, lr=1e-9, out="poor")
    found = compare(good, poor, TEST, group="shop")
    assert found.verdict["text"].startswith("Use ") and list(found.scores)[0] == "poor"
    assert found.scores[str(good.folder)]["file"]["accuracy"] == 1

    path = write(tmp_path / "test.csv", TEST)
    columns = {name: [row[name] for row in TEST] for name in TEST[0]}
    assert compare(good.folder, open_run("poor"), columns, group="shop") == found
    assert compare(good, "poor", path, group="shop") == found
    flags = [good.folder, "--against", "poor", "--file", path, "--group", "shop"]
    assert json.loads(command(evaluate_command, *flags, "--json")[1]) == vars(found)
    assert command(evaluate_command, *flags)[1] == found.table() + "\n"


def test_several_tables_and_a_runs_own_rows(good, poor):
    data = {"train": TRAIN, "validation": TEST, "test": reviews(30, 3)}
    assert list(compare(good, poor, data).scores["naive"]) == ["dev", "test"]
    assert list(compare(good, poor, data, split="test").scores["naive"]) == ["test"]
    own = compare(good, poor).scores[str(good.folder)]
    assert own == good.metrics["scores"]["naive"]


def test_rows_that_either_model_trained_on_are_no_gain(good, poor, command):
    for new, old in [(good, poor), (poor, good.folder), (good.folder / "model", poor)]:
        judged = compare(new, old, TRAIN[:150] + TEST[:30]).verdict
        assert judged["text"].startswith("No advice") and "were trained on" in str(judged)
    assert "trained on" in compare(good, poor, reviews(60, 2) + TEST).verdict["warnings"][0]

    fit(as_pairs(TEST), repair=good.folder, method="naive", out="repaired")
    for run in (good.folder, "repaired"):  # a repair has seen what its model had
        _, _, err = command(evaluate_command, run, "--file", good.options.train)
        assert "trained on 270 of the 300 rows" in err and "other 30 it scores 100.0" in err


@pytest.mark.parametrize(
    "arguments, keywords, message",
    [
        ([TEST], {"text_a": "absent"}, "text_a="),
        ([TEST], {"lable": "label"}, "Did you mean label="),
        ([TEST], {"max_eval": 0}, "max_eval="),
        ([TEST], {"split": "dev"}, "no split 'dev'"),
        ([], {}, "data="),
        ([7], {}, "DataFrame"),
    ],
)
def test_a_mistake_in_a_call_names_the_keyword(poor, arguments, keywords, message):
    with pytest.raises(InputError, match=message) as error:
        compare(poor, poor, *arguments, **keywords)
    assert "--" not in str(error.value)


def test_a_table_in_place_of_a_model_is_refused(poor):
    with pytest.raises(InputError, match="A model cannot be a list"):
        compare(TEST, poor, TEST)


def test_a_notebook_shows_advice_tables_and_a_picture_and_text_stays_text(good, poor):
    found = compare(good, poor, TEST)
    for shown, judged in [(good, good.metrics["verdict"]), (found, found.verdict)]:
        page = shown._repr_html_()
        text = html.unescape(re.sub("<[^>]*>", "", page))
        assert "<b>" not in page and "$x$" not in page and f"{CLASSES[2]} 100.0" in text
        assert text.startswith(judged["text"][:3]) and "against" in text
        assert page.count("<table") == 2 and "data:image/png;base64,iVBOR" in page
        assert len(repr(shown)) < 400 and "100.0" in repr(shown)


def test_verdicts_that_earlier_releases_stored_still_display(good):
    run = open_run(good.folder)
    run.metrics["verdict"] = {"text": "Against <naive>. Keep it.", "warnings": ["w"], "changes": {}}
    assert "Against &lt;naive&gt;. Keep it." in run._repr_html_()
    assert "Keep it." in run.table() and "Keep it." in repr(run)
    del run.metrics["verdict"]
    assert "<table" in run._repr_html_() and "100.0 on dev" in repr(run)


# Mistakes in the set-up


def test_classes_in_the_wrong_order_get_a_warning_with_the_right_order(good, command):
    flags = [good.folder, "--file", write("test.csv", TEST)]
    first, second, third = good.classes
    for wrong in ([second, third, first], [first, third, second]):
        err = command(evaluate_command, *flags, "--model-labels", *wrong)[2]
        assert "but 100.0" in err and f'--model-labels {first} {second} "{third}"' in err
    assert "warning" not in command(evaluate_command, *flags)[2]


class Entailment:
    """Answers "yes" if the first text has every word of the second, and else "no" or "maybe"."""

    name, classes, _named_by_user = "nli", ["yes", "maybe", "no"], False

    def logits(self, pairs):
        def answer(first, second):
            if set(second.split()) <= set(first.split()):
                return 0
            return 2 if "not" in f"{first} {second}" else 1

        return torch.eye(3)[[answer(first, second) for first, second, _ in pairs.rows()]]


@pytest.mark.parametrize(
    "first, second, labels, words",
    [
        (["a b"] * 3, ["a", "c", "not a"], ["yes", "maybe", "no"], None),
        (["a", "c", "not a"], ["a b"] * 3, ["yes", "maybe", "no"], "the two texts exchanged"),
        (["a", "not a"], ["a b"] * 2, ["yes", "no"], "the two texts exchanged"),
        (["a b"] * 2, ["a", "not a"], ["yes", "maybe"], "--labels yes non-yes"),
        (["a b"] * 3, ["c"] * 3, ["yes", "maybe", "no"], None),  # a poor model is no mistake
    ],
)
def test_texts_in_the_wrong_order_and_a_label_for_two_classes(first, second, labels, words, capsys):
    _check_setup(Entailment(), Pairs(first * 3, second * 3, labels * 3), may_merge=True)
    err = capsys.readouterr().err
    assert err.count("warning") == bool(words) and (words or "") in err


def test_one_label_can_stand_for_all_other_classes(good, command):
    two_way = [row | {"label": "bad" if row["label"] == "bad" else "fine"} for row in TEST]
    flags = [good.folder, "--file", write("two.csv", two_way), "--json"]
    _, out, err = command(evaluate_command, *flags)
    assert json.loads(out)["file"]["accuracy"] == 2 / 3 and "--labels bad non-bad" in err
    _, out, err = command(evaluate_command, *flags, "--labels", "bad", "non-bad")
    assert json.loads(out)["file"]["accuracy"] == 1 and "warning" not in err


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_model_with_one_weight_that_is_no_number_is_refused(good, command, value):
    shutil.copytree(good.folder / "model", "damaged")
    weights = load_file("damaged/model.safetensors")
    weights["head"][0, 0] = value
    save_file(weights, "damaged/model.safetensors")
    status, out, err = command(evaluate_command, "damaged", "--file", write("test.csv", TEST))
    assert (status, out) == (2, "") and "NaN or infinity" in err


# Nothing is overwritten


def test_saved_rows_have_their_groups_and_replace_only_their_like(good, command, tmp_path):
    flags = [good.folder, "--file", write("test.csv", TEST), "--save-rows", "out.csv"]
    assert command(evaluate_command, *flags)[0] == 0
    assert command(evaluate_command, *flags, "--group", "shop")[0] == 0
    with open("out.csv", encoding="utf-8") as file:
        saved = list(csv.DictReader(file))
    assert [row["shop"] for row in saved] == [row["shop"] for row in TEST]

    before = write(tmp_path / "out.csv", [row | {"p_notes": "mine"} for row in saved]).read_bytes()
    status, _, err = command(evaluate_command, *flags, "--group", "shop")
    assert status == 2 and "'p_notes'" in err and (tmp_path / "out.csv").read_bytes() == before


def test_no_output_replaces_an_input_or_another_output(good, command, tmp_path):
    test = [good.folder, "--file", write("test.csv", TEST)]
    command(evaluate_command, *test, "--save-rows", "rows.csv", "--save-predictions", "said.csv")
    os.link("rows.csv", "link.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for flags in [
        [good.folder, "--file", "rows.csv", "--save-rows", tmp_path / "rows.csv", "--max-eval", 5],
        [good.folder, "--file", "rows.csv", "--save-rows", "link.csv"],
        ["--predictions", "said.csv", "--file", "test.csv", "--save-predictions", "./said.csv"],
        [*test, "--save-rows", "new.csv", "--save-predictions", "./new.csv"],
        [*test, "--save-predictions", "rows.csv"],
        [*test, "--save-rows", "said.csv"],
        [*test, "--save-rows", good.options.train],
        [*test, "--save-rows", good.folder / "rows.csv"],
        [*test, "--save-rows", tmp_path],
        [*test, "--save-rows", "new.xlsx"],
        [*test, "--save-predictions", "new.json"],
    ]:
        assert command(evaluate_command, *flags)[0] == 2, flags
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("labelled", [0, 4])
def test_rows_without_a_label_get_a_saved_prediction_too(good, command, labelled):
    rows = [row | {"label": row["label"] if i < labelled else ""} for i, row in enumerate(TEST[:9])]
    flags = [
        "--file",
        write("new.csv", rows),
        "--save-rows",
        "a.csv",
        "--save-predictions",
        "b.csv",
    ]
    assert command(evaluate_command, good.folder, *flags)[0] == 0
    with open("b.csv", encoding="utf-8", newline="") as file:
        saved = [row["gold_label"] for row in csv.DictReader(file)]
    assert saved == [row["label"] for row in TEST[:9]]


def test_a_predicted_class_that_no_row_has_is_wrong_once_it_is_listed(command):
    gold = [{"text": f"row {i}", "label": label} for i, label in enumerate(["a", "b", "a", "b"])]
    predictions = [{"prediction": label} for label in ["a", "b", "a", "c"]]
    flags = ["--file", write("gold.csv", gold), "--predictions", write("said.csv", predictions)]
    status, _, err = command(evaluate_command, *flags)
    assert status == 2 and "--labels" in err
    status, out, _ = command(evaluate_command, *flags, "--labels", "a", "b", "c", "--json")
    assert status == 0 and json.loads(out)["file"]["accuracy"] == 0.75
