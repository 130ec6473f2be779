"""A table in memory gives the rows that it would give from a file."""

import datetime
import re
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import bai_min
from bai_min import InputError, Pairs, fit
from bai_min.reader import read_files
from bai_min.reader._memory import _is_table, _read_splits, _text_names
from bai_min.reader.options import FileOptions

TEXTS = ["fine", "poor", "good", "dull"]
REVIEWS = {"text": TEXTS, "label": [1, 0, 1, 0]}


def as_dicts(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


KINDS = {
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas, on arrow": lambda columns: pd.DataFrame(columns).convert_dtypes(
        dtype_backend="pyarrow"
    ),
    "pandas, categorical": lambda columns: pd.DataFrame(columns).astype("category"),
    "pandas' series": lambda columns: dict(pd.DataFrame(columns).convert_dtypes().items()),
    "polars": pl.DataFrame,
    "polars, lazy": pl.LazyFrame,
    "dataset": datasets.Dataset.from_dict,
    "dataset of tensors": lambda columns: datasets.Dataset.from_dict(columns).with_format("torch"),
    "dataset, streamed": lambda columns: datasets.Dataset.from_dict(columns).to_iterable_dataset(),
    "arrow": pa.table,
    "dicts": as_dicts,
    "columns": dict,
    "arrays": lambda columns: {name: np.array(column) for name, column in columns.items()},
}


def read(data, classes=(), to_train=False, **options):
    return _read_splits(data, FileOptions(**options), classes, to_train=to_train)


def rows(data, **options):
    return [(text, label) for text, _, label in read(data, **options)["train"].rows()]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([1, 0, None, 1], "1 0"),
        ([1.0, 0.0, float("nan"), 1.0], "1 0"),
        ([True, False, None, True], "true false"),
        (["yes", "no", None, "yes"], "yes no"),
    ],
    ids=["int", "float", "bool", "str"],
)
def test_every_kind_of_table_gives_the_same_rows(kind, labels, expected, capsys):
    table = KINDS[kind]({"Text": ["fine", "poor", "good", None], "label": labels})
    assert _is_table(table)
    assert rows(table) == list(zip(["fine", "poor"], expected.split(), strict=True))
    notes = capsys.readouterr().err
    assert "1 row with no label (''), first at row 2" in notes
    assert "1 row with an empty text, first at row 3" in notes


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
def test_a_frame_is_read_as_the_file_that_it_saves(tmp_path, save):
    frame = pd.DataFrame(
        {
            "claim": ["a", "b", "c", "d", "e"],
            "body": ["one", "two", "three", None, "five"],
            "stars": [1, 0, None, 1, 0],
            "day": [datetime.date(2020, 1, day) for day in range(1, 6)],
            "genre": ["x", None, "y", "x", "y"],
        },
        index=pd.Index([50, 40, 30, 20, 10], name="id"),
    )
    getattr(frame, save)(tmp_path / "saved")
    how = dict(text_a="claim", text_b="body", label="stars", labels=("bad", "good"), group="day")
    (from_file,) = read_files([tmp_path / "saved"], FileOptions(**how))
    for pairs in (from_file, read(frame, **how)["train"], read(tmp_path / "saved", **how)["train"]):
        assert [*pairs.rows()] == [("a", "one", "good"), ("b", "two", "bad"), ("e", "five", "bad")]
        assert pairs.extra == {
            "id": ["50", "40", "10"],
            "genre": ["x", "", "y"],
            "group": ["2020-01-01", "2020-01-02", "2020-01-05"],
        }


def test_a_frame_trains_the_model_that_its_file_does(tmp_path):
    frame = pd.DataFrame({"text": TEXTS * 10, "label": [1, 0, 1, None] * 10})
    frame["text"] += [f" room {i}" for i in range(40)]
    frame.to_csv(tmp_path / "saved.csv")
    how = dict(labels=["bad", "good"], model="toy", method="naive", epochs=1)
    from_frame = fit(frame, **how)
    from_file = fit(train=tmp_path / "saved.csv", **how)
    assert from_frame.metrics["data"] == from_file.metrics["data"]
    assert torch.equal(from_frame.logits["final"]["dev"], from_file.logits["final"]["dev"])


def test_the_manuals_example(capsys):
    page = (Path(__file__).parents[1] / "docs/files.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"(?s)```python\n(.*?)```", page)
    exec(code, {})
    assert "['bad']" in capsys.readouterr().out


def test_other_values_of_pandas_numpy_and_torch():
    bins = pd.cut([1, 7, 2, 8], [0, 5, 9])
    assert rows(pd.DataFrame({"text": TEXTS, "label": bins}))[:2] == [
        ("fine", "(0, 5]"),
        ("poor", "(5, 9]"),
    ]
    expected = list(zip(TEXTS, "1010", strict=True))
    assert rows({"text": TEXTS, "label": torch.tensor([1, 0, 1, 0])}) == expected
    assert rows({"text": TEXTS, "label": np.array([[1], [0], [1], [0]])}) == expected
    assert rows(pd.DataFrame(REVIEWS).set_index("text")) == expected
    assert rows(pd.DataFrame(as_dicts(REVIEWS)).set_axis([0, 1], axis=1), text_a="0", label="1")


def test_a_dataset_dict_brings_its_class_names_and_loses_its_unlabelled_split(capsys):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["pos", "neg"])
    )

    def split(labels):
        return datasets.Dataset.from_dict({"text": TEXTS, "label": labels}, features)

    data = datasets.DatasetDict(
        test=split([-1] * 4),
        hard=split([0, 0, 0, 0]),
        validation=split([1, 1, -1, 0]),
        train=split([1, 0, 1, 0]),
    )
    assert not _is_table(data)
    assert [(name, " ".join(pairs.labels)) for name, pairs in read(data).items()] == [
        ("train", "neg pos neg pos"),
        ("dev", "neg neg pos"),
        ("hard", "pos pos pos pos"),
    ]
    assert "'test' has no labelled rows, so it is left out" in capsys.readouterr().err
    assert read(data["train"], ("NEG", "POS"))["train"].labels == ["NEG", "POS"] * 2
    with pytest.raises(InputError, match="no row with both text and a label"):
        read(data["test"])


