"""Groups, intervals, and the sentences that end a run."""

import csv
import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx

from bai_min import InputError, Options, Pairs, fit, open_run
from bai_min.commands.evaluate import main as evaluate_command
from bai_min.commands.train import main as train_command
from bai_min.evaluate import score
from bai_min.run import Run
from bai_min.run.splits import with_groups
from bai_min.run.verdict import paired_change, verdict


def distinct(labels, **extra):
    """Rows with these labels, of which none is a copy of another."""
    return Pairs([f"row {i}" for i in range(len(labels))], None, list(labels), extra)


def test_macro_f1_and_groups_by_hand(labelled):
    pairs = replace(labelled(*"xxxyy"), extra={"group": list("a/bab"), "shortcut": list("xxxxx")})
    scores = score(torch.eye(2)[[0, 0, 1, 1, 1]], "xy", pairs)
    assert scores["macro_f1"] == approx((2 * 2 / (3 + 2) + 2 * 2 / (2 + 3)) / 2)
    assert scores["by_group"]["b"] == {
        "x": {"accuracy": 0, "rows": 1},
        "y": {"accuracy": 1, "rows": 1},
    }
    assert list(scores["by_group"]) == ["/", "a", "b"] and scores["worst_group"] == 0


def test_negation_is_the_benchmarks():
    texts = ["No, never.", "He did not go", "It's nothing!", "a no-go"]
    groups = with_groups(Pairs(["no"] * 4, texts, ["x"] * 4), "negation", "dev").extra["group"]
    assert groups == ["negation", "no negation", "negation", "no negation"]


@pytest.mark.parametrize(
    "rows, kinds", [(500, [0.7, 0.12, 0.07, 0.11]), (150, [0.4, 0.1, 0.3, 0.2])]
)
def test_the_intervals_cover_a_known_difference_95_times_in_100(rows, kinds):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        kind = rng.choice(4, rows, p=kinds)
        change = paired_change((kind < 2).tolist(), (kind % 2 == 0).tolist())
        covered += change.low - 1e-9 <= kinds[1] - kinds[2] <= change.high + 1e-9
    assert 930 < covered < 970


def test_the_worst_groups_interval_is_that_of_its_few_rows():
    new, old = [True] * 1000 + [True, False] * 10, [True] * 1000 + [False] * 20
    change = paired_change(new, old, [0] * 1000 + [1] * 20)
    # Ten of twenty rows are gained. Alone, their exact interval would be 0.27 to 0.73.
    assert change.value == 0.5 and 0.1 < change.low < 0.27 and 0.73 < change.high < 0.9


def judged(**models):
    """Each model is its share of right answers on dev and on ood."""
    gold = ["x", "y"] * 500
    wrong = {"x": "y", "y": "x"}

    def said(share):
        return [y if i < 1000 * share else wrong[y] for i, y in enumerate(gold)]

    answers = {
        name.replace("_", " "): dict(zip(("dev", "ood"), map(said, shares), strict=True))
        for name, shares in models.items()
    }
    return verdict(answers, {"dev": distinct(gold), "ood": distinct(gold)})


@pytest.mark.parametrize(
    "naive, moved, ours, advice",
    [
        ((0.9, 0.5), (0.9, 0.5), (0.8, 0.8), "Use bai if what matters is like ood"),
        ((0.9, 0.6), (0.9, 0.6), (0.9, 0.8), "Use bai: it gains on ood"),
        ((0.9, 0.6), (0.8, 0.8), (0.8, 0.8), "moving its threshold"),
        ((0.9, 0.3), (0.9, 0.3), (0.9, 0.5), "Keep the naive model"),  # a gain up to chance
        ((0.9, 0.7), (0.9, 0.7), (0.8, 0.6), "worse than naive training on every split"),
        ((0.5, 0.5), (0.5, 0.5), (0.5, 0.5), "Use neither"),
    ],
)
def test_the_advice(naive, moved, ours, advice):
    assert advice in str(judged(naive=naive, moved_threshold=moved, bai=ours))


def test_one_row_of_a_group_proves_nothing():
    gold = ["x", "y"] * 100
    dev = distinct(gold, group=["rare"] + ["usual"] * 199)
    found = verdict({"naive": {"dev": ["y", *gold[1:]]}, "bai": {"dev": gold}}, {"dev": dev})
    assert "Keep the naive model" in found["text"] and "too small" in found["warnings"][0]


def test_without_a_naive_model_the_rival_is_the_majority():
    found = judged(jtt=(0.9, 0.5))
    assert found["changes"]["majority"]["dev"]["value"] == approx(0.4)
    assert found["text"].startswith("jtt can be used on rows like dev, where")
    assert found["warnings"] == ["jtt shows no gain on the majority class, on ood."]


def five_classes(rows=1000):
    rng = random.Random(0)
    fillers = rng.sample([f"filler{a} more{b}" for a in range(35) for b in range(35)], rows)
    texts = [f"word{i % 5} {filler}" for i, filler in enumerate(fillers)]
    return Pairs(texts, None, [f"c{i % 5}" for i in range(rows)])


