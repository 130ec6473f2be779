"""Which functions are assigned, for how many points, and how to replace their bodies.

An assignment has warm-ups, which are functions of the package that a lesson explains, and a main
task, which no lesson solves. The main task's solution is a file in labs/, outside the package.
"""

import ast
import textwrap
from pathlib import Path
from typing import Any

KIT = Path(__file__).resolve().parent

# {assignment: {module.function: points}}. A task's tests are those named test_<function>_*.
TASKS: dict[int, dict[str, int]] = {
    1: {
        "causal.frequencies": 7,
        "causal.condition": 6,
        "causal.backdoor_adjust": 6,
        "overlap.overlap": 6,
        "identify.restore": 15,
        "identify.front_door": 20,
        "identify.bounds": 15,
    },
    2: {
        "irm.irmv1_penalty": 5,
        "irm.irmv1_loss": 4,
        "irm.environment_logits": 4,
        "irm.head_variance": 4,
        "irm.environment_risk": 4,
        "irm.irmv2_loss": 4,
        "rivals.conditional_entropy": 18,
        "rivals.invariant_features": 20,
        "rivals.rex_loss": 12,
    },
    3: {
        "stratify.dummy_gradient": 5,
        "stratify.gumbel_softmax": 7,
        "stratify.disagreement": 5,
        "stratify.ascend": 8,
        "exact.best_split": 15,
        "exact.best_partition": 20,
        "exact.move_gains": 15,
    },
    4: {
        "irm.Heads.mean": 3,
        "irm.Heads.grow": 4,
        "train.fine_round": 5,
        "train.coarse_round": 6,
        "train.bai": 7,
        "votes.place_rows": 18,
        "votes.environment_losses": 10,
        "votes.fair_votes": 22,
    },
    5: {
        "chance.sign_flip_p": 12,
        "chance.best_of_p": 15,
        "chance.bootstrap_gains": 18,
    },
}
PROJECT = 5  # it is set after the others, and has the whole package
# The module of each main task. In the students' copy it lies beside bai_min/.
MAIN_MODULES = {1: "identify", 2: "rivals", 3: "exact", 4: "votes", 5: "chance"}
# The tasks name these modules of the package without their folder.
_SHORT_NAMES = {"causal": "shortcuts/causal", "overlap": "shortcuts/overlap"}

# All that assignments 1 to 4 have of the package: the five files, and the toy.
MODULES = """
    data evaluate irm stratify train shortcuts/causal shortcuts/overlap shortcuts/toy
""".split()
# The authors' variants of two tasks would give those away. So they are blanked too, for no points.
WITHHELD = {2: ["irm.relative_variance", "train._released_irmv2_loss"]}
# PyTorch's own answers to a task, as (file, function). The second is RelaxedOneHotCategorical's.
READY_MADE = {
    ("functional.py", "gumbel_softmax"),
    ("relaxed_categorical.py", "ExpRelaxedCategorical.rsample"),
}


# Where a task lies


def is_main(task: str) -> bool:
    return task.partition(".")[0] in MAIN_MODULES.values()


def file_of(task: str) -> str:
    """A warm-up's path within the package, or the name of a main task's file."""
    module = task.partition(".")[0]
    return _SHORT_NAMES.get(module, module) + ".py"


def path_in_copy(task: str) -> str:
    """The task's file, from the top of the students' copy."""
    if is_main(task):
        return file_of(task)
    return f"bai_min/{file_of(task)}"


def solution_file(task: str) -> Path:
    if is_main(task):
        return KIT / "labs" / file_of(task)
    return KIT.parent / "bai_min" / file_of(task)


# What a task may not call


def all_tasks() -> list[str]:
    return [task for tasks in TASKS.values() for task in tasks]


def forbidden(number: int, task: str) -> set[tuple[str, str]]:
    """The (file, function)s that would do a task's work for it.

    Of ours, those are its own solution, what is withheld, and the later tasks. Without the last,
    two tasks could each call the other, and both pass.
    """
    tasks = all_tasks()
    this_and_later = tasks[tasks.index(task) :]
    banned = set(READY_MADE)
    for name in this_and_later + WITHHELD.get(number, []):
        function = name.partition(".")[2]
        banned.add((Path(file_of(name)).name, function))
    return banned


# Replacing a function's body


def body_lines(source: str, task: str) -> tuple[slice, int]:
    """The lines of a function that follow its signature and docstring, and their indentation."""
    node: Any = ast.parse(source)
    for name in task.split(".")[1:]:  # a function, or a class and then its method
        named = [child for child in node.body if getattr(child, "name", None) == name]
        if not named:
            raise LookupError(f"{file_of(task)} has no {task}. Mend TASKS in {__file__}.")
        node = named[-1]

    first = node.body[0]
    start = first.end_lineno if ast.get_docstring(node) else _start_with_comments(source, first)
    return slice(start, node.end_lineno), first.col_offset


def _start_with_comments(source: str, statement: ast.stmt) -> int:
    """The index of a statement's first line, counting the decorators and comments above it."""
    lines = source.split("\n")
    decorators = getattr(statement, "decorator_list", [])
    start = min(node.lineno for node in [statement, *decorators]) - 1
    while lines[start - 1].strip()[:1] in ("", "#"):
        start -= 1
    return start


def replace_body(package: Path, task: str, body: str) -> None:
    """Rewrite one function in place. Its signature and docstring stay, and its comments go.

    `package` is a copy's bai_min/. A main task's file is looked for beside it.
    """
    folder = package.parent if is_main(task) else package
    path = folder / file_of(task)
    source = path.read_text(encoding="utf-8")
    place, indent = body_lines(source, task)
    lines = source.split("\n")
    lines[place] = [textwrap.indent(body.strip("\n"), " " * indent)]
    path.write_text("\n".join(lines), encoding="utf-8")
