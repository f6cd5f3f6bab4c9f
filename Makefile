PYTHON ?= python3
WORKERS ?= --numprocesses auto --dist worksteal
INSTALL = -m pip install --quiet --constraint constraints.txt
NO_XYLOSIM = echo "xylosim needs a C++ compiler and Python's headers, so its tests will be skipped."
PLATFORMS = x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc

.PHONY: demo test test-quick test-hardware test-avx2 test-arm test-lowest test-newest lint site \
    wheel-check platform-check bench

demo: .venv-demo/installed
	.venv-demo/bin/neurodeploy demo

test: .venv/installed
	.venv/bin/python -m pytest -q $(WORKERS)

# All but the tests that start Lava, train, or run the manual.
test-quick: .venv/installed
	.venv/bin/python -m pytest -q $(WORKERS) -m "not slow and not hardware"

# The long tests for other hardware: many more graphs under Verilator, synthesis down to the
# bitstreams and the iCE40's netlist, real speech on Xylo, and the kernels for other processors.
test-hardware: .venv/installed
	.venv/bin/python -m pytest -q $(WORKERS) -m hardware

# As on an x86 processor without AVX-512, where the kernels and PyTorch take other paths.
test-avx2: .venv/installed
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+bmi,+bmi2,+popcnt,+lzcnt \
	    ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 $(MAKE) test

# Arm Linux must give this machine's integers. It needs qemu-aarch64 and micromamba.
test-arm: .venv/installed .venv-arm/installed
	.venv/bin/neurodeploy demo --out build/arm
	.venv/bin/python tests/fingerprints.py build/arm > build/arm/expected.txt
	PYTHONPATH=.:.venv-arm/packages NUMBA_CACHE_DIR=.venv-arm/kernels \
	    qemu-aarch64 -L .venv-arm/aarch64-conda-linux-gnu/sysroot .venv-arm/bin/python \
	    tests/fingerprints.py build/arm > build/arm/found.txt
	diff build/arm/expected.txt build/arm/found.txt

# The quick tests and the demo, with every dependency at its lower bound. It needs Python 3.11.
test-lowest: .venv-lowest/installed
	.venv-lowest/bin/python -m pytest -q $(WORKERS) -m "not slow and not hardware"
	.venv-lowest/bin/neurodeploy demo

# The tests with no version held. Name the newest Python, as in PYTHON=python3.14.
test-newest: .venv-newest/installed
	.venv-newest/bin/python -m pytest -q $(WORKERS)

# The manual, in build/site. Any warning, such as a broken link, is an error.
site: .venv/installed
	.venv/bin/sphinx-build --quiet --fail-on-warning --nitpicky --fresh-env docs build/site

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

# Every mandatory dependency, and all that it needs, has a wheel for each platform.
platform-check: .venv-uv/installed
	set -e; export MACOSX_DEPLOYMENT_TARGET=14.0; \
	for platform in $(PLATFORMS); do for python in 3.11 3.12 3.13; do \
	.venv-uv/bin/uv pip compile --quiet pyproject.toml --only-binary :all: \
	    --python-platform $$platform --python-version $$python > /dev/null; \
	echo "$$platform, Python $$python: wheels for all"; done; done

bench: .venv/installed
	.venv/bin/python benchmarks/simulator.py
	.venv/bin/python benchmarks/training.py
	.venv/bin/python benchmarks/streaming.py
	.venv/bin/python benchmarks/waits.py
	.venv/bin/python benchmarks/onnx_export.py
	.venv/bin/python benchmarks/microcontroller.py

.venv-demo/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python $(INSTALL) --editable .
	touch $@

.venv/installed: pyproject.toml constraints.txt peers.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(INSTALL) --editable '.[dev]'
	.venv/bin/python $(INSTALL) --no-deps --requirement peers.txt
	.venv/bin/python $(INSTALL) xylosim 2>/dev/null || $(NO_XYLOSIM)
	touch $@

.venv-uv/installed:
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python $(INSTALL) uv
	touch $@

.venv-arm/installed: constraints.txt .venv-uv/installed
	rm -rf .venv-arm
	micromamba create --quiet --yes --prefix ./.venv-arm --platform linux-aarch64 \
	    --channel conda-forge python=3.11 sysroot_linux-aarch64=2.28 libstdcxx
	.venv-uv/bin/uv pip install --quiet --target .venv-arm/packages --constraint constraints.txt \
	    --python-platform aarch64-manylinux_2_28 --python-version 3.11 numba safetensors scipy
	touch $@

# Each ">=" of pyproject.toml becomes "==", so a bound that cannot be installed fails here.
.venv-lowest/installed: pyproject.toml peers.txt .venv-uv/installed
	.venv-uv/bin/uv venv --quiet --clear --python $(PYTHON) .venv-lowest
	sed -nE '/^\[project\]/,$$ s/.*"([a-z0-9-]+)(\[.*\])?>=([0-9.]+)".*/\1==\3/p' pyproject.toml \
	    > .venv-lowest/bounds.txt
	.venv-uv/bin/uv pip install --quiet --python .venv-lowest --constraint .venv-lowest/bounds.txt \
	    --editable '.[dev,xylo]'
	.venv-uv/bin/uv pip install --quiet --python .venv-lowest --no-deps --requirement peers.txt
	touch $@

.venv-newest/installed: pyproject.toml peers.txt .venv-uv/installed
	.venv-uv/bin/uv venv --quiet --clear --python $(PYTHON) .venv-newest
	.venv-uv/bin/uv pip install --quiet --python .venv-newest --editable '.[dev,xylo]'
	.venv-uv/bin/uv pip install --quiet --python .venv-newest --no-deps --requirement peers.txt
	touch $@
