PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test dev

# Options go in ARGS, as in: make demo ARGS="--text book.txt"
demo: .venv/examples.installed
	$(BIN)/python examples/language_model.py $(ARGS)

test: dev
	$(BIN)/python -m pytest -n auto $(ARGS)

dev: .venv/dev.installed

# The stem names the extra to install.
.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
