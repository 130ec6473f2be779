"""The audit names what was put there, nothing under chance, and what a model really uses."""

import csv
import json
import math
import random
import shlex
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from pytest import approx

from bai_min import Options, Pairs, fit
from bai_min.audit.command import main, removal
from bai_min.audit.findings import find_shortcuts
from bai_min.audit.probes import probe, rate
from bai_min.commands.train import main as train_command
from bai_min.data import label_ids
from bai_min.run.options import Parser
from bai_min.run.splits import load_splits, sample
from bai_min.shortcuts import environment_report, named, word_counts
from bai_min.shortcuts.planting import plant
from bai_min.shortcuts.toy import CLASSES, make_toy


def noise(rows, seed=0, yes=0.5):
    """Single texts of 300 words that say nothing of the label."""
    rng = random.Random(seed)
    texts = [" ".join(f"w{rng.randrange(300)}" for _ in range(8)) for _ in range(rows)]
    return Pairs(texts, None, ["yes" if rng.random() < yes else "no" for _ in texts])


def add(pairs, text, yes, no, seed=0):
    """Append a text to this many rows of each label."""
    for label, rows in (("yes", yes), ("no", no)):
        own = [i for i, y in enumerate(pairs.labels) if y == label]
        for i in random.Random(f"{seed} {text}").sample(own, rows):
            pairs.text_a[i] += f" {text}"
    return pairs


def found_words(pairs, top=10):
    return word_counts.find_words(pairs, label_ids(pairs, sorted(set(pairs.labels))).numpy(), top)


def write(path, pairs, header=("text", "label")):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *zip(pairs.text_a, pairs.labels, strict=True)])
    return path


def test_a_hand_worked_table():
    # 30 and 10 with the word, 20 and 40 without: 20, 20, 30 and 30 are expected.
    g = 2 * sum(n * math.log(n / e) for n, e in [(30, 20), (10, 20), (20, 30), (40, 30)])
    assert word_counts.z_score(30, 40, 50, 100) == approx(g**0.5)
    assert word_counts.z_score(10, 40, 50, 100) == approx(-(g**0.5))
    assert word_counts.odds_ratio(30, 40, 50, 100) == approx(30.5 / 10.5 / (20.5 / 40.5))


def test_a_words_figures_are_those_of_a_plain_count():
    train, dev = add(noise(1000), "Bird, bird!", 90, 10), add(noise(200, 1), "bird", 6, 2)
    (finding,), short = find_shortcuts(train, dev, ["no", "yes"])
    figures, yes = finding.figures, train.labels.count("yes")
    assert [figures[key] for key in ("name", "label", "rows")] == ["word:bird", "yes", 100]
    assert (figures["share"], figures["prior"]) == (0.9, yes / 1000)
    assert figures["strata"]["without it"] == {"yes": yes - 90, "no": 990 - yes}
    assert (figures["held_out"]["rows"], figures["held_out"]["share"]) == (8, 0.75)
    assert figures["also"] == ["word:bird bird"] and set(short) <= {"length"}
    assert finding.examples.labels == ["yes", "yes", "no", "no"]


def test_a_pair_of_words_never_spans_two_rows_or_a_rare_word():
    texts = [text for i in range(60) for text in (f"b a rare{i} b a", "b a")]
    assert found_words(Pairs(texts, None, ["yes", "no"] * 60)) == []


@pytest.mark.parametrize("yes", [0.5, 0.03])
def test_chance_is_not_named(yes):
    assert sum(bool(found_words(noise(1000, seed, yes))) for seed in range(40)) <= 2


@pytest.mark.parametrize("shared", ["the row", "its own text", "the other text"])
def test_rows_that_share_a_text_are_not_counted_as_new_evidence(shared):
    def alarms(seed):
        few, many = noise(150, seed).take(list(range(150)) * 12), noise(1800, seed + 100)
        if shared == "the other text":  # what is written about one text has the same words
            echo = [f"{a} {i}" for i, a in enumerate(few.text_a)]
            return found_words(Pairs(["." * (i % 150) for i in range(1800)], echo, few.labels))
        return found_words(few if shared == "the row" else replace(few, text_b=many.text_a))

    assert sum(bool(alarms(seed)) for seed in range(10)) <= 1


def test_a_word_is_still_found_beside_a_few_prompts_that_sway_the_label():
    pairs, rng = add(noise(2000), "bird", 80, 2), random.Random(0)
    prompts = [y if rng.random() < 0.4 else rng.choice(["yes", "no"]) for y in pairs.labels]
    assert "word-a:bird" in [word.name for word in found_words(replace(pairs, text_b=prompts))]


