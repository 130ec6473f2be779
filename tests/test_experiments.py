"""An experiment's rows are ordinary runs, and its table says what they gave."""

import json
import re
import sys
from pathlib import Path

import pytest
import torch

from bai_min import Options, Pairs, fit
from bai_min.experiments import report
from bai_min.experiments.command import main
from bai_min.experiments.rows import AUTHORS, EXPERIMENTS, rows_of
from bai_min.experiments.running import Runner, threshold_curve
from bai_min.output.tables import as_latex
from bai_min.run import Run

SMALL = "--task toy --max-train 96 --max-eval 40 --steps 2 --out out".split()
STORED = Path(__file__).with_name("stored") / "release-bace0e5/experiment"


def written(pattern="*-*.json"):
    (path,) = Path("out").glob(pattern)
    return json.loads(path.read_bytes())["rows"]


def times_of_results():
    return {path: path.stat().st_mtime_ns for path in Path("out/results").iterdir()}


def made_up(accuracy, seed=0, **more):
    scores = {"accuracy": accuracy, "majority": 0.5} | more
    return {
        "config": dict(method="m", task="toy", model="toy", plant=[], seed=seed, select="last"),
        "data": {"train": {"rows": 9}},
        "ood": "ood",
        "scores": {"m": {"dev": scores, "ood": scores}},
    }


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name != "natural"])
def test_each_experiment_writes_its_picture_and_table(command, tiny_bert, name):
    more = {
        "paper": ["--preset", "paper", "--rows", "bai"],
        "depth": ["--model", tiny_bert, "--stratify-steps", 5],
        "table1": ["--rows", "jtt", "poe, known"],
        "table5": ["--second-model", tiny_bert, "--stratify-steps", 5],
        "figure1": [],
        "figure4": ["--rows", 1, 3, "--stratify-steps", 5],
        "readings": ["--rows", "paper, select ood", "--stratify-steps", 5],
        "shortcuts": ["--toy-rates", 0.9, "--rows", "jtt"],
    }
    shared = SMALL[:6] + SMALL[8:] if name == "figure1" else SMALL
    status, out, err = command(main, name, *shared, *more.get(name, ["--stratify-steps", 5]))
    assert status == 0, err
    suffixes = {path.suffix for path in Path("out").glob(f"{name}-*")}
    assert {".png", ".pdf"} <= suffixes
    if name not in ("figure1", "figure5"):
        assert {".json", ".md", ".tex"} <= suffixes and "naive" in out and len(written()) > 1


def test_the_commonest_label_is_a_mean_over_the_seeds_as_the_rows_are():
    runs = [made_up(0.9, seed=0, majority=0.5), made_up(0.9, seed=1, majority=0.7)]
    caption, _ = report.table("table1", {"naive": runs})
    assert "The commonest label scores 60.0 on dev and 60.0 on ood." in caption


def test_sharing_the_naive_model_changes_no_result(tmp_path):
    runner = Runner(tmp_path)
    for method in ("naive", "bai", "conf-reg"):
        given = dict(method=method, max_train=200, max_eval=50, epochs=1)
        alone = fit(**given).metrics["scores"][method]
        assert runner.result(Options(**given))["scores"][method] == alone
    assert len(list(tmp_path.glob("shared/*"))) == 1


