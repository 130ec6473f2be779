#!/usr/bin/env bash
# Gradescope runs this once, to build its image. That has Python 3.10, so uv fetches 3.11.
set -euo pipefail
cd "${AUTOGRADER:-/autograder}"

# The students' code runs as nobody, who must be able to read Python. So not in root's home.
umask 022
export UV_PYTHON_INSTALL_DIR="$PWD/python"

python3 -m pip --version || { apt-get update && apt-get install -y python3-pip; }
python3 -m pip install --target tools uv
tools/bin/uv venv --no-project --python 3.11 venv
# PyTorch without CUDA's gigabytes. Compiled now, or every submission would wait for that.
tools/bin/uv pip install --python venv --torch-backend cpu --compile-bytecode --no-cache \
    --requirements source/pyproject.toml pytest

# If nobody cannot use that Python, fail now, and not at the first submission.
runuser -u nobody -- venv/bin/python -c "import torch"
