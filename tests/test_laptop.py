"""The laptop preset, the paper's protocol, and what a long run says and costs."""

import json
import shutil

import pytest
import torch

from bai_min import Options, Pairs, fit, train
from bai_min.data import Features
from bai_min.experiments import _protocol
from bai_min.experiments import command as experiments
from bai_min.irm import Heads
from bai_min.run import Run, _duration, full, passes, watcher

NLI = "cross-encoder/nli-MiniLM2-L6-H768"


def test_the_preset_repairs_on_mnli_and_fine_tunes_elsewhere():
    assert Options(task="mnli", preset="laptop").repair == NLI
    assert Options(task="mnli", preset="laptop", model="other").repair is None
    for data in ({"task": "qqp"}, {"task": "fever"}, {"train": "mine.csv"}):
        options = Options(**data, preset="laptop")
        assert (options.model, options.repair) == (NLI, None)
        assert options.steps and options.max_train and options.max_eval and options.coarse_steps
    assert Options(task="qqp", preset="laptop", epochs=2).steps is None
    assert Options(task="mnli").preset == "paper"


def test_the_preset_trains_all_but_the_word_embeddings(splits, tiny_bert):
    options = Options(train="rows", preset="laptop", model=tiny_bert, steps=3, lr=1e-2)
    run = Run(options, splits)
    before = run.new_model().state_dict()
    after = train.naive(run).state_dict()
    same = [name for name in before if "weight" in name and torch.equal(before[name], after[name])]
    assert same == ["encoder.network.bert.embeddings.word_embeddings.weight"]


def test_the_presets_coarse_round_does_not_turn_an_unsure_model_around(splits, tiny_bert):
    """The features hold one cue, which is right in nine rows of ten, and the fine heads read it
    faintly. Half of the rows where it is wrong have an environment to themselves, as on QQP.
    """
    torch.manual_seed(0)
    rows, width = 2000, 768
    cue = torch.rand(rows) < 0.37
    is_error = torch.rand(rows) < 0.1
    is_hard = is_error & (torch.arange(rows) % 2 == 0)
    membership = torch.nn.functional.one_hot(is_hard.long()).float()
    direction = torch.randn(width).sign()
    features = torch.where(cue, 0.2, -0.2)[:, None] * direction + 0.3 * torch.randn(rows, width)
    faint_head = torch.stack([-direction, direction]) / 1000

    def accuracy_after_the_round(**given):
        options = Options(task="qqp", preset="laptop", model=tiny_bert, device="cpu", **given)
        run = train.BasicRun(splits, options)
        run.labels = (cue ^ is_error).long()
        fine_heads = Heads(faint_head.repeat(5, 1, 1))
        heads = train.coarse_round(run, fine_heads, {"train": Features(features)}, membership)
        return (heads(features).argmax(dim=1) == run.labels).float().mean()

    assert accuracy_after_the_round() > 0.88
    assert accuracy_after_the_round(penalty=Options(task="qqp").penalty) < 0.7


