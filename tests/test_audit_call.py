"""`audit` and its command: what they take, what they find in a model, and what they report."""

import json
import random
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest
import torch
from test_audit import add, noise
from test_interventions import model_of

from bai_min import InputError, Pairs, audit, fit
from bai_min.audit.__main__ import main
from bai_min.commands.train import main as train_command
from bai_min.shortcuts.toy import plant

ANSWERS = ("no", "yes")


def frame(pairs):
    return pd.DataFrame({"text": pairs.text_a, "label": pairs.labels})


def one_line(report):
    return " ".join(str(report).split())


def by_name(found):
    return {finding["name"]: finding["model"] for finding in found.shortcuts}


@pytest.fixture(scope="module")
def biased():
    """Every row names a country, and the country gives the label away."""
    table = frame(noise(800))
    return table.assign(text=table.text + table.label.map({"yes": " india", "no": " iraq"}))


@pytest.fixture(scope="module")
def naive(biased):
    return fit(biased, model="toy", seed=3)


# The data


def test_a_table_gives_what_its_file_gives_and_what_the_command_prints(command, tmp_path):
    table = frame(add(noise(600), "bird", 80, 3))
    table.to_csv(tmp_path / "rows.csv", index=False)
    from_file = audit("rows.csv").shortcuts
    assert from_file == json.loads(command(main, "--train", "rows.csv", "--json")[1])["shortcuts"]
    assert [shortcut["name"] for shortcut in from_file] == ["word:bird"]
    for data in (table, table.to_dict("records"), {"train": table.to_dict("list")}):
        (in_memory,) = audit.audit(data).shortcuts
        assert in_memory | {"command": ""} == from_file[0] | {"command": ""}
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


def test_a_named_word_has_the_figures_that_a_search_gives_it():
    table = frame(add(noise(600), "bird", 80, 3))
    (searched,), (asked,) = audit(table).shortcuts, audit(table, shortcut="word:bird").shortcuts
    assert searched.items() <= asked.items()
    assert not audit(table, shortcut="word:w5").shortcuts[0]["found"]


def test_dev_takes_a_table_even_the_same_one(biased):
    found = audit(biased, dev=biased)
    assert found.shortcuts[0]["held_out"]["rows"] == 0
    assert "800 of the 800 held-out rows are copies" in one_line(found)


def test_more_held_out_rows_than_usual_are_taken_if_asked_for():
    data = {"train": noise(50), "dev": noise(20_100, 1)}
    assert audit(data, shortcut="word:w1", max_eval=30_000).content["rows"]["dev"] == 20_100


# The model


def test_a_model_that_reads_one_word_is_caught_with_that_word_alone():
    train = add(add(noise(2000), "bird", 200, 20), "fish", 200, 20)
    dev = add(add(noise(2000, 1), "bird", 60, 30), "fish", 60, 30)
    asked = []
    model = model_of(lambda text: asked.append(text) or "bird" in text, ANSWERS)
    tests = by_name(
        audit(train, model, dev=dev, shortcut=["word:bird", "word:fish"], probe_rows=50)
    )
    bird, fish = tests["word:bird"], tests["word:fish"]
    figures = [bird[key] for key in ("points_right", "points_wrong", "insert", "delete")]
    assert [(r["rows"], r["rate"]) for r in figures] == [(50, 1), (30, 0), (50, 1), (50, 1)]
    assert bird["taken_by"] == ["accuracy", "flips"] and "flips" not in fish["taken_by"]
    assert fish["insert"]["rate"] == bird["neutral"]["insert"]["rate"] == 0
    assert len(asked) < 1200  # however large dev is


