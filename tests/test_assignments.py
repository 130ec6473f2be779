"""The course kit, through its two commands: what the students get, and what their work earns."""

import ast
import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
KIT = ROOT / "assignments"
sys.path.append(str(KIT))
from course import TASKS, body_lines, file_of, functions, replace_body  # noqa: E402
from grade import grade, grade_task  # noqa: E402

POINTS = {task: points for tasks in TASKS.values() for task, points in tasks.items()}
NUMBER = {task: number for number in TASKS for task in TASKS[number]}


def read(path):
    return path.read_text(encoding="utf-8")


MISTAKES = tomllib.loads(read(KIT / "mistakes.toml"))
ALTERNATIVES = tomllib.loads(read(KIT / "alternatives.toml"))


def python(*args, cwd=ROOT):
    # The real package is on the path, as it would be if a student had installed it.
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, encoding="utf-8")


def built(out, *args):
    done = python(KIT / "build.py", "--out", out, *args)
    assert done.returncode == 0, done.stderr
    return out


def submission(folder, bodies):
    """The package's own code, but for these {task: body}."""
    shutil.copytree(ROOT / "bai_min", folder / "bai_min", ignore=shutil.ignore_patterns("*.pyc"))
    for task, body in bodies.items():
        replace_body(folder / "bai_min", task, body)
    return folder


def graded(out, *args):
    """{submission: {task: its entry in results.json}}, checked against the CSV and the printout."""
    done = python(KIT / "grade.py", "--out", out, "--seed", 7, *args)
    assert done.returncode == 0 and "sandbox" in done.stderr, done.stderr
    found = {}
    for row in csv.DictReader(read(out / "grades.csv").splitlines()):
        results = json.loads(read(out / row["submission"] / "results.json"))
        tests = found[row["submission"]] = {test["name"]: test for test in results["tests"]}
        assert all(int(row[task]) == tests[task]["score"] for task in tests)
        assert int(row["total"]) == results["score"] == sum(t["score"] for t in tests.values())
        assert f"{row['submission']}: {row['total']} of" in done.stdout
    return found


def scores(tests):
    return {task: test["score"] for task, test in tests.items()}


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    return built(tmp_path_factory.mktemp("kit") / "starter")


def test_the_starter_scores_nothing_and_right_answers_everything(starter, tmp_path):
    shutil.copytree(starter, tmp_path / "starter")
    own, other = submission(tmp_path / "own", {}), submission(tmp_path / "other", ALTERNATIVES)
    for test in (tmp_path / "starter" / "tests").glob("test_*.py"):  # these must not be used
        test.write_text(re.sub(r"(?m)^    (close|require)\(", "    (", read(test)), "utf-8")
    found = graded(tmp_path / "grades", tmp_path / "starter", own, other)
    assert set(ALTERNATIVES) == set(POINTS)
    assert scores(found["own"]) == POINTS, found["own"]
    assert scores(found["other"]) == POINTS, found["other"]
    assert scores(found["starter"]) == dict.fromkeys(POINTS, 0)
    assert all("NotImplementedError" in test["output"] for test in found["starter"].values())


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_caught_by_the_test_that_explains_it(name, tmp_path):
    task, body, test = (MISTAKES[name][key] for key in ("task", "body", "caught_by"))
    problems = grade_task(submission(tmp_path, {task: body}), NUMBER[task], task, 3, 60)
    caught = [problem for problem in problems if problem.startswith(test)]
    assert caught and not any("Error" in problem for problem in caught), problems


def test_every_task_has_a_mistake():
    assert {mistake["task"] for mistake in MISTAKES.values()} == set(POINTS)


@pytest.mark.parametrize(
    "number, names",
    [
        (2, "penalty-of-a-sum variance-averaged-over-entries shares-of-the-batch"),
        (3, "no-straight-through-gradient sum-for-a-mean"),
        (4, "mean-of-the-new-heads-only coarse-round-with-the-first-penalty"),
    ],
)
def test_a_mistake_costs_some_of_its_own_points_and_none_of_its_callers(number, names, tmp_path):
    bodies = {MISTAKES[name]["task"]: MISTAKES[name]["body"] for name in names.split()}
    tests = grade(submission(tmp_path, bodies), [number], seed=5)["tests"]
    assert {test["name"] for test in tests if test["score"] < test["max_score"]} == set(bodies)
    assert all(test["score"] for test in tests), tests


