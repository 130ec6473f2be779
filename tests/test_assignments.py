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
from course import PROJECT, TASKS, body_lines, replace_body  # noqa: E402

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
    for source, target in {(course.solution_file(t), course.path_in_copy(t)) for t in POINTS}:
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


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return built(tmp_path_factory.mktemp("kit") / "project", "--assignment", PROJECT)


def solved(starter, folder, tasks):
    """A students' copy in which these tasks are done, in another style than ours."""
    shutil.copytree(starter, folder)
    for task in tasks:
        replace_body(folder / "bai_min", task, ALTERNATIVES[task])
    return folder


# What a submission earns


def test_the_starter_scores_nothing(starter, project, tmp_path):
    copy = shutil.copytree(starter, tmp_path / "starter")
    shutil.copy(project / "chance.py", copy)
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
    path = submission(folder, {task: body}) / course.path_in_copy(task)
    name = task.split(".")[-1]
    (definition,) = [n for n in ast.walk(ast.parse(read(path))) if getattr(n, "name", "") == name]
    module_name = course.path_in_copy(task).removesuffix(".py").replace("/", ".")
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


def test_another_base_is_named_and_charged_once(tmp_path):
    problems = problems_of(tmp_path, "rivals.conditional_entropy", MISTAKES["in-bits"]["body"])
    (problem,) = problems
    assert "base 2" in problem and problems.share == 4 / 5


@pytest.mark.parametrize(
    "got, hint", [(0.30103, "base 10"), (-0.69315, "sign"), (69.315, "percent"), (0.5, "^Why")]
)
def test_a_result_that_is_off_by_a_familiar_factor_gets_a_hint(got, hint):
    with pytest.raises(pytest.fail.Exception, match=hint):
        importlib.import_module("checks").close(got, 0.69315, "Why.")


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
    (loose / "causal.py").write_text("from bai_min.shortcuts.causal import *", "utf-8")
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
        "exact.best_split": "from bai_min.shortcuts import toy\n"
        + ALTERNATIVES["exact.best_split"],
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
    source = read(course.solution_file(task))
    place, _ = body_lines(source, task)
    return [line.strip() for line in source.split("\n")[place]]


def share_shown(lines, text):
    return sum(len(line) for line in lines if line in text) / sum(map(len, lines))


def definitions(path):
    """{a function's name: its syntax tree}, with methods as Class.name."""
    found = {}
    for node in ast.parse(read(path)).body:
        if isinstance(node, ast.FunctionDef):
            found[node.name] = node
        elif isinstance(node, ast.ClassDef):
            methods = [child for child in node.body if isinstance(child, ast.FunctionDef)]
            found |= {f"{node.name}.{method.name}": method for method in methods}
    return found


def texts_of(copy):
    return {path: read(path) for path in copy.rglob("*") if path.is_file()}


def test_no_solution_is_in_a_copy(starter, project):
    main_tasks = [task for task in POINTS if course.is_main(task)]
    for copy, tasks in ((starter, POINTS), (project, main_tasks)):
        files = texts_of(copy)
        assert {path.suffix for path in files} <= {
            ".py",
            ".md",
            ".ini",
            ".ipynb",
            ".html",
            ".txt",
            "",
        }
        assert not any("answers" in path.name for path in files)
        for task in tasks:
            lines = solution_lines(task)
            for path, text in files.items():
                assert share_shown(lines, text) < 1 / 2, f"{path} gives {task} away: see WITHHELD."


def test_nothing_in_the_copy_has_a_warm_ups_key_step(starter):
    """A variant or a new helper can give a task away without sharing its lines."""
    key_steps = (
        r"weights\.mean|bh,nkh|create_graph|(irmv1_penalty|environment_risk)\(|\* \w*variance\("
        r"|maximize=True|\.T @ gradient|gumbel_softmax\(|soft\.detach"
        r"|(invariance_loss|fine_round|coarse_round)\(|\.grow\("
    )
    found = set()
    for path in starter.glob("bai_min/**/*.py"):
        for name, function in definitions(path).items():
            if re.search(key_steps, ast.unparse(function.body)):
                found.add(name)
    assert found == {"_add_heads"}  # handout 4 gives it to build on


