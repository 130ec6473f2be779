"""However a file was saved, it gives the same rows as a clean one, or a clear refusal."""

import csv
import gzip
import io
import json
import random
import sys
import tracemalloc
from decimal import Decimal

import pytest

from bai_min import InputError
from bai_min.reader import formats, read_pairs
from bai_min.reader.text import MAX_LINE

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


@pytest.mark.parametrize(
    "text", ["Macht Spaß…", "„groß“", "the “café…” today", "«\xa0cassé\xa0»", "Hyvää päivää"]
)
@pytest.mark.parametrize("above", [0, 20_000])
def test_windows_1252_that_looks_like_utf8(read, text, above):
    content = "text,label\n" + "fine,1\n" * above + f"{text},0\n"
    assert read(content.encode("cp1252"))[-1] == (text, "", "0")


@pytest.mark.parametrize(
    "text",
    ["₹5", "5μm", "α≤β→∞", "itâ€™s", "a\u200b\u200b", "ߒߞߏ", "好" * 40_000],
    ids=lambda text: ascii(text[:5]),
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_unicode_that_looks_garbled(read, capsys, text, encoding):
    assert read(f"text,label\n{text},0\n".encode(encoding)) == [(text, "", "0")]
    assert ("is read as UTF-16" in capsys.readouterr().err) == (encoding != "utf-8")


@pytest.mark.parametrize(
    ("text", "encoding"), [("Kırık geldi", "cp1254"), ("很好用", "gbk"), ("Ã©", "latin-1")]
)
def test_a_named_encoding_is_obeyed(read, text, encoding):
    content = f"text,label\n{text},0\n".encode(encoding)
    assert read(content, encoding=encoding) == [(text, "", "0")]
    with pytest.raises(InputError, match="--encoding cannot be 'hex'"):
        read(content, encoding="hex")


@pytest.mark.parametrize("delimiter", "\t,;|")
def test_a_table_without_a_header(read, delimiter):
    rows = [("Slow, dull, grey; long", "a ; b ; c", "no"), ("b", "c", "question"), *ROWS]
    content = table(rows[1:], rows[0], delimiter=delimiter)
    with pytest.raises(InputError, match="--header"):
        read(content)
    assert read(content, header=HEADER) == rows


def test_snli_has_its_label_after_any_number_of_votes(read):
    content = "s1\ts2\tlabel1\tlabel2\tgold_label\n"
    content += "a\tb\tno\tyes\n" + "c\td\tno\tno\tno\n" + "e\tf\tno\tno\tyes\tyes\tyes\n"
    assert read(content) == [("a", "b", "yes"), ("c", "d", "no"), ("e", "f", "yes")]


def test_a_quote_that_swallows_rows_is_pointed_out(read, capsys):
    assert len(read('text,label\n"Best,1\nBroke,0\nIt is 15",0\n')) == 1
    assert "lines 2 to 4 are one row" in capsys.readouterr().err
    read('text,label\n"Hello, Ann\nThanks",1\n')
    assert "warning" not in capsys.readouterr().err


def parquet(columns, names=()):
    pyarrow, module = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    features = {"label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    module.write_table(pyarrow.table(columns, metadata=metadata), file := io.BytesIO())
    return file.getvalue()


def workbook(**sheets):
    book = pytest.importorskip("openpyxl").Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_parquet(read):
    assert read(parquet(by_column())) == ROWS
    numbers = {"text": ["a", "b", "c", None], "label": [1.0, float("nan"), None, 0.0]}
    assert read(parquet(numbers)) == [("a", "", "1")]


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, ["neg", "pos"]),
        ({"labels": ["neg", "pos"]}, ["neg", "pos"]),
        ({"labels": ["good", "bad"]}, ["bad", "good"]),
        ({"known": ["0", "1"]}, ["1", "0"]),
    ],
)
def test_parquet_from_the_hub_names_its_classes(read, options, labels):
    content = parquet({"text": ["a", "b", "c"], "label": [1, 0, -1]}, names=["pos", "neg"])
    assert [row[2] for row in read(content, **options)] == labels


def test_parquet_with_bytes_and_decimals_and_gzipped(read):
    content = parquet({"text": ["café".encode(), b"b"], "label": [Decimal("1.00"), Decimal(0)]})
    assert read(content) == read(gzip.compress(content)) == [("café", "", "1"), ("b", "", "0")]
    with pytest.raises(InputError, match="row 2: 'text' holds bytes that are not UTF-8"):
        read(parquet({"text": [b"a", b"\xff"], "label": [0, 1]}))


def test_a_long_text_that_parquet_stores_once_does_not_fill_memory(read):
    pyarrow = pytest.importorskip("pyarrow")
    texts = pyarrow.DictionaryArray.from_arrays([0] * 1000, ["a" * 2 * MAX_LINE])
    content = parquet({"text": texts, "label": [0] * 1000})
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="row 1: over 1,000,000 characters"):
            read(content)
        assert tracemalloc.get_traced_memory()[1] < 200e6  # of 2,000e6
    finally:
        tracemalloc.stop()


def test_a_stray_cell_far_away_does_not_make_a_sheet_huge(read, capsys):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [HEADER, *ROWS[:2]]:
        book.active.append(row)
    book.active["XFD100000"] = "oops"
    book.save(file := io.BytesIO())
    assert read(file.getvalue()) == ROWS[:2]
    assert "1 row with an empty text, first at line 100000" in capsys.readouterr().err


def test_excel(read, capsys):
    content = workbook(one=[["A title"], [], HEADER, *ROWS], two=[[1912, 'a, "b"', True]])
    assert read(content) == ROWS and "'one', 'two'. Choose with --sheet" in capsys.readouterr().err
    assert read(content, sheet="two", header=HEADER) == [("1912", 'a, "b"', "True")]
    assert read(workbook(notes=[["Read me", "text"]], data=[HEADER, *ROWS])) == ROWS
    with pytest.raises(InputError, match="--sheet fits no file"):
        read(content, sheet="three")


@pytest.mark.parametrize(
    ("start", "module"), [(b"PAR1", "pyarrow.parquet"), (b"PK\3\4", "openpyxl")]
)
def test_a_missing_library_is_named(read, monkeypatch, start, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match="pip install pyarrow openpyxl"):
        read(start)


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
    "code fence": (f"```csv\n{table()}```\n", "Markdown"),
    "half a gzip": (gzip.compress(table().encode())[:-12], "cut short"),
    "half of utf-16": (table().encode("utf-16")[:-1], "cut short"),
    "cyrillic": ("text,label\nОчень хороший чайник,yes\n".encode("cp1251"), "line 2 .* --encoding"),
    "two encodings": (table().encode() + b"caf\xe9,b,no\n", "line 6 is not UTF-8.*line 2"),
    "utf-8 at the end": (table().encode("cp1252") + "é,b,no\n".encode(), "line 2 .*line 6"),
    "a late bad byte": (table(ROWS * 2000).encode() + b"\xe9,b,no\n", "line 8002 is not UTF-8"),
    "old excel": (b"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
    "half of parquet": (b"PAR1 more", "cannot be read as Parquet"),
    "fasttext": ("__label__good fine\n__label__bad sadly , no\n", "fastText"),
    "row names from r": ('"text"\t"label"\t"n"\n"1"\t"a"\t1\t""\n"2"\t"b"\t0\t"x"\n', "row.names"),
    "a tab among votes": ("s1\ts2\tlabel1\tgold_label\na\tb\tc d\tyes\tyes\n", "line 2: 5 cells"),
    "list of labels": ('{"text": "a", "label": [1, 2]}', "Several labels"),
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
