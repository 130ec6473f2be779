"""The course kit, through its two commands: what the students get, and what their work earns.

Importing torch takes seconds. So the commands run in this process, and whatever needs a process of
its own is forked from the grader's server. Only Gradescope's script starts a new Python.
"""

import ast
import csv
import importlib
import inspect
import io
import json
import os
import random
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import tomllib
import traceback
import zipfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

ROOT = Path(__file__).resolve().parents[1]
KIT = ROOT / "assignments"
sys.path += [str(KIT), str(KIT / "tests")]
import _one_task  # noqa: E402
import build  # noqa: E402
import course  # noqa: E402
import grade  # noqa: E402
from course import TASKS, body_lines, functions, replace_body  # noqa: E402

POINTS = {task: points for tasks in TASKS.values() for task, points in tasks.items()}
NUMBER = {task: number for number in TASKS for task in TASKS[number]}
IS_ROOT = os.name == "posix" and os.geteuid() == 0


def read(path):
    return path.read_text(encoding="utf-8")


MISTAKES = tomllib.loads(read(KIT / "mistakes.toml"))
ALTERNATIVES = tomllib.loads(read(KIT / "alternatives.toml"))


def run(command, *args):
    """Run build.py or grade.py: (exit status, stdout, stderr)."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with patch("sys.argv", ["kit", *map(str, args)]), redirect_stdout(out), redirect_stderr(err):
        try:
            command.main()
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), err.getvalue()


def built(out, *args):
    status, _, errors = run(build, "--out", out, *args)
    assert status == 0, errors
    return out


def as_python(folder, args, log):
    """In a forked process: what `python ARGS` does, or the program `pytest`, in this folder."""
    os.chdir(folder)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.stdout = sys.stderr = log.open("w", encoding="utf-8", buffering=1)
    for name in [name for name in sys.modules if name.partition(".")[0] == "bai_min"]:
        del sys.modules[name]
    # The real package is on the path, as it would be if a student had installed it.
    sys.path[:] = [str(ROOT), *(path for path in sys.path if not path.startswith(str(KIT)))]
    if args[0] == "pytest":
        sys.exit(pytest.main(args[1:]))
    sys.path.insert(0, str(folder))
    try:
        if args[0] == "-m":
            sys.argv = args[1:]
            runpy.run_module(args[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = args
            runpy.run_path(args[0], run_name="__main__")
    except Exception:
        sys.exit(traceback.format_exc())


def typed(folder, line):
    """A student's command in their copy: (exit status, all that it printed)."""
    log = folder / "log.txt"
    args = line.removeprefix("python ").split()
    process = grade._process_context().Process(target=as_python, args=(folder, args, log))
    process.start()
    process.join()
    return process.exitcode, read(log)


def submission(folder, bodies):
    """The files that hold tasks, with our own solutions but for these {task: body}."""
    for source, target in {(course._solution_file(t), course._path_in_copy(t)) for t in POINTS}:
        (folder / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / target)
    for task, body in bodies.items():
        replace_body(folder / "bai_min", task, body)
    return folder


def problems_of(folder, task, body, seed=3):
    return grade.grade_task(submission(folder, {task: body}), NUMBER[task], task, seed, 60)


def graded(out, *args):
    """{submission: {task: its entry in results.json}}, checked against the CSV and the printout."""
    status, printed, errors = run(grade, "--out", out, "--seed", 7, *args)
    assert status == 0 and "sandbox" in errors, errors
    found = {}
    for row in csv.DictReader(read(out / "grades.csv").splitlines()):
        results = json.loads(read(out / row["submission"] / "results.json"))
        tests = {test["name"]: test for test in results["tests"]}
        assert all(int(row[task]) == tests[task]["score"] for task in tests)
        assert int(row["total"]) == results["score"] == sum(scores(tests).values())
        assert f"{row['submission']}: {row['total']} of" in printed
        found[row["submission"]] = tests
    return found


def scores(tests):
    return {task: test["score"] for task, test in tests.items()}


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    return built(tmp_path_factory.mktemp("kit") / "starter")


