"""Algorithm 1 and its loop, from Python and from the command line."""

import copy
import csv
import json
import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
import transformers
from pytest import approx
from torch.testing import assert_close

from bai_min import InputError, Options, Pairs, fit, irm, open_run, stratify, train
from bai_min.commands.evaluate import main as evaluate_command
from bai_min.commands.train import main as train_command
from bai_min.data import Batch
from bai_min.evaluate import predict, score
from bai_min.methods import unused
from bai_min.run import Run

QUICK = dict(model="toy", method="bai", epochs=2, stratify_steps=20)
FLAGS = "--max-train 150 --max-eval 50 --epochs 1 --stratify-steps 20".split()


def test_bai_debiases_the_toy_and_random_environments_do_not():
    scores = fit(seed=3).scores  # with one try of Eq. 5 and λ = 100, this seed fails
    assert scores["naive"]["ood"]["accuracy"] < 0.55 and scores["bai"]["ood"]["accuracy"] > 0.8
    assert fit(seed=3, stratifier="random", epochs=2).metrics["accuracy"]["ood"] < 0.55


def test_a_coarse_round_removes_what_the_authors_fine_round_has_left():
    run = Run(Options(preset="released", head_init="random", seed=10))
    # Without the clipping, which leaves the hard environment with as many easy rows as errors.
    run.stratifier = lambda run, n: stratify.learn_matrix(
        run.reference, run.labels, n, 300
    ).softmax(1)
    train.bai(run)
    _, fine, last = (score(z["ood"], run.classes, run.splits["ood"]) for z in run.logits.values())
    assert last["accuracy"] > fine["accuracy"] + 0.15 and last["auc"] > fine["auc"] + 0.05


def test_released_has_the_authors_numbers_and_their_effect_at_any_width():
    base, toy = Options(task="mnli", preset="released"), Options(preset="released")
    assert (base.penalty, base.coarse_lr) == ((1e4, 100), 5e-5)
    assert base.coarse_steps == 3 * math.ceil(392_702 / 32)
    assert Options(task="qqp", preset="released").stratify_steps == 1000
    assert toy.penalty == approx((1e4 / 24**2, 100 / 24**2), rel=0.01)
    assert toy.coarse_lr * toy.coarse_steps * 32 == approx(5e-5 * 36_816 * 768, rel=0.01)


def test_what_is_given_for_the_stages_holds_in_the_coarse_round(splits):
    for more, steps in [({}, [10, 10, 10]), ({"coarse_steps": 7}, [10, 10, 7])]:
        run = Run(Options(**QUICK, **more), splits)
        train.bai(run)
        assert [len(losses) for losses in run.losses.values()] == steps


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


@pytest.mark.parametrize("reference", ["naive", "shallow"])
def test_a_borrowed_environment_may_be_empty(splits, reference):
    run = Run(Options(**QUICK, envs=3, reference=reference), splits)
    run.borrowed = {3: F.one_hot(torch.arange(150) % 2, 3).float()}
    train.bai(run)
    assert run.stages[0]["env_sizes"] == [75, 75, 0] and run.logits["fine"]["dev"].isfinite().all()


def test_the_seed_decides_the_numbers_and_leaves_the_callers_alone(splits):
    before = torch.get_rng_state()
    one, again, other = (fit(splits, **QUICK, seed=s).logits["final"]["ood"] for s in (0, 0, 1))
    assert torch.equal(one, again) and not torch.equal(one, other)
    assert torch.equal(torch.get_rng_state(), before)


# The rows of the fine round

SIZES = torch.tensor([120, 24, 6])
UNEVEN = stratify.partition(torch.arange(3).repeat_interleave(SIZES))


def with_even_classes(splits, **options):
    """A run in which each of these environments has as many rows of one class as of the other."""
    run = Run(Options(model="toy", **options), splits)
    run.labels = torch.arange(150) % 2
    return run


def test_each_environment_is_drawn_equally_often(splits):
    rows = train.fine_rows(with_even_classes(splits, steps=300), UNEVEN)
    assert (UNEVEN[rows].sum(0) / (300 * 32)).tolist() == approx([1 / 3] * 3, abs=0.005)


