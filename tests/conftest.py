import gc
import os

import pytest
from hypothesis import HealthCheck, settings

# The test problems are tiny, and workers that each spin BLAS threads only slow one another.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The second of two workers starts half-way. Keep it from compiling what the first is compiling."""
    apart = [item for item in items if item.get_closest_marker("no_cached_kernels")]
    rest = [item for item in items if not item.get_closest_marker("no_cached_kernels")]
    middle = len(items) // 2
    items[:] = rest[:middle] + apart + rest[middle:]


def pytest_collection_finish():
    gc.freeze()  # the collector would walk all the imported libraries again and again


@pytest.fixture(scope="session", autouse=True)
def same_examples_in_any_order():
    from c2s_cvx.testing.seeded import isolated

    with isolated():
        yield


@pytest.fixture(scope="module")
def workers():
    """A user's own Dask cluster of two processes."""
    import distributed

    from tests.instances import LOOPBACK

    with distributed.Client(**LOOPBACK | {"n_workers": 2}) as client:
        yield client
