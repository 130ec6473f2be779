"""`compare` and the command `evaluate`: what they take, warn of, refuse and display."""

import csv
import html
import json
import os
import random
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from safetensors.torch import load_file, save_file

from bai_min import InputError, Pairs, compare, fit, open_run
from bai_min.commands.evaluate import main as evaluate_command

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
    assert found.verdict["text"].startswith("Use ")
    assert list(found.scores)[0] == "poor"
    assert found.scores[str(good.folder)]["file"]["accuracy"] == 1

    path = write(tmp_path / "test.csv", TEST)
    columns = {name: [row[name] for row in TEST] for name in TEST[0]}
    assert compare(good.folder, open_run("poor"), columns, group="shop") == found
    assert compare(good, "poor", path, group="shop") == found
    flags = [good.folder, "--against", "poor", "--file", path, "--group", "shop"]
    printed = json.loads(command(evaluate_command, *flags, "--json")[1])
    assert printed == {"scores": found.scores, "verdict": found.verdict}
    assert command(evaluate_command, *flags)[1].endswith(f"{found!r}\n")


def test_several_tables_and_a_runs_own_rows(good, poor):
    data = {"train": TRAIN, "validation": TEST, "test": reviews(30, 3)}
    assert list(compare(good, poor, data).scores["naive"]) == ["dev", "test"]
    assert list(compare(good, poor, data, split="test").scores["naive"]) == ["test"]
    own = compare(good, poor).scores[str(good.folder)]
    assert own == good.metrics["scores"]["naive"]


def test_rows_that_either_model_trained_on_are_not_scored(good, poor, command):
    trained_on = [row for row in TRAIN if row["text"] in good.splits["train"].text_a]
    for new, old in [(good, poor), (poor, good.folder), (good.folder / "model", poor)]:
        found = compare(new, old, {"a": TEST[:30], "b": trained_on + TEST[:30]})
        assert all(by_split["a"] == by_split["b"] for by_split in found.scores.values())
        with pytest.raises(InputError, match="Every row of your data was trained on"):
            compare(new, old, trained_on)

    fit(as_pairs(TEST), repair=good.folder, method="naive", out="repaired")
    for run in (good.folder, "repaired"):  # a repair has seen what its model had
        _, out, err = command(evaluate_command, run, "--file", good.options.train, "--json")
        assert "270 of the 300 rows" in err and json.loads(out)["file"]["rows"] == 30


def test_a_rival_that_held_out_other_rows_is_not_flattered_on_the_runs_own_dev(good):
    rival = fit(TRAIN, model="toy", steps=1, seed=1)
    unseen = set(good.splits["dev"].text_a) & set(rival.splits["dev"].text_a)
    assert compare(good, rival).scores["naive"]["dev"]["rows"] == len(unseen) < 30


def test_a_runs_training_rows_are_scored_when_asked_for(good, command):
    _, out, _ = command(
        evaluate_command, good.folder, "--split", "train", "--max-eval", 7, "--json"
    )
    assert json.loads(out)["train"]["rows"] == 7


@pytest.mark.parametrize("stored", [False, True])
def test_a_result_is_compared_with_its_naive_model(stored, tmp_path):
    how = dict(
        method="bai",
        max_train=300,
        max_eval=150,
        epochs=3,
        coarse_steps=20,
        stratify_steps=5,
        tries=1,
    )
    result = fit(**how, out=tmp_path if stored else None)
    ood = result.splits["ood"]
    for run in [result, open_run(tmp_path), tmp_path] if stored else [result]:
        for options in ({}, {"batch_size": 5, "device": "cpu"}):
            changes = compare(run, **options).verdict["changes"]
            assert list(changes.values()) == list(result.verdict["changes"].values())
    run = open_run(tmp_path) if stored else result
    for model, stage in [(run.naive, "reference"), (run, "final")]:
        expected = result.logits[stage]["ood"].softmax(1)
        assert model.probabilities(ood).numpy() == pytest.approx(expected.numpy(), abs=1e-5)
    assert compare(result, max_eval=9).scores["moved threshold"]["dev"]["rows"] == 9


def test_a_stored_run_of_a_table_asks_for_its_rows_and_finds_the_held_out_ones(tmp_path):
    result = fit(TRAIN, model="toy", shortcut="word:w1", epochs=1, out=tmp_path)
    with pytest.raises(InputError, match="a table as data="):
        compare(open_run(tmp_path))
    found = compare(open_run(tmp_path), data=TRAIN)
    assert found.scores[str(tmp_path)]["file"] == result.scores["adjust"]["dev"]
    assert found.verdict["removals"] == result.verdict["removals"] != []
    assert compare(result.naive, result, TEST).verdict["removals"] == []


