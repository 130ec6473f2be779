"""Algorithm 1 and its loop, from Python and from the command line."""

import copy
import csv
import json
import math
from types import SimpleNamespace

import pytest
import torch
from pytest import approx
from torch.testing import assert_close
from transformers import get_linear_schedule_with_warmup

from bai_min import InputError, Options, Pairs, fit, open_run, stratify, train
from bai_min.commands.evaluate import main as evaluate_command
from bai_min.commands.train import main as train_command
from bai_min.evaluate import score
from bai_min.run import Run
from bai_min.shortcuts.toy import make_toy

QUICK = dict(model="toy", epochs=2, stratify_steps=20)
FLAGS = "--max-train 150 --max-eval 50 --epochs 1 --stratify-steps 20".split()


def test_bai_debiases_the_toy_and_random_environments_do_not():
    scores = fit(seed=3).metrics["scores"]  # with one try of Eq. 5 and λ = 100, this seed fails
    assert scores["naive"]["ood"]["accuracy"] < 0.55 and scores["bai"]["ood"]["accuracy"] > 0.8
    assert fit(seed=3, stratifier="random").metrics["accuracy"]["ood"] < 0.55


def test_a_coarse_round_removes_what_the_authors_fine_round_has_left():
    result, rows = fit(preset="released", stratify_steps=300, seed=10), make_toy(seed=10)["ood"]
    fine, last = (score(result.logits[k]["ood"], result.classes, rows) for k in ("fine", "final"))
    assert last["accuracy"] > fine["accuracy"] + 0.15 and last["auc"] > fine["auc"] + 0.05


def test_released_has_the_authors_numbers_and_their_effect_at_any_width():
    base, toy = Options(task="mnli", preset="released"), Options(preset="released")
    assert (base.penalty, base.coarse_lr) == ((1e4, 100), 5e-5)
    assert base.coarse_steps == 3 * math.ceil(392_702 / 32)
    assert Options(task="qqp", preset="released").stratify_steps == 1000
    assert toy.penalty == approx((1e4 / 24**2, 100 / 24**2), rel=0.01)
    assert toy.coarse_lr * toy.coarse_steps * 32 == approx(5e-5 * 36_816 * 768, rel=0.01)


def test_what_is_given_for_the_stages_holds_in_the_coarse_round(splits):
    given = dict(model="toy", penalty=100, epochs=2, lr=3e-3, tries=1, stratify_steps=20)
    today, first = (fit(splits, **given, edition=e).logits["final"] for e in (2, 1))
    assert_close(today, first, rtol=0, atol=0)
    run = Run(Options(**given, coarse_steps=7), splits)
    train.bai(run)
    assert [len(losses) for losses in run.losses.values()] == [10, 10, 7]


def test_a_coarse_round_changes_nothing_but_its_new_heads(splits):
    run = Run(Options(**QUICK), splits)
    model = train.fine_round(run, stratify.partition(torch.arange(150) % 5))
    before = copy.deepcopy(model.state_dict())
    halves = stratify.partition(torch.arange(150) % 2)
    heads = train.coarse_round(run, model.heads, run.features("fine", model), halves)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(heads.frozen, model.heads.weight)
    assert len(heads.weight) == 2
    assert not any(torch.allclose(new, model.heads.mean()) for new in heads.weight)


def test_a_repeated_round_reuses_its_partition_with_new_heads(splits):
    run = Run(Options(**QUICK, envs=(5, 2, 2)), splits)
    assert len(train.bai(run).heads.all()) == 9
    assert [stage["name"] for stage in run.stages] == ["reference", "fine", "coarse", "coarse"]
    assert run.stages[2]["env_sizes"] == run.stages[3]["env_sizes"]


def test_the_seed_decides_the_numbers(splits):
    one, again, other = (fit(splits, **QUICK, seed=s).logits["final"]["ood"] for s in (0, 0, 1))
    assert torch.equal(one, again) and not torch.equal(one, other)


@pytest.mark.parametrize("stratifier", ["domain", "overlap"])
def test_a_stratifier_groups_by_what_it_names(splits, stratifier):
    env = fit(splits, **QUICK, stratifier=stratifier, envs=2).partitions[2].argmax(1).tolist()
    groups = splits["train"].extra["genre" if stratifier == "domain" else "shortcut"]
    assert len(set(zip(env, groups, strict=True))) == len(set(groups)) == len(set(env))


def test_the_confidence_stratifier_sets_the_errors_apart():
    result = fit(max_train=1000, max_eval=9, epochs=2, stratifier="confidence", envs=2)
    run = Run(result.options)
    same = result.partitions[2].argmax(1) == (result.reference.argmax(1) == run.labels)
    assert same.all() or not same.any()