def test_a_word_that_goes_with_no_label_but_moves_the_model_is_not_the_control():
    data = {"train": add(noise(1000), "bird", 100, 5), "dev": add(noise(300, 1), "bird", 30, 5)}

    def test_of(rule):
        found = audit(data, model_of(rule, ANSWERS), shortcut="word:bird")
        return by_name(found)["word:bird"]

    negation = test_of(lambda text: "bird" in text)["neutral"]["name"].removeprefix("word:")
    bird = test_of(lambda text: ("bird" in text) != (negation in text.split()))
    assert bird["neutral"]["insert"]["rate"] == 0 and "flips" in bird["taken_by"]


def test_copies_of_a_held_out_row_count_once():
    dev = Pairs([f"row{i} bird" for i in range(10)] * 8, None, ["yes"] * 80)
    model = model_of(lambda text: "bird" in text, ANSWERS)
    bird = by_name(audit(add(noise(300), "bird", 60, 2), model, dev=dev))["word:bird"]
    assert bird["points_right"]["rows"] == bird["delete"]["rows"] == 10


def test_a_planted_word_replaces_its_rival_and_a_rare_one_gets_no_credit():
    train = plant(add(noise(1000), "bird", 60, 0), ANSWERS, [0.9], 0)
    dev = plant(noise(300, 1), ANSWERS, [0.9], 0)  # no row has "bird", so it meets neither
    tests = by_name(audit(train, model_of(lambda text: "tiger" in text, ANSWERS), dev=dev))
    flips = {name: test["insert"]["rate"] for name, test in tests.items()}
    assert flips == {"word:violin": 1, "word:tiger": 1, "word:bird": 0}
    assert tests["word:violin"]["insert"]["replaces"] == ["word:tiger"]


def test_an_edit_beyond_what_the_model_reads_is_no_evidence():
    model = model_of(lambda text: "bird" in text, ANSWERS, letters=20)
    rows = add(noise(300), "bird", 60, 2)  # at the end, after some 35 letters
    names = ["word:bird", "words:bird,fish"]
    found = audit(rows, model, dev=rows.take(range(300)), shortcut=names, probe_rows=300)
    word = by_name(found)["word:bird"]
    assert word["delete"]["rows"] == 0 and 80 < word["insert"]["rows"] < 160
    assert word["insert"]["rate"] > 0.75  # the limit cuts some within the word


def test_a_given_model_reads_as_far_as_it_does_in_a_pipeline(tmp_path):
    import transformers

    vocab = {word: i for i, word in enumerate("[PAD] [UNK] [CLS] [SEP] [MASK] ana bo".split())}
    tokenizer = transformers.BertTokenizer(vocab=vocab, model_max_length=512)
    texts = [f"{'so ' * (140 + i)}{name}" for i in range(4) for name in ("Ana", "Bo")]
    sizes = dict(hidden_size=16, intermediate_size=16, num_attention_heads=2, num_hidden_layers=1)
    config = transformers.BertConfig(vocab_size=7, id2label=dict(enumerate(ANSWERS)), **sizes)
    torch.manual_seed(0)
    model = transformers.BertForSequenceClassification(config).eval()
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(60):
        optimizer.zero_grad()
        model(**inputs, labels=torch.tensor([0, 1] * 4)).loss.backward()
        optimizer.step()
    assert model(**inputs).logits.argmax(1).tolist() == [0, 1] * 4
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    rows = Pairs(texts, None, [*ANSWERS] * 4)
    swap = audit(rows, tmp_path, dev=rows, shortcut="words:Ana,Bo").shortcuts[0]["model"]["swap"]
    assert (swap["rows"], swap["rate"]) == (8, 1)
    cut = audit(rows, tmp_path, dev=rows, shortcut="words:Ana,Bo", max_length=128)
    assert cut.shortcuts[0]["model"]["swap"]["rate"] is None
    assert "No held-out row allows this test" in one_line(cut)


