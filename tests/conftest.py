"""Keeps the tests on one thread each, and their Rays on loopback and off the user's files."""

import os
import secrets

import pytest

# Tests share the cores, and threads that wait for each other then make torch many times slower.
os.environ["OMP_NUM_THREADS"] = "1"

# Ray reads these when it is imported.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    RAY_worker_niceness="0",
    RAY_AUTH_MODE="token",
    RAY_AUTH_TOKEN=secrets.token_hex(32),
)


@pytest.fixture(scope="session", autouse=True)
def _scratch_home(tmp_path_factory):
    """A cluster's head calls the cloud metadata addresses unless it finds this file."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = str(home)


def pytest_collection_modifyitems(items):
    """The files that take minutes go first, so that the workers end together."""
    slow = ("test_on_a_cluster", "test_on_local_ray", "test_comparison", "test_run", "test_outages")
    items.sort(
        key=lambda item: (item.path.stem not in slow, "orchestrator" not in item.path.parts[-4:])
    )
