#!/usr/bin/env bash
# Gradescope runs this once, to build its image. That has Python 3.10, so uv fetches 3.11.
set -euo pipefail
cd "${AUTOGRADER:-/autograder}"

python3 -m pip --version || { apt-get update && apt-get install -y python3-pip; }
python3 -m pip install --target tools uv
tools/bin/uv venv --no-project --python 3.11 venv
# PyTorch without CUDA's gigabytes. Compiled now, or every submission would wait for that.
tools/bin/uv pip install --python venv --torch-backend cpu --compile-bytecode --no-cache \
    --requirements source/pyproject.toml pytest