@pytest.mark.parametrize(
    "options",
    [{"preset": "released"}, {"precision": "bfloat16"}, {"precision": "float16"}, {"envs": 1}],
    ids=str,
)
def test_every_variant_learns_the_toy(splits, options):
    assert fit(splits, **QUICK | {"epochs": 5} | options).metrics["accuracy"]["dev"] > 0.75


def test_accumulation_gives_the_same_model(splits):
    whole, parts = (fit(splits, **QUICK, dropout=0, accumulate=n) for n in (1, 3))
    assert_close(parts.logits, whole.logits, atol=1e-3, rtol=0)


@pytest.mark.parametrize("split", ["dev", "ood"])
def test_selection_keeps_the_best_look_and_says_so(splits, split):
    result = fit(splits, **QUICK, select=split)
    for stage in result.metrics["stages"]:
        assert stage["accuracy"][split] == max(look["accuracy"] for look in stage["looks"])
    assert_close(result.partitions, fit(splits, **QUICK).partitions)
    assert ("ORACLE" in result.table()) == (split == "ood")


def test_the_schedule_is_the_usual_one_without_its_first_step_at_zero():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    usual = get_linear_schedule_with_warmup(optimizer, 10, 100).lr_lambdas[0]
    expected = [usual(step + (step < 10)) for step in range(100)]
    assert [train.warm_up_then_decay(step, 100) for step in range(100)] == approx(expected)


def test_a_flag_overrides_its_preset():
    options = Options(task="fever", preset="released", envs=[3])
    assert (options.envs, options.penalty, options.lr) == ((3,), (1e5, 100), 2e-5)


def test_a_slow_first_step_does_not_mislead_the_estimate(command, monkeypatch):
    spent, schedule = [], train.warm_up_then_decay
    clock = SimpleNamespace(perf_counter=lambda: sum(spent))

    def slow(step, steps):
        spent.append(2 if step else 600)
        return schedule(step, steps)

    monkeypatch.setattr("bai_min.run.watcher.time", clock)
    monkeypatch.setattr(train, "warm_up_then_decay", slow)
    flags = "--method naive --max-train 640 --max-eval 64 --epochs 1 --batch-size 32".split()
    # 20 steps, and 128 scored rows that count as two more, at 2 s each
    assert "should take about 44 s" in command(train_command, *flags)[2]


def test_a_run_from_the_command_line_and_its_folder(command, tmp_path):
    status, out, err = command(train_command, *FLAGS)
    (folder,) = (tmp_path / "runs").iterdir()
    metrics = json.loads((folder / "metrics.json").read_bytes())
    assert status == 0 and "should take" in err and "environment" in err
    assert all(word in out for word in ("majority", "naive", "moved threshold", "bai", "AUC"))
    assert [sum(stage.get("env_sizes", [])) for stage in metrics["stages"]] == [0, 150, 150]
    assert open_run(folder).table() + "\n" == out == command(train_command, *FLAGS)[1]
    scores = json.loads(command(evaluate_command, folder, "--json")[1])
    assert {split: scores[split]["accuracy"] for split in scores} == metrics["accuracy"]
    assert len(list(folder.glob("*.png"))) == 4


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("--plant 1.5", "--plant cannot be 1.5"),
        ("--plant nan", "--plant cannot be nan"),
        ("--envs 101", "from 1 to 100"),
        ("--envs 20 --max-train 10", "more than the 10 training rows"),
        ("--max-train 1", "only one class"),
        ("--method magic", "Expected one of bai"),
        ("--epochs many", "--epochs"),
        ("--epoch 3", "unrecognized"),
        ("--device abacus", "--device cpu"),
        ("--model ./nowhere/at/all", "./nowhere/at/all"),
        ("--train absent.csv --model toy", "absent.csv"),
        ("--task toy --train rows.csv", "--task"),
        ("--method eiil --accumulate 2", "whole batches"),
        ("--dynamic", "--method bai-plus"),
        ("--partitions nowhere", "finished run"),
    ],
)
def test_bad_input_gets_one_message_before_anything_is_written(command, tmp_path, arguments, words):
    status, out, err = command(train_command, *arguments.split())
    assert (status, out, err.count("error:")) == (2, "", 1) and words in err
    assert not list(tmp_path.iterdir())


