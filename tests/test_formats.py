"""However a file was saved, it gives the same rows as a clean one, or a clear refusal."""

import csv
import gzip
import io
import json
import random

import pytest

from bai_min import InputError
from bai_min.reader import formats, read_pairs
from bai_min.reader.labelled import MAX_LINE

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


def objects(rows=ROWS):
    return [dict(zip(HEADER, row, strict=True)) for row in rows]


def json_lines(rows=ROWS):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in objects(rows))


def by_column(rows=ROWS):
    return dict(zip(HEADER, zip(*rows, strict=True), strict=True))


WRITERS = {
    "csv": table,
    "semicolons": lambda rows: table(rows, delimiter=";"),
    "tsv": lambda rows: table(rows, delimiter="\t"),
    "tsv, all quoted": lambda rows: table(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "json lines": json_lines,
    "json": lambda rows: json.dumps(objects(rows)),
    "json, indented": lambda rows: json.dumps(objects(rows), indent=1, ensure_ascii=False),
    "json, as from jq": lambda rows: "\n".join(json.dumps(o, indent=1) for o in objects(rows)),
    "json, wrapped": lambda rows: json.dumps({"version": 1, "data": objects(rows)}),
    "json, by column": lambda rows: json.dumps(by_column(rows)),
    "pandas columns": lambda rows: json.dumps(
        {name: dict(enumerate(cells)) for name, cells in by_column(rows).items()}
    ),
    "pandas index": lambda rows: json.dumps(dict(enumerate(objects(rows)))),
    "pandas split": lambda rows: json.dumps({"columns": HEADER, "data": rows}),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.txt", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_pairs(path, **options).rows())

    return read


@pytest.mark.parametrize("writer", WRITERS)
def test_random_rows_survive_every_format(read, writer):
    rng = random.Random(writer)
    pieces = [*'ab ,;|\t\n""\'\\{[#=é漢😀\u2028\u0085\x0c', "NA", "null", "1.0", "label"]

    def text():
        parts = rng.choices(pieces, k=rng.randint(0, 6))
        parts.insert(rng.randint(0, len(parts)), "x")
        return "".join(parts)

    for _ in range(40):
        rows = [(text(), text(), rng.choice(["yes", "no"])) for _ in range(rng.randint(1, 8))]
        content = WRITERS[writer](rows).replace("\n", rng.choice(["\n", "\r\n", "\r"]))
        data = content.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
        assert read(gzip.compress(data) if rng.random() < 0.3 else data) == rows


def test_random_rows_survive_tsv_without_quoting(read):
    rng = random.Random(0)
    words = ['"Go', 'on"', '"Yes."', "a,", "b", "it's", "x\u2028y", "x\u0085y"]
    for _ in range(200):
        rows = [
            (*(" ".join(rng.choices(words, k=rng.randint(1, 3))) for _ in "ab"), "yes")
            for _ in range(30)
        ]
        assert read("".join("\t".join(row) + "\n" for row in [HEADER, *rows])) == rows


SAVED = {
    "windows-1252": table().encode("cp1252"),
    "utf-16 without a mark": table().encode("utf-16-le"),
    "big-endian utf-16": ("\ufeff" + table()).encode("utf-16-be"),
    "title": "My labels, version 2\nText and label\n\n" + table(),
    "padded title": "Survey;;\n;;\n" + table(delimiter=";"),
    "excel's sep line": "sep=;\n" + table(delimiter=";"),
    "empty rows": "\n" + table(ROWS[:1]) + ",,\n\n  \n" + table(ROWS[1:]).split("\n", 1)[1],
    "two files joined": "\ufeff" + table(ROWS[:1]) + "\ufeff" + table(ROWS[1:]),
    "index column": table([(i, *row) for i, row in enumerate(ROWS)], ["", *HEADER]),
    "header spelling": table(header=[" Premise", "HYPOTHESIS ", "Gold Label"]),
    "delimiter ends each row": table([(*row, "") for row in ROWS]),
    "empty cells trimmed": table(header=[*HEADER, "note"], delimiter="\t"),
    "no last newline": json_lines().rstrip(),
    "json key spelling": json_lines().replace('"label"', '"Label"', 1),
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(read, how):
    assert read(SAVED[how]) == ROWS


def test_a_guessed_encoding_is_said(read, capsys):
    read(SAVED["windows-1252"])
    message = capsys.readouterr().err
    assert message.count("Windows-1252") == 1 and "café" in message


def test_spaces_after_commas(read):
    assert read('premise, hypothesis, label\na, "b, c", yes\n') == [("a", "b, c", "yes")]


def test_a_leading_quote_does_not_swallow_later_lines(read, capsys):
    rows = [('"Stop, he said', "a", "yes"), ("b", "c", "no"), ('and left"', '"Fine."', "no")]
    assert read("".join("\t".join(row) + "\n" for row in [HEADER, *rows])) == rows
    assert "quotes were kept" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cells", "texts", "choice"),
    [
        (['"a"', '"b"'], ["a", "b"], "removed"),
        (['"a, b"', "c"], ["a, b", "c"], "removed"),
        (['"Yes."', "c"], ['"Yes."', "c"], "kept"),
    ],
)
def test_tsv_quotes_that_could_be_either_are_pointed_out(read, capsys, cells, texts, choice):
    rows = read("text\tlabel\n" + "".join(f"{cell}\tyes\n" for cell in cells))
    assert [row[0] for row in rows] == texts and f"were {choice}" in capsys.readouterr().err


def test_quoted_line_break_in_the_last_column_of_a_tsv(read):
    content = 'label\ttext\nyes\t"one\ntwo"\nno\tthree\n'
    assert read(content) == [("one\ntwo", "", "yes"), ("three", "", "no")]


REFUSED = {
    "empty": (b" \n", "is empty"),
    "header only": ("text,label\n", "no rows"),
    "empty list": ("[]", "no rows"),
    "binary": (random.Random(0).randbytes(3000), "binary"),
    "excel": (b"PK\x03\x04 more", "Excel"),
    "nul": (table() + "a\0,b,yes\n", "line 6 holds binary"),
    "web page": ("<!DOCTYPE html><html>Sign in</html>", "web page"),
    "half a gzip": (gzip.compress(table().encode())[:-12], "cut short"),
    "half of utf-16": (table().encode("utf-16")[:-1], "cut short"),
    "cyrillic": ("text,label\nПривет,yes\n".encode("cp1251"), "line 2 .* UTF-8"),
    "damaged utf-8": ("text,label\né".encode() + b"\xc3,yes\n", "line 2 .* UTF-8"),
    "unquoted comma": (table() + "a,b,c,yes\n", "line 6: 4 cells"),
    "comma hidden by an empty cell": ("text,label,note\na,no,\nb,c,yes,\n", "line 3: 4 cells"),
    "unquoted line break": ("label,text,note\nyes,one\ntwo,fine\n", "line 3: 2 cells"),
    "quote never closed": ('text,label\na,no\n"b,yes\nc,no\n', "line 3"),
    "broken row after quotes": ('text\tlabel\n"a\tno\nb\tno\nc\nd\tno\n', "line 4: 1 cells"),
    "json line cut": (json_lines()[:-9], "line 3 is not valid JSON"),
    "json cut": ('[\n{"text": "a", "label": 1},\n{"text":', "line 3 is not valid JSON"),
    "json too deep": ('{"a":' * 100_000, "not valid JSON"),
    "key twice": ('{"text": "a", "label": 1, "label": 0}', "same key twice"),
    "rows as lists": ('[["a", "b", 1]]', "record 1: each row must be an object"),
    "long line": ("text,label\n" + "a" * MAX_LINE + ",yes\n", "line 2 .* 1,000,000"),
    "long text": (json.dumps([{"text": "a" * (MAX_LINE + 1), "label": 1}]), "1,000,000"),
}


@pytest.mark.parametrize("what", REFUSED)
def test_refusals_name_the_file_and_the_cause(read, what):
    content, message = REFUSED[what]
    with pytest.raises(InputError, match=f"data.txt.*{message}"):
        read(content)


def test_a_json_document_may_be_one_long_line_but_has_a_limit(read, monkeypatch):
    rows = [("a" * 1000, "b", "yes")] * 1100
    assert read(json.dumps(objects(rows))) == rows
    monkeypatch.setattr(formats, "MAX_JSON", 10_000)
    with pytest.raises(InputError, match="JSON Lines"):
        read(json.dumps(objects(rows), indent=1))


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_pairs(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="not a regular file"):
        read_pairs(tmp_path)


def test_damaged_files_are_read_or_refused(read):
    rng = random.Random(0)
    samples = [write(ROWS).encode() for write in WRITERS.values()]
    refused = 0
    for _ in range(600):
        data = bytearray(rng.choice(samples))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 8)] = rng.choices(b'",\t\n{}[]:\\\xff\x001', k=2)
        try:
            read(bytes(data))
        except InputError:
            refused += 1
    assert 0 < refused < 600
