"""`fit` from Python: it takes tables, speaks of keywords, and leaves the process as it was."""

import io
import random
from contextlib import redirect_stdout
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from torch.testing import assert_close

from bai_min import InputError, Options, Pairs, fit, open_run
from bai_min.commands.data import main as data_command
from bai_min.commands.train import main as train_command
from bai_min.output.messages import run_command
from bai_min.run.splits import hold_out
from bai_min.train import naive

QUICK = dict(model="toy", method="naive", epochs=1)


def test_a_data_frame_gives_what_its_file_gives(splits, tmp_path):
    rows = splits["train"]
    numbers = [int(label == "entailment") for label in rows.labels]
    frame = pd.DataFrame({"premise": rows.text_a, "hypothesis": rows.text_b, "label": numbers})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    from_file = fit(train=tmp_path / "rows.csv", labels=["no", "yes"], **QUICK)
    from_memory = fit(frame, labels=["no", "yes"], **QUICK)
    assert from_memory.classes == ["no", "yes"]
    assert_close(from_memory.logits, from_file.logits, rtol=0, atol=0)


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"lr": -1}, "lr cannot be -1"),
        ({"strength": 0.5}, 'It needs method="adjust".'),
        ({"epoch": 1}, "Did you mean epochs="),
        ({"text": "body"}, "Did you mean text_a= or text_b=?"),
        ({"dev": pd.DataFrame({"text": ["a"]})}, "Leave out dev="),
        ({"task": "toy"}, "Give the training rows once"),
    ],
)
def test_a_mistake_names_the_keyword(splits, keywords, message):
    with pytest.raises(InputError) as refusal:
        fit(splits, **QUICK, **keywords)
    assert message in str(refusal.value) and "--" not in str(refusal.value)


def test_the_command_line_still_names_the_flag(command):
    assert "--lr cannot be" in command(train_command, "--lr", -1)[2]


def frame(name, rows=40):
    return pd.DataFrame(
        {"text": [f"{name} {i}" for i in range(rows)], "label": ["a", "b"] * (rows // 2)}
    )


@pytest.mark.parametrize(
    "keywords, sizes",
    [
        (dict(data=frame("t"), ood=frame("o", 6)), dict(train=36, dev=4, ood=6)),
        (dict(train=frame("t"), dev=frame("d", 8)), dict(train=40, dev=8)),
        (dict(data="rows.csv", dev=frame("d", 8)), dict(train=10, dev=8)),
        (dict(data=frame("t"), dev="rows.csv"), dict(train=40, dev=10)),
        (dict(data=frame("t"), ood="rows.csv"), dict(train=36, dev=4, rows=10)),
        (
            dict(data=frame("t"), ood=[frame("o", 6), "rows.csv"]),
            dict(train=36, dev=4, ood=6, ood2=10),
        ),
    ],
)
def test_a_keyword_that_takes_a_file_takes_a_table(keywords, sizes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame("f", 10).to_csv("rows.csv", index=False)
    assert {name: len(rows) for name, rows in fit(**keywords, **QUICK).splits.items()} == sizes


def test_a_table_can_be_scored_beside_a_tasks_own_tests(splits):
    result = fit(task="toy", ood=splits["ood"].take(range(7)), max_train=50, **QUICK)
    assert [scores["rows"] for scores in result.scores["naive"].values()] == [2000, 2000, 7]


def turned_around(run):
    model = naive(run)
    model.heads.weight.data.neg_()
    return model


def test_a_model_is_scored_again_only_if_its_method_changed_it_after_training(splits):
    kept = fit(splits, **QUICK).logits
    assert kept["final"] is kept["reference"]
    changed = fit(splits, **QUICK | {"method": f"{__name__}.turned_around"}).logits
    assert_close(changed["final"]["dev"], -kept["final"]["dev"])


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    fit(frame("t"), **QUICK, out="~/x")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert open_run("~/x").folder == tmp_path / "home/x"


def test_a_command_runs_with_its_output_redirected(tmp_path):
    frame("t").to_csv(tmp_path / "rows.csv", index=False)
    with redirect_stdout(io.StringIO()) as out:
        run_command(lambda: data_command([str(tmp_path / "rows.csv")]))
    assert "40" in out.getvalue()


def test_fit_leaves_the_process_as_it_was(splits, tiny_bert):
    def state():
        logging = transformers.logging
        generators = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]
        return generators, logging.get_verbosity(), logging.is_progress_bar_enabled()

    transformers.logging.set_verbosity_warning()
    transformers.logging.enable_progress_bar()
    before = state()
    fit(splits, model=tiny_bert, method="bai", steps=1, stratify_steps=2)
    assert state() == before


def test_help_all_has_every_option_once(command):
    status, page, _ = command(train_command, "--help-all")
    listed = [line.split()[0] for line in page.splitlines() if line.startswith("  --")]
    flags = [
        "--" + spec.name.replace("_", "-") for spec in fields(Options) if spec.metadata["help"]
    ]
    assert status == 0 and sorted(listed) == sorted([*flags, "--help-all"])
    assert "(default: 5 2)" in " ".join(page.split())


def test_a_flag_that_lists_things_can_be_repeated(command):
    for name in "abc":
        frame(name).to_csv(f"{name}.csv", index=False)
    command(train_command, *"--train a.csv --model toy --ood b.csv --ood c.csv --out run".split())
    assert list(open_run("run").scores["naive"]) == ["dev", "b", "c"]


@pytest.mark.parametrize("seed", range(20))
def test_a_held_out_split_keeps_copies_on_one_side(seed):
    rng = random.Random(seed)
    numbers = [rng.randrange(rng.choice([8, 200])) for _ in range(300)]
    texts = [rng.choice(["text {}", "Text  {}"]).format(number) for number in numbers]
    rows = Pairs(texts, None, ["ab"[number % 2] for number in numbers])
    train, dev = ({text.split()[1] for text in side.text_a} for side in hold_out(rows, seed))
    assert dev and not train & dev
    assert 30 <= len(hold_out(rows, seed)[1]) < 60


def test_older_runs_held_out_without_regard_to_copies_and_otherwise_alike():
    def dev(texts, parts_copies):
        return hold_out(Pairs(texts, None, ["a", "b"] * 10), 0, parts_copies)[1].text_a

    distinct = [str(i) for i in range(20)]
    first_two = sorted(random.Random(0).sample(range(20), 20)[:2])
    assert dev(distinct, True) == dev(distinct, False) == [str(i) for i in first_two]
    twice = distinct[:10] * 2
    assert len(set(dev(twice, True))) == 2 and len(set(dev(twice, False))) == 1


def test_a_remedy_with_several_values_is_valid_python():
    rows = [{"text": f"row {i}", "label": i % 3 - 1} for i in range(60)]
    with pytest.raises(InputError) as refusal:
        fit(rows, **QUICK)
    assert 'labels=["-1", "0", "1"] to keep' in str(refusal.value)
    assert fit(rows, labels=["-1", "0", "1"], **QUICK).classes == ["-1", "0", "1"]


def test_numpy_numbers_are_taken_as_options():
    options = Options(epochs=np.int64(2), lr=np.float32(0.5))
    assert (options.epochs, options.lr) == (2, 0.5) and type(options.epochs) is int
