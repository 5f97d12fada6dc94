# `make serve` and `make test` do all their own set-up, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt --editable

.PHONY: serve test lint

serve: $(VENV)/.serve
	$(BIN)/usvt serve $(ARGS)

test: $(VENV)/.test
	$(BIN)/pytest $(ARGS)

# mypy needs the package under its installed name.
lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	bin=$(abspath $(BIN)); link=$$(mktemp -d); ln -s $(CURDIR) $$link/usvt; cd $$link; \
	$$bin/mypy --config-file usvt/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache --explicit-package-bases \
		usvt/cli.py usvt/adapters usvt/backends usvt/guardrail usvt/offline usvt/proxy; \
	status=$$?; rm -r $$link; exit $$status

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.serve: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[local]'
	touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[train,dev]'
	touch $@
