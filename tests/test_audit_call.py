"""`audit` from Python: what it takes, the shortcuts that a user names, and what its report says."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from test_audit import add, noise

from bai_min import InputError, fit
from bai_min.audit import audit
from bai_min.audit._marks import _excerpt, _mark_difference, _mark_shortcut
from bai_min.audit.command import main
from bai_min.audit.report import as_html, as_text


def frame(pairs):
    return pd.DataFrame({"text": pairs.text_a, "label": pairs.labels})


def one_line(report):
    return " ".join(str(report).split())


@pytest.fixture(scope="module")
def biased():
    """Every row names a country, and the country gives the label away."""
    pairs = noise(800)
    pairs.text_a = [
        f"{text} {'india' if label == 'yes' else 'iraq'}"
        for text, label in zip(pairs.text_a, pairs.labels, strict=True)
    ]
    return frame(pairs)


@pytest.fixture(scope="module")
def naive(biased):
    return fit(biased, model="toy", method="naive", seed=3)


def test_a_table_gives_what_its_file_gives_and_what_the_command_prints(command, tmp_path):
    table = frame(add(noise(600), "bird", 80, 3))
    table.to_csv(tmp_path / "rows.csv", index=False)
    from_file = audit("rows.csv").shortcuts
    assert from_file == json.loads(command(main, "--train", "rows.csv", "--json")[1])["shortcuts"]
    assert [shortcut["name"] for shortcut in from_file] == ["word:bird"]
    for data in (table, table.to_dict("records"), {"train": table.to_dict("list")}):
        (in_memory,) = audit(data).shortcuts
        assert in_memory | {"command": ""} == from_file[0] | {"command": ""}
    call = 'fit(data, method="adjust", shortcut=["word:bird"], preset="small")'
    assert in_memory["command"] == call
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


def test_terms_that_decide_the_answer_are_caught_in_a_run_that_has_no_folder(biased, naive):
    found = audit(biased, model=naive, shortcut="words:India,Iraq")
    (finding,) = found.shortcuts
    assert finding["rows"] == 720 and set(finding["strata"]["Iraq"]) == {"no"}
    assert finding["model"]["swap"]["rows"] == 80 and finding["model"]["swap"]["rate"] > 0.9
    example = finding["model"]["examples"][0]
    differing = set(example["before"][0].split()) ^ set(example["after"][0].split())
    assert differing == {"India", "Iraq"}
    assert abs(example["p_before"][0] - example["p_after"][0]) > 0.9
    assert "*India*" in str(found) and "<mark>India</mark>" in found._repr_html_()
    assert "Warning" not in str(found)  # it held out the run's own rows, by the run's seed


def test_a_word_that_no_row_has_is_tested_and_not_blamed(biased, naive):
    (finding,) = audit(biased, model=naive, shortcut="word:absent").shortcuts
    assert (finding["rows"], finding["label"], finding["found"]) == (0, None, False)
    assert finding["model"]["insert"]["rows"] == 80 and finding["model"]["taken_by"] == []


def test_rows_that_a_run_trained_on_are_pointed_out(biased, naive):
    found = audit({"train": biased, "dev": biased}, model=naive, shortcut="length")
    assert "trained on 720 of the 800 held-out rows" in one_line(found)
    assert "trained on 720 of the 800" in found._repr_html_()
    assert "800 of the 800 held-out rows are copies" in one_line(
        audit({"train": biased, "dev": biased})
    )


def test_a_run_is_tested_on_what_it_removed_even_if_the_file_of_terms_is_gone(biased, tmp_path):
    terms = tmp_path / "terms.txt"
    terms.write_text("india\niraq\n", encoding="utf-8")
    biased.to_csv(tmp_path / "rows.csv", index=False)
    names = [f"words:{terms}", "word:w1"]
    settings = dict(model="toy", method="adjust", shortcut=names, steps=3)
    fit(train=tmp_path / "rows.csv", **settings, out=tmp_path / "run")
    terms.unlink()
    found = audit(model=tmp_path / "run", shortcut="length", probe_rows=10).shortcuts
    assert [(s["name"], s["removed"]) for s in found] == [
        ("length", False),
        *((n, True) for n in names),
    ]
    assert found[1]["terms"] == ["india", "iraq"] and found[1]["model"]["swap"]["rows"] == 10
    searched = audit(model=tmp_path / "run", probe_rows=10).shortcuts
    assert {s["name"] for s in searched} == {*names, "word:india", "word:iraq"}


def test_every_name_of_a_pair_can_be_tested(splits):
    run = fit(splits, model="toy", method="naive", steps=5)
    names = ["order", "text-a", "length", "word-b:absent", "words:a b,c", "auto"]
    found = audit(splits, model=run, shortcut=names, probe_rows=20)
    assert [s["name"] for s in found.shortcuts] == [*names[:-1], "overlap"]
    assert [s["found"] for s in found.shortcuts[2:]] == [False, False, False, True]
    assert 0 < found.shortcuts[0]["model"]["exchange"]["rows"] <= 20
    assert "The length of the second text says little of the label" in one_line(found)
    assert "Give a model" in audit(splits, shortcut=names)._repr_html_()


def test_a_named_word_has_the_figures_that_a_search_gives_it():
    table = frame(add(noise(600), "bird", 80, 3))
    (searched,), (asked,) = audit(table).shortcuts, audit(table, shortcut="word:bird").shortcuts
    assert searched.items() <= asked.items()
    assert not audit(table, shortcut="word:w5").shortcuts[0]["found"]


def test_the_report_speaks_of_the_users_columns_and_marks_exceptions():
    claims = add(noise(600), "only", 120, 5)
    table = {"claim": claims.text_a, "evidence": noise(600, 1).text_a, "label": claims.labels}
    found = audit({"train": table, "dev": {k: v[:50] for k, v in table.items()}})
    first = found.shortcuts[0]
    held_out_prior = f"against {claims.labels[:50].count('yes') / 50:.0%} of all held-out rows"
    for report in (one_line(found), found._repr_html_().replace("&quot;", '"')):
        assert 'The word "only" in the claim goes with the label "yes"' in report
        assert held_out_prior in report
        assert "odds" not in report and "suggests" not in report
    page = as_html(found._content, found._examples)
    assert first["name"] == "word-a:only" and "<mark>only</mark>" in page
    assert "An exception: labelled &quot;no&quot;" in page and "evidence: " in page


def test_single_texts_are_not_told_to_remove_a_word(monkeypatch):
    monkeypatch.setenv("COLUMNS", "45")
    found = audit(frame(add(add(noise(600), "awful", 2, 80), "superb", 80, 2)))
    assert len(found.shortcuts) == 2
    for report in (one_line(found), found._repr_html_()):
        assert report.index("true cues. Keep those") < report.index("fit(data")
        assert not any(
            s["command"].replace('"', "") in re.sub('"|&quot;', "", report) for s in found.shortcuts
        )
    prose = [line for line in str(found).splitlines() if "fit(data" not in line]
    assert max(map(len, prose)) <= shutil.get_terminal_size().columns == 45
    assert len(repr(found)) < 100


def test_no_style_reaches_the_notebook():
    cell = audit(frame(add(noise(300), "bird", 60, 1)))._repr_html_()
    (style,) = re.findall(r"(?s)<style>(.*?)</style>", cell)
    selectors = ",".join(re.findall(r"([^{}]+)\{", style)).split(",")
    assert len(selectors) > 20
    assert all(selector.split()[0] in (".bai-audit", "@media") for selector in selectors)
    assert "<body" not in cell


def test_the_json_of_an_earlier_release_still_makes_a_report():
    found = audit(frame(add(noise(300), "bird", 60, 1)))
    keys = ["format", "data", "model", "rows", "shortcuts", "not_found"]
    content = {key: found._content[key] for key in keys}
    del content["shortcuts"][0]["found"]
    assert "bird" in as_text(content) and "bird" in as_html(content, found._examples)


def test_the_lines_of_the_manual_run(biased, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/your-data.md").read_text(encoding="utf-8")
    opening, own_feature = re.findall(r"(?s)```python\n(.*?)```", page)
    assert len([line for line in opening.splitlines() if line]) <= 10
    monkeypatch.chdir(tmp_path)
    reviews = biased[:300].assign(text=biased["text"][:300] + ["!", ""] * 150)
    reviews.to_csv("reviews.csv", index=False)
    biased[300:400].to_csv("test.csv", index=False)
    fit(reviews, model="toy", method="naive", steps=5, out="small")  # in place of the public model
    code = re.sub('"distilbert/.*"', '"small"', opening + own_feature)
    shown = []
    exec(code.replace("repair=model", "repair=model, steps=3"), {"display": shown.append})
    found, repaired = shown
    (name,) = repaired.metrics["removed"]
    assert found.shortcuts[0]["name"] == name and found.shortcuts[0]["model"]["swap"]["rows"] > 0


def test_marks():
    def marked(pieces):
        return [piece for piece, is_marked in pieces if is_marked]

    first, second = _mark_shortcut("word-b:did not", ["did not", "I did. Did not, I?"])
    assert (marked(first), "".join(marked(second))) == ([], "Did not")
    assert marked(_mark_shortcut("overlap", ["a cat sat", "The Cat sat up"])[1]) == ["Cat", "sat"]
    assert marked(_mark_difference("in New York now", "in Rome now")) == ["New York"]
    far = _excerpt([("a" * 500, False), ("bird", True), ("b" * 500, False)], 30)
    assert "".join(piece for piece, _ in far) == "…" + "a" * 10 + "bird" + "b" * 16 + "…"


def test_an_input_in_the_folder_is_not_overwritten(command, tmp_path):
    assert (
        command(main, "--task", "toy", "--max-train", 99, "--shortcut", "length", "--out", "o")[0]
        == 0
    )
    (tmp_path / "o/report.html").write_text("one\ntwo\n", encoding="utf-8")
    flags = "--task toy --shortcut words:o/report.html --out o".split()
    status, _, err = command(main, *flags)
    assert status == 2 and "one of the inputs" in err
    assert (tmp_path / "o/report.html").read_text(encoding="utf-8") == "one\ntwo\n"


@pytest.mark.parametrize(
    "keywords, said",
    [
        (dict(top=-1), "top="),
        (dict(probe_rows="9"), "probe_rows="),
        (dict(shortcuts=["length"]), "Did you mean shortcut="),
        (dict(shortcut=["order"]), "shortcut="),
        (dict(shortcut="auto"), "shortcut="),
        (dict(shortcut=[1]), "shortcut="),
        (dict(shortcut="group"), "group="),
        (dict(task="toy"), "task="),
        (dict(text_a="absent"), "text_a="),
        (dict(model=object()), "model="),
    ],
)
def test_a_mistake_names_its_keyword(keywords, said):
    with pytest.raises(InputError) as refusal:
        audit(frame(noise(30)), **keywords)
    assert said in str(refusal.value) and "--" not in str(refusal.value)