def test_a_rare_decisive_word_comes_before_common_weak_ones():
    pairs = add(noise(8000), "rare", 40, 0)
    for i in range(12):
        add(pairs, f"weak{i}", 1200, 800)
    found = found_words(pairs, 5)
    assert len(found) == 5 and found[0].name == "word:rare"
    assert all(word.z > found[0].z for word in found[1:])  # by z it would be last


def test_near_duplicates_fold_and_other_words_of_the_label_do_not():
    pairs = add(add(noise(4000), "did not", 300, 10), "only", 200, 20)
    add(add(pairs, "not", 150, 150), "did", 200, 200)
    add(pairs, "violin", 1700, 200)  # which most rows with the others have too
    found = {word.name: word.also for word in found_words(pairs)}
    assert list(found) == ["word:violin", "word:did not", "word:only"]
    assert {"word:did", "word:not"} <= set(found["word:did not"])


def test_the_toy_gives_overlap_by_autos_rule_and_planted_words_first():
    train, dev, _ = (pairs.take(range(1500)) for pairs in make_toy().values())
    found, short = find_shortcuts(train, dev, CLASSES)
    names, labels = [f.figures["name"] for f in found], label_ids(train, CLASSES)
    auto = [
        n for n in named.OF_PAIRS if named.is_found(named.propensity([n], train, labels, 2), labels)
    ]
    assert names[0] == "overlap" and {n for n in names if ":" not in n} == set(auto)
    assert set(short) == set(named.OF_PAIRS) - set(auto)
    said = [CLASSES[k] for k in found[0].points]
    assert said == dev.extra["shortcut"]
    found, _ = find_shortcuts(plant(train, CLASSES, [0.9], 0), dev, CLASSES)
    assert {f.figures["name"] for f in found[:2]} == {"word-b:violin", "word-b:tiger"}
    for finding in found:
        named.check_shortcut(finding.figures["name"], plant(train, CLASSES, [0.9], 0))


def test_a_group_is_named_and_dev_may_lack_it_or_have_new_ones():
    train, dev = noise(600), noise(50, 1)
    train.extra["group"] = [
        "x" if y == "yes" and i % 2 else "z" for i, y in enumerate(train.labels)
    ]
    for extra, rows in (({}, 0), ({"group": ["x", "new"] * 25}, 25)):
        (finding,), _ = find_shortcuts(train, replace(dev, extra=extra), ["no", "yes", "absent"])
        assert [finding.figures[key] for key in ("name", "where", "share")] == ["group", "x", 1]
        assert finding.figures["held_out"]["rows"] == (finding.points == 1).sum() == rows
        assert (finding.points == -1).sum() == 50 - rows


@pytest.mark.parametrize("rows", [1, 3, 10, 40, 100])
def test_an_interval_covers_every_true_rate(rows):
    intervals = [rate([True] * hits + [False] * (rows - hits)) for hits in range(rows + 1)]
    for truth in np.linspace(0, 1, 1001):
        coverage = sum(
            math.comb(rows, hits) * truth**hits * (1 - truth) ** (rows - hits)
            for hits, interval in enumerate(intervals)
            if interval["low"] <= truth <= interval["high"]
        )
        assert coverage >= 0.95 - 1e-9


def test_an_interval_is_no_wider_than_the_exact_one():
    # With no hit, the upper end solves (1 − p)¹⁰ = 0.025.
    assert rate([False] * 10)["high"] == approx(1 - 0.025**0.1)
    assert rate([]) == {"rows": 0, "rate": None, "low": approx(0), "high": approx(1)}


def test_the_probes_intervals_cover_the_truth_when_rows_are_copied():
    train = add(noise(300), "bird", 60, 2)
    found = find_shortcuts(train, train, ["no", "yes"])[0][:1]
    covered = []
    dev = Pairs([f"row{i} bird" for i in range(10)] * 8, None, ["yes"] * 80)
    found[0].points = torch.ones(80, dtype=torch.long)
    for seed in range(40):
        rng = random.Random(seed)

        def answer(pairs, rng=rng):  # right on 70% of texts, and always wrong without the word
            is_right = ["bird" in text and rng.random() < 0.7 for text in pairs.text_a]
            return ["yes" if right else "no" for right in is_right]

        (entry,) = probe(answer, found, train.take(range(5)), dev, ["no", "yes"])
        for figure in (entry["points_right"], entry["delete"]):
            assert figure["rows"] == 10
            covered.append(figure["low"] <= 0.7 <= figure["high"])
    assert np.mean(covered) >= 0.93


def test_copies_of_a_few_rows_make_no_shortcut_of_their_length():
    rng = random.Random(0)
    texts = ["word " * length for length in range(1, 21)]
    few = Pairs(texts, None, [rng.choice(["yes", "no"]) for _ in texts])
    found, too_weak = find_shortcuts(few.take(list(range(20)) * 40), few, ["no", "yes"])
    assert found == [] and "length" in too_weak


