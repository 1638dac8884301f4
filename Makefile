# 3.14 runs every test; without it, any later Python will do. Outside this folder, .python-version cannot hide that one.
WHERE := -c 'import sys; print(sys.executable)'
PYTHON ?= $(shell python$$(cat .python-version) $(WHERE) 2>/dev/null || (cd / && python3 $(WHERE)))
BIN := .venv/bin

.PHONY: demo test lint docs benchmark

demo: .venv/installed
	$(BIN)/foldwise demo

test: .venv/installed-dev
	$(BIN)/python -m pytest -q -rs

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/zensical build --strict

# make benchmark SUITE=boosting TABLES=folder
benchmark: .venv/installed-bench
	$(BIN)/python -m benchmarks $(or $(SUITE),boosting) $(if $(TABLES),--tables $(TABLES))

# Some systems' Python lacks ensurepip, and leaves a half-made folder behind.
$(BIN)/pip:
	"$(PYTHON)" -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ .venv/installed