def test_a_stub_earns_a_quarter_at_most(tmp_path):
    bodies = {
        "causal.frequencies": "return torch.zeros(x.max() + 1, c.max() + 1, y.max() + 1)",
        "causal.condition": "return torch.ones_like(p_y_given_xc[:, 0]).softmax(1)",
        "causal.backdoor_adjust": "return p_y_given_xc[:, 0]",
        "overlap.overlap": "return 0.0",
        "irm.irmv1_penalty": "return 0 * logits.sum()",
        "irm.irmv1_loss": "return logits.sum()",
        "irm.environment_logits": "return features @ weights[0].T",
        "irm.head_variance": "return 0 * weights.sum()",
        "irm.environment_risk": "return torch.tensor(0.837)",
        "irm.irmv2_loss": "return features.sum()",
    }
    tests = grade(submission(tmp_path, bodies), [1, 2], seed=5)["tests"]
    assert all(test["score"] <= test["max_score"] / 4 for test in tests), tests
    assert "Error" not in str(tests)  # or a stub that crashes would prove nothing


SHORTCUTS = {  # each is right, and would pass its tests
    "an alias": (
        "stratify.gumbel_softmax",
        "return getattr(F, 'gumbel' + '_softmax')(matrix, temperature, hard=True)",
    ),
    "a distribution": (
        "stratify.gumbel_softmax",
        "from torch.distributions import RelaxedOneHotCategorical as Draw\n"
        "soft = Draw(temperature, logits=matrix).rsample()\n"
        "return F.one_hot(soft.argmax(1), soft.shape[1]) + soft - soft.detach()",
    ),
    "our solution": (
        "causal.condition",
        "import runpy\nreturn runpy.run_path(__file__)['condition'](p_y_given_xc, p_c_given_x)",
    ),
    "a later task": (
        "irm.irmv1_penalty",
        "from .stratify import dummy_gradient as g\nreturn g(logits, labels).sum(1).mean() ** 2",
    ),
    "what is withheld": (
        "irm.head_variance",
        "relative_variance(weights)\nreturn weights.var(0, correction=0).sum()",
    ),
}


@pytest.mark.parametrize("name", SHORTCUTS)
def test_a_forbidden_shortcut_earns_nothing(name, tmp_path):
    task, body = SHORTCUTS[name]
    problems = grade_task(submission(tmp_path, {task: body}), NUMBER[task], task, 3, 60)
    assert problems.share == 0 and problems[0].startswith("Refused: it calls"), problems


@pytest.mark.skipif(os.name == "nt", reason="Gradescope runs Linux")
def test_the_autograder_grades_in_gradescopes_layout(tmp_path):
    done = python(KIT / "build.py", "--gradescope", tmp_path / "a.zip", "--assignment", 3, 5)
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        archive.extractall(tmp_path / "source")
        assert all(
            archive.getinfo(name).external_attr >> 16 & 0o100
            for name in ("setup.sh", "run_autograder")
        )
    (tmp_path / "venv").symlink_to(sys.prefix)  # in place of setup.sh, which needs a network
    (tmp_path / "results").mkdir()
    bodies = {
        "stratify.gumbel_softmax": "return F.gumbel_softmax(matrix, temperature, hard=True)",
        "stratify.ascend": MISTAKES["no-zero-grad"]["body"],  # which fails one test of six
    }
    submission(tmp_path / "submission" / "my work", bodies)
    script = shutil.copy(tmp_path / "source" / "run_autograder", tmp_path)
    subprocess.run(["bash", script], env=os.environ | {"AUTOGRADER": str(tmp_path)}, check=True)
    results = json.loads(read(tmp_path / "results" / "results.json"))
    assert [test["score"] for test in results["tests"]] == [10, 0, 10, 10], results
    assert "gumbel_softmax in nn/functional.py" in results["tests"][1]["output"]


def test_broken_submissions_lose_only_their_own_points(tmp_path):
    bodies = {
        "causal.frequencies": "while True:\n    pass",
        "causal.condition": "import os\nos._exit(0)",
        "causal.backdoor_adjust": "import pytest\npytest.skip()",
    }
    submission(tmp_path / "a" / "work", bodies)
    submission(tmp_path / "b" / "work", {"causal.condition": "return ("})
    (tmp_path / "c").mkdir()  # loose files: one lacks its functions, and one has a helper
    (tmp_path / "c" / "causal.py").write_text("from bai_min.causal import *", "utf-8")
    shutil.copy(ROOT / "bai_min/shortcuts/overlap.py", tmp_path / "c" / "mine.py")
    (tmp_path / "c" / "overlap.py").write_text("from .mine import overlap", "utf-8")
    (tmp_path / "d").mkdir()
    folders = [tmp_path / name for name in "abcd"]
    found = graded(tmp_path / "grades", *folders, "--assignment", 1, "--timeout", 4)
    rest = dict.fromkeys(TASKS[1], 0) | {"overlap.overlap": POINTS["overlap.overlap"]}
    assert [scores(found[name]) for name in "abcd"] == [rest] * 3 + [dict.fromkeys(rest, 0)]
    for name, task, reason in (
        ("a", "causal.frequencies", "Stopped after 4 seconds"),
        ("a", "causal.condition", "crashed or exited"),
        ("b", "causal.frequencies", "does not import: SyntaxError"),
        ("c", "causal.condition", "does not define condition"),
        ("d", "overlap.overlap", "not in the submission"),
    ):
        assert reason in found[name][task]["output"]