def test_a_main_tasks_file_keeps_only_docstrings_and_blanks(starter, project):
    for number, module in course.MAIN_MODULES.items():
        copy = project if number == PROJECT else starter
        for node in ast.parse(read(copy / f"{module}.py")).body[1:]:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                assert f"{module}.{node.name}" in POINTS and ast.get_docstring(node)
                assert [type(statement) for statement in node.body] == [ast.Expr, ast.Raise]


def test_most_points_go_to_a_task_that_no_lesson_solves():
    notebooks = [json.loads(read(path)) for path in ROOT.glob("notebooks/**/*.ipynb")]
    lessons = "\n".join("".join(cell["source"]) for book in notebooks for cell in book["cells"])
    assert "IRMv2" in lessons
    for tasks in TASKS.values():
        main = [task for task in tasks if course.is_main(task)]
        assert all(share_shown(solution_lines(task), lessons) < 1 / 2 for task in main)
        assert sum(tasks[task] for task in main) > sum(tasks.values()) / 2


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_one_assignment_is_small_and_blanks_only_its_own_bodies(number, tmp_path):
    copy = built(tmp_path, "--assignment", number)
    assert len(list(copy.rglob("*.py"))) <= 25
    own = {f"{course.MAIN_MODULES[number]}.py", f"lab{number}.py", f"lab{number}b.py"}
    assert {path.name for path in copy.glob("*.py")} == own
    assert [path.name for path in copy.glob("tests/test_*")] == [f"test_a{number}.py"]

    changed = set()
    for module in course.MODULES:
        ours, theirs = (definitions(top / "bai_min" / f"{module}.py") for top in (ROOT, copy))
        for name, function in theirs.items():
            if ast.dump(function) != ast.dump(ours[name]):
                changed.add(f"{Path(module).name}.{name}")
                assert [type(statement) for statement in function.body] == [ast.Expr, ast.Raise]
                assert ast.get_docstring(function) == ast.get_docstring(ours[name])
    warm_ups = {task for task in TASKS[number] if not course.is_main(task)}
    assert changed == warm_ups | set(course.WITHHELD.get(number, []))


@pytest.mark.parametrize("command", ["train", "data", "evaluate"])
def test_a_command_of_the_whole_package_points_to_a_lab(starter, tmp_path, command):
    status, printed = typed(solved(starter, tmp_path / "copy", []), f"python -m bai_min.{command}")
    assert status == 1 and "python lab1.py" in printed and "Traceback" not in printed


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
        line = f"{name} = {value}".replace("\\", "\\\\")
        text, count = re.subn(rf"(?m)^{name} = .*", line, read(script))
        assert count == 1
        script.write_text(text, encoding="utf-8")


def lab(copy, line, **sizes):
    """What a lab prints, with smaller values for some of its constants."""
    shrink(copy / line.split()[0], **sizes)
    status, printed = typed(copy, f"python {line}")
    assert status == 0, printed
    assert max(map(len, printed.splitlines())) <= 80
    return printed


def test_the_first_labs_show_what_the_answers_say(starter, tmp_path):
    copy = solved(starter, tmp_path / "copy", TASKS[1])
    assert re.search(r" 0% of rows: -0\.[01]\d adjusted, \+0\.3\d seen", lab(copy, "lab1.py"))
    (copy / "mine.csv").write_text("label,text_a,text_b\nyes,a b,a\nno,a b,c\n", "utf-8-sig")
    assert "overlap alone scores 100.0%" in lab(copy, "lab1.py mine.csv")
    (copy / "mine.csv").write_text("label,text_a,text_b\nyes,a, b,a\n", "utf-8")
    assert "mine.csv needs the columns" in typed(copy, "python lab1.py mine.csv")[1]
    printed = lab(copy, "lab1b.py")
    assert re.search(r"assuming 20%: -0\.[01]\d", printed)
    assert re.search(r"leak 0.2: \+0\.[01]\d true, .* -0\.[01]\d by the front door", printed)