def test_environments_that_split_by_label_get_a_warning_and_a_remedy_that_works(capsys):
    loose = dict(model="toy", penalty=100, tries=1)
    broken = fit(five_classes(), **loose).metrics
    err = capsys.readouterr().err
    assert err.index("by-class") < err.index("fine:")
    assert broken["accuracy"]["dev"] < 0.9 and "worse than naive" in str(broken["verdict"])
    mended = fit(five_classes(), **loose, stratifier="by-class").metrics
    assert mended["accuracy"]["dev"] == 1 and mended["verdict"]["warnings"] == []


def test_one_class_and_too_few_rows_get_their_warnings():
    texts = [f"word{i % 7} a{i % 23} b{i % 29}" for i in range(500)]
    labels = ["rare" if i % 60 == 0 else "usual" for i in range(500)]
    pairs = Pairs(texts, None, labels)
    data = {"train": pairs.take(range(350)), "dev": pairs.take(range(350, 500))}
    found = fit(data, model="toy", method="naive", epochs=1).metrics["verdict"]
    assert all(words in str(found["warnings"]) for words in ("one class, 'usual'", "too small"))
    assert found["text"].startswith("No advice")


def test_the_default_toy_run_has_no_warning_and_its_verdict_comes_last(command, tmp_path):
    _, out, err = command(train_command, "--out", "run")
    judged = open_run("run").metrics["verdict"]
    assert judged["warnings"] == [] and "warning" not in err and out.endswith(judged["text"] + "\n")
    _, out, _ = command(evaluate_command, "run", "--against", "run/naive", "--json")
    again = json.loads(out)["verdict"]["changes"]
    assert list(again.values()) == list(judged["changes"].values())
    with (tmp_path / "run/losses.csv").open(encoding="utf-8") as file:
        losses = [float(row["loss"]) for row in csv.DictReader(file) if row["stage"] == "reference"]
    assert len(losses) == 1250 and losses[0] == approx(0.69, abs=0.05) and sum(losses[-50:]) < 10


@pytest.fixture
def grouped(tmp_path):
    """Files in which the shop tells the label nine times in ten, and the adjective eight."""
    rng = random.Random(0)
    for name, rows in {"train": 2000, "dev": 600}.items():
        lines = ["text,label,shop"]
        for i in range(rows):
            shop = ("north", "<south>")[i % 2 ^ (rng.random() < 0.1)]
            word = ("fine", "dull")[i % 2 ^ (rng.random() < 0.2)]
            filler = " ".join(f"{letter}{rng.randrange(9)}" for letter in "klmn")  # few copies
            lines.append(f"{shop} {word} {filler},{('good', 'bad')[i % 2]},{shop}")
        (tmp_path / f"{name}.csv").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "other.csv").write_text("text,label\nfine,good\ndull,bad", encoding="utf-8")
    return dict(train=tmp_path / "train.csv", dev=tmp_path / "dev.csv", group="shop", model="toy")


@pytest.mark.parametrize(
    "options", [{"method": "group-dro"}, {"method": "adjust", "shortcut": "group"}]
)
def test_real_groups_lift_the_worst_one(grouped, options):
    metrics = fit(**grouped, **options).metrics
    worst = {name: splits["dev"]["worst_group"] for name, splits in metrics["scores"].items()}
    assert worst["naive"] < 0.1 and worst[options["method"]] > 0.6
    assert "is like dev's worst group" in metrics["verdict"]["text"]


def test_groups_as_environments_and_as_the_selection_rule(grouped, tmp_path, command, capsys):
    how = dict(stratifier="group", select="worst-group", epochs=1, ood=tmp_path / "other.csv")
    metrics = fit(**grouped, **how, out="run").metrics
    assert "other has no column 'shop'" in capsys.readouterr().err
    assert "\\<south\\>" in (tmp_path / "run/environments.md").read_text(encoding="utf-8")
    scores, last = metrics["scores"]["bai"], metrics["stages"][-1]
    assert scores["dev"]["worst_group"] == max(look["accuracy"] for look in last["looks"])
    assert len(last["env_sizes"]) == 2 and "by_group" not in scores["other"]
    assert json.loads(command(evaluate_command, "run", "--json")[1]) == scores
    for option in ({"stratifier": "group"}, {"select": "worst-group"}):
        with pytest.raises(InputError, match="--group"):
            Run(Options(**option))


def test_probabilities_for_a_file_without_labels(grouped, tmp_path, command):
    result = fit(**grouped, method="naive", epochs=1, max_eval=2, out="run")
    texts = ["north fine", "=south dull", "north"]
    (tmp_path / "new.csv").write_text("\n".join(["text", *texts]), encoding="utf-8")
    for _ in range(2):  # it may replace its own file
        assert command(evaluate_command, "run", "--file", "new.csv", "--save-rows", "p.csv")[0] == 0
    with (tmp_path / "p.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["prediction"] for row in rows] == result.predict(texts)
    expected = open_run("run").probabilities(texts)[:, result.classes.index("good")]
    assert [float(row["p_good"]) for row in rows] == approx(expected.tolist(), abs=1e-5)
    assert command(evaluate_command, "run", "--file", "new.csv", "--save-rows", "dev.csv")[0] == 2
    command(evaluate_command, "run", "--save-predictions", "all.csv")  # not the run's sample of 2
    assert len((tmp_path / "all.csv").read_text(encoding="utf-8").splitlines()) == 601