@pytest.mark.parametrize("membership", [UNEVEN, 0.97 * UNEVEN + 0.01], ids=["hard", "soft"])
def test_drawn_rows_estimate_the_loss_of_eq_7(splits, membership):
    run = with_even_classes(splits, steps=2000, dropout=0)
    model = run.new_model(heads=3)
    torch.nn.init.normal_(model.heads.weight)
    torch.nn.init.normal_(model.heads.weight[2], std=4)
    features = predict(model.encoder, run.tokens["train"])
    risks = [
        F.cross_entropy(features @ head.T, run.labels, reduction="none") @ chances / chances.sum()
        for head, chances in zip(model.heads.weight.detach(), membership.T, strict=True)
    ]
    assert max(risks) > 1.3 * min(risks)  # so that it matters how they are weighed

    def estimate(rows, drawn):
        loss = train.invariance_loss(run, membership, penalty=0, drawn=drawn)
        batch = Batch(features[rows], run.labels[rows], rows, rows, 0, 0.0)
        return loss(irm.Model(torch.nn.Identity(), model.heads), batch).item()

    expected = approx(float(sum(risks) / 3), rel=0.02)
    assert estimate(train.fine_rows(run, membership), drawn=True) == expected
    assert estimate(torch.arange(150).repeat(400), drawn=False) == expected


def test_each_class_keeps_its_share_though_the_hard_rows_are_all_of_one(splits):
    run = Run(Options(model="toy", steps=300), splits)
    is_hard = (run.labels == 1) & (torch.arange(150) < 20)
    rows = train.fine_rows(run, stratify.partition(is_hard))
    assert is_hard[rows].float().mean() > 0.3
    assert abs(run.labels[rows].float().mean() - run.labels.float().mean()) < 0.005


@pytest.mark.parametrize("reference, share", [("naive", 6 / 150), ("shallow", 1 / 3)])
def test_the_fine_round_draws_its_rows_only_under_the_shallow_reference(
    splits, monkeypatch, reference, share
):
    seen = []

    def loss(heads, features, labels, env, *more):
        seen.append(env)
        return irm.irmv2_loss(heads, features, labels, env, *more)

    monkeypatch.setattr(train, "irmv2_loss", loss)
    train.fine_round(with_even_classes(splits, epochs=2, reference=reference), UNEVEN)
    assert (torch.cat(seen) == 2).float().mean() == approx(share, abs=0.02)


# The shallow reference, and frozen layers


@pytest.fixture(scope="module", params=["Bert", "Roberta", "DistilBert"])
def classifier(request, tiny_bert, tmp_path_factory):
    """The folder of a random classifier with four layers."""
    folder = tmp_path_factory.mktemp(request.param)
    names = ["input_ids", "attention_mask"] + ["token_type_ids"] * (request.param == "Bert")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert, model_input_names=names)
    sizes = dict(hidden_size=16, num_attention_heads=2, num_hidden_layers=4, initializer_range=0.3)
    sizes["hidden_dim" if request.param == "DistilBert" else "intermediate_size"] = 32
    config = getattr(transformers, f"{request.param}Config")(
        vocab_size=len(tokenizer),
        pad_token_id=0,
        id2label={0: "entailment", 1: "non-entailment"},
        **sizes,
    )
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    "option, paired, layer", [("model", True, None), ("model", False, 3), ("repair", True, 2)]
)
def test_the_bottom_is_the_mean_token_of_its_layer(classifier, splits, option, paired, layer):
    rows = splits["train"].take(range(8))
    rows.text_a = [" ".join(text.split()[i:]) for i, text in enumerate(rows.text_a)]
    rows.text_b = rows.text_b if paired else None
    run = Run(Options(**{option: classifier}, device="cpu"), {"train": rows, "dev": rows})
    ours = predict(irm.Bottom(run.new_model().encoder, layer), run.tokens["train"])

    network = transformers.AutoModel.from_pretrained(classifier)
    for (text_a, text_b, _), mean in zip(rows.rows(), ours, strict=True):
        inputs = run.tokenizer(text_a, text_b or None, return_tensors="pt")
        tokens = network(**inputs, output_hidden_states=True).hidden_states[layer or 1]
        assert_close(mean, tokens[0].mean(0), atol=1e-4, rtol=0)


def test_bai_finds_its_environments_by_the_shallow_reference(tiny_bert, splits):
    options = QUICK | dict(model=tiny_bert, epochs=1, precision="float32")
    result = fit(splits, **options, reference="shallow")
    run = Run(result.options, splits)
    features = predict(irm.Bottom(run.new_model().encoder), run.tokens["train"])
    assert_close(result.reference, stratify.shallow_logits(features, run.labels, 2))
    assert list(result.scores) == ["naive", "moved threshold", "bai"]
    assert "our variant" in result.table() and "our variant" not in fit(splits, **options).table()
    with pytest.raises(InputError, match="reference_layer=1 or less"):
        fit(splits, **options, reference="shallow", reference_layer=2)