def solved(starter, folder, tasks):
    """A students' copy in which these tasks are done, in another style than ours."""
    shutil.copytree(starter, folder)
    for task in tasks:
        replace_body(folder / "bai_min", task, ALTERNATIVES[task])
    return folder


# What a submission earns


def test_the_starter_scores_nothing(starter, tmp_path):
    copy = shutil.copytree(starter, tmp_path / "starter")
    for test in copy.glob("tests/test_*.py"):  # these must not be used
        test.write_text(re.sub(r"(?m)^    (close|require)\(", "    (", read(test)), "utf-8")
    tests = graded(tmp_path / "grades", copy)["starter"]
    assert scores(tests) == dict.fromkeys(POINTS, 0)
    assert all("NotImplementedError" in test["output"] for test in tests.values())


def test_the_project_itself_scores_everything(tmp_path):
    tests = graded(tmp_path, ROOT)[ROOT.name]
    assert scores(tests) == POINTS, [test for test in tests.values() if test["output"]]


def test_right_answers_in_another_style_score_everything(tmp_path):
    assert set(ALTERNATIVES) == set(POINTS)
    tests = graded(tmp_path / "grades", submission(tmp_path / "other", ALTERNATIVES))["other"]
    assert scores(tests) == POINTS, [test for test in tests.values() if test["output"]]


def put_in_place(task, body, folder, monkeypatch):
    """Give one of our functions this body, here in this process."""
    path = submission(folder, {task: body}) / course._path_in_copy(task)
    name = task.split(".")[-1]
    (definition,) = [n for n in ast.walk(ast.parse(read(path))) if getattr(n, "name", "") == name]
    module_name = course._path_in_copy(task).removesuffix(".py").replace("/", ".")
    module = importlib.import_module(module_name)
    defined = {}
    exec(ast.unparse(definition), vars(module), defined)
    monkeypatch.setattr(_one_task._owner(module, task), name, defined[name])


def cases_of(task):
    """The task's tests as (the name that pytest gives, the function, its arguments)."""
    module = importlib.import_module(f"test_a{NUMBER[task]}")
    for name, test in vars(module).items():
        if not name.startswith(f"test_{task.split('.')[-1]}_"):
            continue
        if not hasattr(test, "pytestmark"):
            yield name, test, ()
            continue
        (parametrize,) = test.pytestmark
        argument_names, rows = parametrize.args
        for number, row in enumerate(rows):
            arguments = (row,) if isinstance(argument_names, str) else row
            ids = parametrize.kwargs.get("ids")
            suffix = ids[number] if ids else "-".join(map(str, arguments))
            yield f"{name}[{suffix}]", test, arguments


def passes(test, arguments, monkeypatch):
    """A crash is raised, as it would explain nothing to a student."""
    if "monkeypatch" in inspect.signature(test).parameters:
        arguments = (*arguments, monkeypatch)
    random.seed(3)
    torch.default_generator.manual_seed(3)
    try:
        test(*arguments)
    except pytest.fail.Exception:
        return False
    return True


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_caught_by_the_test_that_explains_it(name, tmp_path, monkeypatch):
    task, body, caught_by = (MISTAKES[name][key] for key in ("task", "body", "caught_by"))
    put_in_place(task, body, tmp_path, monkeypatch)
    cases = [(test, args) for case, test, args in cases_of(task) if case.startswith(caught_by)]
    assert not all(passes(test, args, monkeypatch) for test, args in cases)


def test_every_task_has_a_mistake():
    assert {mistake["task"] for mistake in MISTAKES.values()} == set(POINTS)


@pytest.mark.parametrize(
    "names, callers",
    [
        ("kinds-of-row-weigh-the-same", "rivals.invariant_features"),
        ("no-straight-through-gradient sum-for-a-mean", "stratify.ascend exact.best_split"),
        ("mean-of-the-new-heads-only", "irm.Heads.grow"),
        ("mean-of-the-new-heads-only coarse-round-with-the-first-penalty", "train.bai"),
    ],
)
def test_a_mistake_costs_its_callers_nothing(names, callers, tmp_path):
    bodies = {MISTAKES[name]["task"]: MISTAKES[name]["body"] for name in names.split()}
    submission(tmp_path, bodies)
    for task in callers.split():
        problems = grade.grade_task(tmp_path, NUMBER[task], task, 5, 60)
        assert (problems, problems.share) == ([], 1)