def test_running_out_of_memory_names_the_option(splits, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(train, "cross_entropy", fail)
    with pytest.raises(InputError, match="accumulate="):
        fit(splits, **QUICK)


def test_running_out_of_the_hosts_memory_is_a_message(command, monkeypatch):
    monkeypatch.setattr("bai_min.run.full.load_splits", lambda *_: bytes(2**62))
    status, _, err = command(train_command)
    assert status == 2 and "ran out of memory" in err


def test_float16_keeps_small_gradients_and_skips_a_step_that_overflows(splits):
    def gradients(precision):
        run, seen = Run(Options(model="toy", precision=precision, dropout=0), splits), []
        model = run.new_model()

        def loss(model, batch):
            seen.append(model.encoder.first[0].weight.detach().clone())
            return train.cross_entropy(model, batch) * (1e9 if batch.step == 1 else 1e-5)

        train.train(run, "stage", model, loss, steps=4, lr=1e-3)
        return torch.stack(seen).diff(dim=0)

    exact, half = gradients("float32"), gradients("float16")
    assert_close(half[0], exact[0], atol=5e-5, rtol=0)  # unscaled, all of these would be 0
    assert exact[0].abs().max() > 5e-4 and not half[1].any() and half[2].any()


def test_float16_that_always_overflows_is_an_error(splits, monkeypatch):
    plain = train.cross_entropy
    monkeypatch.setattr(train, "cross_entropy", lambda model, batch: plain(model, batch) / 0)
    with pytest.raises(InputError, match='precision="float32"'):
        fit(splits, model="toy", precision="float16")


def test_a_plot_with_letters_that_its_font_lacks_says_so(tmp_path, capsys):
    fit(Pairs(["a", "b"] * 20, None, ["\u597d", "\u574f"] * 20), **QUICK, out=tmp_path)
    assert "environments.png shows boxes" in capsys.readouterr().err


def test_partitions_are_reused_only_on_their_own_rows(splits, tmp_path, tiny_bert):
    first = fit(splits, **QUICK, out=tmp_path / "a")
    second = fit(splits, model=tiny_bert, epochs=1, partitions=tmp_path / "a")
    assert_close(second.partitions, first.partitions)
    assert [stage["name"] for stage in second.metrics["stages"]] == ["fine", "coarse"]
    with pytest.raises(InputError, match="partitions= changed"):
        fit(splits, **QUICK, partitions=tmp_path / "a", out=tmp_path / "a")
    with pytest.raises(InputError, match="other training rows"):
        fit(splits, **QUICK, max_train=149, partitions=tmp_path / "a")


def test_the_report_names_a_planted_word(tmp_path):
    fit(toy_rates=0.5, plant=0.95, max_train=3000, max_eval=50, out=tmp_path)
    report = (tmp_path / "environments.md").read_text(encoding="utf-8")
    assert "**tiger** with entailment" in report and "**violin** with non-entailment" in report


def test_a_users_text_stays_text(tmp_path):
    names = [r"$\frac{$", "_<b>|x"]
    texts = ["=SUM(A1) <script>good", "@cmd ![a](http://b) bad"]
    pairs = Pairs(texts * 30, None, names * 30)
    result = fit(pairs, **QUICK | {"epochs": 9}, out=tmp_path)
    dev = Run(result.options, {"train": pairs}).splits["dev"].text_a
    said = [result.classes[k] for k in result.logits["final"]["dev"].argmax(1)]
    assert open_run(tmp_path).predict(dev) == result.predict(dev) == said
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["text_a"] for row in rows} == {"'" + text for text in texts}
    assert [int(row["environment_of_2"]) for row in rows] == result.partitions[2].argmax(1).tolist()
    sure = [
        z.softmax(0)[0 if "good" in row["text_a"] else 1].item()
        for z, row in zip(result.reference, rows, strict=True)
    ]
    assert [float(row["reference_confidence"]) for row in rows] == approx(sure, abs=1e-4)
    with pytest.raises(InputError, match="single texts"):
        result.predict(texts, texts)
    report = (tmp_path / "environments.md").read_text(encoding="utf-8")
    assert "script" in report and not any(s in report for s in ("<script>", "<b>", "![a]"))


def test_shared_and_truncated_rows_are_counted(splits, capsys):
    Run(Options(max_length=8), {"train": splits["train"], "dev": splits["train"].take(range(7))})
    assert (
        "dev: 7 rows, 7 truncated to 8 tokens (--max-length), 7 shared" in capsys.readouterr().err
    )


def test_a_run_is_scored_on_its_own_columns_and_its_own_held_out_rows(command, tmp_path):
    rows = [f"row {i},word {i % 2},{i % 2}" for i in range(300)]
    (tmp_path / "a.csv").write_text(
        "\n".join(["premise,hypothesis,label", *rows]), encoding="utf-8"
    )
    fit(train="a.csv", text_a="hypothesis", text_b="none", model="toy", method="naive", out="run")
    for data in ([], ["--file", "a.csv"]):
        (scores,) = json.loads(command(evaluate_command, "run", *data, "--json")[1]).values()
        assert scores["accuracy"] == 1
    assert "held-out rows" in command(evaluate_command, "run", "--seed", 1)[2]
    assert (
        "single texts"
        in command(evaluate_command, "run", "--file", "a.csv", "--text-b", "premise")[2]
    )


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(InputError, match="'epoch'"):
        fit(epoch=3)
