"""Groups, intervals, and the sentences that end a run."""

import csv
import json
import random
from dataclasses import replace

import pytest
import torch
from pytest import approx

from bai_min import InputError, Pairs, fit, open_run
from bai_min.commands.evaluate import main as evaluate_command
from bai_min.commands.train import main as train_command
from bai_min.evaluate import score
from bai_min.run.splits import with_groups
from bai_min.verdict import verdict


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
    groups = with_groups(Pairs(["no"] * 4, texts, ["x"] * 4), "negation").extra["group"]
    assert groups == ["negation", "no negation", "negation", "no negation"]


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
        (
            (0.9, 0.5),
            (0.9, 0.5),
            (0.8, 0.8),
            "30.0 points better on ood, but is 10.0 points worse on dev",
        ),
        (
            (0.9, 0.6),
            (0.9, 0.6),
            (0.9, 0.8),
            "Use BAI: against the naive model it is 20.0 points better on ood",
        ),
        ((0.9, 0.6), (0.8, 0.8), (0.8, 0.8), "moving its threshold"),
        ((0.9, 0.3), (0.9, 0.3), (0.9, 0.5), "no better than a constant"),  # a gain up to chance
        (
            (0.9, 0.7),
            (0.9, 0.7),
            (0.8, 0.6),
            "Keep the naive model: BAI is 10.0 points worse on dev",
        ),
        ((0.5, 0.5), (0.5, 0.5), (0.5, 0.5), "Use neither"),
    ],
)
def test_the_advice(naive, moved, ours, advice):
    assert advice in judged(naive=naive, moved_threshold=moved, bai=ours)["advice"]


def test_one_row_of_a_group_proves_nothing():
    gold = ["x", "y"] * 100
    dev = distinct(gold, group=["rare"] + ["usual"] * 199)
    found = verdict({"naive": {"dev": ["y", *gold[1:]]}, "bai": {"dev": gold}}, {"dev": dev})
    assert "Keep the naive model" in found["text"] and "too small" in found["warnings"][0]


def test_without_a_naive_model_the_rival_is_the_majority():
    found = judged(jtt=(0.9, 0.5))
    assert found["changes"]["majority"]["dev"]["value"] == approx(0.4)
    assert found["text"].startswith("You can use jtt on rows like dev, where")


def five_classes(rows=1000):
    rng = random.Random(0)
    fillers = rng.sample([f"filler{a} more{b}" for a in range(35) for b in range(35)], rows)
    texts = [f"word{i % 5} {filler}" for i, filler in enumerate(fillers)]
    return Pairs(texts, None, [f"c{i % 5}" for i in range(rows)])


def test_where_environments_split_by_label_the_verdict_keeps_the_naive_model():
    loose = dict(model="toy", method="bai", penalty=100, tries=1)
    broken = fit(five_classes(), **loose)
    assert broken.metrics["accuracy"]["dev"] < 0.9 and broken.verdict["choice"] == "old"
    assert repr(broken).endswith("The model to use is the result's .naive")
    dev = broken.splits["dev"]
    assert broken.naive.predict(dev.text_a) == dev.labels


def test_the_default_toy_run_has_no_warning_and_the_verdict_that_evaluate_gives(command, tmp_path):
    _, out, err = command(train_command, "--out", "run")
    judged = open_run("run").metrics["verdict"]
    assert judged["warnings"] == [] and "warning" not in err
    assert judged["advice"] in " ".join(out.split()) and "run/model" in out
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
    assert "points better on dev's worst group" in metrics["verdict"]["text"]


def test_groups_as_environments_and_as_the_selection_rule(grouped, tmp_path, command):
    how = dict(stratifier="group", select="worst-group", epochs=1, ood=tmp_path / "other.csv")
    metrics = fit(**grouped, **how, method="bai", out="run").metrics
    assert "\\<south\\>" in (tmp_path / "run/environments.md").read_text(encoding="utf-8")
    scores, last = metrics["scores"]["bai"], metrics["stages"][-1]
    assert scores["dev"]["worst_group"] == max(look["accuracy"] for look in last["looks"])
    assert len(last["env_sizes"]) == 2 and "by_group" not in scores["other"]
    assert json.loads(command(evaluate_command, "run", "--json")[1]) == scores
    for option in ({"stratifier": "group"}, {"select": "worst-group"}):
        with pytest.raises(InputError, match="group="):
            fit(**option)


def test_probabilities_for_a_file_without_labels(grouped, tmp_path, command):
    result = fit(**grouped, method="naive", epochs=1, max_eval=2, out="run")
    texts = ["north fine", "=south dull", "north"]
    (tmp_path / "new.csv").write_text("\n".join(["text", *texts]), encoding="utf-8")
    for _ in range(2):  # the same content again loses nothing
        assert command(evaluate_command, "run", "--file", "new.csv", "--save-rows", "p.csv")[0] == 0
    with (tmp_path / "p.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["prediction"] for row in rows] == result.predict(texts)
    expected = open_run("run").probabilities(texts)[:, result.classes.index("good")]
    assert [float(row["p_good"]) for row in rows] == approx(expected.tolist(), abs=1e-5)
    assert command(evaluate_command, "run", "--file", "new.csv", "--save-rows", "dev.csv")[0] == 2
    command(evaluate_command, "run", "--save-predictions", "all.csv")  # not the run's sample of 2
    assert len((tmp_path / "all.csv").read_text(encoding="utf-8").splitlines()) == 601