def test_splits_of_different_kinds_agree_on_the_classes(tmp_path):
    (tmp_path / "hard.csv").write_text("text,label\na,GOOD\n", encoding="utf-8")
    train = Pairs(TEXTS, None, ["Good", "Bad"] * 2)
    data = {"hard": tmp_path / "hard.csv", "dev": [{"text": "b", "label": "bad"}], "train": train}
    labels = [(name, pairs.labels[0]) for name, pairs in read(data).items()]
    assert labels == [("train", "Good"), ("dev", "Bad"), ("hard", "Good")]


def test_pairs_for_training_stay_as_they_are():
    pairs = Pairs(["a", "", "b'c'"], None, ["Good", "good", "-"], {"shortcut": ["x", "y", "z"]})
    splits = read({"validation": pairs, "train": pairs}, ("GOOD", "BAD"), to_train=True)
    assert list(splits) == ["train", "validation"]
    assert [*splits["train"].rows()] == [*pairs.rows()] and splits["train"].extra == pairs.extra
    assert read({"train": pairs, "hans": Pairs(["a"], None, ["non-good"])})["hans"].labels


def test_pairs_with_numbers_or_for_a_model_get_their_labels_named():
    numbered = Pairs(TEXTS, None, [1, 0, None, 0], {"shortcut": list("wxyz")}, remark="made up")
    pairs = read(numbered, labels=("bad", "good"), to_train=True)["train"]
    assert (pairs.labels, pairs.extra) == (["good", "bad", "bad"], {"shortcut": list("wxz")})
    assert read({"test": pairs}, ("BAD", "GOOD"))["test"].labels == ["GOOD", "BAD", "BAD"]
    assert pairs.remark == "made up" and pairs.labels[0] == "good"


def test_the_names_of_the_texts_are_told_silently(capsys):
    claims = [{"Evidence": "a", "id": 1, "Claim": "b"}]
    assert _text_names({"dev": REVIEWS, "train": claims}, FileOptions()) == ["Claim", "Evidence"]
    assert _text_names(claims, FileOptions(text_a="evidence", text_b="none")) == ["Evidence"]
    assert _text_names(Pairs(TEXTS, None, TEXTS), FileOptions()) == []
    assert capsys.readouterr().err == ""


SHUFFLED = pd.DataFrame({"text": TEXTS, "label": ["a", "a", "c", "b"]}).iloc[::-1]
ONE_ROW = Pairs(["a"], None, ["x"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"train": SHUFFLED[2:], "dev": SHUFFLED[1:]}, r"dev, row 0 \(index 2\): label 'c'"),
        ([{"text": "a", "label": 1}, "b"], "the table, row 1: each row must be a dict"),
        ({"text": TEXTS, "label": [[1], [0, 1], [], []]}, "row 1: 'label' is a list. Several"),
        ({"text": TEXTS, "label": [1, 0]}, "'text' has 4, 'label' has 2"),
        ({"text": TEXTS, "label": "good"}, "the column 'label' must be a list"),
        ({"body": TEXTS, "y": TEXTS}, r"found no texts.*columns are 'body', 'y'\.$"),
        (pd.DataFrame(), "the table has no rows. It needs at least one row"),
        ([], "the table has no rows"),
        (TEXTS, "The data is a list of str, which is not read"),
        (pd.Series(TEXTS), "The data is a Series"),
        ({"train": ONE_ROW, "dev": None}, "The split 'dev' is a NoneType"),
        ({"dev": ONE_ROW}, "needs a split named \"train\". It has 'dev'"),
        ({"train": ONE_ROW, "dev": Pairs(["a"], None, ["y"])}, "dev has the label 'y'"),
        (Pairs(["a", 7], None, ["x", "y"]), r"text_a\[1\] is 7"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_refusals_name_the_row_and_the_cause(data, message):
    with pytest.raises(InputError, match=message):
        read(data)


def test_the_package_imports_none_of_these_libraries():
    sources = [path.read_text("utf-8") for path in Path(bai_min.__file__).parent.rglob("*.py")]
    imported = set(re.findall(r"(?m)^ *(?:import|from) (\w+)", "\n".join(sources)))
    assert "torch" in imported and not imported & {"pandas", "polars", "datasets"}