def test_a_table_is_classified_by_its_rows(good):
    frame = pd.DataFrame(TEST[:9])
    labels = list(frame["label"])
    for run in (good, open_run(good.folder)):
        for rows in (frame, frame[["shop", "text"]], frame["text"], TEST[:9], list(frame["text"])):
            assert run.predict(rows) == labels
        assert run.probabilities(frame).shape == (9, 3)
    for wrong in ("one text", [None], []):
        with pytest.raises(InputError):
            good.predict(wrong)


def test_on_a_few_rows_there_are_scores_and_the_rows_that_changed(good, poor, command):
    said = poor.predict(TEST)
    repaired = next(row for row, old in zip(TEST, said, strict=True) if old != row["label"])
    broken = next(
        row for row, old in zip(TEST, said, strict=True) if old != row["label"] and row != repaired
    )
    old_answer = said[TEST.index(broken)]
    found = compare(good, poor, [repaired, broken | {"label": old_answer}])
    assert found.verdict["choice"] == "none" and found.scores["naive"]["file"]["accuracy"] == 0.5
    assert [row["text"] for row in found.changed["repaired"]] == [repaired["text"]]
    assert found.changed["broken"] == [
        {"split": "file", "text": broken["text"], "old": old_answer, "new": broken["label"]}
    ]
    for page in (repr(found), found.table(), found._repr_html_()):
        assert repaired["text"] in page and broken["text"] in page and "50.0" in page


@pytest.mark.parametrize("rows", [20, 150])
def test_a_lone_table_has_one_name_and_the_key_file(good, poor, rows):
    found = compare(good, poor, TEST[:rows], group="shop")
    assert list(found.verdict["changes"]["naive"]) == ["file", "file's worst group"]
    for page in (repr(found), found.table(), html.unescape(found._repr_html_())):
        assert "your data's worst group" in page and not re.search(r"(?<![\w+/])file\b", page)


@pytest.mark.parametrize(
    "arguments, keywords, message",
    [
        ([TEST], {"text_a": "absent"}, "text_a="),
        ([TEST], {"lable": "label"}, "Did you mean label="),
        ([TEST], {"max_eval": 0}, "max_eval cannot"),
        ([TEST], {"split": "dev"}, "no split 'dev'"),
        ([TEST], {"seed": 1}, "seed= would have no effect"),
        ([TEST], {"data_dir": "x"}, "data_dir= would have no effect"),
        ([TEST], {"sheet": "x"}, "sheet="),
        ([TEST], {"device": "abacus"}, "abacus is not available"),
        ([TEST], {"model_labels": ["a", "b", "c"]}, "Leave out model_labels="),
        ([], {"label": "shop"}, "data="),
        ([7], {}, "DataFrame"),
    ],
)
def test_a_mistake_in_a_call_names_the_keyword(poor, arguments, keywords, message):
    with pytest.raises(InputError, match=message) as error:
        compare(poor, poor, *arguments, **keywords)
    assert "--" not in str(error.value)


def test_a_table_in_place_of_a_model_is_refused(poor):
    with pytest.raises(InputError, match="A model cannot be a list.* data="):
        compare(poor, TEST)
    with pytest.raises(InputError, match="no naive one"):
        compare(poor)


@pytest.mark.parametrize(
    "flags",
    [
        "--task toy --label x",
        "--file test.csv --data-dir x",
        "--file test.csv --seed 1",
        "--file test.csv --split dev",
        "--file test.csv --max-eval 5 --save-predictions out.csv",
        "--file test.csv --group absent",
        "--predictions test.csv --file test.csv --max-length 9",
        "--predictions test.csv --file test.csv --seed 1",
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(command, flags):
    write("test.csv", [row | {"prediction": "bad"} for row in TEST])
    if "--predictions" not in flags:
        data = {} if "toy" in flags else {"train": TRAIN, "model": "toy"}
        flags = f"{fit(**data, method='naive', steps=1, out='run').folder} {flags}"
    status, out, err = command(evaluate_command, *flags.split())
    named = re.findall("--[a-z-]+", flags)
    assert (status, out) == (2, "") and any(name in err for name in named[1:])


def test_a_mistyped_run_folder_is_called_that(good, command):
    status, _, err = command(evaluate_command, good.folder.with_name("rnu"))
    assert status == 2 and "There is no folder" in err and "Hub" not in err
    with pytest.raises(InputError, match="There is no folder"):
        compare(good.folder.with_name("rnu"))


def test_a_notebook_shows_advice_tables_and_a_picture_and_text_stays_text(good, poor):
    found = compare(good, poor, TEST)
    for shown, judged in [(good, good.metrics["verdict"]), (found, found.verdict)]:
        page = shown._repr_html_()
        text = html.unescape(re.sub("<[^>]*>", "", page))
        assert "<b>" not in page and "$x$" not in page and f"{CLASSES[2]}" in text
        assert text.startswith(judged["advice"]) and "against" in text
        assert "<table" in page and "data:image/png;base64,iVBOR" in page
        assert " ".join(repr(shown).split()).startswith(judged["advice"])


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("stored/**/finished")))
def test_runs_that_earlier_releases_stored_display_whole(folder):
    run = open_run(folder)
    words = " ".join([run.verdict.get("text", ""), *run.verdict.get("warnings", [])]).split()
    words += [f"{100 * accuracy:.1f}" for accuracy in run.metrics["accuracy"].values()]
    page = re.sub("</?span>", "", run._repr_html_())
    for shown in (repr(run), run.table(), html.unescape(re.sub("<[^>]*>", " ", page))):
        assert set(words) <= set(shown.split())
        assert (str(folder / "naive") in repr(run).replace("\n", "")) <= (folder / "naive").is_dir()


