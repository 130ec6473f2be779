"""The ways in: `fit` for Python, and the command lines of train, evaluate and data."""

from importlib import import_module

from ..output.messages import run_command


def main(name: str) -> None:
    run_command(import_module(f".{name}", __name__).main)
