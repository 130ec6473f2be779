"""The five files stand alone, and imports point one way."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from bai_min import fit
from bai_min.evaluate import predict, score
from bai_min.shortcuts import toy
from bai_min.train import BasicRun, Hyperparameters, bai

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "bai_min"
FIVE = ["data", "stratify", "irm", "evaluate", "train"]
ORDER = FIVE + "output shortcuts reader run methods audit experiments commands".split()


def imports(path):
    """Every module that a file imports, outside its footer, by its whole name."""
    tree = ast.parse(path.read_bytes())
    if path.parent == PACKAGE:
        tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if __name__")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = path.relative_to(ROOT).parts[: -node.level] if node.level else ()
            yield from (".".join(filter(None, [*base, node.module, a.name])) for a in node.names)


def test_imports_point_one_way():
    listed = {path.stem for path in PACKAGE.glob("[a-z]*") if path.name != "py.typed"}
    assert listed <= set(ORDER) and {p.stem for p in PACKAGE.glob("[a-z]*.py")} == set(FIVE)
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if own.startswith("_"):  # the ways in, and the paths of earlier releases
            continue
        for top, *rest in (name.split(".") for name in imports(path)):
            if top == "bai_min":
                assert rest[0] in ["_moved", *ORDER[: ORDER.index(own) + 1]], (path, rest)
            elif own in FIVE:
                assert top in {"torch", "numpy", "transformers", *sys.stdlib_module_names}, path


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = sum(project["optional-dependencies"].values(), project["dependencies"])
    declared = {re.match(r"[\w-]+", line)[0].lower().replace("-", "_") for line in lines}
    used = {name.split(".")[0] for path in PACKAGE.rglob("*.py") for name in imports(path)}
    homes = packages_distributions()
    used = {homes.get(name, [name])[0].lower().replace("-", "_") for name in used}
    assert used - declared - sys.stdlib_module_names == {"bai_min"}


@pytest.fixture
def copied(tmp_path):
    """Runs a script beside a copy of the five files, where importing bai_min fails."""
    (tmp_path / "five_files").mkdir()
    for name in FIVE:
        shutil.copy(PACKAGE / f"{name}.py", tmp_path / "five_files")

    def python(script):
        script = f"import sys; sys.modules['bai_min'] = None\n{script}"
        env = os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return python


def test_the_five_files_copied_out_give_the_logits_of_fit(copied, splits, tiny_bert, tmp_path):
    settings = dict(model=tiny_bert, epochs=2, lr=1e-3, dropout=0.0, stratify_steps=20)
    settings |= dict(coarse_steps=20, coarse_lr=3e-3)
    lists = {k: (v.text_a, v.text_b, v.labels) for k, v in splits.items()}
    copied(
        "import torch\n"
        "from five_files import data, evaluate, train\n"
        f"splits = {{k: data.Pairs(*v) for k, v in {lists}.items()}}\n"
        f"run = train.BasicRun(splits, train.Hyperparameters(**{settings}))\n"
        "torch.save(evaluate.predict(train.bai(run), run.tokens['ood']), 'logits.pt')"
    )
    ours = fit(splits, **settings, device="cpu", precision="float32").logits["final"]["ood"]
    assert_close(torch.load(tmp_path / "logits.pt"), ours, atol=1e-3, rtol=0)


@pytest.mark.pretrained
def test_the_manuals_example_of_the_five_files(copied):
    page = (ROOT / "docs/equations.md").read_text("utf-8")
    (code,) = re.findall(r"(?s)```python\n(.*?)```", page)
    assert ast.literal_eval(copied(code))["accuracy"] == 1


def test_a_basic_run_debiases_the_toy_with_an_encoder_of_ones_own():
    torch.manual_seed(0)
    splits, settings = toy.make_toy(), Hyperparameters(epochs=5, lr=1e-2, penalty=(1000,), tries=3)
    run = BasicRun(splits, settings, toy.ToyTokenizer(), toy.ToyEncoder())
    logits = predict(bai(run), run.tokens["ood"])
    assert score(logits, run.classes, splits["ood"])["accuracy"] > 0.7
