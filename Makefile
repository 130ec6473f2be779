# Each target sets up .venv first, if need be. Pass options with ARGS="--task mnli".
PYTHON ?= python3
# The version that the published figures were measured with.
TORCH ?= torch==2.13.0
BIN = .venv/bin

.PHONY: run test notebooks slides site check-site lint

run: .venv/ready
	$(BIN)/python -m bai_min.train $(ARGS)

test: .venv/ready
	$(BIN)/python -m pytest $(ARGS)

notebooks: .venv/ready
	$(BIN)/jupyter lab notebooks $(ARGS)

slides: .venv/site
	$(BIN)/python notebooks/publish.py slides

site: .venv/site
	$(BIN)/python notebooks/publish.py site $(ARGS)

# Opens every page and slide of the site in the chromium on your PATH.
check-site: .venv/browser
	$(BIN)/python -m pytest slides/test_in_browser.py $(ARGS)

lint: .venv/ready
	$(BIN)/python -m pip install --quiet ruff==0.17.8 mypy==2.5.0
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[dev]"
	touch $@

# Only the first build of the slides or the site needs a network.
.venv/site: .venv/ready
	$(BIN)/python -m pip install --quiet --editable ".[site]"
	touch $@

.venv/browser: .venv/site
	$(BIN)/python -m pip install --quiet --editable ".[browser]"
	touch $@
