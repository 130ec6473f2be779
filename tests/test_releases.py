"""A program that was written against any release still works. record_api.py wrote the lists."""

import inspect
import json
import pickle
import pydoc
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import pytest
import torch
from record_api import describe_class, parameters

import bai_min
from bai_min import Options, open_run, train
from bai_min.commands.train import main as train_command
from bai_min.data import to_device
from bai_min.methods import edition_of
from bai_min.reader import read_pairs
from bai_min.run import Run
from bai_min.run.folder import default_folder
from bai_min.run.presets import EDITION

STORED = Path(__file__).with_name("stored")
APIS = {path.stem: json.loads(path.read_bytes()) for path in sorted(STORED.glob("api/*.json"))}
each_release = pytest.mark.parametrize("api", APIS.values(), ids=APIS)


def released(api):
    """(where it was, today's object, its description) for every name of a release."""
    for path, names in api.items():
        for name, description in names.items():
            yield f"{path}.{name}", getattr(import_module(path), name), description


def breaks(then, now):
    """How a call that was written for the parameters `then` could fail with those of `now`."""
    found = []
    today = {text.split()[0]: (place, text) for place, text in enumerate(now)}
    for place, text in enumerate(then):
        name = text.split()[0]
        if name not in today:
            found.append(f"{name} is gone")
            continue
        new_place, new_text = today.pop(name)
        if "POSITIONAL" in text and (new_place != place or "POSITIONAL" not in new_text):
            found.append(f"{name} has moved")
        # A new edition is how a default may change. None stands for "as the preset says".
        default, new_default = text.partition("=")[2], new_text.partition("=")[2]
        if default and new_default not in (default, "None") and name != "edition":
            found.append(f"the default of {name} has changed")
    for name, (_, text) in today.items():
        if "=" not in text and "VAR_" not in text:
            found.append(f"{name} is new and required")
    return found


def test_the_comparison_of_signatures_can_fail():
    then = parameters(lambda a, b=1: None)
    assert not breaks(then, parameters(lambda a, b=1, c=2: None))
    for changed in (lambda a: 0, lambda b, a=1: 0, lambda a, b=2: 0, lambda a, b=1, *, c: 0):
        assert breaks(then, parameters(changed))


@each_release
def test_signatures(api):
    broken = {}
    for where, value, description in released(api):
        if "parameters" in description:
            broken[where] = breaks(description["parameters"], parameters(value))
        for name, then in description.get("methods", {}).items():
            broken[f"{where}.{name}"] = breaks(then, parameters(getattr(value, name)))
    assert {where: found for where, found in broken.items() if found} == {}


@each_release
def test_attributes(api):
    lost = []
    for where, value, description in released(api):
        if "attributes" in description:
            today = describe_class(value)["attributes"]
            lost += [f"{where}.{name}" for name in description["attributes"] if name not in today]
    assert lost == []


@each_release
def test_a_real_run_has_the_attributes_that_its_class_promises(api, splits):
    run = Run(Options(model="toy"), splits)
    promised = api["bai_min.run"]["Run"]["attributes"]
    assert [name for name in promised if not hasattr(run, name)] == []


@each_release
def test_star_imports(api):
    for path, names in api.items():
        imported = {}
        exec(f"from {path} import *", imported)
        assert set(names) <= set(imported), path
        assert not hasattr(import_module(path), "absent")


def test_every_name_that_the_first_release_listed():
    for line in (STORED / "names.txt").read_text(encoding="utf-8").splitlines():
        path, *names = line.split()
        assert set(names) <= set(APIS["30536e5"][f"bai_min.{path}"])


