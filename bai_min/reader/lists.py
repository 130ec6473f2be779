"""Pairs that a Python program has made itself."""

from collections.abc import Sequence

from ..data import InputError, Pairs


def checked(pairs: Pairs, name: str) -> Pairs:
    """A user's own Pairs, with lists for columns, or a refusal. Messages call them `name`."""

    def column(title: str, values: Sequence[str]) -> list[str]:
        if isinstance(values, str) or len(values) == 0 or len(values) != len(pairs.text_a):
            raise InputError(f"{name}: {title} must be a list of strings, one for each row.")
        for row, value in enumerate(values):
            if not isinstance(value, str):
                raise InputError(f"{name}: {title}[{row}] is {value!r}. Give a string.")
        return list(values)

    return Pairs(
        text_a=column("text_a", pairs.text_a),
        text_b=None if pairs.text_b is None else column("text_b", pairs.text_b),
        labels=column("labels", pairs.labels),
        extra={title: column(title, values) for title, values in pairs.extra.items()},
        source=pairs.source or name,
        remark=pairs.remark,
    )
