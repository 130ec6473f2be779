"""Which functions are assigned, for how many points, and how to replace their bodies."""

import ast
import textwrap
from collections.abc import Iterator
from pathlib import Path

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
# Blanked too, and worth no points, because they hold the core of a task in other words.
WITHHELD = {
    2: ["irm.relative_variance", "baselines.naive_heads"],
    3: ["stratify.eiil_matrix", "stratify.kmeans"],
}
# What the tasks are put together from. Any other function that uses one of these is a variant of
# a task, and is withheld without being listed: so a new method cannot give an answer away.
PARTS = {
    2: {"irmv1_penalty", "environment_risk", "head_variance"},
    3: {"gumbel_softmax", "disagreement"},
    4: {"invariance_loss", "fine_round", "coarse_round", "grow"},
}


def functions(package: Path) -> Iterator[tuple[str, ast.FunctionDef]]:
    """Every function and method of the package, named as the tasks are."""
    for path in sorted(package.glob("*.py")):
        for node in ast.parse(path.read_bytes()).body:
            is_class = isinstance(node, ast.ClassDef)
            prefix = f"{path.stem}.{node.name}" if is_class else path.stem
            for child in node.body if is_class else [node]:
                if isinstance(child, ast.FunctionDef):
                    yield f"{prefix}.{child.name}", child


def withheld(package: Path, number: int) -> list[str]:
    """The functions that are nobody's task, and would give this assignment away."""
    found = list(WITHHELD.get(number, []))
    for name, function in functions(package):
        used = {getattr(n, "id", None) or getattr(n, "attr", None) for n in ast.walk(function)}
        if used & PARTS.get(number, set()) and not any(name in TASKS[n] for n in TASKS):
            found.append(name)
    return found


def file_of(task: str) -> str:
    return task.partition(".")[0] + ".py"


def body_lines(source: str, task: str) -> tuple[slice, int]:
    """The lines of a function that follow its signature and docstring, and their indentation."""
    node = ast.parse(source)
    for name in task.split(".")[1:]:
        named = [child for child in node.body if getattr(child, "name", None) == name]
        if not named:
            raise LookupError(f"bai_min has no {task}. Mend the lists in {__file__}.")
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
