PYTHON ?= python3
INSTALLED := .venv/.installed

.PHONY: install demo test lint gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	.venv/bin/python -m orchestrator.tune --space search_spaces/tae.py --data digits --quick

test: install
	.venv/bin/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Needs a GPU, torch, torchvision and pytest. It installs nothing, and starts no Ray.
gpu:
	$(firstword $(wildcard .venv/bin/python) $(PYTHON)) -m benchmarks.gpu

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-cache
	.venv/bin/mypy