def test_old_paths_import_from_a_zip_and_give_the_same_objects(tmp_path):
    package = Path(bai_min.__file__).parent
    archive = shutil.make_archive(tmp_path / "zipped", "zip", package.parent, package.name)
    script = f"""
import sys
sys.path.insert(0, {archive!r})
finders = list(sys.meta_path)
import bai_min
assert "zipped.zip" in bai_min.__file__ and sys.meta_path == finders
from bai_min import pairs, plots
from bai_min.data import load_splits
from bai_min.run import splits, watcher
from bai_min.stage import Stage
assert load_splits is splits.load_splits and Stage is watcher.Watcher
assert plots is bai_min.output.plots and pairs.Pairs is bai_min.Pairs
assert bai_min.toy is bai_min.shortcuts.toy
"""
    command = [sys.executable, "-W", "error::ImportWarning", "-c", script]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_help_shows_the_interface():
    page = pydoc.render_doc(bai_min, renderer=pydoc.plaintext)
    assert f"fit{inspect.signature(bai_min.fit)}"[:20] in page and "class Options" in page


def test_to_device_moves_a_dataclass_of_ones_own():
    @dataclass
    class Mine:
        values: torch.Tensor

    assert to_device(Mine(torch.ones(1)), torch.device("meta")).values.is_meta


def test_a_run_can_be_sent_to_another_process(splits):
    run = Run(Options(model="toy", epochs=1, select="dev"), splits)
    train.naive(run)
    sent = pickle.loads(pickle.dumps(run))
    assert torch.equal(sent.logits["reference"]["dev"], run.logits["reference"]["dev"])


@pytest.mark.parametrize("select", ["last", "dev"])
def test_last_weights_are_those_of_the_last_step(splits, select):
    run = Run(Options(model="toy", epochs=2, select=select), splits)
    model = train.naive(run)
    plain = train.naive(Run(Options(model="toy", epochs=2), splits))
    assert (run.last_weights is None) == (select == "last")
    torch.testing.assert_close(run.last_weights or model.state_dict(), plain.state_dict())


@pytest.fixture
def stored_run(tmp_path, command):
    """Runs that 0e6922f wrote, copied to the current folder. Gives a run's flags by its name."""
    shutil.copytree(STORED / "release-0e6922f", tmp_path, dirs_exist_ok=True)
    return lambda name: Path(name, "flags.txt").read_text(encoding="utf-8").split()


@pytest.mark.parametrize("name", ["adjust", "repair"])
def test_a_stored_run_of_the_second_release_opens_and_resumes(stored_run, command, name):
    flags = stored_run(name)
    finished = open_run(f"{name}/finished")
    assert list(finished.logits) == ["reference", "adjust", "final"]
    assert finished.metrics["verdict"]["text"] in finished.table()
    rows = read_pairs("ood.csv")
    probabilities = finished.probabilities(rows.text_a, rows.text_b)
    torch.testing.assert_close(probabilities, finished.logits["final"]["ood"].softmax(1))

    status, out, err = command(train_command, *flags, "--out", f"{name}/finished")
    assert status == 0 and "already finished" in err and out == finished.table() + "\n"

    status, _, err = command(train_command, *flags, "--out", f"{name}/stopped")
    assert status == 0 and "adjust: resuming after step 2 of" in err
    resumed = open_run(f"{name}/stopped")
    torch.testing.assert_close(resumed.logits, finished.logits, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "options, folder",
    [
        ({}, "toy-bai-paper-seed0-2a992d84"),
        ({"task": "mnli"}, "mnli-bai-paper-seed0-2a992d84"),
        ({"task": "qqp", "preset": "small", "steps": 3}, "qqp-bai-small-seed0-dfc0f5e0"),
        (
            {"train": "a.csv", "method": "jtt", "preset": "released"},
            "a-jtt-released-seed0-c8e7881f",
        ),
    ],
)
def test_a_default_folder_keeps_the_name_that_the_second_release_gave_it(options, folder):
    assert default_folder(Options(edition=2, **options)).name == folder


@pytest.mark.parametrize(
    "options, edition",
    [({"method": "naive"}, 1), ({}, 2), ({"method": "poe", "bias": "known"}, 2)],
)
def test_a_new_edition_does_not_repeat_the_stored_results_of_other_methods(options, edition):
    assert edition_of(Options(**options)) == edition < EDITION