@pytest.mark.parametrize("frozen", [None, 0, 3])
def test_frozen_layers_stay_as_they_were_and_the_others_learn(classifier, splits, frozen):
    options = Options(model=classifier, frozen_layers=frozen, steps=2, lr=1e-2, max_eval=2)
    run = Run(options, splits)
    before, after = run.new_model().state_dict(), train.naive(run).state_dict()
    moved = [name for name in before if not torch.equal(before[name], after[name])]
    layers = {int(name.split(".layer.")[1][0]) for name in moved if ".layer." in name}
    assert layers == set(range(frozen or 0, 4))
    assert any("word_embeddings" in name for name in moved) == (frozen is None)
    assert any("position_embeddings" in name for name in moved) == (not frozen)


def test_short_rows_are_chosen_before_the_sample_and_dev_keeps_its_long_ones():
    rows = Pairs(
        [f"{i} " + "a " * (i % 10) for i in range(200)], ["b c"] * 200, list("xxy" * 67)[1:]
    )
    run = Run(Options(model="toy", short_rows=6, max_train=70), {"train": rows, "dev": rows})
    assert {len(text.split()) + 2 for text in run.splits["train"].text_a} == {3, 4, 5, 6}
    assert len(run.splits["train"]) == 70 and len(run.splits["dev"]) == 200


# Stratifiers and variants


@pytest.mark.parametrize("stratifier", ["domain", "overlap"])
def test_a_stratifier_groups_by_what_it_names(splits, stratifier):
    result = fit(splits, model="toy", method="bai", epochs=1, stratifier=stratifier, envs=2)
    env = result.partitions[2].argmax(1).tolist()
    groups = splits["train"].extra["genre" if stratifier == "domain" else "shortcut"]
    assert len(set(zip(env, groups, strict=True))) == len(set(groups)) == len(set(env))


def test_the_confidence_stratifier_sets_the_errors_apart():
    result = fit(max_train=1000, max_eval=9, epochs=2, stratifier="confidence", envs=2)
    run = Run(result.options)
    same = result.partitions[2].argmax(1) == (result.reference.argmax(1) == run.labels)
    assert same.all() or not same.any()


@pytest.mark.parametrize(
    "options",
    [{"preset": "released"}, {"precision": "bfloat16"}, {"precision": "float16"}, {"envs": 1}]
    + [{"reference": "shallow"}, {"stratifier": "by-class"}],
    ids=str,
)
def test_every_variant_learns_the_toy(splits, options):
    assert fit(splits, **QUICK | {"epochs": 5} | options).metrics["accuracy"]["dev"] > 0.75


# The loop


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


def test_of_tied_looks_the_earliest_is_kept(splits, monkeypatch):
    run = Run(Options(model="toy", select="dev"), splits)
    accuracies = iter([0.5, 0.7, 0.7, 0.6])  # the second and third looks tie
    seen = []

    def look(run, model, inputs):
        seen.append(copy.deepcopy(model.state_dict()))
        return next(accuracies)

    monkeypatch.setattr(train, "_look", look)
    model = train.train(run, "stage", run.new_model(), train.cross_entropy, steps=4)
    assert_close(model.state_dict(), seen[1], rtol=0, atol=0)


def test_the_schedule_is_the_usual_one_without_its_first_step_at_zero():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    usual = transformers.get_linear_schedule_with_warmup(optimizer, 10, 100).lr_lambdas[0]
    expected = [usual(step + (step < 10)) for step in range(100)]
    assert [train.warm_up_then_decay(step, 100) for step in range(100)] == approx(expected)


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


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_gradient_that_is_never_finite_is_an_error_though_the_loss_is(splits, precision):
    run = Run(Options(model="toy", precision=precision), splits)
    with pytest.raises(InputError, match="not finite"):
        train.train(run, "stage", run.new_model(), lambda m, b: (0 * m(b.inputs)).sqrt().mean())