def test_terms_that_decide_the_answer_are_caught_in_a_run_that_has_no_folder(biased, naive):
    found = audit(biased, model=naive, shortcut="words:India,Iraq")
    (finding,) = found.shortcuts
    assert finding["rows"] == 720 and set(finding["strata"]["Iraq"]) == {"no"}
    assert finding["model"]["swap"]["rows"] == 80 and finding["model"]["swap"]["rate"] > 0.9
    example = finding["model"]["examples"][0]
    assert set(example["before"][0].split()) ^ set(example["after"][0].split()) == {"India", "Iraq"}
    assert "*India*" in str(found) and "<mark>India</mark>" in found._repr_html_()
    assert found.content["warnings"] == []  # it held out the run's own rows, by the run's seed


def test_a_word_that_no_row_has_is_tested_and_not_blamed(biased, naive):
    (finding,) = audit(biased, model=naive, shortcut="word:absent").shortcuts
    assert (finding["rows"], finding["label"], finding["command"]) == (0, None, None)
    assert finding["model"]["insert"]["rows"] == 80 and finding["model"]["taken_by"] == []


def test_a_model_is_not_tested_on_the_rows_that_it_was_trained_on(biased, naive):
    found = audit(biased, model=naive, dev=biased, shortcut="words:India,Iraq", probe_rows=800)
    assert found.shortcuts[0]["model"]["swap"]["rows"] == 80
    assert "trained on 720 of the 800" in one_line(found)
    with pytest.raises(InputError, match="trained on 720 of the 720"):
        audit(biased, model=naive, dev=naive.splits["train"])


def test_a_run_is_tested_on_what_it_removed_even_if_the_file_of_terms_is_gone(biased, tmp_path):
    terms = tmp_path / "terms.txt"
    terms.write_text("india\niraq\n", encoding="utf-8")
    biased.to_csv(tmp_path / "rows.csv", index=False)
    names = [f"words:{terms}", "word:w1"]
    fit(train=tmp_path / "rows.csv", model="toy", shortcut=names, steps=3, out=tmp_path / "run")
    terms.unlink()
    found = audit(model=tmp_path / "run", probe_rows=10).shortcuts
    assert found[0]["terms"] == ["india", "iraq"] and found[0]["model"]["swap"]["rows"] == 10
    assert [s["name"] for s in found if s.get("removed")] == names
    assert {s["name"] for s in found} == {*names, "word:india", "word:iraq"}


def test_every_name_of_a_pair_can_be_tested_and_the_callers_random_numbers_go_on(splits, tmp_path):
    fit(splits, model="toy", steps=5, out=tmp_path)
    names = ["text-a", "order", "length", "word-b:absent", "words:a b,c", "auto"]
    state = torch.get_rng_state(), random.getstate()
    tests = by_name(audit(splits, model=tmp_path, shortcut=names, probe_rows=20))
    assert torch.equal(state[0], torch.get_rng_state()) and state[1] == random.getstate()
    assert list(tests)[:4] == ["order", "word-b:absent", "words:a b,c", "overlap"]
    assert 0 < tests["order"]["exchange"]["rows"] <= 20 and len(tests) == 6


# What it says to type


def test_a_printed_command_repairs_the_run_on_the_same_rows(command, tmp_path):
    run = fit(method="naive", toy_rates=0.5, plant=0.95, max_train=2000, max_eval=400, out="a run")
    status, out, _ = command(main, "a run", "--json", "--top", 2, "--probe-rows", 40)
    words = [s for s in json.loads(out)["shortcuts"] if ":" in s["name"]]
    assert status == 0 and {s["name"] for s in words} == {"word-b:violin", "word-b:tiger"}
    assert all(s["model"]["taken_by"] == ["accuracy", "flips"] for s in words)
    typed = shlex.split(words[0]["command"])[3:]
    assert command(train_command, *typed, "--steps", 2, "--out", "new")[0] == 0
    repair = json.loads((tmp_path / "new/metrics.json").read_bytes())
    assert repair["data"]["train"] == run.metrics["data"]["train"]


