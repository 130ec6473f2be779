"""Predictions meet the right rows, and exported text cannot run in a spreadsheet."""

import csv
import random

import pytest

from bai_min import InputError
from bai_min.data import Pairs
from bai_min.reader import read_pairs
from bai_min.reader.options import FileOptions
from bai_min.reader.predictions import read_predictions, write_csv, write_predictions
from bai_min.reader.tasks import TASKS


def rows_with(*ids):
    texts = [f"text {i}" for i in range(len(ids))]
    return Pairs(texts, None, ["yes"] * len(ids), {"id": list(ids)} if any(ids) else {})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "predictions.csv"


def test_written_in_the_official_hans_format(path):
    write_predictions(path, rows_with("ex0", "ex1"), ["entailment", "non-entailment"])
    assert path.read_bytes() == b"pairID,gold_label\nex0,entailment\nex1,non-entailment\n"


@pytest.mark.parametrize(
    ("content", "ids", "names"),
    [
        ("pairID,gold_label\nc,3\nextra,9\na,1\nb,2\n", ("a", "b", "c"), "123"),
        ("pairID,gold_label\na,1\nb,2\na,3\n", ("a", "a", "b"), "132"),
        ("label,id,prediction\nx,b,2\nx,a,1\n", ("a", "b"), "12"),
        ('{"id": 8.0, "label": 2}\n{"id": 7, "label": 1}\n', ("7", "8"), "12"),
        ("prediction\n1\n2\n", ("a", "b"), "12"),
        ("pairID,gold_label\nex0,1\nex1,2\n", ("", ""), "12"),
        ("index\tprediction\n1\t2\n0\t1\n", ("", ""), "12"),
    ],
)
def test_matching(path, content, ids, names):
    path.write_text(content, encoding="utf-8")
    assert read_predictions(path, rows_with(*ids)) == (rows_with(*ids), list(names))


@pytest.mark.parametrize(
    ("numbers", "gold", "task", "labels", "names"),
    [
        ("10", "non-entailment", "mnli", "", "non-entailment entailment"),
        ("10", "non-entailment", "", "", "non-entailment entailment"),
        ("12", "non-entailment", "mnli", "", "neutral contradiction"),
        ("20", "neutral", "mnli", "contradiction neutral entailment", "entailment contradiction"),
        ("21", "good", "", "bad good", "good bad"),
        ("10", "1", "", "", "1 0"),
        ("10", "SUPPORTS", "fever", "", "1 0"),
    ],
)
def test_numbers_are_named_as_labels_are(path, numbers, gold, task, labels, names):
    path.write_text("\n".join(["prediction", *numbers]), encoding="utf-8")
    pairs = Pairs(["a", "b"], None, [gold, gold.removeprefix("non-")], {"heuristic": ["h", "h"]})
    options = FileOptions(labels=tuple(labels.split()))
    assert read_predictions(path, pairs, TASKS.get(task), options)[1] == names.split()


@pytest.mark.parametrize(
    ("name", "rest", "ours"),
    [
        ("copy.csv", ["environment_of_5"], True),
        ("copy.csv", ["reference_prediction", "reference_confidence"], True),
        ("copy.csv", ["prediction", "p_yes"], True),
        ("rows.csv", [], True),
        ("mine.csv", [], False),
    ],
)
def test_only_our_own_rows_lose_their_apostrophes(tmp_path, name, rest, ours):
    texts = ["@shop thanks", "-5 stars", "'=x", "'tis", " +1 "]
    write_csv(tmp_path / name, ["text_a", "label", *rest], [[t, "yes", *rest] for t in texts])
    guarded = [text if text == "'tis" else f"'{text}" for text in texts]
    assert read_pairs(tmp_path / name).text_a == (texts if ours else guarded)


GOLD = Pairs(list("abcdef"), None, ["no", "yes"] * 3)
HALF_RIGHT = ["no", "yes", "no", "no", "yes", "no"]


def scored(path, **columns):
    write_csv(path, list(columns), zip(*columns.values(), strict=True))
    return read_predictions(path, GOLD)[1]


