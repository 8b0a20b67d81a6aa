PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo demo-kafka test test-long test-cgroup lint schemas reference fuzz-api fuzz-requests bench

demo: .venv/has-test
	$(BIN)/python -m examples.demo

demo-kafka: .venv/has-test
	$(BIN)/python -m examples.demo --kafka

test: .venv/has-test
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

test-long: .venv/has-test
	$(BIN)/pytest --numprocesses=2 -m long

# Needs root, and Debian's qemu-system-x86, busybox-static, cpio and kmod.
test-cgroup: .venv/has-test
	$(BIN)/python -m compileall -q rota/ rota/engine/ rota/events/ rota/projections/
	tests/in-vm env ROTA_TEST_CONTAINMENT=cgroup $(BIN)/pytest -p no:cacheprovider -o timeout=900 \
		tests/e2e/test_containment.py tests/e2e/test_users.py

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/has-test
	$(BIN)/python -m rota.events.avro

reference: schemas
	$(BIN)/python -m rota.events.reference > docs/events.md

# Each run has a new seed. ROTA_FUZZ_SEED repeats one.
fuzz-api: .venv/has-test
	ROTA_FUZZ_EXAMPLES=200 ROTA_FUZZ_SEED=$${ROTA_FUZZ_SEED:-$$(date +%s)} \
		$(BIN)/pytest -s -o timeout=3600 tests/e2e/test_api_fuzz.py

fuzz-requests: .venv/has-test
	ROTA_FUZZ_SEEDS=400 $(BIN)/pytest tests/core/test_producers.py

# Needs Slurm too: see docs/benchmarks.md.
bench: .venv/has-test .venv/has-bench
	$(BIN)/python -m compileall -q rota/ rota/engine/ rota/events/ rota/projections/
	$(BIN)/python -m benchmarks.throughput
	$(BIN)/python -m benchmarks.scheduler
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.site_policy
	$(BIN)/python -m benchmarks.nodes --seconds 20
	$(BIN)/python -m benchmarks.producers
	$(BIN)/python -m benchmarks.workflows
	$(BIN)/python -m benchmarks.workflows --kafka

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rota needs Python 3.11+")'
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