def test_a_mistake_costs_some_of_its_own_points_and_no_others(tmp_path):
    names = ("penalty-of-a-sum", "variance-averaged-over-entries", "shares-of-the-batch")
    bodies = {MISTAKES[name]["task"]: MISTAKES[name]["body"] for name in names}
    tests = grade.grade(submission(tmp_path, bodies), [2], seed=5)["tests"]
    assert {test["name"] for test in tests if test["score"] < test["max_score"]} == set(bodies)
    assert all(test["score"] for test in tests), tests


STUBS = {
    "causal.frequencies": "return torch.zeros(x.max() + 1, c.max() + 1, y.max() + 1)",
    "causal.condition": "return torch.ones_like(p_y_given_xc[:, 0]).softmax(1)",
    "causal.backdoor_adjust": "return p_y_given_xc[:, 0]",
    "overlap.overlap": "return 0.0",
    "identify.restore": "return joint",
    "identify.front_door": "return joint.sum(1) / joint.sum((1, 2))[:, None]",
    "identify.bounds": "return joint.sum(1), joint.sum(1)",
    "irm.irmv1_penalty": "return 0 * logits.sum()",
    "irm.irmv1_loss": "return logits.sum()",
    "irm.environment_logits": "return features @ weights[0].T",
    "irm.head_variance": "return 0 * weights.sum()",
    "irm.environment_risk": "return torch.tensor(0.837)",
    "irm.irmv2_loss": "return features.sum()",
    "rivals.conditional_entropy": "return 0.0",
    "rivals.invariant_features": "return []",
    "rivals.rex_loss": "return F.cross_entropy(logits, labels)",
    "exact.best_split": "return (g > g.median()).long()",
    "exact.best_partition": "return g.argsort().argsort() * n // len(g)",
    "exact.move_gains": "return torch.zeros(len(env), n)",
    "votes.place_rows": "return env[torch.cdist(new_gradient, gradient).argmax(1)]",
    "votes.fair_votes": "return torch.ones(len(head_logits)) / len(head_logits)",
    "chance.sign_flip_p": "return 1.0",
    "chance.best_of_p": "return torch.ones(len(gains))",
    "chance.bootstrap_gains": "return (new.float() - old.float()).mean().repeat(draws)",
}