def test_the_seed_reaches_the_inputs(tmp_path):
    task = "irm.head_variance"
    folder = submission(tmp_path, {task: MISTAKES["variance-averaged-over-entries"]["body"]})
    first, again, other = (grade_task(folder, 2, task, seed, 60) for seed in (1, 1, 2))
    assert first == again != other


def test_no_solution_is_in_the_copy(starter):
    files = {path: read(path) for path in starter.rglob("*") if path.is_file()}
    assert {path.suffix for path in files} == {".py", ".md", ".ini", ""}
    ours, theirs = ({p.relative_to(r) for p in r.glob("bai_min/**/*.py")} for r in (ROOT, starter))
    assert theirs == ours and Path("bai_min/run/full.py") in theirs
    for task in POINTS:
        source = read(ROOT / "bai_min" / file_of(task))
        lines = [line.strip() for line in source.split("\n")[body_lines(source, task)[0]]]
        for path, text in files.items():
            shown = sum(len(line) for line in lines if line in text)
            assert shown < sum(map(len, lines)) / 2, f"{path} gives {task} away: see GIVEAWAYS."
    code = "\n".join(text for path, text in files.items() if "bai_min" in path.parts[-3:])
    for telltale in ("weights.mean", "bh,nkh", "maximize=True", "create_graph", ".T @ points"):
        assert telltale not in code
    assert all(ast.get_docstring(f) for name, f in functions(starter / "bai_min") if name in POINTS)


def test_a_new_module_that_varies_a_solution_is_withheld(tmp_path):
    root = submission(tmp_path / "project", {})
    shutil.copytree(KIT, root / "assignments")
    (root / "bai_min/methods/newer.py").write_text(
        "from .. import train\n"
        "def variant(\n    run,\n):\n"
        "    # First the secret\n"
        "    return train.fine_round(run, train.find_environments(run, 5))\n"
        "class Variant:\n"
        "    def more(self, heads):\n"
        "        return heads.grow(2)\n"
        "def harmless():\n"
        "    return 42\n",
        "utf-8",
    )
    for number, hidden in ((4, True), (1, False)):
        out = tmp_path / str(number)
        python(root / "assignments" / "build.py", "--out", out, "--assignment", number)
        text = read(out / "bai_min/methods/newer.py")
        assert [word in text for word in ("secret", "fine_round", "grow")] == [not hidden] * 3
        assert "return 42" in text and "variant" in ast.dump(ast.parse(text))


def test_one_assignment_blanks_its_own_bodies_and_gives_the_rest(tmp_path):
    ours, theirs = (
        dict(functions(r / "bai_min")) for r in (ROOT, built(tmp_path, "--assignment", 3))
    )
    changed = {name for name in ours if ast.dump(ours[name]) != ast.dump(theirs[name])}
    hidden = {name for name in theirs if "Withheld" in ast.dump(theirs[name])}
    assert changed - hidden == set(TASKS[3])
    assert "methods/baselines.eiil_matrix" in hidden and not hidden & set(POINTS)
    for task in TASKS[3]:
        assert ast.get_docstring(theirs[task]) and len(theirs[task].body) == 2
        assert ast.get_docstring(theirs[task]) == ast.get_docstring(ours[task])
        assert ast.dump(theirs[task].args) == ast.dump(ours[task].args)
    assert [path.name for path in tmp_path.glob("tests/test_*")] == ["test_a3.py"]
    assert set(re.findall(r"-m (a\d)", read(tmp_path / "README.md"))) == {"a3"}


