PYTHON ?= python3
KUBERNETES ?= 1.34
IMAGE ?= mcp-berth:0.3.0
# Never KUBECONFIG: the tests must not reach your current cluster by accident.
TEST_CLUSTER := .kind/kubeconfig
BIN := .venv/bin
# A second environment, on the image's version of Python. There, measuring coverage costs almost nothing.
IMAGE_BIN := .venv-image/bin
QUICK := not faults and not package and not soak
MINUTES ?= 5
# Each worker has a control plane of its own, and takes whole files. WORKERS=0 runs in one process.
WORKERS ?= 2
PARALLEL := --numprocesses=$(WORKERS) --dist=loadfile
# The pure decisions, which the unit tests alone must cover. pyproject.toml has the same list as an import contract.
PURE := webhook/berth/policy/*,*/billing/accrual.py,*/billing/history.py,*/billing/holdings.py,*/billing/pricing.py,*/billing/recorder.py,*/billing/timeline.py,*/usage/rules.py,*/rightsizing/sizes.py,*/rightsizing/trends.py
OLDEST := 1.31
# What can differ between Kubernetes versions: CEL, defaulting, the charging formula, the controllers and the scheduler.
VERSIONED := $(addprefix tests/cluster/test_,accounting.py extender.py grace.py guards.py injection.py plans.py preemption.py queue.py scheduling.py status.py)
VERSIONED += $(addprefix tests/cluster/test_surge.py::test_,\
  a_deployment_that_fills_free_rolls_out_and_back_but_does_not_scale_up \
  an_evicted_pod_that_is_slow_to_stop_is_replaced_at_once \
  a_replacement_that_outstays_its_time_is_deleted_whatever_its_tenant_does)
VERSIONED += $(addprefix tests/cluster/test_storage.py::test_,\
  of_two_expansions_that_each_fit_alone_one_wins \
  an_ephemeral_claim_has_its_room_in_storage_before_it_outlives_its_pod \
  a_wildcard_role_cannot_forge_the_size_of_a_claim)
VERSIONED += tests/faults/test_queue_faults.py
VERSIONED += tests/faults/test_scheduling_faults.py::test_a_claim_is_never_made_on_a_pod_as_it_was_before_its_wake

export BERTH_SANDBOX_KUBERNETES := $(KUBERNETES)
# The tests start hundreds of processes, and without bytecode each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup run test test-unit test-faults test-package test-oldest test-soak soak coverage coverage-unit coverage-cluster lint format generate generate-json bench image push kind-up kind-test kind-down

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

setup: .venv/ready ## Make .venv, with Berth and its tools

.venv/ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Berth needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[sandbox,dev]'
	@touch $@

.venv-image/ready: .venv/ready Dockerfile
	"$$($(BIN)/python -m tools.image_python)" -m venv --clear .venv-image
	$(IMAGE_BIN)/pip install --quiet --no-compile --editable '.[sandbox,dev]'
	@touch $@

run: setup ## Start a real control plane with Berth, play the tour, and stay up until Ctrl-C
	@exec $(BIN)/berth sandbox --dir .sandbox --play examples/tour.sh

test: setup ## Run the tests on a real control plane; KUBERNETES=1.31 for the oldest, ARGS for pytest
	$(BIN)/pytest -m '$(QUICK)' $(PARALLEL) $(ARGS)

test-unit: setup ## Run the tests that need no control plane
	$(BIN)/pytest tests/unit $(ARGS)

test-faults: .venv-image/ready ## Run the slow tests, which kill and freeze things under load
	$(IMAGE_BIN)/pytest -m faults $(PARALLEL) $(ARGS)

test-package: setup ## Try the wheel, a git install, kind-test's selection and a tiny benchmark
	$(BIN)/pytest -m package --numprocesses=$(WORKERS) --dist=loadgroup $(ARGS)

test-oldest: setup ## Run what can differ between Kubernetes versions on the oldest that is supported
	BERTH_SANDBOX_KUBERNETES=$(OLDEST) $(BIN)/pytest -m 'not large' $(PARALLEL) $(VERSIONED) $(ARGS)