def test_a_run_of_hours_says_so_before_its_first_step(splits, tiny_bert, monkeypatch, capsys):
    def stop(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(watcher.Watcher, "resume", stop)
    monkeypatch.setattr(_duration, "_operations_a_second", lambda dtype: 1e9)
    for steps, is_warned in ((10, False), (10**7, True)):
        with pytest.raises(KeyboardInterrupt):
            fit(splits, model=tiny_bert, steps=steps, device="cpu")
        assert ("hours" in capsys.readouterr().err) == is_warned
    command = "python -m bai_min.train --task mnli --preset laptop --data-dir data"
    assert _duration._remedy(Options(task="mnli", data_dir="data")).endswith(command)


def test_slow_checkpoints_take_under_two_percent_of_a_stage(splits, monkeypatch):
    """On a pretended clock: a step takes 20 s, and a checkpoint 10 s."""
    clock = {"now": 0.0, "saving": 0.0}

    def loss(model, batch):
        clock["now"] += 20
        return train.cross_entropy(model, batch)

    def save(self, **more):
        clock["now"] += 10
        clock["saving"] += 10

    monkeypatch.setattr(watcher.time, "perf_counter", lambda: clock["now"])
    monkeypatch.setattr(watcher.Watcher, "_save", save)
    run = Run(Options(model="toy", steps=200), splits)
    train.train(run, "slow", run.new_model(), loss)
    assert 30 <= clock["saving"] < 0.02 * clock["now"]


def test_a_basic_run_shows_its_progress(splits, capsys):
    run = Run(Options(model="toy"), splits)
    basic = train.BasicRun(splits, train.Hyperparameters(steps=2), run.tokenizer, run.new_encoder())
    train.naive(basic)
    assert "reference: step 2 of 2" in capsys.readouterr().err


def test_the_control_has_the_steps_and_the_looks_of_the_authors_bai(command, tmp_path, monkeypatch):
    released = _protocol._released
    quicker = {"coarse_steps": 20, "stratify_steps": 5}
    monkeypatch.setattr(_protocol, "_released", lambda *given: released(*given) | quicker)
    flags = "--task toy --max-train 120 --max-eval 60 --epochs 1 --stratify-steps 5 --out x".split()
    status, out, _ = command(experiments.main, "paper", *flags)
    assert status == 0 and "is an oracle" in out and list(tmp_path.glob("x/paper-toy-*.png"))

    rows = json.loads(next(tmp_path.glob("x/paper-*.json")).read_bytes())["rows"]
    _, ours, authors, control = (runs[0] for runs in rows.values())

    def looks(run):
        return [[look["step"] for look in stage.get("looks", [])] for stage in run["stages"]]

    assert looks(control) == looks(authors) and len(looks(authors)[-1]) == 16
    assert not any(looks(ours))
    assert authors["config"]["loss"] == "released" and len(authors["stages"][1]["env_sizes"]) > 1
    assert [stage["env_sizes"] for stage in control["stages"][1:]] == [[120], [120]]


def test_the_picture_is_drawn_again_without_training_once_the_stages_are_deleted(command, tmp_path):
    flags = "paper --task toy --max-train 120 --max-eval 60 --epochs 1 --rows naive --out x".split()
    assert command(experiments.main, *flags)[0] == 0
    picture = next(tmp_path.glob("x/paper-toy-*.png"))
    first = picture.read_bytes()
    picture.unlink()
    shutil.rmtree(tmp_path / "x" / "shared")

    assert command(experiments.main, *flags)[0] == 0
    assert picture.read_bytes() == first
    assert not list(tmp_path.glob("x/shared/*/*"))


def test_the_threshold_curve_by_hand():
    """Dev changes its answers at the offsets -1.1 and 2.1, and the other split at 0.6."""
    logits = {"dev": torch.tensor([[1.1, 0.0], [0.0, 2.1]]), "ood": torch.tensor([[0.0, 0.6]])}
    splits = {"dev": Pairs(["x", "y"], None, ["a", "b"]), "ood": Pairs(["z"], None, ["b"])}
    curve = _protocol._threshold_curve(logits, ["a", "b"], splits, "ood")
    points = list(dict.fromkeys(zip(*curve, strict=True)))
    assert points == [(50, 0), (100, 0), (100, 100), (50, 100)]  # as "b" gains more and more


def test_the_best_of_a_curve_with_two_arms_by_hand():
    lower_arm_then_upper = ([60, 75, 82, 80, 70], [28, 30, 35, 40, 55])
    assert _protocol._best_of(lower_arm_then_upper) == ([82, 80, 75, 70, 60], [35, 40, 40, 55, 55])


@pytest.mark.parametrize("seeds", [[7], [10, 11, 12, 13]])
def test_the_picture_shows_each_seeds_point_with_that_seeds_curve_alone(seeds):
    """Against the curve of a weaker seed, any model would seem to gain."""
    runs = [{"stages": [], "accuracy": {"dev": 0.75, "hans": seed / 64}} for seed in seeds]
    curves = {seed: ([80.0], [float(seed)]) for seed in seeds}
    figure = _protocol._trade_off({"naive": runs}, curves, "hans")

    for seed, panel in zip(seeds, figure.axes, strict=True):
        drawn = {tuple(point) for line in panel.lines for point in line.get_xydata()}
        assert panel.get_title() == f"seed {seed}"
        assert drawn == {(80, seed), (75, 100 * seed / 64)}


def test_the_threshold_curve_moves_the_class_that_the_challenge_set_asks_about():
    """Taking 1 to 3 from entailment gets both rows right. No shift of contradiction does."""
    classes = ["contradiction", "entailment", "neutral"]
    logits = {
        "dev": torch.tensor([[0.0, 3.0, 0.0]]),
        "hans": torch.tensor([[-9.0, 1.0, 0.0], [-9.0, 3.0, 0.0]]),
    }
    splits = {
        "dev": Pairs(["x"], None, ["entailment"]),
        "hans": Pairs(["y", "z"], None, ["non-entailment", "entailment"]),
    }
    curve = _protocol._threshold_curve(logits, classes, splits, "hans")
    assert (100, 100) in zip(*curve, strict=True)


def test_each_method_of_a_sweep_is_a_row_and_is_run_again_once_it_changes(
    command, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    code = """
from functools import partial
from bai_min.train import cross_entropy, train
def mine(run, lr):
    return train(run, "own", run.new_model(), cross_entropy, lr=lr)
still, moving = partial(mine, lr=0.0), partial(mine, lr=0.1)
"""
    flags = "table1 --rows naive --method sweep.still --method sweep.moving --out x".split()
    flags += "--max-train 60 --max-eval 30 --epochs 1".split()
    for source, results in ((code, 2), (code + "# changed", 4)):
        (tmp_path / "sweep.py").write_text(source, encoding="utf-8")
        out = command(experiments.main, *flags)[1]
        assert "| sweep.still " in out and "| sweep.moving " in out
        assert len(list(tmp_path.glob("x/results/sweep.*"))) == results


def test_quick_scores_have_the_answers_of_float32():
    """Rows whose two logits are all but equal, and rows on which they are far apart."""
    torch.manual_seed(0)
    model = torch.nn.Linear(64, 2)
    with torch.no_grad():
        model.weight[1] = model.weight[0] + 1e-3 * torch.randn(64)
        model.weight[:, 0] = torch.tensor([1.0, -1.0])
        model.bias.zero_()
    features = torch.randn(400, 64)
    features[:300, 0] = 0
    features[300:, 0] = 3
    inputs = Features(features)

    exact = passes.one_pass(model, inputs, 64, "exact")
    in_half = passes.one_pass(model, inputs, 64, "half", half=torch.bfloat16)
    quick = passes._quick_logits(model, inputs, 64, "quick", torch.bfloat16)
    assert not torch.equal(in_half.argmax(dim=1), exact.argmax(dim=1))
    assert torch.equal(quick.argmax(dim=1), exact.argmax(dim=1))
    assert torch.equal(quick[300:], in_half[300:])


def test_a_short_run_of_a_wide_model_scores_quickly_and_alike(splits, tiny_bert, monkeypatch):
    options = dict(preset="laptop", model=tiny_bert, method="naive", precision="bfloat16")
    options.update(steps=32, lr=1e-2, select="dev")
    narrow = fit(splits, **options)
    monkeypatch.setattr(full, "_SLOW_TO_SCORE", 1)
    wide = fit(splits, **options)
    assert not torch.equal(wide.logits["final"]["dev"], narrow.logits["final"]["dev"])
    assert torch.equal(wide.logits["final"]["dev"], wide.logits["reference"]["dev"])  # scored once
    assert wide.metrics["accuracy"] == narrow.metrics["accuracy"]
    assert wide.metrics["stages"][0]["looks"] == narrow.metrics["stages"][0]["looks"]
