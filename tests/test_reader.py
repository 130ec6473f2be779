"""Columns and labels: found when that is safe, refused with the flag to use when it is not."""

import hashlib
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from bai_min import InputError, reader
from bai_min.commands import data as describe
from bai_min.reader import read_pairs
from bai_min.reader.labels import MAX_CLASSES
from bai_min.reader.tasks import TASKS, match_label

MNLI, FEVER, QQP = TASKS["mnli"], TASKS["fever"], TASKS["qqp"]


@pytest.fixture
def read(tmp_path):
    def read(content, task=None, **options):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / "data.txt").write_text(content, encoding="utf-8")
        return read_pairs(tmp_path / "data.txt", task, **options)

    return read


def labelled(labels):
    return "premise,hypothesis,label\n" + "".join(f"a,b,{name}\n" for name in labels.split("/"))


@pytest.mark.parametrize(
    ("name", "known", "match"),
    [
        ("ENTAILMENT", MNLI.labels, "entailment"),
        ("not_enough-info ", FEVER.labels, "NOT ENOUGH INFO"),
        ("NEI", FEVER.labels, "NOT ENOUGH INFO"),
        ("paraphrase", QQP.labels, "duplicate"),
        ("not_equivalent", QQP.labels, "not_duplicate"),
        ("not_entailment", ("entailment", "non-entailment"), "non-entailment"),
        ("1.0", ("0", "1"), "1"),
        ("non-entailment", MNLI.labels, None),
        ("1", QQP.labels, None),
        ("LABEL_0", MNLI.labels, None),
        ("-1", ("0", "1"), None),
        ("none", ("note", "other"), None),
        ("a-", ("A", "B"), None),
        ("equivalent", ("duplicate", "paraphrase"), None),
    ],
)
def test_match_label(name, known, match):
    assert match_label(name, known) == match


