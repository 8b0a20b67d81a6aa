import pytest

pytest.register_assert_rewrite(
    "tests.core.harness", "tests.core.invariants", "tests.core.workloads"
)
