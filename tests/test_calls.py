"""`fit` from Python: it takes tables, speaks of keywords, and leaves the process as it was."""

import random
import shutil
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from torch.testing import assert_close

from bai_min import InputError, Options, Pairs, fit
from bai_min.commands.train import main as train_command
from bai_min.run import options as options_module
from bai_min.run.options import _keywords, flag
from bai_min.run.splits import hold_out, prepare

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
        ({"lr": -1}, "lr= cannot be -1"),
        ({"strength": 0.5}, 'are for adjust. Add method="adjust".'),
        ({"epoch": 1}, "Did you mean epochs="),
        ({"dev": pd.DataFrame({"text": ["a"]})}, "not both"),
    ],
)
def test_a_mistake_names_the_keyword(splits, keywords, message):
    with pytest.raises(InputError) as refusal:
        fit(splits, **QUICK, **keywords)
    assert message in str(refusal.value) and "--" not in str(refusal.value)


def test_the_command_line_still_names_the_flag(command):
    assert "--lr cannot be" in command(train_command, "--lr", -1)[2]


def test_a_users_text_is_not_taken_for_a_flag():
    message = "unknown label '--seed' in data/--lr.csv, well--label"
    with pytest.raises(InputError) as refusal, _keywords():
        raise InputError(message)
    assert str(refusal.value) == message


def test_fit_leaves_the_process_as_it_was(splits, tiny_bert, monkeypatch):
    def state():
        logging = transformers.logging
        generators = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]
        return generators, logging.get_verbosity(), logging.is_progress_bar_enabled()

    def change_the_allocator():
        raise AssertionError("150 rows are not very large data")

    monkeypatch.setattr("bai_min.run.full.reusing_memory", change_the_allocator)
    transformers.logging.set_verbosity_warning()
    transformers.logging.enable_progress_bar()
    before = state()
    fit(splits, model=tiny_bert, steps=1, stratify_steps=2)
    assert state() == before


def test_help_has_every_option_once_with_a_beginners_first(command):
    status, page, _ = command(train_command, "--help")
    listed = [line.split()[0] for line in page.splitlines() if line.startswith("  --")]
    assert status == 0 and sorted(listed) == sorted(flag(spec.name) for spec in fields(Options))
    assert listed[:4] == ["--task", "--train", "--preset", "--method"]
    assert "(default: 5 2," in " ".join(page.split())


def test_a_flag_that_lists_things_can_be_repeated():
    parser = options_module.Parser("test", "")
    given = parser.parse_args("--ood a --ood b c --envs 3 --envs 4".split())
    assert (given.ood, given.envs) == (["a", "b", "c"], [4])


@pytest.mark.parametrize("seed", range(20))
def test_a_held_out_split_keeps_copies_on_one_side(seed):
    rng = random.Random(seed)
    numbers = [rng.randrange(rng.choice([8, 200])) for _ in range(300)]
    texts = [rng.choice(["text {}", "Text  {}"]).format(number) for number in numbers]
    rows = Pairs(texts, None, ["ab"[number % 2] for number in numbers])
    train, dev = ({text.split()[1] for text in side.text_a} for side in hold_out(rows, seed))
    assert dev and not train & dev
    assert 30 <= len(hold_out(rows, seed)[1]) < 60


def test_an_old_edition_holds_out_as_it_did_and_without_copies_so_does_the_new():
    def dev(texts, edition):
        rows = Pairs(texts, None, ["a", "b"] * 10)
        return prepare({"train": rows}, "ab", Options(train="rows", edition=edition))["dev"].text_a

    distinct = [str(i) for i in range(20)]
    first_two = sorted(random.Random(0).sample(range(20), 20)[:2])
    assert dev(distinct, 2) == dev(distinct, 3) == [str(i) for i in first_two]
    twice = distinct[:10] * 2
    assert len(set(dev(twice, 2))) == 2 and len(set(dev(twice, 3))) == 1


@pytest.mark.parametrize(
    "file, cause", [("adapter_config.json", "merge_and_unload"), ("model_head.pkl", "SetFit")]
)
def test_a_folder_that_is_not_a_whole_classifier_is_named(splits, tiny_bert, tmp_path, file, cause):
    if cause == "SetFit":  # its folder has a whole encoder too
        shutil.copytree(tiny_bert, tmp_path, dirs_exist_ok=True)
    (tmp_path / file).write_text("{}", encoding="utf-8")
    with pytest.raises(InputError, match=cause):
        fit(splits, repair=tmp_path)


def test_a_remedy_with_several_values_is_valid_python():
    rows = [{"text": f"row {i}", "label": i % 3 - 1} for i in range(60)]
    with pytest.raises(InputError) as refusal:
        fit(rows, **QUICK)
    assert "labels=['-1', '0', '1'] to keep it" in str(refusal.value)


def test_numpy_numbers_are_taken_as_options():
    options = Options(epochs=np.int64(2), lr=np.float32(0.5))
    assert (options.epochs, options.lr) == (2, 0.5) and type(options.epochs) is int