@pytest.mark.parametrize(
    ("given", "options", "expected"),
    [
        ("Good/good / Good/bad/Good.", {}, "Good/Good/Good/bad/Good"),
        ("Entailment/NEUTRAL", {}, "entailment/neutral"),
        ("A/A-/A+", {}, "A/A-/A+"),
        ("1.0/0/+1/1.000e+00", {}, "1/0/1/1"),
        ("None/NA/some", {}, "None/NA/some"),
        ("0/NaN/1/NA", {}, "0/1"),
        ("yes//-/-1/no", {}, "yes/no"),
        ("+/-", {}, "+/-"),
        ("-1/+1", {}, "-1/1"),
        ("-2/-1/0/1/2", {}, "-2/-1/0/1/2"),
        ("-1/0/1/2", {}, "0/1/2"),
        ("-1/0/1", {"labels": ["-1", "0", "1"]}, "-1/0/1"),
        ("-1/0/1", {"labels": ["0", "1"]}, "0/1"),
        ("-1/1", {"labels": ["0", "1"]}, "1"),
        ("-1/0/1", {"labels": ["bad", "good"]}, "bad/good"),
        ("-1/0/1", {"known": ["0", "1"]}, "0/1"),
        ("-1/1", {"known": ["-1", "1"]}, "-1/1"),
        ("1/2", {"labels": ["1", "2"]}, "1/2"),
        ("1/0", {"labels": ["BAD", "GOOD"], "known": ["good", "bad"]}, "good/bad"),
        ("not_entailment", {"known": MNLI.labels}, "non-entailment"),
        ("2/0/-1", {"task": MNLI}, "contradiction/entailment"),
        ("2/0", {"task": MNLI, "labels": MNLI.labels[::-1]}, "entailment/contradiction"),
        ("1.0/-1/0", {"task": QQP}, "duplicate/not_duplicate"),
        (
            "2/0",
            {"task": MNLI, "labels": ["entailment", "non-entailment"]},
            "contradiction/entailment",
        ),
        ("e/n/c", {"task": MNLI}, "entailment/neutral/contradiction"),
        ("2/1", {"labels": ["bad", "good"]}, "good/bad"),
        ("2/1", {"labels": ["bad", "fair", "good"]}, "good/fair"),
        ("0/<NA>/1/?/NA/./\\N", {}, "0/1"),
        ("1/2/?", {"labels": ["1", "2", "?"]}, "1/2/?"),
        ("0/1/TRUE/False", {}, "0/1/1/0"),
        ("2/1.5/1", {"labels": ["0.5", "1", "1.5", "2"]}, "2/1.5/1"),
        ("0/1/2", {"labels": ["1", "2", "many"]}, "1/2/many"),
        ("TRUE/FALSE", {}, "TRUE/FALSE"),
        ("pos/pos/pos\u200b/\u200eneg", {"known": ["neg", "pos"]}, "pos/pos/pos/neg"),
        ("pos/pos/pos\u200b/neg", {}, "pos/pos/pos/neg"),
        ('"1,0"/"0,0"', {}, "1/0"),
        ('"(0, 5]"/"(5, 9]"', {}, "(0, 5]/(5, 9]"),
    ],
)
def test_labels(read, given, options, expected):
    assert read(labelled(given), **options).labels == expected.split("/")


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ("neutral/maybe", {"task": MNLI}, "line 3: label 'maybe'"),
        ("good/ugly", {"known": ["good", "bad"]}, "line 3: label 'ugly'"),
        ("0/1", {"known": ["good", "bad"]}, "--labels"),
        ("0/1", {"task": FEVER}, "--labels"),
        ("0/1/2", {"labels": ["bad", "good"]}, "line 4: label '2'"),
        ("-1/0/1", {}, "--labels -1 0 1"),
        ("-1/1", {"known": ["0", "1"]}, "--labels -1 1"),
        ("-1/1", {"labels": ["bad", "good"]}, "--labels -1 1"),
        ("-1/0/1", {"labels": ["bad", "fair", "good"]}, "--labels -1 0 1"),
        ("0/1", {"labels": ["good", "Good"]}, "only once"),
        ("-1/-1", {}, "no row with both"),
        ("y/n", {"known": ["neutral", "y"]}, "line 3: label 'n'"),
        ("1/2/3", {"task": MNLI}, "line 4: label '3'"),
        ("good/none", {"known": ["good", "bad"]}, "line 3: label 'none'"),
        ("['a']/\"['a', 'b']\"", {}, "line 3.*Several labels for a row are not supported"),
        ("[0 1]/[1 0]", {}, "Several labels"),
        ('1/"1,0"', {"labels": ["0", "1"]}, "line 3.*Several labels"),
        ("/".join(str(n / 8) for n in range(40)), {}, "look like scores, not classes"),
        ("/".join(map(str, range(MAX_CLASSES + 1))), {}, "1,000 classes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_labels_that_are_not_guessed(read, given, options, message):
    with pytest.raises(InputError, match=message):
        read(labelled(given), **options)


def test_dropped_rows_are_counted_and_the_rest_stay_aligned(read, capsys):
    pairs = read("id,text,label\n1,a,yes\n2,b,-\n3, ,no\n4,d,-\n5,e,no\n")
    assert (pairs.text_a, pairs.text_b, pairs.labels) == (["a", "e"], None, ["yes", "no"])
    assert pairs.extra == {"id": ["1", "5"]}
    message = capsys.readouterr().err
    assert "dropped 2 rows with no label ('-'), first at line 3" in message
    assert "dropped 1 row with an empty text, first at line 4" in message


@pytest.mark.parametrize("joiner", ["#", ";", " / ", "+", "&&", " and ", " "])
def test_two_labels_in_one_cell_are_pointed_out(read, capsys, joiner):
    read(labelled("sad/angry/angry") + f"a,b,Angry{joiner}sad\n")
    assert f"line 5: 'Angry{joiner}sad' became a class of its own" in capsys.readouterr().err
    read(labelled("sad/angry") + f"a,b,sad{joiner}tired\n")
    assert "warning" not in capsys.readouterr().err


def test_a_list_of_one_label_is_that_label(read, capsys):
    pairs = read([{"text": "a", "label": label} for label in (["yes"], [], ["no"])])
    assert pairs.labels == ["yes", "no"]
    assert "dropped 1 row with no label (''), first at line 2" in capsys.readouterr().err


def test_rejected_labels_are_pointed_out(read, capsys):
    answers = ["accept"] * 1000 + ["reject", "ignore", "accept"]
    pairs = read([{"text": "a", "label": "x", "answer": answer} for answer in answers])
    said = capsys.readouterr().err
    assert "'answer' marks 2 rows as rejected or skipped, first at line 1001" in said
    assert len(pairs) == 1003 and pairs.extra == {}
    read("text,status\na,Approved\nb,Rejected\n", label="status")
    assert "warning" not in capsys.readouterr().err


def test_a_spreadsheets_errors_are_pointed_out(read, capsys):
    read("s1,s2,label\n#WOW!,a,x\nb,#NAME?,x\n#REF!,c,#VALUE!\n")
    said = capsys.readouterr().err
    assert "2 rows with a spreadsheet's error" in said and "first at line 3" in said
    assert "line 4: the label #VALUE! is a spreadsheet's error" in said


@pytest.mark.parametrize(
    "row",
    [
        {"data": {"text": "a"}, "annotations": [{"choice": "x"}]},
        {"text": "a", "meta": {"label": "x"}},
        {"text": "a", "label": [{"name": "x"}]},
    ],
)
def test_nested_fields_are_named_as_the_cause(read, row):
    with pytest.raises(InputError, match="nested.*Export a flat table") as error:
        read([row, row])
    assert "--header" not in str(error.value)


def test_a_totals_row_is_pointed_out(read, capsys):
    read("text,label\n" + "a,0\nb,1\n" * 4 + "Total,4\n")
    assert "only one row has the label '4'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("header", "options", "row"),
    [
        ("question1,question2,is_duplicate,x", {}, ("a", "b", "c")),
        ("hypothesis,premise,label1,gold_label", {}, ("b", "a", "d")),
        ("w,x,y,z", {"text_a": "Z", "text_b": "x", "label": "w"}, ("d", "b", "a")),
        ("w,x,label,z", {"text_a": "x"}, ("b", "", "c")),
        ("premise,hypothesis,label,x", {"text_b": "none"}, ("a", "", "c")),
        ("premise,hypothesis,label,x", {"text_a": "hypothesis", "text_b": "none"}, ("b", "", "c")),
        ("text,x,label,class", {"label": "class"}, ("a", "", "d")),
        ("text,context,label,x", {"text_b": "context"}, ("a", "b", "c")),
        ("premise,hypo,label,x", {"text_b": "hypo"}, ("a", "b", "c")),
        ("x,question,label,reply", {"text_b": "reply"}, ("b", "d", "c")),
    ],
)
def test_columns(read, header, options, row):
    assert list(read(f"{header}\na,b,c,d\n", **options).rows()) == [row]


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("w,x,y,z", {}, "--text-a.*'w', 'x', 'y', 'z'"),
        ("text,x,y,z", {}, "--label NAME"),
        ("text,x,label,class", {}, "line 2.*'label' and 'class'.*--label"),
        ("text,x,label,label", {}, "'label' and 'label'"),
        ("text,sentence,label,x", {}, "--text-a"),
        ("premise,hypotesis,label,x", {}, "half of a usual pair.*--text-b"),
        ("w,x,label,z", {"text_b": "x"}, "no first text.*--text-a"),
        ("premise,hypothesis,label,x", {"text_a": "hypothesis"}, "--text-b none"),
        ("text,x,label,z", {"task": QQP}, "--text-b"),
        ("text,x,label,z", {"text_b": "absent"}, "no column 'absent'"),
        ("text,x,label,z", {"text_a": "label", "label": "label"}, "different columns"),
    ],
)
def test_columns_that_are_not_guessed(read, header, options, message):
    with pytest.raises(InputError, match=message):
        read(f"{header}\na,b,c,d\n", **options)


