"""Which functions are assigned, for how many points, and how to replace their bodies."""

import ast
import textwrap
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
# Blanked too, and worth no points, because they would give a task away.
WITHHELD = {2: ["irm.relative_variance"]}


def file_of(task: str) -> str:
    return task.partition(".")[0] + ".py"


def body_lines(source: str, task: str) -> tuple[slice, int]:
    """The lines of the task's function that follow its docstring, and their indentation."""
    node = ast.parse(source)
    for name in task.split(".")[1:]:
        named = [child for child in node.body if getattr(child, "name", None) == name]
        if not named:
            raise LookupError(f"bai_min has no {task}. Mend TASKS in {__file__}.")
        node = named[-1]
    if not ast.get_docstring(node):
        raise LookupError(f"{task} has no docstring, so a student could not tell what to write.")
    return slice(node.body[0].end_lineno, node.end_lineno), node.body[0].col_offset


def replace_body(package: Path, task: str, body: str) -> None:
    """Rewrite one function in place. Its signature and docstring stay, and its comments go."""
    path = package / file_of(task)
    source = path.read_text(encoding="utf-8")
    lines, (place, indent) = source.split("\n"), body_lines(source, task)
    lines[place] = [textwrap.indent(body.strip("\n"), " " * indent)]
    path.write_text("\n".join(lines), encoding="utf-8")
