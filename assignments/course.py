"""Which functions are assigned, for how many points, and how to replace their bodies.

An assignment has warm-ups, which are functions of the package that a lesson explains, and a main
task, which no lesson solves. The main task's solution is a file in labs/, outside the package.
"""

import ast
import re
import textwrap
from collections.abc import Iterator
from functools import cache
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
# The module of each main task. In the students' copy it lies beside bai_min/.
_MAIN_MODULES = {1: "identify", 2: "rivals", 3: "exact", 4: "votes", 5: "chance"}
# The tasks name these modules of the package without their folder.
_SHORT_NAMES = {"causal": "shortcuts/causal", "overlap": "shortcuts/overlap"}

# Another function is blanked too, for no points, if its code matches: it then calls the parts that
# a task is built from, or holds a task's key line. So a new module needs no entry here.
GIVEAWAYS = {
    2: r"irmv1_penalty|environment_risk|(head|relative)_variance|weights\.mean|einsum\('bh,nkh",
    3: r"gumbel_softmax|maximize=True|\.T @ (\w+ / |points|gradient)",
    4: r"\b(invariance_loss|fine_round|coarse_round)\b|\.grow\(",
}
# These match a pattern, but the handouts give them to the students to build on.
_GIVEN = {"train._add_heads"}
# PyTorch's own answers to a task, as (file, function). The second is RelaxedOneHotCategorical's.
READY_MADE = {
    ("functional.py", "gumbel_softmax"),
    ("relaxed_categorical.py", "ExpRelaxedCategorical.rsample"),
}


# Where a task lies


def _is_main(task: str) -> bool:
    return task.partition(".")[0] in _MAIN_MODULES.values()


def file_of(task: str) -> str:
    """A warm-up's path within the package, or the name of a main task's file."""
    module = task.partition(".")[0]
    return _SHORT_NAMES.get(module, module) + ".py"


def _path_in_copy(task: str) -> str:
    """The task's file, from the top of the students' copy."""
    if _is_main(task):
        return file_of(task)
    return f"bai_min/{file_of(task)}"


def _solution_file(task: str) -> Path:
    if _is_main(task):
        return KIT / "labs" / file_of(task)
    return KIT.parent / "bai_min" / file_of(task)


# What would give a task away


def functions(package: Path) -> Iterator[tuple[str, ast.FunctionDef]]:
    """Every function and method of the package, named as the tasks are."""
    for path in sorted(package.rglob("*.py")):
        module = path.relative_to(package).with_suffix("").as_posix()
        if module in _SHORT_NAMES.values():
            module = path.stem
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.FunctionDef):
                yield f"{module}.{node.name}", node
            elif isinstance(node, ast.ClassDef):
                for child in node.body:
                    if isinstance(child, ast.FunctionDef):
                        yield f"{module}.{node.name}.{child.name}", child


@cache
def _code_of_functions(package: Path) -> dict[str, str]:
    """{a function's name: its body, without the docstring and the comments}"""
    code = {}
    for name, function in functions(package):
        statements = function.body[1:] if ast.get_docstring(function) else function.body
        code[name] = "\n".join(ast.unparse(statement) for statement in statements)
    return code


def _all_tasks() -> list[str]:
    return [task for tasks in TASKS.values() for task in tasks]


@cache
def withheld(package: Path, number: int) -> list[str]:
    """The functions that are nobody's task, and would give this assignment away."""
    if number not in GIVEAWAYS:
        return []
    exempt = _GIVEN.union(_all_tasks())
    return [
        name
        for name, code in _code_of_functions(package).items()
        if name not in exempt and re.search(GIVEAWAYS[number], code)
    ]


def forbidden(number: int, task: str) -> set[tuple[str, str]]:
    """The (file, function)s that would do a task's work for it.

    Of ours, those are its own solution, what is withheld, and the later tasks. Without the last,
    two tasks could each call the other, and both pass.
    """
    tasks = _all_tasks()
    this_and_later = tasks[tasks.index(task) :]
    banned = set(READY_MADE)
    for name in this_and_later + withheld(KIT.parent / "bai_min", number):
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
    folder = package.parent if _is_main(task) else package
    path = folder / file_of(task)
    source = path.read_text(encoding="utf-8")
    place, indent = body_lines(source, task)
    lines = source.split("\n")
    lines[place] = [textwrap.indent(body.strip("\n"), " " * indent)]
    path.write_text("\n".join(lines), encoding="utf-8")
