PYTHON ?= python3
INSTALL = -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-quick lint wheel-check bench

demo: .venv-demo/installed
	.venv-demo/bin/neurodeploy demo

test: .venv/installed
	.venv/bin/python -m pytest -q --numprocesses auto --dist worksteal

# All but the tests that start Lava, train, or run the manual.
test-quick: .venv/installed
	.venv/bin/python -m pytest -q --numprocesses auto --dist worksteal -m "not slow"

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# The wheel, in an environment and a folder of its own.
wheel-check: .venv/installed
	rm -rf build dist
	.venv/bin/python -m build --wheel
	set -e; place=$$(mktemp -d); trap 'rm -rf "$$place"' EXIT; \
	$(PYTHON) -m venv "$$place/env"; \
	"$$place/env/bin/python" $(INSTALL) dist/*.whl; \
	cd "$$place"; env/bin/neurodeploy demo

bench: .venv/installed
	.venv/bin/python benchmarks/simulator.py
	.venv/bin/python benchmarks/streaming.py
	.venv/bin/python benchmarks/waits.py
	.venv/bin/python benchmarks/microcontroller.py

.venv-demo/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python $(INSTALL) --editable .
	touch $@

.venv/installed: pyproject.toml constraints.txt peers.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(INSTALL) --editable '.[dev]'
	.venv/bin/python $(INSTALL) --no-deps --requirement peers.txt
	touch $@