@pytest.mark.parametrize("name", ["predictions", "pred_label", "y_pred", "BERT's prediction"])
def test_the_prediction_is_read_and_named_and_not_the_true_label(path, capsys, name):
    columns = {"text": GOLD.text_a, "label": GOLD.labels, "pred": [0.5] * 6, name: HALF_RIGHT}
    if name.startswith("BERT"):
        columns["pred_score"] = columns.pop("pred")
    assert scored(path, **columns) == HALF_RIGHT
    assert f"the predictions are the column {name!r}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": GOLD.labels, "bert": HALF_RIGHT}, "'bert' may be the prediction"),
        ({"gold_label": GOLD.labels, "label": HALF_RIGHT}, "'label' may be"),
        ({"label": GOLD.labels, "output": [0, 1, 1, 0, 0, 1]}, "'output' may be"),
        ({"label": GOLD.labels, "pred_prob": [0.5] * 6}, "'pred_prob' may be"),
        ({"pred_a": GOLD.labels, "pred_b": HALF_RIGHT}, "any of 'pred_a', 'pred_b'"),
    ],
)
def test_the_prediction_is_not_guessed(path, columns, message):
    with pytest.raises(InputError, match=f"{message}.*Call the column"):
        scored(path, **columns)


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        ({"text": GOLD.text_a, "label": GOLD.labels}, "equals the true label on every row"),
        ({"label": HALF_RIGHT, "bert": GOLD.labels}, "'bert' could be the prediction too"),
        ({"label": HALF_RIGHT, "score": [0.5] * 6}, None),
        ({"pairID": list("uvwxyz"), "gold_label": GOLD.labels}, None),
        ({"label": GOLD.labels, "prediction": GOLD.labels}, None),
    ],
)
def test_a_column_called_label_may_hold_predictions(path, capsys, columns, warning):
    assert scored(path, **columns) == columns.get("label", GOLD.labels)
    said = capsys.readouterr().err
    assert warning in said if warning else "warning" not in said


def test_a_row_without_its_prediction_does_not_fall_back_on_its_label(path):
    path.write_text('{"label": "no", "prediction": "yes"}\n{"label": "yes"}\n', encoding="utf-8")
    with pytest.raises(InputError, match="line 2: found no prediction"):
        read_predictions(path, GOLD.take([0, 1]))


def test_rows_without_an_id_are_left_out_aloud(path, capsys):
    path.write_text("pairID,gold_label\nb,2\na,1\nz,9\n", encoding="utf-8")
    pairs, names = read_predictions(path, rows_with("a", "", "b"))
    assert (pairs.text_a, names) == (["text 0", "text 2"], ["1", "2"])
    assert "2 of 3 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "ids", "message"),
    [
        ("pairID,gold_label\na,1\n", ("a", "b"), "no prediction for 1 of the 2 rows.*'b'"),
        ("pairID,gold_label\na,1\na,2\n", ("a",), "different predictions for id 'a'"),
        ("pairID,gold_label\na,\n", ("a",), "line 2: found no prediction"),
        ("a,1\nb,2\n", ("a", "b"), "header pairID,gold_label"),
        ("prediction\n1\n", ("", ""), "1 predictions for 2 rows"),
    ],
)
def test_refusals(path, content, ids, message):
    path.write_text(content, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_predictions(path, rows_with(*ids))


def test_what_is_written_reads_back(path):
    rng = random.Random(0)
    odd = ["=1+1", "'=x", "'tis", "-1", "-", "a,b", 'a"b', "a;b", "@é", "a\nb"]
    for _ in range(100):
        choices = rng.choice([[""], odd, ["", "", *odd]])
        pairs = rows_with(*rng.choices(choices, k=rng.randint(1, 12)))
        names = rng.choices(odd, k=len(pairs))
        write_predictions(path, pairs, names)
        assert read_predictions(path, pairs) == (pairs, names)


def test_made_up_ids_follow_the_texts_through_sampling(path):
    pairs = rows_with("", "", "")
    write_predictions(path, pairs.take([2, 0]), ["third", "first"])
    assert read_predictions(path, pairs.take([0, 2]))[1] == ["first", "third"]
    with pytest.raises(InputError, match="no prediction for 1"):
        read_predictions(path, pairs.take([0, 1]))


def test_no_cell_is_a_formula(path):
    texts = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =A1", "\t1", "\r=1", "a;=1", "a\r=1", "a-b", "-1"]
    write_csv(path, ["=head", "n"], [(text, -0.5) for text in texts])
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=head", "n"]
    assert [row[0] for row in rows] == ["'" + text for text in texts[:7]] + texts[7:]
    assert {row[1] for row in rows} == {"-0.5"}
    assert b'"a;=1"' in path.read_bytes()


def test_an_interrupted_export_keeps_the_old_file(path):
    def rows():
        yield ["new"]
        raise KeyboardInterrupt

    write_csv(path, ["old"], [])
    with pytest.raises(KeyboardInterrupt):
        write_csv(path, ["text"], rows())
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old\n"]