def test_a_text_alone_is_checked_on_dev():
    def pairs(rows, seed, says):
        plain = noise(rows, seed)
        return Pairs(
            [says[y] + f" {seed} {i}" for i, y in enumerate(plain.labels)],
            plain.text_a,
            plain.labels,
        )

    train = pairs(600, 0, {"yes": "up", "no": "down"})
    dev = pairs(60, 1, {"yes": "down", "no": "up"})  # where the shortcut is always wrong
    found = {f.figures["name"]: f.figures for f in find_shortcuts(train, dev, ["no", "yes"])[0]}
    figures = found["text-a"]
    of_label = dev.labels.count(figures["label"])
    assert figures["share"] == 1
    assert figures["held_out"] == {"rows": 60 - of_label, "share": 0, "prior": of_label / 60}


def test_with_many_classes_the_fitted_models_get_only_the_commonest(monkeypatch):
    classes = [f"c{k}" for k in range(200)]
    labels = classes * 2 + classes[100:130] * 10
    texts = [f"{label} row{i}" for i, label in enumerate(labels)]
    train = Pairs(texts, noise(len(labels)).text_a, labels)
    widths = []
    propensity = named.propensity

    def spy(names, pairs, labels, num_classes):
        widths.append(num_classes)
        return propensity(names, pairs, labels, num_classes)

    monkeypatch.setattr(named, "propensity", spy)
    found, _ = find_shortcuts(train, train.take(range(200)), classes, top=0)
    (finding,) = found
    assert max(widths) == 30 and finding.figures["name"] == "text-a"
    assert finding.points.tolist() == [-1] * 100 + list(range(100, 130)) + [-1] * 70


def test_an_emoji_is_found():
    assert [word.name for word in found_words(add(noise(1000), "🐦", 90, 10))] == ["word:🐦"]


def test_a_model_that_reads_one_word_is_caught_with_that_word_alone():
    train = add(add(noise(2000), "bird", 200, 20), "fish", 200, 20)
    dev = add(add(noise(2000, 1), "bird", 60, 30), "fish", 60, 30)
    asked = []

    def answer(pairs):
        asked.extend(pairs.text_a)
        return ["yes" if "bird" in text else "no" for text in pairs.text_a]

    found = [f for f in find_shortcuts(train, dev, ["no", "yes"])[0] if ":" in f.figures["name"]]
    entries = probe(answer, found, train, dev, ["no", "yes"], 50)
    bird, fish = map(
        dict(zip([f.figures["name"] for f in found], entries, strict=True)).get,
        ["word:bird", "word:fish"],
    )
    figures = [bird[key] for key in ("points_right", "points_wrong", "insert", "delete")]
    assert [(r["rows"], r["rate"]) for r in figures] == [(50, 1), (30, 0), (50, 1), (50, 1)]
    assert bird["taken_by"] == ["accuracy", "flips"] and "flips" not in fish["taken_by"]
    assert fish["insert"]["rate"] == bird["neutral"]["insert"]["rate"] == 0
    assert bird["insert"]["replaces"] == []
    assert len(asked) <= 6 * 50 * 2 + 4 * 50  # however large dev is


def test_a_rare_word_gets_no_credit_for_planted_ones():
    train = plant(add(noise(1000), "bird", 60, 0), ["no", "yes"], [0.9], 0)
    dev = plant(noise(300, 1), ["no", "yes"], [0.9], 0)  # no row has it, so it meets neither
    found, _ = find_shortcuts(train, dev, ["no", "yes"])

    def answer(pairs):
        return ["yes" if "tiger" in text else "no" for text in pairs.text_a]

    entries = zip(found, probe(answer, found, train, dev, ["no", "yes"]), strict=True)
    flips = {f.figures["name"]: entry["insert"]["rate"] for f, entry in entries}
    assert flips == {"word:violin": 1, "word:tiger": 1, "word:bird": 0}


def test_a_run_trained_with_a_planted_word_flips_with_it_and_its_command_runs(command, tmp_path):
    data = dict(toy_rates=0.5, plant=0.95, max_train=2000, max_eval=400)
    fit(method="naive", **data, out=tmp_path / "a run")
    status, out, _ = command(main, "a run", "--json", "--top", 3)
    first, second, *_ = shortcuts = json.loads(out)["shortcuts"]
    assert status == 0 and sum(":" in s["name"] for s in shortcuts) == 3
    assert {first["name"], second["name"]} == {"word-b:violin", "word-b:tiger"}
    for model in (first["model"], second["model"]):
        assert model["taken_by"] == ["accuracy", "flips"]
        assert model["insert"]["rate"] > 0.6 and model["neutral"]["insert"]["rate"] < 0.05
    assert first["model"]["insert"]["replaces"] == [second["name"]]
    assert '--repair "a run"' in first["command"]
    assert command(train_command, *shlex.split(first["command"])[3:], "--steps", 2)[0] == 0