@pytest.mark.parametrize("task", STUBS)
def test_a_stub_earns_a_quarter_at_most(task, tmp_path, monkeypatch):
    put_in_place(task, STUBS[task], tmp_path, monkeypatch)
    passed = [passes(test, args, monkeypatch) for _, test, args in cases_of(task)]
    assert (sum(passed) / len(passed)) ** 2 <= 1 / 4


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
    "our solution of a main task": (
        "identify.bounds",
        "import runpy\nreturn runpy.run_path(__file__)['bounds'](joint)",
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
    problems = problems_of(tmp_path, *SHORTCUTS[name])
    assert problems.share == 0 and problems[0].startswith("Refused: it calls"), problems


def test_broken_submissions_lose_only_their_own_points(tmp_path):
    bodies = {
        "causal.frequencies": "import time\ntime.sleep(1000)",
        "causal.condition": "import os\nos._exit(0)",
        "causal.backdoor_adjust": "import pytest\npytest.skip()",
    }
    submission(tmp_path / "a" / "work", bodies)
    submission(tmp_path / "b" / "work", {"causal.condition": "return ("})
    for name in "ab":
        (tmp_path / name / "work" / "identify.py").unlink()
    loose = tmp_path / "c"  # one file lacks its functions, and two take theirs from a helper
    loose.mkdir()
    (loose / "causal.py").write_text("from bai_min.causal import *", "utf-8")
    shutil.copy(ROOT / "bai_min/shortcuts/overlap.py", loose / "mine.py")
    (loose / "overlap.py").write_text("from .mine import overlap", "utf-8")
    shutil.copy(KIT / "labs/identify.py", loose / "also_mine.py")
    (loose / "identify.py").write_text("from also_mine import bounds", "utf-8")
    (tmp_path / "d").mkdir()

    folders = [tmp_path / name for name in "abcd"]
    found = graded(tmp_path / "grades", *folders, "--assignment", 1, "--timeout", 3)
    earned = {
        "a": {"overlap.overlap"},
        "b": {"overlap.overlap"},
        "c": {"overlap.overlap", "identify.bounds"},
        "d": set(),
    }
    for name, tasks in earned.items():
        assert scores(found[name]) == {task: POINTS[task] * (task in tasks) for task in TASKS[1]}
    for name, task, reason in (
        ("a", "causal.frequencies", "Stopped after 3 seconds"),
        ("a", "causal.condition", "crashed or exited"),
        ("b", "causal.frequencies", "does not import: SyntaxError"),
        ("c", "causal.condition", "does not define condition"),
        ("d", "overlap.overlap", "not in the submission"),
    ):
        assert reason in found[name][task]["output"]


def test_the_seed_reaches_the_inputs(tmp_path):
    task, body = "irm.head_variance", MISTAKES["variance-averaged-over-entries"]["body"]
    first, again, other = (problems_of(tmp_path, task, body, seed) for seed in (1, 1, 2))
    assert first == again != other


# Gradescope

# Reports who runs it, and which of the autograder's files that user can open.
LOOK_AROUND = """
import os
opened = []
for name in {names!r}:
    try:
        open(os.path.join({top!r}, name)).close()
        opened.append(name)
    except PermissionError:
        pass
raise ValueError(f"user {{os.getuid()}} opened {{opened}}")
"""


@pytest.fixture
def open_folder():
    """A folder that every user can enter, as /autograder is. Pytest's own are private."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.mark.skipif(os.name == "nt", reason="Gradescope runs Linux")
def test_the_autograder_grades_in_gradescopes_layout(open_folder):
    top = open_folder
    assert run(build, "--gradescope", top / "a.zip", "--assignment", 3)[0] == 0
    with zipfile.ZipFile(top / "a.zip") as archive:
        archive.extractall(top / "source")
        for name in ("setup.sh", "run_autograder"):
            assert archive.getinfo(name).external_attr >> 16 & 0o100
    (top / "venv").symlink_to(sys.prefix)  # in place of setup.sh, which needs a network
    (top / "results").mkdir()
    script = Path(shutil.copy(top / "source" / "run_autograder", top))
    script.chmod(0o755)

    secrets = ["source/assignments/labs/exact.py", "source/bai_min/irm.py", "results/results.json"]
    bodies = {
        "stratify.gumbel_softmax": "return F.gumbel_softmax(matrix, temperature, hard=True)",
        "stratify.ascend": MISTAKES["no-zero-grad"]["body"],  # which fails one test of six
        "exact.best_split": "from bai_min.methods import plus\n" + ALTERNATIVES["exact.best_split"],
        "exact.move_gains": LOOK_AROUND.format(names=[script.name, *secrets], top=str(top)),
    }
    submission(top / "submission" / "my work", bodies)
    subprocess.run(["bash", script], env=os.environ | {"AUTOGRADER": str(top)}, check=True)

    tests = json.loads(read(top / "results" / "results.json"))["tests"]
    assert [test["score"] for test in tests] == [5, 0, 5, 5, 15, 20, 0], tests
    assert "gumbel_softmax in nn/functional.py" in tests[1]["output"]
    if IS_ROOT:  # as on Gradescope
        assert re.search(r"user [1-9]\d* opened \['run_autograder'\]", tests[-1]["output"])


@pytest.mark.skipif(not IS_ROOT, reason="only root can become another user")
@pytest.mark.parametrize(
    "user, reason", [("root", "can read the solutions"), ("no such name", "there is no user")]
)
def test_a_user_who_would_not_keep_the_solutions_safe_is_refused(user, reason, tmp_path):
    status, _, errors = run(grade, tmp_path, "--user", user, "--out", tmp_path / "grades")
    assert status == 2 and reason in errors and not (tmp_path / "grades").exists()


@pytest.mark.skipif(os.name == "nt", reason="a link needs special rights on Windows")
def test_a_link_does_not_hand_in_a_file_from_elsewhere(tmp_path):
    elsewhere = submission(tmp_path / "elsewhere", {})
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "exact.py").symlink_to(elsewhere / "exact.py")
    problems = grade.grade_task(tmp_path / "work", 3, "exact.best_split", 3, 60)
    assert problems.share == 0 and "outside the submission" in problems[0]


# The students' copy


def solution_lines(task):
    source = read(course._solution_file(task))
    place, _ = body_lines(source, task)
    return [line.strip() for line in source.split("\n")[place]]


def share_shown(lines, text):
    return sum(len(line) for line in lines if line in text) / sum(map(len, lines))


def test_no_solution_is_in_the_copy(starter):
    files = {path: read(path) for path in starter.rglob("*") if path.is_file()}
    assert {path.suffix for path in files} == {".py", ".md", ".ini", ""}
    ours = {path.relative_to(ROOT) for path in ROOT.glob("bai_min/**/*.py")}
    theirs = {path.relative_to(starter) for path in starter.glob("bai_min/**/*.py")}
    assert theirs == ours and Path("bai_min/run/full.py") in theirs
    for task in POINTS:
        lines = solution_lines(task)
        for path, text in files.items():
            assert share_shown(lines, text) < 1 / 2, f"{path} gives {task} away: see GIVEAWAYS."

    code = "\n".join(text for path, text in files.items() if "bai_min" in path.parts[-3:])
    for telltale in ("weights.mean", "bh,nkh", "maximize=True", "create_graph", ".T @ points"):
        assert telltale not in code
    assert all(ast.get_docstring(f) for name, f in functions(starter / "bai_min") if name in POINTS)


def test_a_main_tasks_file_keeps_only_docstrings_and_blanks(starter):
    for module in course._MAIN_MODULES.values():
        for node in ast.parse(read(starter / f"{module}.py")).body[1:]:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                assert f"{module}.{node.name}" in POINTS and ast.get_docstring(node)
                assert [type(statement) for statement in node.body] == [ast.Expr, ast.Raise]


def test_most_points_go_to_a_task_that_no_lesson_solves():
    notebooks = [json.loads(read(path)) for path in ROOT.glob("notebooks/**/0*.ipynb")]
    lessons = "\n".join("".join(cell["source"]) for book in notebooks for cell in book["cells"])
    assert "IRMv2" in lessons
    for number, tasks in TASKS.items():
        main = [task for task in tasks if course._is_main(task)]
        assert all(share_shown(solution_lines(task), lessons) < 1 / 2 for task in main)
        handout = read(KIT / "handouts" / f"a{number}.md")
        assert int(re.search(r"## Main task.* \((\d+) points\)", handout)[1]) > 50


def test_a_new_module_that_varies_a_solution_is_withheld(tmp_path, monkeypatch):
    project = submission(tmp_path / "project", {})
    monkeypatch.setattr(build, "KIT", shutil.copytree(KIT, project / "assignments"))
    (project / "bai_min/newer.py").write_text(
        "from . import train\n"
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
    for number, is_shown in ((4, False), (1, True)):
        text = read(built(tmp_path / str(number), "--assignment", number) / "bai_min/newer.py")
        assert [word in text for word in ("secret", "fine_round", "grow")] == [is_shown] * 3
        assert "return 42" in text and "variant" in ast.dump(ast.parse(text))


def test_one_assignment_blanks_its_own_bodies_and_gives_the_other_warm_ups(tmp_path):
    ours = dict(functions(ROOT / "bai_min"))
    theirs = dict(functions(built(tmp_path, "--assignment", 3) / "bai_min"))
    dumps = {name: ast.dump(function) for name, function in theirs.items()}
    changed = {name for name in ours if ast.dump(ours[name]) != dumps[name]}
    hidden = {name for name in theirs if "Withheld" in dumps[name]}
    warm_ups = {task for task in TASKS[3] if not course._is_main(task)}
    assert changed - hidden == warm_ups
    assert "methods/baselines.eiil_matrix" in hidden and not hidden & set(POINTS)
    for task in warm_ups:
        assert ast.get_docstring(theirs[task]) and len(theirs[task].body) == 2
        assert ast.get_docstring(theirs[task]) == ast.get_docstring(ours[task])
        assert ast.dump(theirs[task].args) == ast.dump(ours[task].args)
    assert {path.name for path in tmp_path.glob("*.py")} == {"exact.py", "lab3.py", "lab3b.py"}
    assert [path.name for path in tmp_path.glob("tests/test_*")] == ["test_a3.py"]
    assert set(re.findall(r"-m (a\d)", read(tmp_path / "README.md"))) == {"a3"}


def test_an_installed_package_does_not_stand_in(starter, tmp_path):
    copy = solved(starter, tmp_path / "copy", ["causal.condition"])
    quick = "-q --tb=no --assert=plain -p no:unraisableexception"
    _, printed = typed(copy, f"pytest -m a1 {quick}")
    assert re.search(r"\d+ failed, 3 passed", printed), printed
    assert "NotImplementedError" in typed(copy, "python lab1.py")[1]
    shutil.rmtree(copy / "bai_min")
    status, printed = typed(copy, f"python -m pytest tests/test_a1.py {quick}")
    assert status == 2 and "Put yours back" in printed


# The labs. Each runs in a copy in which the later assignments are still blank.


def shrink(script, **sizes):
    for name, value in sizes.items():
        text, count = re.subn(rf"(?m)^{name} = .*", f"{name} = {value}", read(script))
        assert count == 1
        script.write_text(text, encoding="utf-8")


def lab(copy, line, **sizes):
    """What a lab prints, with smaller values for some of its constants."""
    shrink(copy / line.split()[0], **sizes)
    status, printed = typed(copy, f"python {line}")
    assert status == 0, printed
    return printed


def test_the_first_labs_show_what_the_answers_say(starter, tmp_path):
    copy = solved(starter, tmp_path / "copy", TASKS[1])
    assert re.search(r" 0% of rows: -0\.[01]\d adjusted, \+0\.3\d seen", lab(copy, "lab1.py"))
    printed = lab(copy, "lab1b.py")
    assert re.search(r"assuming 20%: -0\.[01]\d", printed)
    assert re.search(r"leak 0.2: \+0\.[01]\d true, .* -0\.[01]\d by the front door", printed)


def test_the_second_labs_show_what_the_answers_say(starter, tmp_path):
    copy = solved(starter, tmp_path / "copy", TASKS[2])
    printed = lab(copy, "lab2.py", PERCENTS="torch.arange(0, 100, 5)", RATES=(0.95, 0.85))
    parts = printed.split("\n\n")
    irmv1, by_source, by_agreement = (re.findall(r"ood (\d+)", part) for part in parts)
    assert (irmv1[0], irmv1[-1], by_source[-1], by_agreement[-1]) == ("50", "85", "50", "85")
    kept = re.findall(r"keeps (.*)\. V-REx", lab(copy, "lab2b.py"))
    assert kept == ["the cue", "both", "the shortcut"]


def test_the_third_labs_show_what_the_answers_say(starter, tmp_path):
    copy = solved(starter, tmp_path / "copy", TASKS[3])
    printed = lab(copy, "lab3.py", LOOKS=(100, 300))
    early, late = re.findall(r"step +\d+,.*?: +(\d+) \( *(\d+)", printed)[:2]
    assert int(late[0]) < int(early[0]) and int(late[1]) > 80  # fewer rows, and the shortcut wrong
    shrink(copy / "lab3.py", ROWS=600)
    printed = lab(copy, "lab3b.py", STEPS=(5,), FLOORS=(1, 20))
    assert re.search(r"floor 1 .*: +\d\d? \(100,100\)", printed)
    assert re.search(r"floor 20 .*: +20 \((100| 9\d),", printed)


def test_a_solved_copy_trains_its_own_bai_without_what_is_withheld(starter, tmp_path):
    copy = solved(starter, tmp_path / "copy", ALTERNATIVES)
    sizes = "--tries 1 --max-train 4000 --max-eval 400 --batch-size 128 --epochs 4 --lr 0.03"
    sizes += " --coarse-steps 10"
    status, printed = typed(copy, f"python -m bai_min.train --out runs/mine-0 {sizes}")
    assert status == 0, printed
    found = json.loads(read(copy / "runs" / "mine-0" / "metrics.json"))["scores"]
    # The gain depends on the draws of Eq. 5. Random environments give 0.
    gain = found["bai"]["ood"]["accuracy"] - found["naive"]["ood"]["accuracy"]
    assert gain > 0.05
    assert (copy / "runs" / "mine-0" / "environments.md").exists()
    (shown,) = re.findall(r"mine: (\S+)\n", lab(copy, "lab5.py runs/mine-0"))
    assert float(shown) == pytest.approx(100 * gain, abs=0.051)  # it is rounded

    tiny = "--toy-rates 0.9 0.9 --max-train 64 --max-eval 32 --epochs 1 --tries 1"
    tiny += " --stratify-steps 2"
    printed = lab(copy, f"lab4.py {tiny}", SEEDS=(0,))
    assert (printed.count(" fine "), printed.count(" coarse ")) == (4, 3)
    assert lab(copy, f"lab4b.py {tiny}", PENALTIES=(1.0,)).count("worst dev loss") == 3


def test_the_fifth_lab_shows_that_one_seed_misleads(starter, tmp_path):
    copy = solved(starter, tmp_path / "copy", TASKS[5])
    printed = lab(copy, "lab5.py", STUDIES=30, DRAWS=40, ROWS=400)
    one_seed = map(float, re.findall(r"one seed's interval +([\d.]+)", printed))
    sign_flips = map(float, re.findall(r"sign_flip_p +([\d.]+)", printed))
    assert sum(one_seed) > sum(sign_flips) + 10


# The pages, and bad arguments

QUESTION = r"(?m)^\d\. \((\d+|optional)\)"


def test_the_instructors_page_answers_every_question_for_its_points():
    pages = re.split(r"(?m)^### Assignment ", read(KIT / "README.md"))[1:]
    for number, page in zip(TASKS, pages, strict=True):
        asked = re.findall(QUESTION, read(KIT / "handouts" / f"a{number}.md"))
        _, *points_and_answers = re.split(QUESTION, page)
        assert points_and_answers[::2] == asked
        for points, answer in zip(asked, points_and_answers[1::2], strict=True):
            marks = sum(map(int, re.findall(r"\[(\d+)\]", answer)))
            assert marks == (0 if points == "optional" else int(points)), answer


def test_the_handouts_state_the_graders_points():
    for number, tasks in TASKS.items():
        text = read(KIT / "handouts" / f"a{number}.md")
        row = r"\| `(\S+)` \| (\d+) \|"
        assert {task: int(points) for task, points in re.findall(row, text)} == tasks
        sections = re.findall(r"(?s)\n## [^\n]+ \((\d+) points\)(.*?)(?=\n## |$)", text)
        assert sum(int(points) for points, _ in sections) == 100
        for points, section in sections:
            questions = [int(p) for p in re.findall(QUESTION, section) if p != "optional"]
            code = [int(p) for _, p in re.findall(row, section)]
            assert int(points) == sum(questions) + sum(code)


def test_bad_arguments_are_refused_and_nothing_is_overwritten(starter, tmp_path):
    before = read(starter / "bai_min" / "irm.py")
    for args, reason in (
        ((build, "--out", starter, "--assignment", 1), "not empty"),
        ((build, "--out", starter / "LICENSE"), "cannot write"),
        ((build, "--gradescope", starter / "bai_min" / "irm.py"), "cannot write"),
        ((build, "--gradescope", tmp_path / "a.zip", "--assignment", 6), "invalid choice"),
        ((grade, tmp_path / "work.zip"), "not a folder"),
    ):
        status, _, errors = run(*args)
        assert status == 2 and reason in errors
    assert read(starter / "bai_min" / "irm.py") == before
