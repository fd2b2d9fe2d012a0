ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN = .venv/$(1)/Scripts
else
PYTHON ?= python3
BIN = .venv/$(1)/bin
endif
WORKERS ?= auto
# Many tests start an interpreter, which would otherwise compile all of graphc again.
unexport PYTHONDONTWRITEBYTECODE
# The tests that hold on any device. Flushing subnormals is a hint, which a driver may ignore.
CONFORMANCE = tests/gpu/test_kernels.py tests/gpu/test_calls.py tests/gpu/test_merging.py tests/opencl \
	tests/backends/maths tests/backends/lower/test_planners.py -k "not ([native or oclgrind or flushes)"

.PHONY: demo test test-fast test-long gpu intel wheels wine qemu minimums lint docs pymc clients bench conformance

# Each target has a virtual environment of its own, with the extra of the same name.
.venv/%/installed: pyproject.toml
	$(PYTHON) -m venv .venv/$*
	$(call BIN,$*)/pip install --quiet --editable '.[$*]'
	touch $@

# It fetches Intel's OpenCL runtime only where no other works.
runtime-%: .venv/%/installed
	$(call BIN,$*)/python tools/opencl_runtime.py

.PRECIOUS: .venv/%/installed

demo: runtime-demo
	$(call BIN,demo)/python examples/demo.py

test: runtime-test
	$(call BIN,test)/pytest --numprocesses $(WORKERS) --dist worksteal -m "not long"

# The fuzzers, and the tests of very large graphs and of crowds of processes.
test-long: runtime-test
	$(call BIN,test)/pytest --numprocesses $(WORKERS) --dist worksteal -m long

# The tests that look at one part at a time, and start no other process.
test-fast: runtime-test
	$(call BIN,test)/pytest --numprocesses $(WORKERS) --dist worksteal tests/test_pool.py tests/opt \
		tests/backends/ir tests/backends/schedule tests/backends/driver/test_allocation.py tests/gradient

# The GPU's schedule, its budgets, and the hazards on it. They need no GPU.
gpu: runtime-test
	$(call BIN,test)/pytest --numprocesses $(WORKERS) --dist worksteal tests/gpu
	HAZARD_INCLUDING=gpu GRAPHC_FLAGS=mode=OPENCL,opencl.schedule=gpu $(call BIN,test)/pytest \
		--numprocesses $(WORKERS) --dist worksteal tests/hazards

# The GPU's kernels and the devices' tests on Intel's runtime, even where another one works.
intel: .venv/test/installed
	$(call BIN,test)/pip install --quiet --editable '.[intel]'
	PYOPENCL_CTX=intel $(call BIN,test)/pytest --numprocesses $(WORKERS) --dist worksteal \
		tests/gpu/test_kernels.py tests/gpu/test_calls.py tests/gpu/test_merging.py tests/opencl

# That an install builds nothing, on each platform that the manual names.
wheels: .venv/platforms/installed
	$(call BIN,platforms)/python tools/wheels.py

# The README's example and native kernels, on Windows x64 and on Linux for aarch64.
wine qemu: .venv/platforms/installed
	tools/emulate.sh $@

.venv/minimums/installed: pyproject.toml
	$(PYTHON) -m venv .venv/minimums
	sed -nE 's/^ *(requires = \[)?"([a-z_]+)>=([0-9.]+)[";].*/\2==\3/p' pyproject.toml > $(@D)/pins.txt
	$(call BIN,minimums)/pip install --quiet --requirement $(@D)/pins.txt --editable '.[test]'
	touch $@

# The oldest release of each dependency that pyproject.toml allows, without the longest tests.
minimums: .venv/minimums/installed
	$(call BIN,minimums)/pytest --numprocesses $(WORKERS) --dist worksteal \
		-m "not long" -k "not (chain or flat or browser or example or wide_vectors)"

lint: .venv/lint/installed
	$(call BIN,lint)/ruff check .
	$(call BIN,lint)/ruff format --check .
	$(call BIN,lint)/mypy
	$(call BIN,lint)/lint-imports

docs: .venv/docs/installed
	$(call BIN,docs)/mkdocs build --strict

.venv/clients/installed: pyproject.toml tests/clients/requirements.txt
	$(PYTHON) -m venv .venv/clients
	$(call BIN,clients)/pip install --quiet --editable . pytest
	$(call BIN,clients)/pip install --quiet --no-deps --requirement tests/clients/requirements.txt
	$(call BIN,clients)/pip install --quiet --no-deps --upgrade --target $(@D)/last-pymc3 pymc3==3.11.6
	touch $@

.venv/pymc/installed: pyproject.toml
	$(PYTHON) -m venv .venv/pymc
	$(call BIN,pymc)/pip install --quiet --editable '.[pymc]' pymc-extras pytest pytest-xdist
	touch $@

# With whichever PyMC pip picks for $(PYTHON): 5 on Python 3.11, and 6 from 3.12 on.
pymc: .venv/pymc/installed
	$(call BIN,pymc)/pytest --numprocesses $(WORKERS) --dist worksteal tests/pymc_backend/check_*.py

clients: .venv/clients/installed pymc
	$(call BIN,clients)/pytest tests/clients/check_clients.py

bench: .venv/bench/installed
	$(call BIN,bench)/python -m benchmarks

# The kernels' tests, and then the benchmark beside the peers that are installed, on whichever device is present.
conformance: runtime-test
	$(call BIN,test)/graphc info
	$(call BIN,test)/pytest --numprocesses $(WORKERS) --dist worksteal $(CONFORMANCE)
	$(call BIN,test)/python -m benchmarks.device