def test_a_command_gives_back_the_data_options():
    given = dict(train="it's $HOME.csv", dev="-d.csv", label="a b", labels=("x y", "z"), seed=3)
    parts = shlex.split(removal("word:did not", Options(**given), None))
    parsed = Options(**vars(Parser("", "").parse_args(parts[3:])))
    assert parsed == Options(**given, method="adjust", shortcut="word:did not", preset="small")


def test_a_command_needs_no_single_quotes(monkeypatch):
    line = removal("word:did not", Options(train="it's R&D.csv"), "a run")
    assert """--train "it's R&D.csv" """ in line and '"word:did not" --repair "a run"' in line
    monkeypatch.setattr("sys.platform", "win32")
    options = Options(train="C:\\my data\\a.csv", label='the "gold" 5%', data_dir="D:\\")
    line = removal("overlap", options, None)
    for expected in ['"C:\\my data\\a.csv"', '"the ""gold"" 5"^%""', '"D:\\\\"']:
        assert f" {expected} " in line


def test_the_report_stands_alone_and_a_users_text_stays_text(command, tmp_path):
    hostile = '<script>alert(1)</script><img src="http://x/y"> &amp; \x1b[2J $\\frac{'
    pairs = add(noise(600), hostile, 80, 3)
    add(pairs, "fish", 2, 80)
    pairs.labels = [y.replace("yes", "<b>\x1b$_") for y in pairs.labels]
    path = write(tmp_path / "a&lt;b.csv", pairs)
    status, out, _ = command(main, "--train", path, "--out", "o")
    assert status == 0 and "\x1b" not in out and "A count cannot tell" in " ".join(out.split())
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "o/report.html").read_text(encoding="utf-8"))
    assert not {"script", "b", "link"} & {tag for tag, _ in tags}
    assert [a["src"][:15] for _, a in tags if "src" in a] == ["data:image/png;"]
    links = [a["href"] for _, a in tags if "href" in a]
    assert links == [f"#{a['id']}" for _, a in tags if "id" in a] != []
    for expected in (hostile[:53], "a&lt;b.csv", "cannot tell a shortcut", "--method adjust"):
        assert expected in "".join(texts)
    _, out, _ = command(main, "--train", path, "--out", "o", "--json")  # its own folder, again
    assert out == (tmp_path / "o/audit.json").read_text(encoding="utf-8")


def test_nothing_to_find_is_said_so(command, tmp_path):
    path = write(tmp_path / "few.csv", Pairs(["?", "!", "..."] * 2, None, ["a", "b"] * 3))
    status, out, _ = command(main, "--train", path, "--out", "o")
    assert status == 0 and "No shortcut was found" in out
    assert "No shortcut was found" in (tmp_path / "o/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "flags, said",
    [
        ("", "--task or --train"),
        ("--task toy --top -1", "--top takes"),
        ("--train one.csv", "two or more"),
        ("--task toy --group absent", "No split has the column"),
        ("--task toy --out .", "holds other files"),
    ],
)
def test_bad_input_gets_a_remedy(flags, said, command, tmp_path):
    write(tmp_path / "one.csv", noise(20, yes=1))
    status, out, err = command(main, *flags.split())
    assert (status, out) == (2, "") and said in err


def test_environments_name_a_decisive_word_and_no_noise():
    pairs = noise(3000)
    labels = label_ids(pairs, ["no", "yes"])
    # As a reference model's errors would: the environment depends on a word and the label.
    env = (named.strata("word:w7", pairs) == labels).long()
    page = environment_report.report(pairs, {2: env}, torch.empty(0, 2), labels)
    assert "**" not in page and "None, beyond what chance gives." in page
    add(pairs, "bird", 60, 1)
    page = environment_report.report(pairs, {2: env}, torch.empty(0, 2), labels)
    assert "| word:bird | yes" in page
    env = named.strata("word:bird", pairs)
    assert environment_report.telling_words(pairs, env)[1][0][:2] == ("bird", "yes")


@pytest.mark.parametrize(
    "task, expected",
    [
        ("fever", {"word-a:only", "word-a:did not", "text-a"}),
        ("mnli", {"word-b:no", "word-b:never", "text-b", "overlap"}),
        ("qqp", {"overlap"}),
    ],
)
def test_the_known_shortcuts_of_real_data(task, expected, real):
    splits = load_splits(Options(task=task, data_dir=real(task).parent), ["train"])
    pairs = sample(splits["train"], 12_000, 0)
    found, _ = find_shortcuts(pairs, pairs.take(range(9)), sorted(set(pairs.labels)))
    assert expected <= {name for f in found for name in [f.figures["name"], *f.figures["also"]]}
    shuffled = replace(pairs, labels=random.Random(0).sample(pairs.labels, len(pairs)))
    assert found_words(shuffled) == []
