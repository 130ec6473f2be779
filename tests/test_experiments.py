"""The experiments give what separate runs would, with less work."""

import json
import statistics

import pytest
from pytest import approx

from bai_min import Options, Pairs, fit
from bai_min.experiments import command as experiments
from bai_min.experiments import over_seeds, paper
from bai_min.experiments.sharing import Runner
from bai_min.output.tables import latex, literal
from bai_min.run import Run, watcher

QUICK = dict(max_train=120, max_eval=60, epochs=1, stratify_steps=10, probe_steps=8)
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]


@pytest.fixture
def trained(monkeypatch):
    """The names of the stages that take a first step."""
    names, after_step = [], watcher.Watcher.after_step

    def spy(self):
        names.extend([self.name] * (self.state["step"] == 0 and self.name != "trial"))
        after_step(self)

    monkeypatch.setattr(watcher.Watcher, "after_step", spy)
    return names


@pytest.mark.parametrize("name", sorted(set(experiments.NAMES) - {"natural", "paper"}))
def test_each_experiment_writes_a_table_json_and_a_plot(command, tmp_path, tiny_bert, name):
    more = {"table5": ["--second-model", tiny_bert], "shortcuts": ["--task", "toy"]}.get(name, [])
    status, out, err = command(experiments.main, name, *FLAGS, *more, "--out", "x")
    assert status == 0 and "about" in err and "| ---" in out
    assert {path.suffix for path in tmp_path.glob(f"x/{name}-*")} >= {".md", ".json", ".png"}
    if name == "table5":
        rows = json.loads(next(tmp_path.glob("x/table5-*.json")).read_bytes())["rows"]
        assert rows["bai"][0]["config"]["lr"] == 2e-5  # not the toy's
    if name not in ("figure1", "figure5"):
        assert all(words in out for words in ("Selection", "majority", "AUC", "moved threshold"))


def test_sharing_stages_changes_no_result(tmp_path):
    runner, run = Runner(tmp_path), Run(Options(**QUICK))
    checked = []
    for name in ("table1", "table2", "table3", "table4", "readings"):
        for row, own in experiments.rows_of(name, run, {}).items():
            options = QUICK | own
            if Options(**options) in checked:  # naive and BAI are in most tables
                continue
            checked.append(Options(**options))
            shared, alone = runner.result(Options(**options)), fit(**options).metrics
            method = alone["config"]["method"]
            assert shared["scores"][method] == alone["scores"][method], (name, row)


def test_common_stages_run_once_and_finished_runs_never_again(command, trained, tmp_path):
    _, first, _ = command(experiments.main, "table4", *FLAGS, "--seeds", 2, "--out", "x")
    assert (trained.count("reference"), trained.count("fine")) == (2, 4)
    trained.clear()
    assert command(experiments.main, "table4", *FLAGS, "--seeds", 2, "--out", "x")[1] == first
    assert not trained
    runs = json.loads(next(tmp_path.glob("x/table4-*.json")).read_bytes())["rows"]["5 then 2"]
    ood = [100 * run["accuracy"]["ood"] for run in runs]
    assert f"{statistics.mean(ood):.1f} ± {statistics.stdev(ood):.1f}" in first.splitlines()[-2]


def test_the_papers_rows_are_rows_of_ours():
    run = Run(Options(**QUICK))
    for number in range(1, 6):
        ours = experiments.rows_of(f"table{number}", run, {})
        assert set(getattr(paper, f"TABLE{number}")) <= set(ours)


def test_the_share_of_the_gap():
    assert over_seeds.gap_closed([60, 72], [50, 52], [70, 72]) == approx([50, 100])
    assert over_seeds.gap_closed([60], [50], [49]) == []


def test_the_columns_of_a_removal_and_of_the_gap_between_groups():
    def cell(rows, accuracy):
        return {"rows": rows, "accuracy": accuracy}

    def run(method, **more):
        groups = {
            "right in 90%": {"x": cell(30, 1.0), "y": cell(10, 0.6)},
            "right in 50%": {"x": cell(5, 0.2), "y": cell(5, 0.8)},
            "one label": {"x": cell(9, 0.0)},
        }
        scores = {method: {"dev": {"accuracy": 0.7, "by_group": groups}}}
        return {"config": {"method": method, "plant": ()}, "ood": None, "scores": scores} | more

    def adjusted(before, after):
        rates = {"before": {"rate": before}, "after": {"rate": after}}
        return run("adjust", removed={"words:Ann,Bo": rates})

    columns = over_seeds._score_columns(
        {"naive": [run("naive")], "adjust": [adjusted(0.1, 0.02), adjusted(0.3, None)]}
    )
    assert columns["dev, gap between groups"] == ["40.0", "40.0 ± 0.0"]
    assert columns["words: fails before, %"] == ["", "20.0 ± 14.1"]
    assert columns["words: fails after, %"] == ["", "2.0"]


def test_the_ceiling_plants_at_chance_for_any_number_of_classes():
    rows = Pairs(["a"] * 20, None, list("wxyz") * 5)
    run = Run(Options(train="rows", model="toy", plant=0.9), {"train": rows})
    assert experiments.rows_of("shortcuts", run, {})["ceiling"]["plant"] == [0.25]


def test_a_row_that_cannot_run_is_refused_before_any_training(command, trained):
    status, _, err = command(experiments.main, "table1", *FLAGS, "--accumulate", 2)
    assert status == 2 and "whole batches" in err and not trained


def test_natural_sets_adjust_beside_its_controls(command, tmp_path):
    status, out, _ = command(experiments.main, "natural", "--only", "toy", *FLAGS, "--latex")
    assert status == 0 and "adjust, both & " in out and r"\toprule" in out
    assert next(tmp_path.glob("runs/experiments/*.tex")).read_text("utf-8") == out[:-1]
    assert "It has: hans" in command(experiments.main, "natural", "--only", "x")[2]


def test_latex_shows_a_users_text_as_it_is():
    text = latex(["a"], [[literal(r"[x_y] 5% \input{z} **&")]], "**b**")
    assert r"{[}x\_y{]} 5\% \textbackslash{}input\{z\} {*}{*}\& \\" in text and "caption{b}" in text


def test_a_method_of_ones_own_is_a_row_and_is_run_again_once_it_changes(
    command, tmp_path, trained, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    code = "from bai_min.train import *\n"
    code += "def mine(run):\n    return train(run, 'own', run.new_model(), cross_entropy)\n"
    for source, runs in ((code, 1), (code, 1), (code + "# changed", 2)):
        (tmp_path / "my_methods.py").write_text(source, encoding="utf-8")
        arguments = ["table1", "--rows", "naive", "--method", "my_methods.mine", *FLAGS]
        assert "| my_methods.mine " in command(experiments.main, *arguments)[1]
        assert trained.count("own") == runs