def test_the_second_labs_show_what_the_answers_say(starter, tmp_path):
    copy = solved(starter, tmp_path / "copy", TASKS[2])
    printed = lab(copy, "lab2.py", PERCENTS="torch.arange(0, 100, 5)", RATES=(0.95, 0.85))
    _, *parts = printed.split("\n\n")
    irmv1, by_source, by_agreement = (re.findall(r"ood (\d+)", part) for part in parts)
    assert (irmv1[0], irmv1[-1], by_source[-1], by_agreement[-1]) == ("50", "85", "50", "85")
    kept = re.findall(r"keeps (.*)\. V-REx", lab(copy, "lab2b.py"))
    assert kept == ["the cue", "both", "the shortcut"]


def test_the_third_labs_show_what_the_answers_say(starter, tmp_path):
    copy = solved(starter, tmp_path / "copy", TASKS[3])
    printed = lab(copy, "lab3.py", LOOKS=(100, 300))
    early, late = re.findall(r"step \d+:.*\n +(\d+) \( *(\d+)", printed)[:2]
    assert int(late[0]) < int(early[0]) and int(late[1]) > 80  # fewer rows, and the shortcut wrong
    shrink(copy / "lab3.py", ROWS=600)
    printed = lab(copy, "lab3b.py", STEPS=(5,), FLOORS=(1, 20))
    assert re.search(r"floor 1:.*\n +\d\d? \(100,100\)", printed)
    assert re.search(r"floor 20:.*\n +20 \((100| 9\d),", printed)


def test_a_solved_copy_trains_its_own_bai_without_what_is_withheld(starter, tmp_path):
    copy = solved(starter, tmp_path / "copy", [t for t in POINTS if NUMBER[t] != PROJECT])
    quick = "dict(steps=150, batch_size=128, lr=0.03, penalty=(1000.0, 0.1), coarse_steps=5)"
    shrink(copy / "lab4.py", TOY=quick, SEEDS=(0,))
    printed = lab(copy, "lab4.py")
    assert (printed.count(" fine "), printed.count(" coarse ")) == (5, 4)
    ood = re.findall(r"naive .*? / +(\S+) +fine .*? / +(\S+)", printed)
    _, with_bai, at_random, *_ = (float(fine) - float(naive) for naive, fine in ood)
    assert with_bai > 5 > at_random  # the gain's size depends on the draws of Eq. 5

    shrink(copy / "lab4.py", TOY="dict(steps=2, stratify_steps=2)")
    printed = lab(copy, "lab4b.py --seed 1 --toy-rates 0.9 0.9", PENALTIES=(0.0, 1.0))
    assert printed.count("fair to") == 4


def test_the_fifth_lab_shows_that_one_seed_misleads(project, tmp_path):
    copy = solved(project, tmp_path / "copy", TASKS[5])
    printed = lab(copy, "lab5.py", STUDIES=30, DRAWS=40, ROWS=400)
    one_seed = map(float, re.findall(r"one seed's interval +([\d.]+)", printed))
    sign_flips = map(float, re.findall(r"sign_flip_p +([\d.]+)", printed))
    assert sum(one_seed) > sum(sign_flips) + 10


STUDY = """
from lab5 import judge

poe = train(run, EPOCHS, offset=blind_train.log_softmax(1))[-1]
new, old = correct(logits_of(poe, splits["dev"])), correct(naive_dev)
judge({"same": (old.repeat(3, 1), old.repeat(3, 1)), "fix": (new.repeat(3, 1), old.repeat(3, 1))})
print(f"The gain is {100 * (new - old).mean():+.1f}.")
"""