def test_a_first_row_without_a_key_does_not_hide_the_column(read):
    pairs = read([{"text_a": "a", "label": True}, {"text_a": "b", "text_b": 7, "label": False}])
    assert list(pairs.rows()) == [("b", "7", "false")]


def test_symmetric_keeps_the_claim_first(read):
    row = {"sentence1": "e", "sentence2": "c", "claim": "c", "evidence": "e"}
    pairs = read([row | {"gold_label": "REFUTES", "label": "REFUTES"}], FEVER)
    assert list(pairs.rows()) == [("c", "e", "REFUTES")]


def test_the_fever_substitute_is_named(read, capsys):
    evidence = [["Oslo", "0", "Oslo is a city ."], ["Oslo", 3, "It lies in Norway ."]]
    pairs = read([{"claim": "c", "evidence": evidence, "label": "SUPPORTS"}], FEVER)
    assert pairs.text_b == ["Oslo is a city . It lies in Norway ."]
    assert "substitute" in pairs.source and "substitute" in capsys.readouterr().err


def test_raw_fever_is_refused(read):
    with pytest.raises(InputError, match="no evidence text"):
        read([{"claim": "c", "evidence": [[[1, 2, "Oslo", 0]]], "label": "SUPPORTS"}])


def test_hans_with_integer_labels(read):
    row = {"premise": "a", "hypothesis": "b", "label": 1, "heuristic": "h", "subcase": "s"}
    pairs = read([row, row | {"pairID": "ex1", "label": 0}], MNLI)
    assert pairs.labels == ["non-entailment", "entailment"]
    assert pairs.extra == {"id": ["", "ex1"], "heuristic": ["h", "h"], "subcase": ["s", "s"]}


