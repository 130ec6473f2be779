"""Which functions are assigned, for how many points, and how to replace their bodies."""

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
        "causal.frequencies": 15,
        "causal.condition": 10,
        "causal.backdoor_adjust": 10,
        "overlap.overlap": 15,
    },
    2: {
        "irm.irmv1_penalty": 12,
        "irm.irmv1_loss": 8,
        "irm.environment_logits": 6,
        "irm.head_variance": 8,
        "irm.environment_risk": 8,
        "irm.irmv2_loss": 8,
    },
    3: {
        "stratify.dummy_gradient": 10,
        "stratify.gumbel_softmax": 15,
        "stratify.disagreement": 10,
        "stratify.ascend": 15,
    },
    4: {
        "irm.Heads.mean": 5,
        "irm.Heads.grow": 8,
        "train.fine_round": 10,
        "train.coarse_round": 12,
        "train.bai": 15,
    },
    5: {},
}
_SHORT = {"causal": "shortcuts/causal", "overlap": "shortcuts/overlap"}  # as tasks name them
# Another function is blanked too, for no points, if its code matches: it then calls the parts that
# a task is built from, or holds a task's key line. So a new module needs no entry here.
GIVEAWAYS = {
    2: r"irmv1_penalty|environment_risk|(head|relative)_variance|weights\.mean|einsum\('bh,nkh",
    3: r"gumbel_softmax|maximize=True|\.T @ (\w+ / |points|gradient)",
    4: r"invariance_loss|fine_round|coarse_round|\.grow\(",
}
# These match a pattern, but the handouts give them to the students to build on.
_GIVEN = {"train._add_heads"}
# PyTorch's own answers to a task, as (file, function). The second is RelaxedOneHotCategorical's.
READY_MADE = {
    ("functional.py", "gumbel_softmax"),
    ("relaxed_categorical.py", "ExpRelaxedCategorical.rsample"),
}


def functions(package: Path) -> Iterator[tuple[str, ast.FunctionDef]]:
    """Every function and method of the package, named as the tasks are."""
    for path in sorted(package.rglob("*.py")):
        module = path.relative_to(package).with_suffix("").as_posix()
        module = path.stem if module in _SHORT.values() else module
        for node in ast.parse(path.read_bytes()).body:
            prefix, children = module, [node]
            if isinstance(node, ast.ClassDef):
                prefix, children = f"{module}.{node.name}", node.body
            for child in children:
                if isinstance(child, ast.FunctionDef):
                    yield f"{prefix}.{child.name}", child


@cache
def withheld(package: Path, number: int) -> list[str]:
    """The functions that are nobody's task, and would give this assignment away."""
    if number not in GIVEAWAYS:
        return []
    found = []
    for name, function in functions(package):
        body = function.body[1:] if ast.get_docstring(function) else function.body
        is_task = any(name in tasks for tasks in TASKS.values())
        if is_task or name in _GIVEN:
            continue
        if re.search(GIVEAWAYS[number], "\n".join(map(ast.unparse, body))):
            found.append(name)
    return found


def forbidden(number: int, task: str) -> set[tuple[str, str]]:
    """The (file, function)s that would do a task's work for it.

    In the package, those are its own solution, what is withheld, and the later tasks. Without the
    last, two tasks could each call the other, and both pass.
    """
    order = [name for tasks in TASKS.values() for name in tasks]
    names = order[order.index(task) :] + withheld(KIT.parent / "bai_min", number)
    return READY_MADE | {(Path(file_of(name)).name, name.partition(".")[2]) for name in names}


def file_of(task: str) -> str:
    """Its path within the package."""
    module = task.partition(".")[0]
    return _SHORT.get(module, module) + ".py"


def body_lines(source: str, task: str) -> tuple[slice, int]:
    """The lines of a function that follow its signature and docstring, and their indentation."""
    node: Any = ast.parse(source)
    for name in task.split(".")[1:]:
        named = [child for child in node.body if getattr(child, "name", None) == name]
        if not named:
            raise LookupError(f"bai_min has no {task}. Mend TASKS in {__file__}.")
        node = named[-1]
    first, lines = node.body[0], source.split("\n")
    if ast.get_docstring(node):
        start = first.end_lineno
    else:
        start = min(n.lineno for n in [first, *getattr(first, "decorator_list", [])]) - 1
        while lines[start - 1].strip()[:1] in ("", "#"):  # an opening comment belongs to the body
            start -= 1
    return slice(start, node.end_lineno), first.col_offset


def replace_body(package: Path, task: str, body: str) -> None:
    """Rewrite one function in place. Its signature and docstring stay, and its comments go."""
    path = package / file_of(task)
    source = path.read_text(encoding="utf-8")
    lines, (place, indent) = source.split("\n"), body_lines(source, task)
    lines[place] = [textwrap.indent(body.strip("\n"), " " * indent)]
    path.write_text("\n".join(lines), encoding="utf-8")