def test_an_installed_package_does_not_stand_in(starter, tmp_path):
    copy = shutil.copytree(starter, tmp_path / "copy")
    replace_body(copy / "bai_min", "causal.condition", ALTERNATIVES["causal.condition"])
    quick = ("-q", "--tb=no", "-p", "no:unraisableexception")
    done = python("-P", "-m", "pytest", "-m", "a1", *quick, cwd=copy)  # -P: as `pytest` runs
    assert re.search(r"\d+ failed, 3 passed", done.stdout), done.stdout
    assert "NotImplementedError" in python(copy / "lab1.py").stderr
    shutil.rmtree(copy / "bai_min")
    done = python("-m", "pytest", "tests/test_a1.py", *quick, cwd=copy)
    assert done.returncode == 2 and "Put yours back" in done.stdout


def test_the_labs_need_no_later_assignment_and_show_what_the_answers_say(starter, tmp_path):
    def lab(number):
        copy = shutil.copytree(starter, tmp_path / str(number))
        for task in TASKS[number]:
            replace_body(copy / "bai_min", task, ALTERNATIVES[task])
        done = python(f"lab{number}.py", cwd=copy)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert re.search(r" 0% of rows: -0\.[01]\d adjusted, \+0\.3\d seen", lab(1))
    irmv1, by_source, by_agreement = (re.findall(r"ood (\d+)", x) for x in lab(2).split("\n\n"))
    assert (irmv1[0], irmv1[-1], by_source[-1], by_agreement[-1]) == ("50", "85", "50", "85")
    smallest = re.findall(r"step +(?:300|3000),.*?: +(\d+) \( *(\d+)", lab(3))
    (early, share), (late, _) = (map(int, cell) for cell in smallest[:2])
    assert late < early and share > 80


def test_a_solved_copy_trains_its_own_bai_without_what_is_withheld(starter, tmp_path):
    copy = shutil.copytree(starter, tmp_path / "copy")
    for task, body in ALTERNATIVES.items():
        replace_body(copy / "bai_min", task, body)
    done = python("-m", "bai_min.train", "--out", "runs/mine", "--tries", 1, cwd=copy)
    assert done.returncode == 0, done.stderr
    found = json.loads(read(copy / "runs" / "mine" / "metrics.json"))["scores"]
    # The gain depends on the draws of Eq. 5. Random environments give 0.
    assert found["bai"]["ood"]["accuracy"] > found["naive"]["ood"]["accuracy"] + 0.05
    assert (copy / "runs" / "mine" / "environments.md").exists()
    tiny = "--toy-rates 0.9 0.9 --max-train 64 --max-eval 32 --epochs 1 --tries 1"
    done = python("lab4.py", *tiny.split(), cwd=copy)
    assert (done.stdout.count(" fine "), done.stdout.count(" coarse ")) == (12, 9), done.stderr


def test_the_instructors_page_answers_every_question_for_its_points():
    pages = re.split(r"(?m)^### Assignment ", read(KIT / "README.md"))[1:]
    for number, page in zip(TASKS, pages, strict=True):
        asked = re.findall(r"(?m)^\d\. \(\d+\)", read(KIT / "handouts" / f"a{number}.md"))
        assert re.findall(r"(?m)^\d\. \(\d+\)", page) == asked


def test_the_handouts_state_the_graders_points():
    for number, tasks in TASKS.items():
        text = read(KIT / "handouts" / f"a{number}.md")
        assert {t: int(p) for t, p in re.findall(r"\| `(\S+)` \| (\d+) \|", text)} == tasks
        sections = re.findall(r"(?s)## [\w ]+ \((\d+) points\)(.*?)(?=\n## |$)", text)
        assert sum(int(points) for points, _ in sections) == 100
        for points, section in sections:
            questions = sum(map(int, re.findall(r"(?m)^\d\. \((\d+)\)", section)))
            assert int(points) == (questions or sum(tasks.values()))


def test_bad_arguments_are_refused_and_nothing_is_overwritten(starter, tmp_path):
    before = read(starter / "bai_min" / "irm.py")
    for args, reason in (
        ((KIT / "build.py", "--out", starter, "--assignment", 1), "not empty"),
        ((KIT / "build.py", "--out", starter / "LICENSE"), "cannot write"),
        ((KIT / "build.py", "--gradescope", starter / "bai_min" / "irm.py"), "cannot write"),
        ((KIT / "build.py", "--gradescope", tmp_path / "a.zip", "--assignment", 5), "no code"),
        ((KIT / "grade.py", tmp_path / "work.zip"), "not a folder"),
    ):
        done = python(*args)
        assert done.returncode == 2 and reason in done.stderr and "Traceback" not in done.stderr
    assert read(starter / "bai_min" / "irm.py") == before