def test_bytes_literals_are_decoded_and_nothing_else_changes(read):
    kept = ["b is a letter", "b'one' or b'two'", r"b'\xff'", r"b'\q'", " spaced ", "NA", "e\u0301"]
    texts = [r"b'\xcf\x80 ?'", ' b"I \'m hére" ', *kept]
    pairs = read([{"text": text, "label": 0} for text in texts])
    assert pairs.text_a == ["π ?", "I 'm hére", *kept]


def test_half_an_emoji_cannot_reach_the_tokenizer(read):
    assert read([{"text": "cut \ud83d", "label": 0}]).text_a == ["cut \ufffd"]


def test_only_the_unofficial_paws_is_called_that(read, monkeypatch, capsys):
    content = "id\tsentence1\tsentence2\tlabel\n1\tb'a'\tb'b'\t0\n"
    own = read(content, QQP)
    assert not own.remark
    digest = hashlib.sha256(Path(own.source).read_bytes()).hexdigest()
    monkeypatch.setattr(reader.labelled, "UNOFFICIAL_PAWS", digest)
    assert "an unofficial copy" in read(content, QQP).remark
    assert "Quora's terms" in capsys.readouterr().err


def test_describe_and_dump(tmp_path, capsys):
    path = tmp_path / "mine.csv"
    path.write_text("body,y\none,0\none two,1\none two three,1\nfour,1\n", encoding="utf-8")
    argv = [str(path), "--text-a", "body", "--label", "y", "--labels", "bad", "good"]
    describe.main(argv)
    words = " ".join(capsys.readouterr().out.split())
    assert "4 single texts" in words and "'good' 3 75.0%" in words and "text_a 1 2 3 3" in words
    describe.main([*argv, "--dump"])
    first = json.loads(capsys.readouterr().out.splitlines()[0])
    assert first == {"text_a": "one", "text_b": None, "label": "bad"}


def test_reading_needs_no_default_encoding(tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text("text,label\né,0\n", encoding="utf-8")
    code = (
        "import warnings\n"
        "from bai_min.commands.data import main\n"
        "warnings.simplefilter('error', EncodingWarning)\n"  # after torch's imports, which warn
        "main()"
    )
    strict = ["-X", "warn_default_encoding"]
    subprocess.run([sys.executable, *strict, "-c", code, path], check=True, capture_output=True)


def test_real_test_sets_have_their_published_sizes(real):
    paws = read_pairs(real("qqp/paws.tsv"), QQP)
    assert Counter(paws.labels) == {"not_duplicate": 486, "duplicate": 191}
    assert not any(text.startswith(("b'", 'b"')) for text in paws.text_a + paws.text_b)
    assert len(read_pairs(real("mnli/dev.jsonl"), MNLI)) == 9815
    assert len(read_pairs(real("fever/symmetric.jsonl"), FEVER)) == 712
