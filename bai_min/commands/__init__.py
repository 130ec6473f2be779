"""The ways in: `fit` and `compare` for Python, and the commands train, evaluate and data."""

from importlib import import_module

from ..output.messages import run_command


def main(name: str) -> None:
    run_command(lambda: import_module(f".{name}", __name__).main())
