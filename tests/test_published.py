"""Figures that others have published. Coloured MNIST takes minutes: see docs/results.md."""

import runpy
from pathlib import Path

import torch
from pytest import approx


def test_the_linear_example_of_arjovsky_et_al():
    torch.manual_seed(0)
    errors = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/published.py"))["linear"]()
    assert errors["least squares"] == approx(0.82, abs=0.05)
    assert errors["IRMv1"] < 0.3