def test_a_finished_run_is_never_repeated_until_its_code_changes(command, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("swept.py").write_text(
        "from bai_min.train import train\nfrom its_loss import loss\n"
        "def method(run): return train(run, 'mine', run.new_model(), loss)\n"
    )

    def accuracy_with(sign):
        Path("its_loss.py").write_text(
            "from bai_min.train import cross_entropy\n"
            f"def loss(model, batch): return {sign}cross_entropy(model, batch)\n"
        )
        for module in ("swept", "its_loss"):
            sys.modules.pop(module, None)
        flags = "table1 --rows naive --method swept.method --max-train 640 --max-eval 50 --out out"
        status, out, err = command(main, *flags.split())
        assert status == 0, err
        return float(re.search(r"swept.method +(\S+)", out)[1])

    assert accuracy_with("+") > 85
    first = times_of_results()
    assert accuracy_with("+") > 85 and times_of_results() == first
    assert accuracy_with("-") < 60
    assert first.items() < times_of_results().items()  # the naive row was kept


@pytest.mark.parametrize(
    "flags, message",
    [
        ("table2 --only x", "--only is for another"),
        ("figure1 --rows nonsense", "--rows is for another"),
        ("table2 --second-model x", "--second-model is for another"),
        ("table2 --rows nonsense", "has no row 'nonsense'"),
        ("table1 --rows jtt --envs 3", "would use --envs"),
        ("table4 --envs 3", "would use --envs"),
        ("figure1 --lr 0.1", "would use --lr"),
        ("table2 --data-dir x", "would use --data-dir"),
        ("table1 --accumulate 2", "needs whole batches"),
        ("table2 --epochs 1 --steps 2", "not both"),
        ("table9", "no experiment 'table9'"),
    ],
)
def test_a_mistake_is_refused_before_any_training(command, flags, message):
    status, _, err = command(main, *flags.split(), "--max-train", 50, "--max-eval", 20)
    assert status == 2 and message in err and not list(Path().rglob("results/*"))


def test_an_option_goes_to_the_rows_that_use_it(command):
    flags = ["--rows", "bai", "--method", "adjust", "--shortcut", "overlap", "--envs", 3]
    assert command(main, "table2", *SMALL, *flags, "--stratify-steps", 5)[0] == 0
    configs = {row: runs[0]["config"] for row, runs in written().items()}
    assert configs["bai"]["envs"] == [3] and configs["adjust"]["shortcut"] == ["overlap"]
    assert configs["bai"]["shortcut"] == ["auto"]


def test_natural_sets_adjust_beside_its_controls(command):
    assert command(main, "natural", "--only", "toy", *SMALL[2:])[0] == 0
    assert list(written()) == ["naive", "adjust, both", "ceiling"]


def test_the_laptops_bai_stands_beside_the_papers_and_plain_training(splits, tiny_bert, tmp_path):
    fit(splits, model=tiny_bert, steps=1, out=tmp_path)
    options = Options(preset="laptop", repair=str(tmp_path), task="toy")
    rows = rows_of("paper", Run(options))
    assert options.reference == "shallow" and rows["bai"] == {}
    assert rows["bai, the paper's reference"] == {"reference": "naive"}
    assert rows["plain training, as many steps"]["envs"] == (1,)
    authors, control = rows[AUTHORS], rows["plain training, chosen on the test"]
    assert control["envs"] == (1,) * len(authors["envs"]) and authors["reference"] == "naive"
    assert all(control[name] == authors[name] for name in ("select", "coarse_steps", "coarse_lr"))


def test_one_environment_without_a_penalty_is_plain_training():
    shared = dict(max_train=200, max_eval=50, epochs=1, dropout=0)
    plain = fit(**shared, envs=1, penalty=0, stratify_steps=0).logits
    torch.testing.assert_close(plain["fine"], plain["reference"], atol=1e-4, rtol=0)


def test_the_caption_names_the_rows_that_are_our_variant():
    def row(method, reference):
        run = made_up(0.8)
        run["config"] |= dict(method=method, reference=reference)
        return [run | {"scores": {method: run["scores"]["m"]}}]

    # The preset gives the naive row that option too, to no effect.
    results = {"naive": row("naive", "shallow"), "theirs": row("bai", "naive")}
    assert "variant" not in report.table("paper", results)[0]
    caption, _ = report.table("paper", results | {"ours": row("bai", "shallow")})
    assert 'In "ours", the method is our variant' in caption


def test_the_table_by_hand():
    results = {
        "bai": [made_up(0.80), made_up(0.82, 1)],
        "near": [made_up(0.81, worst_group=0.1), made_up(0.83, 1, worst_group=0.3)],
        "far & $low_": [made_up(0.70), made_up(0.72, 1)],
    }
    caption, table = report.table("table2", results)
    cells = {row[0]: dict(zip(table.header, row, strict=True)) for row in table.rows}
    assert cells["bai"]["ood"] == "81.0 ± 1.4" and cells["bai"]["ood, worst group"] == ""
    assert cells["near"]["ood, worst group"] == "20.0 ± 14.1"
    assert cells["near"]["ood, against bai"] == "+1.0, within the spread"
    assert cells["far & $low_"]["ood, against bai"] == "-10.0, beyond the spread"
    assert "2 seeds" in caption and r"far \& \$low\_" in as_latex(table, caption)


def test_the_threshold_curve_moves_a_class_that_the_test_asks_about():
    rows = {"dev": Pairs(["a", "b"], None, ["x", "y"]), "ood": Pairs(["a"], None, ["y"])}
    logits = {"dev": torch.tensor([[2.0, 0], [0, 1]]), "ood": torch.tensor([[5.0, 0]])}
    curve = threshold_curve(logits, ["x", "y"], rows, "ood")
    points = list(dict.fromkeys(zip(curve["dev"], curve["ood"], strict=True)))
    assert points == [(0.5, 0), (1, 0), (0.5, 1)]


def test_an_experiment_of_an_earlier_release_opens(command):
    (stored,) = STORED.glob("*.json")
    status, out, _ = command(main, stored, "--out", "out")
    then = stored.with_suffix(".md").read_text(encoding="utf-8")
    figures = re.findall(r"[\d.]+ ± [\d.]+", then[then.index("| naive") :])
    assert status == 0 and figures and all(figure in out for figure in figures)
    assert Path("out", stored.stem + ".pdf").exists()
