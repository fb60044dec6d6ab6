PYTHON ?= python3
BIN := .venv/bin
# Each worker starts on one stretch of the tests, so that a file's fixtures are seldom built twice.
IN_PARALLEL := -n auto --dist worksteal

.PHONY: demo gpu-kit test test-cuda test-gpu test-heavy test-machines test-newest test-paddle test-sweep test-targets test-torch dev

# Options go in ARGS, as in: make demo ARGS="--text book.txt"
demo: .venv/examples.installed
	$(BIN)/python examples/language_model.py $(ARGS)

test: dev
	$(BIN)/python -m pytest $(IN_PARALLEL) $(ARGS)

# The tests that take many seconds or gigabytes, and the cases that `test` leaves out of a long table.
test-heavy: dev
	DY2STATIC_TEST_HEAVY=1 $(BIN)/python -m pytest $(IN_PARALLEL) -m heavy $(ARGS)

# Every compiled function on awkward inputs, on each executor. The two targets above run a seeded part.
test-sweep: dev
	DY2STATIC_TEST_SWEEP=1 DY2STATIC_TEST_HEAVY=1 $(BIN)/python -m pytest $(IN_PARALLEL) tests/sweep tests/library/test_library_table.py $(ARGS)

# The suite on the newest Python, with the other compiler. Needs micromamba and clang.
NEWEST ?= 3.15
NEWEST_HOME := .venv/python$(NEWEST)

test-newest: $(NEWEST_HOME)/dev.installed
	clang --version
	CC=clang $(NEWEST_HOME)/bin/python -m pytest $(IN_PARALLEL) $(ARGS)

$(NEWEST_HOME)/dev.installed: pyproject.toml | $(NEWEST_HOME)/bin/pip
	$(NEWEST_HOME)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@

$(NEWEST_HOME)/bin/pip:
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(NEWEST_HOME)" --override-channels --channel conda-forge \
		python=$(NEWEST) pip

# The CuPy executor without a GPU: each kernel is compiled by NVRTC, and run through a shim on a strict double.
CONFORMANCE := $(wildcard ../shared/conformance)
ON_THE_DOUBLE := tests/cuda tests/executor/test_compiled_primitives.py tests/executor/test_fusion.py \
	tests/autograd/test_converted_op_table.py tests/ndarray/test_numpy_elsewhere.py tests/runtime/test_arrays_with_tensors.py \
	tests/runtime/test_stores.py tests/debugging/test_profile.py \
	tests/distributed/test_ranks.py::test_gradients_on_gpus_go_by_nccl_or_by_a_call_that_takes_them

test-cuda: export DY2STATIC_TEST_DEVICE := double
test-cuda: export DY2STATIC_TEST_NVRTC := 1
test-cuda: dev .venv/nvrtc.installed
	$(BIN)/python -m pytest $(IN_PARALLEL) $(ON_THE_DOUBLE) $(ARGS)
	PYTHONPATH=tests .ci/conformance static $(BIN)/python -m support.cuda

# On a real GPU. This installs nothing: PYTHON must have CuPy, PyTorch, JAX and what `make test` needs.
test-gpu: export DY2STATIC_TEST_DEVICE := gpu
test-gpu: export DY2STATIC_EXECUTOR := cupy
test-gpu: export PYTHONPATH := $(CURDIR):$(PYTHONPATH)
test-gpu:
	$(PYTHON) -c 'import dy2static as ds; ds.set_device("gpu")'
	env -u DY2STATIC_EXECUTOR $(PYTHON) -m pytest $(IN_PARALLEL) $(ARGS)
	.ci/conformance static $(PYTHON)
	$(if $(CONFORMANCE),$(PYTHON) benchmarks/gpu.py)

# What a machine without a network needs for a first run on its GPU: see docs/gpu.md.
gpu-kit: dev
	$(BIN)/python benchmarks/gpu_kit/pack.py build/gpu-kit.tar.gz

# Generated code and the runtime under the sanitizers; then the tiles of other processors. Needs gcc.
ON_THE_CPU := tests/executor/test_native_matmul.py tests/executor/test_native_convolution.py

test-targets: dev
	CC="gcc -fsanitize=address,undefined -fno-sanitize-recover=all" ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so)" \
		$(BIN)/python -m pytest $(IN_PARALLEL) $(ON_THE_CPU) tests/executor/test_fusion.py tests/executor/test_compiled_primitives.py
	for bytes in 16 64; do CC="gcc -DVECTOR_BYTES=$$bytes" $(BIN)/python -m pytest $(IN_PARALLEL) $(ON_THE_CPU) || exit; done

# Exported C under ThreadSanitizer, and on aarch64. Needs gcc, aarch64-linux-gnu-gcc and qemu-aarch64.
test-machines: dev
	DY2STATIC_TEST_MACHINES=1 $(BIN)/python -m pytest $(IN_PARALLEL) tests/export_c/test_other_machines.py $(ARGS)

# PyTorch is kept apart, so that `test` stays quick and shows that nothing else needs it.
test-torch: dev .venv/torch/installed
	PYTHONPATH=$(CURDIR)/.venv/torch $(BIN)/python -m pytest $(IN_PARALLEL) tests/pytorch $(ARGS)

.venv/torch/installed: tests/pytorch/requirements.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --upgrade --target $(@D) -r $<
	touch $@

# The tests that compare with PaddlePaddle itself, which are skipped where it is not installed.
test-paddle: dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "paddlepaddle~=3.3.0"
	$(BIN)/python -m pytest $$(grep -rl 'importorskip("paddle"' tests --include="*.py") $(ARGS)

# Tests start dozens of interpreters. Under PYTHONDONTWRITEBYTECODE, each would spend a second compiling the library.
dev: .venv/dev.installed
	$(BIN)/python -m compileall -q dy2static ir backward executor tests/support

# The stem names the extra to install.
.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
