"""BAI: find the hidden environments in a training set, then train a model that holds in all."""

from importlib import import_module
from typing import Any

_HOMES = {"fit": "api", "open_run": "results", "Options": "options", "Pairs": "pairs"}
_HOMES |= {"InputError": "messages", "METHODS": "methods"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    # On demand, so that `python -m bai_min.train` does not find itself imported already.
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
