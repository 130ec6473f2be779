"""Perfect predictions score 100%, or are refused. They never meet the wrong rows."""

import random

import pandas as pd
import pytest
import torch
from datasets import ClassLabel, Dataset

from bai_min.data import InputError, Pairs
from bai_min.output.files import as_csv
from bai_min.reader import read_pairs
from bai_min.reader.predictions import predictions_csv, read_predictions
from bai_min.reader.tasks import HANS, TASKS

TRUTH = ["bad", "good", "good", "bad", "good", "bad"]
BITS = [0, 1, 1, 0, 1, 0]
DATA = pd.DataFrame({"text": [f"room {letter}" for letter in "abcdef"], "label": TRUTH})
ANSWERS = pd.DataFrame({"prediction": TRUTH})
ORDER = [4, 0, 5, 2, 3, 1]
CODES = list("uvwxyz")


def answers_of(predictions, table, **how):
    pairs, logits, classes, _ = read_predictions(predictions, table, **how)
    return pairs, [classes[k] for k in logits.argmax(1)]


def shuffled(**columns):
    return ANSWERS.assign(**columns).iloc[ORDER]


PERFECT = {
    "in order": (ANSWERS, DATA),
    "row numbers": (ANSWERS.assign(index=range(6)), DATA.assign(id=range(1, 7))),
    "texts in another order": (shuffled(text=DATA.text, label=TRUTH), DATA),
    "ids under another usual name": (shuffled(uid=CODES), DATA.assign(id=CODES)),
    "ids": (shuffled(pairID=[7.0, 8, 9, 10, 11, 12]), DATA.assign(id=range(7, 13)).iloc[1:]),
    "ids that count": (ANSWERS.assign(id=range(6)), DATA.assign(id=range(6)).iloc[ORDER]),
    "ids of an unusual name": (shuffled(ticket=CODES), DATA.assign(ticket=CODES)),
    "repeated ids, in order": (ANSWERS.assign(id=[*"uuvvww"]), DATA.assign(id=[*"uuvvww"])),
    "kaggle": ({"id": CODES, "target": BITS}, {"id": CODES, "text": DATA.text, "target": BITS}),
    "an answer for unlabelled rows": (
        {"pred": [0, 1, 2, 2, 1, 0]},
        DATA.assign(label=[0, 1, 2, -1, 1, 0]),
    ),
    "-1 as a class": ({"pred": [0, 1, 2, -1, 1, 0]}, DATA.assign(label=[0, 1, 2, -1, 1, 0])),
    "beside a score": (
        {"pred": [0.5] * 6, "bert_pred": TRUTH, "label": TRUTH[::-1]},
        DATA.assign(label=TRUTH).rename(columns={"label": "gold"}),
    ),
}


@pytest.mark.parametrize("case", PERFECT)
def test_perfect_predictions_score_100(case):
    predictions, table = PERFECT[case]
    pairs, answers = answers_of(predictions, table)
    assert answers == pairs.labels
    assert len(pairs) == (5 if case in ("ids", "an answer for unlabelled rows") else 6)