def test_a_printed_command_gives_back_awkward_names(command):
    rows = add(noise(300), "did not", 60, 2)
    table = pd.DataFrame({"it's $HOME": rows.text_a, "a b": rows.labels, "text": "x"})
    table[:250].to_csv("R&D's.csv", index=False)
    table[250:].to_csv("-d.csv", index=False)
    found = audit("R&D's.csv", dev="-d.csv", text_a="it's $HOME", text_b="none", label="a b")
    typed = shlex.split(found.shortcuts[0]["command"].replace("--preset small", "--model toy"))
    status, _, err = command(train_command, *typed[3:], "--steps", 2)
    assert status == 0 and "Removing word:did" in err


def test_a_printed_call_runs_and_its_variables_are_explained(biased, tmp_path):
    table = biased.rename(columns={"text": "body of it"}).assign(text="x")
    run = fit(table[:600], text_a="body of it", model="toy", steps=5, out=tmp_path / "run")
    found = audit(table[:600], run, dev=table[600:], top=1, probe_rows=10)
    assert "data and dev stand for what you gave to audit" in one_line(found)
    assert "dev=" not in audit({"train": biased, "dev": biased}).content["command"]
    call = found.shortcuts[0]["command"].removesuffix(")") + ", steps=2)"
    repaired = eval(call, {"fit": fit, "data": table[:600], "dev": table[600:]})
    assert repaired.splits["train"].text_a == list(table["body of it"][:600])
    assert list(repaired.metrics["removed"]) == [found.shortcuts[0]["name"]]


