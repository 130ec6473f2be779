"""Editions: how a run that an earlier release began can still be finished as it was begun.

When a change would move the results of a run, we raise the edition and keep the old behaviour for
the old number. A run stores its edition, and keeps it when it resumes. A new run gets the newest.
Everything that depends on the edition is in this file, so you can skip it to read today's code.

    1   The first release.
    2   A coarse round has its own λ, steps and rate. Group DRO and the known bias are corrected.
    3   A held-out dev set keeps the copies of a row on one side.
"""

from dataclasses import asdict
from typing import Any

from ..train import Hyperparameters

_NEWEST = 3


def _edition_in(config: dict[str, Any]) -> int:
    """The edition of a stored run. The first release stored none."""
    return config.get("edition", 1)


def _last_changed(options: Any, known_bias: bool, users_own: bool) -> int:
    """The edition in which the results of `options.method` last changed."""
    if options.preset == "laptop":
        return 3
    # A user's own method may be built from BAI's rounds, so it changes when they do.
    if options.method in ("bai", "group-dro") or known_bias or users_own:
        return 2
    return 1


def _in_folder_name(options: Any) -> list[int]:
    """What the edition adds to the digest in a run folder's default name."""
    return [] if options.edition == 1 else [options.edition]


def _is_first_edition(options: Any) -> bool:
    return options.edition == 1


def _known_bias_is_balanced(options: Any) -> bool:
    """The first edition fitted overlap to every class, and left the classes' shares in it."""
    return not _is_first_edition(options)


def _draws_groups_equally(options: Any) -> bool:
    """The first edition's Group DRO drew the rows as they came, and only weighted the groups."""
    return not _is_first_edition(options)


def _keeps_copies_together(options: Any) -> bool:
    return options.edition >= 3


def _old_preset(options: Any) -> dict[str, Any] | None:
    """The values of the options' preset in their edition, or None if they are today's."""
    if options.edition != 1 or options.preset == "laptop":
        return None
    values = asdict(Hyperparameters())
    values.update(select="last", penalty=(100.0,), coarse_steps=None, coarse_lr=None)
    if options.task == "mnli":
        values.update(lr=5e-5)
    if options.preset == "small":
        values.update(model="google/bert_uncased_L-2_H-128_A-2", epochs=2, lr=3e-4)
        values.update(penalty=(1000.0,), tries=5)
    if options.preset == "released":
        fine_penalty = {"fever": 1e5, "qqp": 1e3}.get(options.task, 1e4)
        values.update(penalty=(fine_penalty, 100.0), stratify_steps=3000)
        values.update(loss="released", membership="drawn", head_init="random")
        if options.task == "mnli":
            values.update(envs=(5, 2, 2, 2))
    if options.model == "toy" or (options.task == "toy" and options.model is None):
        values.update(model="toy", epochs=5, lr=1e-2)
    return values


def _in_old_cache(store: Any, name: str, num_rows: int) -> bool:
    """Whether a stopped pass over these rows was cached as the first release did it.

    That release sorted all the rows of a pass by length at once, not block by block.
    """
    return num_rows <= 2**19 and store.load(f"{name}.0") is not None
