"""Keeps the tests seeded, and away from the user's cache."""

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "ckgen", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("ckgen")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA sm_90 GPU, and is skipped without one")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from ckgen.devices import default_target

        if default_target() != "sm_90":
            pytest.skip("needs an NVIDIA sm_90 GPU and the cuda extra")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CKGEN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