def test_running_out_of_memory_names_the_option(splits, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(train, "cross_entropy", fail)
    with pytest.raises(InputError, match="accumulate="):
        fit(splits, **QUICK)


def test_running_out_of_the_hosts_memory_is_a_message(command, monkeypatch):
    monkeypatch.setattr(train, "cross_entropy", lambda *_: bytes(2**62))
    status, _, err = command(train_command, *FLAGS)
    assert status == 2 and "ran out of memory" in err


# Options


def test_a_flag_overrides_its_preset():
    options = Options(task="fever", preset="released", envs=[3])
    assert (options.envs, options.penalty, options.lr) == ((3,), (1e5, 100), 2e-5)
    assert replace(options, seed=1).essentials() == options.essentials() | {"seed": 1}


def test_ones_own_data_is_not_debiased_unless_one_asks(splits):
    assert Options().method == Options(task="qqp").method == "bai"
    assert Options(train="a.csv").method == "naive"
    assert Options(train="a.csv", shortcut="length").method == "adjust"
    assert list(fit(splits, model="toy", epochs=1).scores) == ["naive"]
    assert "adjust" in fit(splits, model="toy", epochs=1, shortcut="overlap").scores


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("--plant 1.5", "--plant cannot be 1.5"),
        ("--plant nan", "--plant cannot be nan"),
        ("--envs 101", "from 1 to 100"),
        ("--envs 20 --max-train 10", "more environments than training rows"),
        ("--max-train 1", "fewer than two classes"),
        ("--short-rows 1", "the 0 rows to train on"),
        ("--method magic", "Expected one of bai"),
        ("--method absent.magic", "No module named 'absent'"),
        ("--stratifier magic", "Expected one of auto"),
        ("--stratifier group", "--group COLUMN"),
        ("--epochs many", "--epochs"),
        ("--epoch 3", "unrecognized"),
        ("--device abacus", "--device cpu"),
        ("--model ./nowhere/at/all", "./nowhere/at/all"),
        ("--train absent.csv --model toy", "absent.csv"),
        ("--task toy --train rows.csv", "--task"),
        ("--method eiil --accumulate 2", "whole batches"),
        ("--partitions nowhere", "no folder nowhere"),
        # Each of these would have no effect.
        ("--dynamic", "--method bai-plus"),
        ("--shortcut overlap", "--method adjust"),
        ("--method jtt --bias known", "--method poe"),
        ("--method naive --envs 3", "--method bai"),
        ("--method naive --stratifier math.floor", "--method bai"),
        ("--envs 5 --coarse-steps 9", "--envs 5 2"),
        ("--stratifier random --tries 2", "--stratifier auto"),
        ("--partitions elsewhere --tries 2", "no --partitions"),
        ("--epochs 1 --steps 5", "no --steps"),
        ("--preset small", "other than the toy"),
        ("--frozen-layers 1", "other than the toy"),
        ("--task qqp --reference-layer 2", "--reference shallow"),
        ("--text-a premise", "--train FILE"),
        ("--task qqp --toy-rates 0.9", "the toy"),
        ("--data-dir here", "--task mnli"),
        ("--model-labels a b", "--repair MODEL"),
    ],
)
def test_bad_input_gets_one_message_before_anything_is_written(command, tmp_path, arguments, words):
    status, out, err = command(train_command, *arguments.split())
    assert (status, out, err.count("error:")) == (2, "", 1) and words in err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "given",
    [
        dict(method="adjust", shortcut="length", steps=9, epochs=1),  # epochs limit a row's visits
        dict(partitions="elsewhere", reference="shallow"),  # the classes keep their shares
        dict(stratifier="math.floor", membership="drawn", strength=2),
        dict(method="math.floor", stratifier="random", bias="known"),
        dict(method="naive-heads", envs=3),
        dict(task="fever", max_train=12_000, max_eval=2000, epochs=1, coarse_steps=1000),
        dict(task="fever", preset="small", method="adjust", shortcut="text-a"),
        dict(train="all.csv", dev="all.csv", keep_split=["train", "test"]),
    ],
    ids=lambda given: " ".join(given),
)
def test_an_option_that_has_an_effect_is_not_refused(given):
    assert not unused(Options(**given)).keys() & given.keys()


def test_what_a_repair_would_ignore_is_refused(tiny_bert, splits):
    for given in [{"lr": 0.1}, {"select": "dev"}, dict(head_init="random", method="bai", envs=5)]:
        with pytest.raises(InputError, match=f"{next(iter(given))}= would have no effect"):
            fit(splits, repair=tiny_bert, **given)
    assert "head_init" not in unused(Options(repair=tiny_bert, head_init="random"))


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(InputError, match="'epoch'"):
        fit(epoch=3)


# The run and its folder


