import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.helpers.inference_fixtures"]

SHARED_DATA = Path(__file__).parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# The tests run in parallel, on small tensors, and leave nothing in the user's dataset cache.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_DATASETS_CACHE"] = tempfile.mkdtemp(prefix="hf-fer-tests-")
atexit.register(shutil.rmtree, os.environ["HF_DATASETS_CACHE"], ignore_errors=True)
# The Hub client raises OverflowError on a timeout of several weeks, which a caching proxy's setup may set.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", "10")), 86_400))


@pytest.fixture(scope="session")
def reference_data_directory():
    """The directory of real data and reference outputs, which the repository may not carry."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real data and reference outputs in ../shared")
    return SHARED_DATA
