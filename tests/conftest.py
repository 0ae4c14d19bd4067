import gc
import os
import shutil
import tempfile
from pathlib import Path

import jax
import jax.extend
import numpy as np
import pytest

jax.config.update("jax_enable_x64", True)
if jax.__version_info__ < (0, 11):  # XLA's older emitters compile sooner, and in one piece
    flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", flags)
gc.set_threshold(50_000, 20, 100)  # tracing makes many objects, and few cycles

SHARED = Path(__file__).parents[2] / "shared"
COMPILE_OPTIONS = {
    "jax_persistent_cache_min_compile_time_secs": 0.2,
    # A size limit makes JAX lock the cache, so that no worker reads half of an entry.
    "jax_compilation_cache_max_size": 2**32,
    "jax_disable_most_optimizations": True,  # which halves the time
    "jax_traceback_in_locations_limit": 0,
}


def pytest_configure(config):
    """Most of the time is compilation, so a run's workers and subprocesses share one cache."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder = tempfile.mkdtemp()
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    for name, value in COMPILE_OPTIONS.items():
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)


@pytest.fixture(scope="module", autouse=True)
def bounded_programs():
    """Each compiled program holds memory maps, of which Linux allows a process 65,530."""
    yield
    if len(jax.extend.backend.get_backend().live_executables()) > 300:
        jax.clear_caches()


@pytest.fixture
def optimised():
    """For a test whose programs take longer to run than to compile."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="module")
def overfilling():
    """Lets a full ExactGP skip rows as it does in a trace, with no compilation for each length."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("stream", "transfer"):
            patch.setattr(f"jaxgp_online._verbs.{module}.check_room", lambda *arguments: None)
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's data, which is never committed."""
    if not SHARED.is_dir():
        pytest.skip("needs the data sets in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def dataset(shared):
    """Loads (X, y, X_test, y_test) in the source's units; by default the last 10% is the test."""

    def load(name, test_rows=None):
        table = np.loadtxt(next((shared / "data").glob(f"{name}.csv*")), delimiter=",", skiprows=1)
        cut = len(table) * 9 // 10 if test_rows is None else len(table) - test_rows
        return table[:cut, :-1], table[:cut, -1], table[cut:, :-1], table[cut:, -1]

    return load
