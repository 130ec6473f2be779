"""Flags are obeyed or refused, a label has one meaning, and every remedy gives the right rows."""

import json
import re
from collections import Counter
from dataclasses import asdict

import datasets
import pytest

from bai_min.data import InputError, Pairs
from bai_min.reader import Reading, is_table, named_tables, read_pairs, read_splits
from bai_min.reader.tasks import HANS, TASKS, match_label

MNLI, FEVER, QQP = TASKS["mnli"], TASKS["fever"], TASKS["qqp"]
NLI = list(MNLI.labels)
STARS = ["awful", "poor", "fine", "good", "superb"]


def rows(labels, **columns):
    labels = labels.split("/")
    return {
        "premise": ["a"] * len(labels),
        "hypothesis": ["b"] * len(labels),
        "label": labels,
    } | columns


def labels_of(*tables, **how):
    splits, _ = read_splits({str(i): table for i, table in enumerate(tables)}, **how)
    return ["/".join(pairs.labels) for pairs in splits.values()]


def test_match_label():
    assert match_label("not_enough-info ", FEVER.labels) == match_label("NEI", FEVER.labels)
    assert match_label("not_equivalent", QQP.labels) == "not_duplicate"
    assert match_label("1.0", ["0", "1"]) == "1"
    for name, known in [
        ("1", QQP.labels),
        ("none", ["note"]),
        ("a-", "AB"),
        ("non-entailment", NLI),
    ]:
        assert match_label(name, known) is None


@pytest.mark.parametrize(
    ("given", "how", "expected"),
    [
        ("Good/good / Good/bad/Good.", {}, "Good/Good/Good/bad/Good"),
        ("Entailment/NEUTRAL", {}, "entailment/neutral"),
        ("1.0/0E+00/+1/TRUE/NA/?", {}, "1/0/1/1"),
        ("yes//-/-1/no", {}, "yes/no"),
        ("+/-", {}, "+/-"),
        ("-2/-1/0/1", {}, "-2/-1/0/1"),
        ("-1/0/1", {"labels": ["bad", "good"]}, "bad/good"),
        ("2/1", {"labels": ["bad", "good"]}, "good/bad"),
        ("4/0", {"labels": ["bad=0", "good=4"]}, "good/bad"),
        ("2/1.5/1", {"labels": [1, 1.5, 2]}, "2/1.5/1"),
        ("1/0", {"labels": ["BAD", "GOOD"], "known": ["good", "bad"]}, "good/bad"),
        ("not_entailment/e", {"known": NLI}, "non-entailment/entailment"),
        ("neutral/entailment", {"known": NLI, "labels": HANS}, "non-entailment/entailment"),
        ("2/0/-1", {"task": MNLI}, "contradiction/entailment"),
        ("2/0", {"task": MNLI, "labels": NLI[::-1]}, "entailment/contradiction"),
    ],
)
def test_labels(given, how, expected):
    assert read_pairs(rows(given), **how).labels == expected.split("/")