# This seed's first faults reach every kind of server, and its operator drains a node early.
test-soak: .venv-image/ready ## Run the slice of the soak test that CI runs
	$(IMAGE_BIN)/pytest tests/soak -m soak --soak-seed=13 --soak-minutes=1 $(ARGS)

soak: .venv-image/ready ## Play tenants, operators and faults for MINUTES, and check Berth's promises; SEED repeats a run
	$(IMAGE_BIN)/pytest tests/soak -m soak --capture=no $(if $(SEED),--soak-seed=$(SEED)) --soak-minutes=$(MINUTES) $(ARGS)

coverage: coverage-cluster coverage-unit ## Run the tests and hold branch coverage at 100% for pure decisions and above 85% overall
	$(IMAGE_BIN)/coverage combine --quiet --keep .coverage-unit .coverage-cluster
	$(IMAGE_BIN)/coverage report --fail-under=85

# Each half has a data file of its own, so that `make --jobs` can run them side by side.
coverage-%: export COVERAGE_FILE = $(CURDIR)/.$@

coverage-unit: .venv-image/ready
	$(IMAGE_BIN)/coverage erase
	$(IMAGE_BIN)/coverage run -m pytest tests/unit
	$(IMAGE_BIN)/coverage combine --quiet
	$(IMAGE_BIN)/coverage report --include='$(PURE)' --fail-under=100

coverage-cluster: .venv-image/ready
	$(IMAGE_BIN)/coverage erase
	$(IMAGE_BIN)/coverage run -m pytest -m '$(QUICK)' $(PARALLEL) --ignore=tests/unit $(ARGS)
	$(IMAGE_BIN)/coverage combine --quiet

lint: setup ## Check style, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup ## Fix style
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

generate: setup ## Remake the CRDs, the Helm chart and the command reference from their sources
	$(BIN)/python -m tools

generate-json: setup ## Remake docs/json.md from what the commands print on a sandbox
	$(BIN)/pytest --quiet tests/install/test_manual.py --rewrite-json-page

bench: .venv-image/ready ## Measure Berth beside its peers, in about 45 minutes
	$(IMAGE_BIN)/python -m bench $(ARGS)

image: ## Build IMAGE for this machine
	docker build --tag $(IMAGE) .

push: ## Build IMAGE for amd64 and arm64, and push it
	@test '$(origin IMAGE)' != file || { echo 'Name your registry: make push IMAGE=REGISTRY/berth:TAG' >&2; exit 2; }
	docker buildx build --platform linux/amd64,linux/arm64 --tag $(IMAGE) --push .

kind-up: setup image ## Create the three-node kind cluster `berth`, and install Berth on it
	mkdir -p .kind
	kind get clusters | grep -qx berth || kind create cluster --name berth --config tests/kind.yaml --kubeconfig .kind/kubeconfig --wait 5m
	kind export kubeconfig --name berth --kubeconfig .kind/kubeconfig
	kubectl --kubeconfig .kind/kubeconfig get csr -o name | xargs -r kubectl --kubeconfig .kind/kubeconfig certificate approve
	docker build --tag berth-test-mcp:1 tests/kubelet/mcp
	kind load docker-image --name berth $(IMAGE) berth-test-mcp:1
	$(BIN)/berth install --kubeconfig .kind/kubeconfig --image $(IMAGE)

kind-test: setup ## Run the portable and real-kubelet tests on that cluster, or on TEST_CLUSTER=KUBECONFIG_FILE
	@test -f '$(TEST_CLUSTER)' || { echo 'No $(TEST_CLUSTER): run make kind-up, or name a kubeconfig in TEST_CLUSTER' >&2; exit 2; }
	$(BIN)/pytest '--test-cluster=$(TEST_CLUSTER)' $(ARGS)

kind-down: ## Delete that cluster
	kind delete cluster --name berth --kubeconfig .kind/kubeconfig
	rm -rf .kind
