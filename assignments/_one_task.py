"""What happens in a task's own process: the student's function meets our tests.

The process loads our package and the tests first. It then gives up its rights, if a user was
named, and only after that runs anything that the student wrote.
"""

import importlib
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import pytest
from course import KIT, is_main, path_in_copy

# Starting pytest takes longer than most tasks' tests do, so we leave out what grading never uses.
_UNUSED_PLUGINS = """
    cacheprovider debugging doctest faulthandler junitxml legacypath logging pastebin recwarn
    setuponly setupplan stepwise subtests terminal threadexception unittest unraisableexception
""".split()
_PYTEST_OPTIONS = [
    f"--config-file={os.devnull}",
    f"--rootdir={KIT / 'tests'}",
    f"--confcutdir={KIT / 'tests'}",
    "--capture=no",
    "--assert=plain",
    *(f"-pno:{plugin}" for plugin in _UNUSED_PLUGINS),
]


@dataclass
class Job:
    number: int  # of the assignment
    task: str
    file: Path  # the student's
    source: bytes  # what that file holds
    banned: set[tuple[str, str]]  # the (file, function)s that it may not call
    seed: int
    user: str | None
    outcome_file: Path  # in an empty folder, where the process may write


def run_job(job: Job) -> None:
    """Write the task's problems, and the share of its tests that passed, to the outcome file."""
    os.chdir(job.outcome_file.parent)
    _silence_output()
    os.environ.update(BAI_SEED=str(job.seed), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="")
    sys.path[:0] = [str(KIT.parent), str(KIT / "labs")]

    tests = KIT / "tests" / f"test_a{job.number}.py"
    function = job.task.split(".")[-1]
    marker = _Marker(job)
    status = pytest.main([str(tests), f"-k=test_{function}_", *_PYTEST_OPTIONS], plugins=[marker])
    job.outcome_file.write_text(json.dumps(marker.outcome(status)), encoding="utf-8")


def _silence_output() -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)


def _become(user: str) -> None:
    """Give up root's rights for good. The current folder becomes the user's home."""
    import pwd  # here, because Windows has none

    account = pwd.getpwnam(user)
    os.chown(".", account.pw_uid, account.pw_gid)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.environ.update(HOME=os.getcwd(), USER=user, LOGNAME=user)


class _Marker:
    """A pytest plugin. It puts the student's function in place, and notes how each test ends."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.banned_names = {name for _, name in job.banned}
        self.banned_calls: set[str] = set()
        self.problems: list[str] = []
        self.num_tests = 0
        self.num_passed = 0

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.num_tests = len(session.items)
        module_name = path_in_copy(self.job.task).removesuffix(".py").replace("/", ".")
        module = importlib.import_module(module_name)
        if self.job.user:
            _become(self.job.user)
        try:
            _graft(module, self.job)
        except BaseException as error:
            reason = f"{type(error).__name__}: {error}"
            self.problems.append(f"{self.job.file.name} does not import: {reason}")
            session.items.clear()

    def pytest_runtest_call(self) -> None:
        sys.settrace(self._note_call)

    def _note_call(self, frame: FrameType, *_: object) -> None:
        """Python calls this as any function starts, whatever name it was called by."""
        name = frame.f_code.co_qualname
        if name in self.banned_names:
            file = Path(frame.f_code.co_filename)
            if (file.name, name) in self.job.banned and file != self.job.file:
                self.banned_calls.add(f"{name} in {file.parent.name}/{file.name}")

    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo
    ) -> pytest.TestReport:
        if call.excinfo:  # a skipped test counts as failed
            reason = call.excinfo.exconly().removeprefix("Failed: ")
            self.problems.append(f"{item.name}: {reason}")
        elif call.when == "call":
            self.num_passed += 1
        # Pytest's own report would read our source files for a traceback that nobody sees.
        outcome = "failed" if call.excinfo else "passed"
        return pytest.TestReport(item.nodeid, item.location, {}, outcome, None, call.when)

    def outcome(self, status: int) -> tuple[list[str], float]:
        if self.banned_calls:
            return [f"Refused: it calls {min(self.banned_calls)}. Write that work yourself."], 0.0
        if not self.problems and (status != pytest.ExitCode.OK or not self.num_passed):
            return ["The tests did not run to their end."], 0.0
        return self.problems, self.num_passed / max(self.num_tests, 1)


def _graft(module: ModuleType, job: Job) -> None:
    """Put the student's function into our module, so that one mistake is paid for only once."""
    name = job.task.split(".")[-1]
    # The student's file may import modules that they added beside it.
    search_path = sys.path if is_main(job.task) else sys.modules[module.__package__].__path__
    search_path.append(str(job.file.parent))

    our_owner = _owner(module, job.task)
    delattr(our_owner, name)  # or ours would stand in for one that they left out
    our_globals = dict(vars(module))

    exec(compile(job.source, str(job.file), "exec"), vars(module))
    their_members = dict(vars(_owner(module, job.task)))
    if name not in their_members:
        raise NameError(f"{job.file.name} does not define {name}")
    _use_our_defaults(their_members[name], vars(module), our_globals)

    # Everything becomes ours again, but for the function and any helpers that they added.
    vars(module).update(our_globals)
    for key, value in their_members.items():
        if key not in vars(our_owner):
            setattr(our_owner, key, value)


def _owner(module: ModuleType, task: str) -> Any:
    """What holds the task's function: the module, or a class in it."""
    owner = module
    for class_name in task.split(".")[1:-1]:
        owner = getattr(owner, class_name)
    return owner


def _use_our_defaults(function: Any, their_globals: dict, our_globals: dict) -> None:
    """A default such as `variance=head_variance` is bound to their function. Bind it to ours."""
    if not getattr(function, "__defaults__", None):
        return
    ours_by_id = {
        id(their_globals[key]): ours
        for key, ours in our_globals.items()
        if callable(ours) and callable(their_globals.get(key))
    }
    function.__defaults__ = tuple(
        ours_by_id.get(id(default), default) for default in function.__defaults__
    )
