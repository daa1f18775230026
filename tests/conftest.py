import os
from pathlib import Path

# The models here are tiny: more threads only make parallel tests fight for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real corpora, features and the stock model."""
    if not os.environ.get("VMT_TEST_DATA"):
        pytest.skip("set VMT_TEST_DATA to the folder of real data (see docs/development.md)")
    return Path(os.environ["VMT_TEST_DATA"]).resolve()
