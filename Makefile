PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
UV_VERSION := 0.14.0
TORCH_VERSION := 2.13.0
LOCK := $(UV) pip compile --quiet --universal --no-header --no-annotate

# uv is on the path for the scripts that make environments of their own.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-clients test-deploy test-gpu test-image test-ray test-torch test-slow lint format lock install

demo: .venv/runtime.installed  ## Serve the example model, call it, and show the metrics
	$(BIN)/python examples/demo.py

test: install  ## Everything but the slow tests
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal

test-slow: install  ## Every architecture, and the long tables of ops
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal -m slow

# The op tables, the public models' references and the executor's tests, forced onto PyTorch, and tests/devices.
TORCH_TESTS := tests/devices tests/ops tests/models/test_references.py tests/runtime/test_control_steps.py \
    tests/runtime/test_executor.py tests/runtime/test_random_programs.py --ignore tests/ops/test_openvino_fusions.py

test-torch: install .venvs/torch/installed  ## The PyTorch engine on the CPU
	.venvs/torch/bin/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal --torch-device cpu $(TORCH_TESTS)

test-gpu: install .venvs/torch/installed  ## The same tests on a GPU
	.venvs/torch/bin/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal --torch-device cuda $(TORCH_TESTS)

lint: .venv/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate_stubs.py --check
	$(BIN)/python scripts/generate_op_table.py --check

format: .venv/dev.installed
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

lock: $(UV)  ## Pin what pyproject.toml and requirements/*.in ask for
	$(LOCK) --python-version 3.11 pyproject.toml --extra data --extra hub --extra images --group dev -o requirements/dev.txt
	$(LOCK) --python-version 3.11 pyproject.toml --extra hub --extra images -c requirements/dev.txt -o requirements/runtime.txt
	$(LOCK) --python-version 3.11 pyproject.toml --extra gpu --extra hub --extra images -c requirements/dev.txt -o requirements/gpu.txt
	$(LOCK) --python-version 3.11 pyproject.toml --extra ray -c requirements/dev.txt -o requirements/ray.txt
	$(LOCK) --python-version 3.11 requirements/build.in -o requirements/build.txt
	$(LOCK) --python-version 3.11 requirements/paddle2.in -o requirements/paddle2.txt
	$(LOCK) --python-version 3.11 requirements/paddle3.in -o requirements/paddle3.txt
	$(LOCK) --python-version 3.11 requirements/paddlex.in -o requirements/paddlex.txt
	for peer in paddle2onnx rapidocr triton; do \
	    $(UV) pip compile --quiet --no-header --no-annotate --python-version 3.11 \
	        benchmarks/requirements/$$peer.in -o benchmarks/requirements/$$peer.txt || exit; \
	done

test-clients: .venv/dev.installed  ## Install grpcurl, Prometheus, kserve and perf_analyzer, and try the server with them
	$(BIN)/python scripts/install_test_clients.py
	$(BIN)/pytest --quiet -m '' tests/api/test_other_programs.py tests/client/test_alone.py

test-deploy: .venv/dev.installed  ## Check deploy/ with Prometheus, Kustomize, Compose and the schemas; install the packages
	$(BIN)/python scripts/install_test_clients.py
	$(BIN)/pytest --quiet -m '' tests/deploy tests/packaging/test_gpu_deployment.py tests/packaging/test_installs.py

test-image: .venv/dev.installed  ## Build the image with buildah, as root, and call the server in it
	scripts/build_image.sh
	$(BIN)/pytest --quiet -m '' tests/packaging/test_image.py

test-ray: .venv/dev.installed .venvs/ray/installed  ## Run a data set on two Ray nodes, and kill one
	$(BIN)/pytest --quiet -m '' tests/datasets/test_ray.py

install: .venv/dev.installed .venvs/paddle2/installed .venvs/paddle3/installed

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv==$(UV_VERSION)

.venv/%.installed: requirements/%.txt pyproject.toml | $(UV)
	$(UV) pip install --quiet --python .venv --compile-bytecode -r $< --editable .
	touch $@

# PyTorch stays out of .venv, so a CPU install is always tested without it. pip also finds a locally provided wheel.
.venvs/torch/installed: requirements/dev.txt pyproject.toml | $(UV)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet torch==$(TORCH_VERSION)
	$(UV) pip install --quiet --python $(@D) --compile-bytecode -r $< --editable .
	touch $@

# Paddle is the tests' oracle. It stays out of .venv, so the product is always tested without it.
.venvs/%/installed: requirements/%.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python '>=3.11,<3.13' $(@D)
	$(UV) pip install --quiet --python $(@D) --compile-bytecode -r $<
	touch $@