@pytest.mark.parametrize(
    ("given", "how", "message"),
    [
        ("neutral/maybe", {"task": MNLI}, "row 1: 'maybe' is none of the classes"),
        ("0/1", {"task": FEVER}, "give each class its number"),
        ("0/1/2", {"labels": ["bad", "good"]}, "row 2: '2'"),
        ("sad/angry/angry#sad", {}, "row 2.*several labels"),
        ("0/1/1/1,0", {}, "row 3.*several labels"),
        ("0.5/1", {}, "row 0.*a score"),
        ("0/1/about 0", {}, "row 2.*a slip"),
        ("/".join(map(str, range(1001))), {}, "1,000 different labels"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_labels_that_are_refused(given, how, message):
    with pytest.raises(InputError, match=message):
        read_pairs(rows(given), **how)


@pytest.mark.parametrize(
    ("given", "how", "readings"),
    [
        ("-1/0/1/2", {}, ["-1/0/1/2", "0/1/2"]),
        ("NA/good/bad", {}, ["NA/good/bad", "good/bad"]),
        ("1/2", {"labels": ["low", "mid", "high"]}, ["mid/high", "low/mid"]),
        ("-1/1", {"labels": ["bad", "good"]}, ["bad/good", "bad"]),
        ("-1/0/1", {"labels": ["low", "mid", "high"]}, ["low/mid/high", "low/mid"]),
        ("-1/1", {"known": ["0", "1"]}, ["0/1", "1"]),
        ("0/1", {"task": MNLI}, ["entailment/neutral", "entailment/non-entailment"]),
    ],
)
def test_two_readings_are_refused_and_each_remedy_gives_one(given, how, readings):
    with pytest.raises(InputError) as refusal:
        read_pairs(rows(given), **how)
    remedies = [json.loads(text) for text in re.findall(r"labels=(\[.*?\])", str(refusal.value))]
    found = [read_pairs(rows(given), **how | {"labels": labels}).labels for labels in remedies]
    assert ["/".join(labels) for labels in found] == readings


def test_numbers_mean_what_they_meant_in_training():
    _, reading = read_splits({"train": rows("1/2/3/4/5")}, labels=STARS)
    stored = Reading(**json.loads(json.dumps(asdict(reading))))
    assert (stored.classes, stored.texts) == (STARS, ["premise", "hypothesis"])
    assert labels_of(rows("1/4"), known=stored) == ["awful/good"]
    assert labels_of(rows("1/4"), known=stored, labels=STARS) == ["awful/good"]
    assert labels_of(rows("1/5"), rows("1/4"), labels=STARS)[1] == "awful/good"
    with pytest.raises(InputError, match="'0' is none of the classes"):
        labels_of(rows("0/4"), known=stored)

    earlier = Reading(classes=STARS, flags={"labels": STARS})  # which stored no numbers
    assert labels_of(rows("1/5"), known=earlier) == ["awful/superb"]
    with pytest.raises(InputError, match="awful=1"):
        labels_of(rows("1/4"), known=earlier)


def test_classes_keep_the_order_that_stored_runs_have():
    assert read_splits({"train": rows("10/2/good/a/no/good/a/no")})[1].classes == [
        "2",
        "a",
        "10",
        "no",
        "good",
    ]


def test_the_1_of_hans_is_never_neutral():
    hans = rows("0/1", heuristic=["subsequence"] * 2)
    words = rows("/".join(NLI))
    for train, labels in [(rows("0/1/2"), NLI), (words, None), (words, HANS)]:
        assert labels_of(train, hans, labels=labels) == ["/".join(NLI), "/".join(HANS)]
    with pytest.raises(InputError, match="stands for 'entailment'"):
        labels_of(rows("0/1/2"), hans)


@pytest.mark.parametrize(
    "flag",
    [
        {"text_a": "absent"},
        {"label": "corected"},
        {"group": "absent"},
        {"labels": ["x", "y"]},
        {"header": ["text", "label"]},
        {"sheet": "absent"},
        {"keep_split": "train"},
    ],
    ids=min,
)
def test_a_flag_that_fits_no_table_is_refused_unless_it_is_inherited(flag):
    table = rows("awful/good")
    with pytest.raises(InputError, match=f"{min(flag)}="):
        labels_of(table, table, known=Reading(STARS, flags={"labels": STARS}), **flag)
    assert labels_of(table, known=Reading(STARS, flags=flag)) == ["awful/good"]


def test_flags_apply_where_they_fit(tmp_path):
    (tmp_path / "bare.csv").write_text("0,c\n", encoding="utf-8")
    tables = [
        {"body": ["a"], "stars": [0]},
        {"text": ["b"], "label": ["good"]},
        tmp_path / "bare.csv",
    ]
    flags = dict(text_a="body", label="stars", labels=["good", "bad"], header=["label", "text"])
    assert labels_of(*tables, **flags) == ["good"] * 3


@pytest.mark.parametrize(
    ("header", "flags", "expected"),
    [
        ("hypothesis,premise,label1,gold_label", {}, ("b", "a", "d")),
        ("w,x,y,z", {"text_a": "Z", "text_b": "x", "label": "w"}, ("d", "b", "a")),
        ("premise,hypo,label,x", {"text_b": "hypo"}, ("a", "b", "c")),
        ("text,x,label,class", {}, "'label', 'class' differ.*label="),
        ("tweet,x,target,stance", {}, "'target', 'stance' differ"),
        ("premise,hypothesis,label,x", {"text_a": "hypothesis"}, 'text_b="none"'),
        ("text,x,label,z", {"task": QQP}, "must be like 'question1', 'question2'"),
    ],
)
def test_columns(header, flags, expected):
    table = [dict(zip(header.split(","), "abcd", strict=True))]
    if isinstance(expected, tuple):
        assert [*read_pairs(table, **flags).rows()] == [expected]
    else:
        with pytest.raises(InputError, match=expected):
            read_pairs(table, **flags)


def test_one_text_of_a_pair_is_found_in_a_tasks_files_and_not_guessed_in_others():
    tables = {
        "train": {"text_a": ["p"], "text_b": ["h"], "label": ["neutral"], "genre": ["slate"]},
        "hans": {"sentence1": ["p"], "sentence2": ["h"], "gold_label": ["non-entailment"]},
    }
    splits, _ = read_splits(tables, task=MNLI, text_a="hypothesis", text_b="none", group="genre")
    assert [(pairs.text_a, pairs.text_b) for pairs in splits.values()] == [(["h"], None)] * 2
    assert [pairs.extra.get("group") for pairs in splits.values()] == [["slate"], None]
    with pytest.raises(InputError, match="hans: there is no column"):
        read_splits(tables, text_a="text_b", text_b="none")


def test_labels_for_ones_own_file_leave_a_tasks_files_alone(tmp_path):
    (tmp_path / "qqp").mkdir()
    (tmp_path / "qqp/train.csv").write_text("q1,q2,label\na,b,0\n", encoding="utf-8")
    flipped = dict(task=QQP, labels=QQP.labels[::-1])
    assert labels_of(tmp_path / "qqp/train.csv", rows("0"), **flipped) == list(QQP.labels)
    assert labels_of(tmp_path / "qqp/train.csv", **flipped) == ["duplicate"]


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("split", "train test"),
        ("fold", "dev Holdout"),
        ("split", "0 2"),
        ("answer", "accept reject"),
    ],
)
def test_marked_rows_are_read_only_as_the_user_says(name, marks):
    first, second = marks.split()
    table = rows("no/yes/no", **{name: [first, first, second]})
    with pytest.raises(InputError, match=f"'{name}' marks rows.*keep_split="):
        labels_of(table)
    assert labels_of(table, table, keep_split=[first, second]) == ["no/yes", "no"]
    assert labels_of(table, keep_split="all") == ["no/yes/no"]


def test_groups_are_read_as_labels_are():
    def groups(*cells):
        return read_pairs(rows("x/x/x/x", g=cells), group="g").extra["group"]

    assert groups("1", 1.0, 0, "NA") == ["1", "1", "0", ""]
    assert groups("Men", "men ", "Men", "NA") == ["Men", "Men", "Men", "NA"]
    with pytest.raises(InputError, match="row 1: '0.83'.*ranges"):
        groups(1.0, 0.83, 0, 0)
    assert read_pairs(rows("x"), group="negation").extra == {}


def test_dropped_rows_are_counted_and_the_rest_stay_aligned(capsys):
    table = {
        "id": [1, 2, 3, 4],
        "text": ["a", "b", " ", "d"],
        "label": ["yes", "-", "Total", ["no"]],
    }
    pairs = read_pairs(table)
    assert (pairs.text_a, pairs.labels, pairs.extra) == (
        ["a", "d"],
        ["yes", "no"],
        {"id": ["1", "4"]},
    )
    assert re.search("dropped 2 of 4 rows.*first at row 1", "".join(capsys.readouterr()))


def test_a_dataset_dict_brings_its_class_names_and_loses_its_unlabelled_split():
    def split(*labels):
        features = {
            "text": datasets.Value("string"),
            "label": datasets.ClassLabel(names=["p", "n", "x"]),
        }
        return datasets.Dataset.from_dict(
            {"text": ["a", "b"], "label": labels}, datasets.Features(features)
        )

    data = datasets.DatasetDict(test=split(-1, -1), validation=split(1, -1), train=split(1, 0))
    splits, reading = read_splits(named_tables(data))
    assert not is_table(data) and reading.classes == ["n", "p"]
    assert [(name, p.labels) for name, p in splits.items()] == [
        ("train", ["n", "p"]),
        ("dev", ["n"]),
    ]
    assert labels_of({"text": ["a"], "label": [0]}, known=reading) == ["p"]


def test_pairs_stay_as_they_are_but_take_a_models_spelling():
    pairs = Pairs(
        ["a", "", "b'c'"], None, ["Good", "good", "-"], {"target": [*"xyz"]}, "mine", "odd"
    )
    assert read_splits({"train": pairs, "dev": pairs})[0] == {"train": pairs, "dev": pairs}
    assert read_pairs(pairs, known=["GOOD", "BAD"]).labels == ["GOOD", "GOOD"]
    assert read_pairs(Pairs(["a", "b"], None, [1, 0]), labels=["no", "yes"]).labels == ["yes", "no"]


def test_real_test_sets_have_their_published_sizes(real):
    paws = read_pairs(real("qqp/paws.tsv"), QQP)
    assert Counter(paws.labels) == {"not_duplicate": 486, "duplicate": 191}
    assert "unofficial" in paws.remark and not any(text[:2] in ("b'", 'b"') for text in paws.text_a)
    assert len(read_pairs(real("mnli/dev.jsonl"), MNLI)) == 9815
    assert len(read_pairs(real("fever/symmetric.jsonl"), FEVER)) == 712