def test_the_first_lines_of_the_guide_run(biased, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/your-data.md").read_text(encoding="utf-8")
    opening = re.findall(r"(?s)```python\n(.*?)```", page)[0]
    monkeypatch.chdir(tmp_path)
    biased[:300].to_csv("reviews.csv", index=False)
    biased[300:400].to_csv("test.csv", index=False)
    fit(biased[:300], model="toy", steps=5, out="small")  # in place of the public model
    code = re.sub('"distilbert/.*"', '"small"', opening)
    shown = []
    exec(code.replace("repair=model", "repair=model, steps=3"), {"display": shown.append})
    assert shown[0].shortcuts[0]["model"]["swap"]["rows"] > 0


# The report


def test_the_report_speaks_of_the_users_columns_and_gives_each_rate_its_rows():
    claims = add(noise(600), "only", 120, 5)
    table = {"claim": claims.text_a, "evidence": noise(600, 1).text_a, "label": claims.labels}
    dev = {"claim": ["only", "only", "a", "b"], "evidence": ["c"] * 4, "label": [*ANSWERS] * 2}
    found = audit(table, dev=dev, shortcut="word-a:only")
    prior = f"{claims.labels.count('yes') / 600:.0%}"
    page = found._repr_html_().replace("&#34;", '"')
    for report in (one_line(found), page):
        assert report.index("quotes the data as it is") < report.index("only")
        assert f"{prior} → 96% of 125" in report and "50% → 50% of 2" in report
        assert (
            f'have "only" in the claim. Of those, 96% are "yes", against {prior} of all 600'
            in report
        )
    assert "<mark>only</mark>" in page and 'An exception: labelled "no"' in page


def test_single_texts_are_not_told_to_remove_a_word():
    found = audit(frame(add(add(noise(600), "awful", 2, 80), "superb", 80, 2)))
    assert len(found.shortcuts) == 2 and "Keep the cues" in one_line(found)
    assert not any(finding["command"] in str(found) for finding in found.shortcuts)


def test_the_page_stands_alone_and_a_users_text_stays_text(command, tmp_path):
    hostile = '<script>alert(1)</script><img src="http://x/y"> &amp; \x1b[2J $\\frac{ {{7*7}}'
    table = frame(add(add(noise(600), hostile, 80, 3), "fish", 2, 80))
    table["label"] = table.label.replace("yes", '"><b>\x1b$_')
    table.assign(kind=table.label + "<link>").to_csv("a&lt;b.csv", index=False)
    flags = ["--train", "a&lt;b.csv", "--group", "kind", "--out", "o"]
    status, out, _ = command(main, *flags)
    assert status == 0 and "\x1b" not in out
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed((tmp_path / "o/report.html").read_text(encoding="utf-8"))
    assert not {"script", "b", "link", "img", "src", "href"} & set(tags)
    for expected in (hostile[:53], "{{7*7}}", "a&lt;b.csv", '"><b> $_<link>', "--method adjust"):
        assert expected in "".join(texts)
    _, out, _ = command(main, *flags, "--json")  # its own folder, again
    assert out == (tmp_path / "o/audit.json").read_text(encoding="utf-8")


def test_no_style_reaches_the_notebook():
    cell = audit(frame(add(noise(300), "bird", 60, 1)))._repr_html_()
    (style,) = re.findall(r"(?s)<style>(.*?)</style>", cell)
    selectors = ",".join(re.findall(r"([^{}]+)\{", style)).split(",")
    assert {selector.split()[0] for selector in selectors} == {".bai-audit", "@media"}


def test_nothing_to_find_is_said_so(command, tmp_path):
    frame(Pairs(["?", "!", "..."] * 2, None, ["a", "b"] * 3)).to_csv("few.csv", index=False)
    status, out, _ = command(main, "--train", "few.csv", "--out", "o")
    assert status == 0 and "No shortcut was found" in out
    assert "No shortcut was found" in (tmp_path / "o/report.html").read_text(encoding="utf-8")


def test_the_help_fits_two_screens(command):
    short, whole = command(main, "--help")[1], command(main, "--help-all")[1]
    assert len(short.splitlines()) <= 48 and "--encoding" in whole and "--encoding" not in short


# Refusals


def test_an_input_in_the_folder_is_not_replaced(command, tmp_path):
    audit(frame(noise(50)), out="o")
    rows = frame(noise(50)).to_csv(index=False)
    (tmp_path / "o/report.html").write_text(rows, encoding="utf-8")
    status, _, err = command(main, "--train", "o/../o/report.html", "--out", "o")
    assert status == 2 and "one of the inputs" in err
    assert (tmp_path / "o/report.html").read_text(encoding="utf-8") == rows


@pytest.mark.parametrize(
    "flags, said",
    [
        ("", "--train FILE or --task NAME"),
        ("--task toy --top -1", "--top takes"),
        ("--train one.csv", "two or more"),
        ("--task toy --group absent", "No split has the column"),
        ("--task toy --out .", "holds something else"),
        ("--task toy --text-a body", "--text-a would have no effect"),
        ("--task toy --dev one.csv", "not both"),
        ("--task toy --shortcut order", "--shortcut order is for testing a model"),
        ("--train one.csv --data-dir data", "--data-dir would have no effect"),
    ],
)
def test_a_bad_flag_gets_a_remedy(flags, said, command):
    frame(noise(20, yes=1)).to_csv("one.csv", index=False)
    status, out, err = command(main, *flags.split())
    assert (status, out) == (2, "") and said in err


@pytest.mark.parametrize(
    "keywords, said",
    [
        (dict(probe_rows="9"), "probe_rows="),
        (dict(probe_rows=9), "probe_rows= is for testing a model"),
        (dict(max_length=64), "max_length= is for testing a model"),
        (dict(top=3, shortcut="length"), "top= is for a search"),
        (dict(shortcuts=["length"]), "shortcut="),
        (dict(shortcut="overlap"), "single texts"),
        (dict(shortcut="auto"), "single texts"),
        (dict(shortcut=[1]), "shortcut cannot be 1"),
        (dict(shortcut="group"), "group="),
        (dict(task="toy"), "task="),
        (dict(text_a="absent"), "text_a="),
        (dict(model=object()), "A model cannot be"),
    ],
)
def test_a_mistake_names_its_keyword(keywords, said):
    with pytest.raises(InputError) as refusal:
        audit(frame(noise(30)), **keywords)
    assert said in str(refusal.value) and "--" not in str(refusal.value)