def test_the_starter_notebook_runs_on_a_students_own_files(project, tiny_bert, splits, tmp_path):
    copy = solved(project, tmp_path / "copy", TASKS[PROJECT])
    for name in ("train", "dev"):
        with (copy / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text_a", "text_b", "label"), *splits[name].rows()])
    cells = json.loads(read(copy / "study.ipynb"))["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    (copy / "study.py").write_text("\n".join([*code, STUDY]), encoding="utf-8")
    source = 'Options(train="train.csv", dev="dev.csv")'
    shrink(copy / "study.py", source=source, MODEL=repr(tiny_bert), EPOCHS=1)
    status, printed = typed(copy, "python study.py")
    assert status == 0, printed
    assert "tune: 30 rows" in printed and "dev: 120 rows" in printed
    assert "same: +0.0 +0.0 +0.0 points" in printed
    assert re.search(r"fix: (\S+)", printed)[1] == re.search(r"gain is (\S+)\.\n", printed)[1]


# The pages, and bad arguments

QUESTION = r"(?m)^\d\. \((\d+|optional)\)"


def test_every_question_is_answered_for_its_points():
    pages = re.split(r"(?m)^## Assignment ", read(KIT / "answers.md"))[1:]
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
        assert sum(int(points) for points, _ in sections) == (150 if number == PROJECT else 100)
        for points, section in sections:
            questions = [int(p) for p in re.findall(QUESTION, section) if p != "optional"]
            in_tables = [int(p) for p in re.findall(r"(?m)^\| [^|]+ \| (\d+) \|", section)]
            assert int(points) == sum(questions) + sum(in_tables)


@pytest.mark.parametrize("page", sorted(KIT.glob("handouts/*.md")), ids=lambda page: page.name)
def test_a_handout_has_no_placeholder_and_its_code_boxes_fit_a_phone(page):
    assert not re.search(r"\{\w+\}", read(page))
    for box in re.findall(r"(?s)```\w*\n(.*?)```", read(page)):
        assert max(map(len, box.splitlines())) <= 40, box


def test_no_page_links_to_the_answers():
    for page in [KIT / "README.md", *KIT.glob("handouts/*.md")]:
        assert not re.search(r"\]\([./]*answers\.md", read(page))


def test_bad_arguments_are_refused_and_nothing_is_overwritten(starter, tmp_path):
    before = read(starter / "bai_min" / "irm.py")
    for args, reason in (
        ((build, "--out", starter, "--assignment", 1), "not empty"),
        ((build, "--out", starter / "LICENSE"), "cannot write"),
        ((build, "--out", tmp_path / "both", "--assignment", 4, 5), "on its own"),
        ((build, "--gradescope", starter / "bai_min" / "irm.py"), "cannot write"),
        ((build, "--gradescope", tmp_path / "a.zip", "--assignment", 6), "invalid choice"),
        ((grade, tmp_path / "work.zip"), "not a folder"),
    ):
        status, _, errors = run(*args)
        assert status == 2 and reason in errors
    assert read(starter / "bai_min" / "irm.py") == before


def test_the_grader_expands_what_the_shell_has_not(tmp_path, monkeypatch, capsys):
    for name in ("ann", "bo [late]"):
        (tmp_path / "submissions" / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "assignments")

    def graded(pattern):
        monkeypatch.setattr(sys, "argv", ["grade.py", pattern])
        runpy.run_path(str(ROOT / "assignments/grade.py"))["main"]()
        return re.findall(r"(?m)^(\S.*): 0 of", capsys.readouterr().out)

    assert graded("submissions/*") == ["ann", "bo [late]"]
    assert graded("submissions/bo [late]") == ["bo [late]"]
    with pytest.raises(SystemExit, match="2"):
        graded("nothing/*")