def test_a_run_from_the_command_line_and_its_folder(command, tmp_path):
    status, out, err = command(train_command, *FLAGS)
    (folder,) = (tmp_path / "runs").iterdir()
    metrics = json.loads((folder / "metrics.json").read_bytes())
    assert status == 0 and all(word in out for word in ("naive", "moved threshold", "bai"))
    assert [sum(stage.get("env_sizes", [])) for stage in metrics["stages"]] == [0, 150, 150]
    _, again, err = command(train_command, *FLAGS, "--accumulate", 2)
    assert again == out and "already finished" in err
    scores = json.loads(command(evaluate_command, folder, "--json")[1])
    assert {split: scores[split]["accuracy"] for split in scores} == metrics["accuracy"]
    assert len(list(folder.glob("*.png"))) == 4


def test_a_folder_may_be_in_ones_home_and_a_run_may_be_the_model(
    splits, tmp_path, monkeypatch, no_plots
):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    fit(splits, model="toy", epochs=1, out="~/x")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert fit(splits, model="~/x", epochs=1).options.model == str(tmp_path / "home/x/model")


def test_the_hypothesis_only_model_of_mnli(command, real, no_plots):
    flags = "--task mnli --text-a hypothesis --text-b none --model toy --method naive --out run"
    sizes = "--max-train 200 --max-eval 20 --epochs 1"
    data = real("mnli").parent
    assert command(train_command, *flags.split(), *sizes.split(), "--data-dir", data)[0] == 0
    with open("run/rows.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    both = Run(Options(task="mnli", model="toy", max_train=200, max_eval=1, data_dir=data))
    assert "text_b" not in rows[0]
    assert [row["text_a"].lstrip("'") for row in rows] == [
        text.lstrip("'") for text in both.splits["train"].text_b
    ]


def test_partitions_are_reused_only_on_their_own_rows(splits, tmp_path, tiny_bert, no_plots):
    plain = dict(model="toy", method="bai", epochs=1)
    first = fit(splits, **plain, out=tmp_path / "a")
    second = fit(splits, **plain | {"model": tiny_bert}, partitions=tmp_path / "a")
    assert_close(second.partitions, first.partitions)
    assert [stage["name"] for stage in second.metrics["stages"]] == ["fine", "coarse"]
    with pytest.raises(InputError, match="partitions has changed"):
        fit(splits, **plain, partitions=tmp_path / "a", out=tmp_path / "a")
    with pytest.raises(InputError, match="other training rows"):
        fit(splits, **plain, max_train=149, partitions=tmp_path / "a")


def test_the_report_names_a_planted_word(tmp_path, no_plots):
    fit(toy_rates=0.5, plant=0.95, max_train=3000, max_eval=50, epochs=2, out=tmp_path)
    report = (tmp_path / "environments.md").read_text(encoding="utf-8")
    assert "tiger" in report and "violin" in report


def test_a_users_text_stays_text(tmp_path):
    names = [r"$\frac{$", "_<b>|x"]
    texts = ["=SUM(A1) <script>good", "@cmd ![a](http://b) bad"]
    pairs = Pairs(texts * 30, None, names * 30)
    result = fit(pairs, **QUICK | {"epochs": 9}, out=tmp_path)
    dev = result.splits["dev"].text_a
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
    assert not any(s in report for s in ("<script>", "<b>", "![a]"))


def test_rows_that_may_be_cut_short_are_counted(splits, capsys):
    Run(Options(max_length=8), {"train": splits["train"], "dev": splits["train"].take(range(7))})
    assert "dev 7 (7 reach the limit of 8 tokens)" in capsys.readouterr().err


def test_pairs_and_single_texts_are_not_mixed(splits):
    with pytest.raises(InputError, match="single texts"):
        fit(splits | {"dev": replace(splits["dev"], text_b=None)}, model="toy")


def test_a_run_is_scored_on_its_own_columns(command, tmp_path, no_plots):
    rows = [f"row {i},word {i % 2},{i % 2}" for i in range(300)]
    (tmp_path / "a.csv").write_text("\n".join(["premise,hypothesis,label", *rows]), "utf-8")
    fit(train="a.csv", text_a="hypothesis", text_b="none", model="toy", out="run")
    (tmp_path / "b.csv").write_text("premise,hypothesis,label\n1,0 word,0\n0,1 word,1", "utf-8")
    for data in ([], ["--file", "b.csv"]):
        (scores,) = json.loads(command(evaluate_command, "run", *data, "--json")[1]).values()
        assert scores["accuracy"] == 1
    _, _, err = command(evaluate_command, "run", "--file", "b.csv", "--text-b", "premise")
    assert "single texts" in err
