"""Each of a command's files is read on its own terms, and every remedy gives the right rows."""

import re

import pytest

from bai_min import InputError
from bai_min.reader import read_files
from bai_min.reader.labels import classes_of
from bai_min.reader.options import FileOptions
from bai_min.reader.tasks import TASKS

NLI = TASKS["mnli"].labels
TWO = ("entailment", "non-entailment")
HANS = "premise,hypothesis,label,heuristic\na,b,0,subsequence\na,b,1,subsequence\n"
SPLITS = "text,label,split\na,no,train\nb,yes,train\nc,no,Test\n"


def rows(*labels):
    return "premise,hypothesis,label\n" + "".join(f"a,b,{label}\n" for label in labels)


@pytest.fixture
def read(tmp_path):
    def read(*contents, task=None, known=(), unlabelled=False, strict=True, **options):
        paths = [tmp_path / f"{i}.csv" for i in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_files(paths, FileOptions(**options), task, known, unlabelled, strict)

    return read


def labels(read):
    return [tuple(pairs.labels) for pairs in read]


@pytest.mark.parametrize(
    ("train", "flag"), [((0, 1, 2), NLI), (NLI, NLI), (NLI, ()), (NLI, TWO), ("enc", NLI)]
)
def test_the_1_of_hans_is_never_neutral(read, train, flag):
    assert labels(read(rows(*train), HANS, labels=flag)) == [NLI, TWO]
    assert classes_of(NLI, flag) == (NLI if flag == NLI else classes_of(NLI))
    assert labels(read(HANS, known=NLI, labels=flag, strict=False)) == [TWO]


def test_hans_beside_three_unnamed_classes_is_refused(read):
    with pytest.raises(InputError, match="--labels entailment neutral contradiction"):
        read(rows(0, 1, 2), HANS)


def test_two_numbers_for_three_classes_are_pointed_out(read, capsys):
    read(rows(0, 1), task=TASKS["mnli"])
    assert "--labels entailment non-entailment" in capsys.readouterr().err
    assert labels(read(rows(0, 1), task=TASKS["mnli"], labels=TWO)) == [TWO]


def test_a_file_with_neither_end_counts_as_the_others_do(read, capsys):
    flag = ("bad", "fair", "good")
    assert labels(read(rows(1, 2, 3), rows(1, 2), rows(0, 1), labels=flag))[1:] == [flag[:2]] * 2
    assert labels(read(rows(0, 1, 2), rows(1, 2), labels=flag))[1] == flag[1:]
    assert "warning: " not in capsys.readouterr().err
    read(rows(1, 2), labels=flag)
    assert "counted from 0" in capsys.readouterr().err


def test_options_apply_where_they_fit_and_one_line_says_how(read, capsys):
    files = ["body,stars\na,0\n", "text,label\nb,good\n", "0,c\n"]
    options = dict(text_a="body", label="stars", labels=("good", "bad"), header=("label", "text"))
    assert [[*p.rows()] for p in read(*files, **options)] == [[(t, "", "good")] for t in "abc"]
    assert [line.split(".csv: ")[1] for line in capsys.readouterr().err.splitlines()] == [
        "text_a is 'body', label is 'stars'; labels 0 as 'good'",
        "text_a is 'text', label is 'label'; labels 'good'",
        "text_a is 'text', label is 'label'; labels 0 as 'good'",
    ]


def test_an_encoding_leaves_the_unicode_files_alone(read):
    content = "text,label\nKırık geldi,0\n"
    files = [content.encode(name) for name in ("cp1254", "utf-8", "utf-16")]
    found = read(*files, encoding="cp1254") + read(files[1], encoding="cp1254", strict=False)
    assert [pairs.text_a for pairs in found] == [["Kırık geldi"]] * 4


@pytest.mark.parametrize(
    "option",
    [
        {"text_a": "absent"},
        {"text_b": "absent"},
        {"label": "absent"},
        {"group": "absent"},
        {"labels": ("x", "y")},
        {"header": ("text", "label")},
        {"sheet": "absent"},
        {"keep_split": ("train",)},
    ],
    ids=lambda option: min(option),
)
def test_an_option_that_fits_no_file(read, option):
    with pytest.raises(InputError, match="--" + min(option).replace("_", "-")):
        read(rows(*NLI), rows(*NLI), known=NLI, **option)
    assert labels(read(rows(*NLI), known=NLI, strict=False, **option)) == [NLI]
    assert read(**option) == []


def test_one_text_of_a_pair_is_not_guessed(read):
    with pytest.raises(InputError, match="1.csv: which of its two texts"):
        read(rows("x"), "s1,s2,label\na,b,x\n", text_a="hypothesis", text_b="none")


def test_groups(read):
    first, second = read("text,target,class\na,men,x\nb,,y\n", "text,label\nc,x\n", group="target")
    assert (first.labels, first.extra, second.extra) == (["x", "y"], {"group": ["men", ""]}, {})
    assert read('{"text": "a", "label": 1, "g": true}', group="g")[0].extra == {"group": ["true"]}
    assert read(rows("x"), group="negation")[0].extra == {}


def test_rows_without_labels_can_be_kept(read):
    files = ["text\na\nb\n", "text,label\na,\nb,good\nc,-1\n"]
    assert labels(read(*files, known=("good",), unlabelled=True)) == [("", ""), ("", "good", "")]


def test_published_layouts(read):
    anli = '{"uid": "u", "context": "a", "hypothesis": "b", "label": "n", "model_label": "e"}'
    assert [*read(anli, task=TASKS["mnli"])[0].rows()] == [("a", "b", "neutral")]
    mrpc = "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\ta\tb\n"
    assert [*read(mrpc)[0].rows()] == [("a", "b", "1")]
    assert read("context,premise,hypothesis,label\nc,a,b,x\n")[0].text_a == ["a"]


@pytest.mark.parametrize(
    ("content", "given", "warning", "remedy", "before", "after"),
    [
        (SPLITS, {}, "--keep-split", {"keep_split": ("train",)}, "no yes no", "no yes"),
        ("Target,Tweet,Stance\nCars,a,no\n", {}, "--label", {"label": "Stance"}, "Cars", "no"),
        (rows("no", "NA"), {}, "missing.*--labels", {"labels": ("no",)}, "no NA", "no"),
        (rows(0.5, 1), {}, "look like scores", {"labels": ("0.5", "1")}, "0.5 1", "0.5 1"),
        (rows("a", "b", "a|b"), {}, "Several", {"labels": ("a", "b", "a|b")}, "a b a|b", "a b a|b"),
        (
            "1,nice\n0,poor\n1,fine\n",
            {"text_a": "nice", "label": "1"},
            "--header",
            {"header": ("label", "text")},
            "0 1",
            "1 0 1",
        ),
    ],
    ids=["split", "stance", "missing", "scores", "joined", "header"],
)
def test_a_doubt_is_a_warning_that_its_remedy_settles(
    read, capsys, content, given, warning, remedy, before, after
):
    assert read(content, **given)[0].labels == before.split()
    assert re.search(f"warning: .*{warning}", capsys.readouterr().err)
    assert read(content, **remedy)[0].labels == after.split()
    assert "warning: " not in capsys.readouterr().err


def test_one_file_gives_two_splits(read):
    train, dev = read(SPLITS, SPLITS, keep_split=("train", "test"))
    assert (train.text_a, dev.text_a, dev.extra) == (["a", "b"], ["c"], {})
    with pytest.raises(InputError, match="one name for each file"):
        read(SPLITS, SPLITS, keep_split=("train",))
    with pytest.raises(InputError, match="one of 'train', 'Test'"):
        read(SPLITS, keep_split=("dev",))


@pytest.mark.parametrize(
    ("given", "classes", "expected"),
    [
        ((0.5, "0.50", 1.5), ("0.5", "1.5"), ("0.5", "0.5", "1.5")),
        ((1.1, "1.10"), ("1.1", "1.10"), ("1.1", "1.10")),
        ((1, '"1,2"'), ("1", "1,2"), ("1", "1,2")),
        (('"[0, 5]"', '"(5, 9]"'), ("[0, 5]", "(5, 9]"), ("[0, 5]", "(5, 9]")),
    ],
)
def test_scores_and_lists_can_be_declared_classes(read, given, classes, expected):
    with pytest.raises(InputError, match="--labels"):
        read(rows(*given))
    assert labels(read(rows(*given), labels=classes)) == [expected]
