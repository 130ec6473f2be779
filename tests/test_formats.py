"""However a table was saved or is held, it gives the rows of a clean one, or a clear refusal."""

import csv
import gzip
import io
import json
import random
import subprocess
import sys
import zipfile

import datasets
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

from bai_min.data import InputError
from bai_min.output.files import as_csv
from bai_min.reader import is_table, read_all_rows, read_pairs, read_splits
from bai_min.reader.tasks import TASKS

HEADER = ["premise", "hypothesis", "label"]
ROWS = [
    ("The café didn’t open, sadly.", 'She said "no" twice.', "yes"),
    ("n/a", "One; two", "no"),
    ("First line\nsecond line", "None", "yes"),
]


def table(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([header, *rows])
    return text.getvalue()


def frame(rows=ROWS):
    return pd.DataFrame(rows, columns=HEADER)


def workbook(**sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_parquet(arrow):
    parquet.write_table(arrow, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, task=None, **flags):
        path = tmp_path / "data.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_pairs(path, task, **flags).rows())

    return read


WRITERS = {
    "csv": table,
    "semicolons": lambda rows: table(rows, delimiter=";"),
    "tsv": lambda rows: table(rows, delimiter="\t"),
    "tsv, all quoted": lambda rows: table(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "json lines": lambda rows: frame(rows).to_json(orient="records", lines=True, force_ascii=False),
    "json": lambda rows: frame(rows).to_json(orient="records", indent=1),
    "json, wrapped": lambda rows: json.dumps({"v": 1, "data": frame(rows).to_dict("records")}),
    "json, by column": lambda rows: json.dumps(frame(rows).to_dict("list")),
    "pandas columns": lambda rows: frame(rows).to_json(),
    "pandas index": lambda rows: frame(rows).to_json(orient="index"),
    "pandas split": lambda rows: frame(rows).to_json(orient="split"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_random_rows_survive_every_format(read, writer):
    rng = random.Random(writer)
    pieces = [*'ab ,;|\t\n""\'\\{[#=é漢😀\u2028\u0085\x0c', "NA", "null", "1.0", "label"]

    def text():
        parts = rng.choices(pieces, k=rng.randint(0, 6))
        parts.insert(rng.randint(0, len(parts)), "x")
        return "".join(parts)

    for _ in range(20):
        rows = [(text(), text(), rng.choice(["yes", "no"])) for _ in range(rng.randint(1, 8))]
        content = WRITERS[writer](rows).replace("\n", rng.choice(["\n", "\r\n", "\r"]))
        data = content.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
        assert read(gzip.compress(data) if rng.random() < 0.3 else data) == rows


def test_a_tsv_without_quoting_keeps_its_quotes_and_its_rows(read):
    rng = random.Random(0)
    words = ['"Go', 'on"', '"Yes."', "a,", "b", "it's", "x\u2028y"]
    for _ in range(50):
        texts = [" ".join(rng.choices(words, k=rng.randint(1, 3))) for _ in range(40)]
        rows = [(a, b, "yes") for a, b in zip(texts[:20], texts[20:], strict=True)]
        assert read("".join("\t".join(row) + "\n" for row in [HEADER, *rows])) == rows


SAVED = {
    "windows-1252": table().encode("cp1252"),
    "utf-16 without a mark": table().encode("utf-16-le"),
    "title": "My labels, version 2\nText and label\n\n" + table(),
    "excel's sep line, and pipes": "sep=|\n" + table(delimiter="|"),
    "empty rows": "\n" + table(ROWS[:1]) + ",,\n\n  \n" + table(ROWS[1:]).split("\n", 1)[1],
    "two files joined": "\ufeff" + table(ROWS[:1]) + "\ufeff" + table(ROWS[1:]),
    "header spelling": table(header=[" Premise", "HYPOTHESIS ", "Gold Label"]),
    "a separator ends each row": table([(*row, "") for row in ROWS]),
    "empty cells trimmed": table(header=[*HEADER, "note"], delimiter="\t"),
    "json key spelling": WRITERS["json lines"](ROWS).replace('"label"', '"Label"', 1),
    "parquet, gzipped": gzip.compress(frame().to_parquet()),
    "excel, a line break in a later cell": workbook(
        data=[["n", *HEADER], *[[1, *r] for r in ROWS]]
    ),
    "excel": workbook(notes=[["Read me"]], data=[["A title"], [], HEADER, *ROWS]),
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(read, how):
    assert read(SAVED[how]) == ROWS


def test_an_encoding_is_for_the_files_that_are_not_unicode(tmp_path, capsys):
    paths = {name: tmp_path / name for name in ("cp1254", "utf-8", "utf-16")}
    for name, path in paths.items():
        path.write_bytes("text,label\nKırık geldi,0\n".encode(name))
    splits, _ = read_splits(paths, encoding="cp1254")
    assert [pairs.text_a for pairs in splits.values()] == [["Kırık geldi"]] * 3
    read_pairs(paths["cp1254"])
    assert "is read as cp1252" in "".join(capsys.readouterr())
    with pytest.raises(InputError, match="cp1254.* does not fit"):
        read_pairs(paths["utf-8"], encoding="cp1254")


def test_a_table_without_a_header(read):
    rows = [("Slow, dull; long", "a ; b", "no"), ("b", "c", "question"), *ROWS]
    for separator in "\t,;|":
        content = table(rows[1:], rows[0], delimiter=separator)
        with pytest.raises(InputError, match="header="):
            read(content)
        assert read(content, header=HEADER) == rows


def test_one_of_several_sheets_must_be_chosen(read):
    content = workbook(one=[HEADER, *ROWS], two=[HEADER, [1912, 'a, "b"', "no"]])
    with pytest.raises(InputError, match="'one', 'two'.*sheet="):
        read(content)
    assert read(content, sheet="two") == [("1912", 'a, "b"', "no")]


def test_a_text_may_span_lines(read, capsys):
    content = 'text,label\n"the cup broke,again\nand the lid",bad\nfine,good\nleaks,bad\n'
    assert [row[0] for row in read(content)] == [
        "the cup broke,again\nand the lid",
        "fine",
        "leaks",
    ]
    assert "warning" not in "".join(capsys.readouterr())
    assert read('premise, hypothesis, label\na, "b, c", yes\n') == [("a", "b, c", "yes")]


def zipped(size):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("sheet.xml", bytes(size))
    return file.getvalue()


STRAY = 'label,text\ngood,nice\nbad,"Great they said\ngood,lovely\nbad,a screen of 15"\nbad,poor\n'
LONG = pa.DictionaryArray.from_arrays([0] * 5000, ["a" * 2_000_000])
REFUSED = {
    "empty": (" \n", "is empty"),
    "binary": (random.Random(0).randbytes(3000), "line 1 is binary"),
    "half a gzip": (gzip.compress(table().encode())[:-12], "cannot be read"),
    "cyrillic": ("text,label\nОчень хороший чайник,yes\n".encode("cp1251"), "line 2 .*encoding="),
    "two encodings": (table().encode() + b"caf\xe9,b,no\n", "line 6 is binary or not UTF-8"),
    "unquoted comma": (table() + "a,b,c,yes\n", "line 6: .* 3 cells"),
    "comma hidden by an empty cell": ("text,label,note\na,no,\nb,c,yes,\n", "line 3: .* 3 cells"),
    "unquoted line break": ("label,text,note\nyes,one\ntwo,fine\n", "line 2: .* 3 cells"),
    "stray quote": (STRAY, "line 3: a quote joins 3 lines"),
    "stray quote, spaced": (STRAY.replace(",", ", "), "line 3: a quote joins 3 lines"),
    "json line cut": (WRITERS["json lines"](ROWS)[:-9], "line 3 is not valid JSON"),
    "key twice": ('{"text": "a", "label": 1, "label": 0}', "same key twice"),
    "nested fields": ('{"data": {"text": "a"}, "label": 1}', "export a flat table"),
    "raw fever": ('{"claim": "c", "evidence": [[[1, 2, "Oslo", 0]]], "label": 1}', "no evidence"),
    "900 deep": ('{"label": 1, "text": ' + "[" * 900 + "]" * 900 + "}", "nested"),
    "too deep": ('{"a":' * 100_000, "nested too deeply"),
    "long text": (as_parquet(pa.table({"text": LONG, "label": [0] * 5000})), "1,000,000 char"),
    "many columns": ("text,label" + ",x" * 10_000 + "\na,b\n", "10,000 columns"),
    "gzip bomb": (gzip.compress(bytes(1_000_000)) * 900, "100 times its size"),
    "zip bomb": (lambda: zipped(100_000_000), "100 times its size"),
}


@pytest.mark.parametrize("what", REFUSED)
def test_refusals_name_the_file_and_the_cause(read, what):
    content, message = REFUSED[what]
    with pytest.raises(InputError, match=f"data.txt.*{message}"):
        read(content() if callable(content) else content)


def test_damaged_files_are_read_or_refused(read):
    rng = random.Random(0)
    samples = [write(ROWS).encode() for write in WRITERS.values()]
    refused = 0
    for _ in range(300):
        data = bytearray(rng.choice(samples))
        at = rng.randrange(len(data))
        data[at : at + rng.randint(0, 8)] = rng.choices(b'",\t\n{}[]:\\\xff\x001', k=2)
        try:
            read(bytes(data))
        except InputError:
            refused += 1
    assert 0 < refused < 300


def test_every_kind_of_table_in_memory_gives_the_same_rows():
    for labels, names in [
        ([1, 0, None, 1], ["1", "0"]),
        ([True, False, None, True], ["true", "false"]),
    ]:
        columns = {"Text": ["fine", "poor", "good", None], "label": labels}
        pandas, dataset = pd.DataFrame(columns), datasets.Dataset.from_dict(columns)
        kinds = [columns, pandas.to_dict("records"), {k: np.array(v) for k, v in columns.items()}]
        kinds += [pandas, pandas.convert_dtypes(), pandas.astype("category")]
        kinds += [pandas.set_index("Text"), pl.DataFrame(columns), pl.LazyFrame(columns)]
        kinds += [pa.table(columns), dataset.with_format("torch"), dataset.to_iterable_dataset()]
        for kind in kinds:
            pairs = read_pairs(kind)
            assert is_table(kind) and (pairs.text_a, pairs.labels) == (["fine", "poor"], names)
    assert read_pairs({"text": ["a", "b"], "label": torch.tensor([1, 0])}).labels == ["1", "0"]
    with pytest.raises(InputError, match="'text' has 2, 'label' has 1"):
        read_pairs({"text": ["a", "b"], "label": [1]})
    with pytest.raises(InputError, match="is a list, and no table"):
        read_pairs(["fine", "poor"])


def test_bytes_literals_and_half_emoji_are_mended_and_nothing_else_changes():
    kept = ["b is a letter", "b'one' or b'two'", r"b'\xff'", r"b'\q'", " spaced ", "NA", "e\u0301"]
    texts = [r"b'\xcf\x80 ?'", ' b"I \'m hére" ', "cut \ud83d", *kept]
    pairs = read_pairs([{"text": text, "label": 0} for text in texts])
    assert pairs.text_a == ["π ?", "I 'm hére", "cut \ufffd", *kept]


def test_only_our_own_files_lose_the_apostrophe_that_guards_a_text(read):
    texts = ["@shop thanks", "'=x", "'tis"]
    rows = [[text, "yes", "yes", 1] for text in texts]
    ours = read(as_csv(["text", "label", "prediction", "p_yes"], rows))
    others = read(as_csv(["text", "label", "x", "y"], rows))
    assert [row[0] for row in ours] == texts and others[0][0] == "'@shop thanks"


def test_published_layouts(read):
    anli = '{"uid": "u", "context": "a", "hypothesis": "b", "label": "n", "model_label": "e"}'
    assert read(anli, TASKS["mnli"]) == [("a", "b", "neutral")]
    assert read("Quality\t#1 ID\t#1 String\t#2 String\n1\t7\ta\tb\n") == [("a", "b", "1")]
    symmetric = "sentence1,sentence2,claim,evidence,gold_label,label\ne,c,c,e,refutes,REFUTES\n"
    assert read(symmetric) == [("c", "e", "REFUTES")]
    evidence = [["Oslo", "0", "Oslo is a city ."], ["Oslo", 3, "It is cold ."]]
    pairs = read_pairs([{"claim": "c", "evidence": evidence, "label": "SUPPORTS"}])
    assert pairs.text_b == ["Oslo is a city . It is cold ."] and "substitute" in pairs.remark


def test_all_rows_keep_every_row_and_column(tmp_path):
    path = tmp_path / "tickets.csv"
    path.write_text("ticket,text\n007,superb\n008,\n009,awful\n", encoding="utf-8")
    cells, pairs = read_all_rows(path)
    assert cells.to_dict("list") == {"ticket": ["007", "008", "009"], "text": pairs.text_a}
    assert [*pairs.rows()] == [("superb", "", ""), ("", "", ""), ("awful", "", "")]


def test_the_command_needs_no_default_encoding(tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text("body,y\né,0\none two,1\none two three,1\nfour,1\n", encoding="utf-8")
    code = (
        "import sys, warnings\n"
        "from bai_min.commands.data import main\n"
        "warnings.simplefilter('error', EncodingWarning)\n"  # after torch's imports, which warn
        "sys.stdout.reconfigure(encoding='utf-8')\n"
        "main(sys.argv[1:])\n"
        "main([*sys.argv[1:], '--dump'])"
    )
    arguments = [path, "--text-a", "body", "--label", "y", "--labels", "bad", "good"]
    command = [sys.executable, "-X", "warn_default_encoding", "-c", code, *arguments]
    printed = subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout
    words = " ".join(printed.split())
    assert "4 single texts" in words and "'good' 3 75.0%" in words and "text_a 1 2 3 3" in words
    assert json.loads(printed.splitlines()[-4]) == {"text_a": "é", "text_b": None, "label": "bad"}


def test_long_fields_of_json_lines_are_kept_wherever_they_are_used(tmp_path):
    rows = [{key: key + str(i) * 50 for key in ("body", "uid", "site", "x")} for i in range(3)]
    path = tmp_path / "long.jsonl"
    path.write_text("".join(json.dumps(row | {"label": 1}) + "\n" for row in rows), "utf-8")
    pairs = read_pairs(path, text_a="body", group="site")
    found = zip(pairs.text_a, pairs.extra["id"], pairs.extra["group"], strict=True)
    assert [*found] == [(row["body"], row["uid"], row["site"]) for row in rows]
    assert read_all_rows(path, text_a="body")[0]["x"].tolist() == [row["x"] for row in rows]
