"""The five files stand alone, and imports point one way."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from bai_min import fit
from bai_min.evaluate import predict, score
from bai_min.shortcuts import toy
from bai_min.train import BasicRun, Hyperparameters, bai, naive

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "bai_min"
FIVE = ["data", "stratify", "irm", "evaluate", "train"]
ORDER = FIVE + "output shortcuts reader verdict run methods audit experiments commands".split()


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in sorted(PACKAGE.rglob("*.py"))}


def imports(path):
    """All that a file imports, outside its footer, by its whole name."""
    tree = ast.parse(path.read_bytes())
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if __name__")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = path.relative_to(ROOT).parts[: -node.level] if node.level else ()
            yield from (".".join(filter(None, [*base, node.module, a.name])) for a in node.names)


def our_modules_in(path):
    for name in imports(path):
        if name.startswith("bai_min"):
            yield name if name in MODULES else name.rpartition(".")[0]


def test_imports_point_one_way():
    layers = {name.split(".")[1] for name in MODULES if "." in name}
    assert layers - {"__main__"} == set(ORDER)
    assert {path.stem for path in PACKAGE.glob("[a-z]*.py")} == set(FIVE)
    for name, path in MODULES.items():
        if path.stem == "__main__" or name == "bai_min":  # the ways in
            continue
        below = ORDER[: ORDER.index(name.split(".")[1]) + 1]
        for other in our_modules_in(path):
            assert other.partition(".")[2].split(".")[0] in below, f"{name} imports {other}"


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: set(our_modules_in(path)) for name, path in MODULES.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)  # a circle raises


def test_a_name_with_an_underscore_stays_in_its_file():
    ours = [name for path in MODULES.values() for name in imports(path) if "bai_min." in name]
    assert [name for name in ours if name not in MODULES and name.split(".")[-1][0] == "_"] == []


def test_the_five_files_need_only_what_comes_with_torch_and_transformers():
    used = {name.split(".")[0] for file in FIVE for name in imports(PACKAGE / f"{file}.py")}
    assert used - sys.stdlib_module_names == {"bai_min", "numpy", "torch", "tqdm", "transformers"}


def test_the_toys_command_loads_only_what_it_uses(tmp_path):
    flags = "--max-train 100 --max-eval 20 --epochs 1 --stratify-steps 2".split()
    report = "import atexit, sys; atexit.register(lambda: print('\\n', *sys.modules))"
    script = f"{report}; import runpy; runpy.run_module('bai_min.train', run_name='__main__')"
    loaded = python(tmp_path, "-c", script, *flags).splitlines()[-1].split()
    unused = ["bai_min.reader", "bai_min.audit", "bai_min.experiments", "pandas", "transformers"]
    assert "bai_min.run" in loaded and not set(unused) & set(loaded)


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = sum(project["optional-dependencies"].values(), project["dependencies"])
    declared = {re.match(r"[\w-]+", line)[0].lower().replace("-", "_") for line in lines}
    used = {name.split(".")[0] for path in PACKAGE.rglob("*.py") for name in imports(path)}
    homes = packages_distributions()
    used = {homes.get(name, [name])[0].lower().replace("-", "_") for name in used}
    assert used - declared - sys.stdlib_module_names == {"bai_min"}


def python(folder, *arguments):
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    line = [sys.executable, *arguments]
    done = subprocess.run(line, cwd=folder, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def copied(tmp_path):
    """Runs a script beside a copy of the five files, where importing bai_min fails."""
    (tmp_path / "five_files").mkdir()
    for name in FIVE:
        shutil.copy(PACKAGE / f"{name}.py", tmp_path / "five_files")
    return lambda script: python(
        tmp_path, "-c", f"import sys; sys.modules['bai_min'] = None\n{script}"
    )


def test_the_five_files_copied_out_resume_and_give_the_logits_of_fit(
    copied, splits, tiny_bert, tmp_path
):
    settings = dict(model=tiny_bert, epochs=2, lr=1e-3, dropout=0.0, stratify_steps=20)
    settings |= dict(coarse_steps=20, coarse_lr=3e-3, checkpoint_every=0, reference="shallow")
    lists = {k: (v.text_a, v.text_b, v.labels) for k, v in splits.items()}
    steps_after_the_stop = copied(f"""
import contextlib, runpy, torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
for name in {FIVE}:
    runpy.run_module("five_files." + name, run_name="__main__")  # as python -m does
from five_files import data, evaluate, train

def count(optimizer, *_):
    steps.extend([1] * isinstance(optimizer, torch.optim.AdamW))
    if len(steps) > most:
        raise KeyboardInterrupt

register_optimizer_step_pre_hook(count)
splits = {{k: data.Pairs(*v) for k, v in {lists}.items()}}
for most in (13, 99):
    steps = []
    run = train.BasicRun(splits, train.Hyperparameters(**{settings}), folder="run")
    with contextlib.suppress(KeyboardInterrupt):
        torch.save(evaluate.predict(train.bai(run), run.tokens["ood"]), "logits.pt")
print(len(steps))
""")
    assert int(steps_after_the_stop) == 10 + 10 + 20 - 13
    ours = fit(splits, **settings, method="bai", device="cpu", precision="float32")
    assert_close(torch.load(tmp_path / "logits.pt"), ours.logits["final"]["ood"], atol=1e-3, rtol=0)


@pytest.mark.pretrained
def test_the_manuals_example_of_the_five_files(copied):
    page = (ROOT / "docs/equations.md").read_text("utf-8")
    (code,) = [
        code for code in re.findall(r"(?s)```python\n(.*?)```", page) if "five_files" in code
    ]
    plain, debiased = map(float, re.findall(r"([\d.]+)%", copied(code)))
    assert plain < 60 and debiased > 75


def test_a_basic_runs_folder_keeps_other_options_and_other_files_apart(splits, tmp_path):
    def logits(lr, folder):
        options = Hyperparameters(epochs=1, lr=lr)
        run = BasicRun(splits, options, toy.ToyTokenizer(), toy.ToyEncoder, folder=folder)
        naive(run)
        return run.logits

    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/mine.pt").touch()
    logits(0.1, tmp_path)
    assert_close(logits(0.01, tmp_path), logits(0.01, None), rtol=0, atol=0)
    assert (tmp_path / "checkpoints/mine.pt").exists()


def test_a_basic_run_debiases_the_toy_with_an_encoder_of_ones_own():
    torch.manual_seed(0)
    splits, settings = toy.make_toy(), Hyperparameters(epochs=5, lr=1e-2, penalty=(1000,), tries=3)
    run = BasicRun(splits, settings, toy.ToyTokenizer(), toy.ToyEncoder())
    logits = predict(bai(run), run.tokens["ood"])
    assert score(logits, run.classes, splits["ood"])["accuracy"] > 0.7