REFUSED = {
    "positions beside other numbers": (
        ANSWERS.assign(index=range(6)),
        DATA.assign(idx=ORDER),
        "order",
    ),
    "shuffled row numbers from 1": (shuffled(index=range(1, 7)), DATA, "order"),
    "texts under another name": (shuffled(input=DATA.text), DATA, "'input'.*same name"),
    "ids that the data lacks": (ANSWERS.assign(id=CODES), DATA, "'id'.*only the answers"),
    "true labels in another order": (shuffled(label=TRUTH), DATA, "order"),
    "rounded ids": (
        shuffled(id=["1E+18", "2E+18"] * 3),
        DATA.assign(id=["1E+18", "2E+18"] * 3),
        "different answers",
    ),
    "ids and texts disagree": (
        ANSWERS.assign(id=CODES, text=DATA.text[::-1].values),
        DATA.assign(id=CODES),
        "no answer",
    ),
    "another split's ids": (ANSWERS.assign(uid=[*"abcdef"]), DATA.assign(id=CODES), "no answer"),
    "too few": (ANSWERS[:5], DATA, "5 answers for 6 rows"),
    "a blank": ({"prediction": [*TRUTH[:5], ""]}, DATA, "row 5: '' is no answer"),
    "the data itself": (DATA, DATA, "repeats the true labels"),
    "two candidates": ({"label": TRUTH, "bert": TRUTH[::-1]}, DATA, "call the column"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_join_that_is_not_confirmed_is_refused(case):
    predictions, table, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        read_predictions(predictions, table)


def test_numbers_mean_what_the_labels_do(tmp_path):
    table = {"text": [*"abc"], "label": [1, 2, 3]}
    labels = ["low", "mid", "high"]
    assert answers_of({"pred": [1, 2, 2]}, table, labels=labels)[1] == ["low", "mid", "mid"]
    named = Dataset.from_pandas(DATA.assign(label=BITS)).cast_column(
        "label", ClassLabel(names=["pos", "neg"])
    )
    named.to_parquet(tmp_path / "named.parquet")
    pairs, answers = answers_of({"pred": BITS}, tmp_path / "named.parquet")
    assert answers == pairs.labels and answers[:2] == ["pos", "neg"]


@pytest.mark.parametrize("index", [True, False])
def test_answers_as_pandas_saves_them(tmp_path, index):
    ANSWERS.to_csv(tmp_path / "answers.csv", index=index)
    ANSWERS.to_excel(tmp_path / "answers.xlsx", index=index)
    for name in ("answers.csv", "answers.xlsx"):
        assert answers_of(tmp_path / name, DATA)[1] == TRUTH


def test_a_pipelines_labels_count_from_0():
    output = {"label": [f"LABEL_{bit}" for bit in BITS], "score": [0.9] * 6}
    with pytest.raises(InputError, match="labels= with the classes in the order"):
        read_predictions(output, DATA)
    assert answers_of(output, DATA, labels=["bad", "good"])[1] == TRUTH
    assert (
        answers_of(
            {"label": ["LABEL_1"] * 6},
            DATA.assign(label=[b + 1 for b in BITS]),
            labels=["bad", "good"],
        )[1]
        == ["good"] * 6
    )


def test_hans_takes_three_classes_and_scores_the_rows_with_an_id():
    labels = [*HANS, "non-entailment", "entailment"]
    hans = Pairs(
        [*"abcd"], [*"abcd"], labels, {"id": ["ex0", "ex1", "ex2", ""], "heuristic": [*"hhhh"]}
    )
    for task in (None, TASKS["mnli"]):
        for given in (["contradiction", "neutral", "entailment", "neutral"], [2, 1, 0, 1]):
            file = {"pairID": ["ex2", "ex1", "ex0", "ex9"], "gold_label": given}
            pairs, answers = answers_of(file, hans, task=task)
            assert answers == pairs.labels == labels[:3]


def test_a_class_that_no_row_has_is_still_a_class():
    file = {"prediction": ["mixed", *TRUTH[1:]]}
    with pytest.raises(InputError, match="'mixed' is none.*labels="):
        read_predictions(file, DATA)
    _, logits, classes, is_real = read_predictions(file, DATA, labels=["bad", "good", "mixed"])
    assert (classes, logits[0].tolist(), is_real) == (["bad", "good", "mixed"], [0, 0, 1], False)


def test_saved_rows_bring_their_probabilities(tmp_path):
    table = DATA.assign(text=["=1", "@b", "c", "d", "e", "f"])
    good = torch.tensor([0.1, 0.9, 0.45, 0.4, 0.8, 0.0])
    answers = ["good" if p > 0.5 else "bad" for p in good]
    rows = table.assign(prediction=answers, p_bad=1 - good.numpy(), p_good=good.numpy()).iloc[ORDER]
    path = tmp_path / "answers.csv"
    for names in (rows.columns, ["text_a", *rows.columns[1:]]):  # as earlier releases called it
        path.write_text(as_csv(names, rows.values.tolist()), encoding="utf-8")
        _, logits, classes, is_real = read_predictions(path, table)
        assert is_real and classes == ["bad", "good"]
        assert torch.allclose(logits.softmax(1)[:, 1], good, atol=1e-6)
    # Answers from another threshold are kept, and the probabilities are not.
    _, logits, _, is_real = read_predictions(rows.assign(prediction="good"), table)
    assert not is_real and logits.argmax(1).tolist() == [1] * 6


def test_what_is_saved_reads_back(tmp_path):
    rng = random.Random(0)
    path = tmp_path / "answers.csv"
    odd = ["=1+1", "'=x", "'tis", "-1", "0", "1", "a,b", 'a"b', "a;b", "@é", "a\nb"]
    for _ in range(40):
        ids = rng.choices(rng.choice([[""], odd, ["", "", *odd]]), k=6)
        table = DATA.assign(id=ids, text=[*DATA.text[:5], rng.choice(["", "f"])])
        pairs = read_pairs(table)
        answers = rng.choices(["bad", "good"], k=len(pairs))
        path.write_text(predictions_csv(pairs, answers), encoding="utf-8")
        assert answers_of(path, table) == (pairs, answers)


def test_the_saved_format_is_that_of_hans_and_of_earlier_releases():
    pairs = Pairs(["a", "b"], None, ["x", "x"], {"id": ["ex0", ""]})
    expected = "pairID,gold_label\nex0,entailment\ntext-bd53fe5fe888657a,non-entailment\n"
    assert predictions_csv(pairs, HANS) == expected