# Mistakes in the set-up


def test_classes_that_the_user_names_in_the_wrong_order_are_refused_with_the_right_one(
    good, command
):
    flags = [good.folder, "--file", write("test.csv", TEST), "--model-labels"]
    first, second, third = good.classes
    for wrong in ([second, third, first], [first, third, second]):
        status, _, err = command(evaluate_command, *flags, *wrong)
        assert status == 2 and f"100.0 with --model-labels {shlex.join(good.classes)}" in err
    assert command(evaluate_command, *flags, *good.classes)[0] == 0


def test_rows_that_mislead_a_model_that_names_its_classes_are_scored(good, command):
    shutil.copytree(good.folder / "model", "public")
    rows = [row | {"label": CLASSES[i % 3 - 1]} for i, row in enumerate(TEST)]
    _, out, err = command(evaluate_command, "public", "--file", write("hard.csv", rows), "--json")
    assert json.loads(out)["file"]["accuracy"] == 0 and "wrong order" in err


def test_one_label_can_stand_for_all_other_classes(good, command):
    two_way = [row | {"label": "bad" if row["label"] == "bad" else "fine"} for row in TEST]
    flags = [good.folder, "--file", write("two.csv", two_way), "--json"]
    _, out, err = command(evaluate_command, *flags)
    assert json.loads(out)["file"]["accuracy"] == 2 / 3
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


def test_saved_rows_have_every_row_and_column_and_both_models_answers(good, command):
    old = fit(TRAIN, model="toy", steps=1, out="old")
    rows = [{"ticket": f"00{i}"} | row for i, row in enumerate(TRAIN[:2] + TEST[:4])]
    rows[2]["text"], rows[3]["label"] = "", ""
    flags = ["--against", "old", "--file", write("test.csv", rows), "--save-rows", "out.csv"]
    status, out, _ = command(evaluate_command, good.folder, *flags)
    saved = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert status == 0 and saved[list(rows[0])].to_dict("records") == rows and "No advice" in out
    assert set(saved.iloc[2, 4:]) == {""}
    saved = saved.drop(index=2)
    for prefix, model in [("", good), ("old_", old)]:
        assert list(saved[f"{prefix}prediction"]) == model.predict(saved["text"])
        expected = model.probabilities(saved["text"])[:, model.classes.index("bad")].tolist()
        assert list(map(float, saved[f"{prefix}p_bad"])) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("flag", ["--save-rows", "--save-predictions"])
def test_answers_that_were_corrected_by_hand_are_not_replaced(good, command, flag):
    flags = [good.folder, "--file", write("test.csv", TEST), flag, "out.csv"]
    assert command(evaluate_command, *flags)[0] == command(evaluate_command, *flags)[0] == 0
    corrected = Path("out.csv").read_bytes().replace(b"bad", b"fine", 2)
    Path("out.csv").write_bytes(corrected)
    assert command(evaluate_command, *flags)[0] == 2 and Path("out.csv").read_bytes() == corrected


def test_a_file_without_any_text_is_refused(good, command):
    flags = ["--file", write("empty.csv", [{"id": 1, "text": ""}]), "--save-rows", "out.csv"]
    assert command(evaluate_command, good.folder, *flags)[0] == 2


def test_no_output_replaces_an_input_or_another_output(good, command, tmp_path):
    test = [good.folder, "--file", write("test.csv", TEST)]
    command(evaluate_command, *test, "--save-rows", "rows.csv", "--save-predictions", "said.csv")
    os.link("rows.csv", "link.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for flags in [
        [good.folder, "--file", "rows.csv", "--save-rows", tmp_path / "rows.csv"],
        [good.folder, "--file", "rows.csv", "--save-rows", "link.csv"],
        ["--predictions", "said.csv", "--file", "test.csv", "--save-predictions", "./test.csv"],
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
