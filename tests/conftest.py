import compileall
import os
from collections import Counter
from pathlib import Path

# The models here are tiny: more threads only make parallel tests fight for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings

import vmt_fairseq
from tests import toy
from tests.recipe.workspace import workspace  # noqa: F401  (a fixture of the recipe and report tests)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

FEW_BUT_SLOW = ("test_demo.py", "test_examples.py", "test_check_gpu.py", "test_end_to_end.py")


def pytest_sessionstart():
    """Under PYTHONDONTWRITEBYTECODE, every command of a test would compile the package anew."""
    compileall.compile_dir(Path(vmt_fairseq.__file__).parent, quiet=2)


def pytest_collection_modifyitems(items):
    """Long files go first, so that no worker is left to run one alone at the end."""
    counts = Counter(item.path for item in items)
    items.sort(key=lambda x: (x.path.name not in FEW_BUT_SLOW, -counts[x.path], x.path))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real corpora, features and the stock model."""
    if not os.environ.get("VMT_TEST_DATA"):
        pytest.skip("set VMT_TEST_DATA to the folder of real data (see docs/development.md)")
    return Path(os.environ["VMT_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    return toy.write_data(tmp_path_factory.mktemp("toy") / "prepared data")


@pytest.fixture(scope="session")
def toy_features(tmp_path_factory):
    return toy.write_features(tmp_path_factory.mktemp("toy") / "my features.h5")


@pytest.fixture(scope="session")
def toy_translator(toy_data, tmp_path_factory):
    """A half-trained checkpoint, with room left for a reward to improve it."""
    folder = tmp_path_factory.mktemp("toy") / "xe"
    options = ["--task", "video_translation", "--arch", "vmt_transformer_tiny", *toy.TINY]
    options += ["--optimizer", "adam", "--lr", 0.005, "--batch-size", 16, "--max-update", 24]
    toy.train(toy_data, folder, *options, "--disable-validation", "--save-interval", 100)
    return folder / "checkpoint_last.pt"


@pytest.fixture(scope="session")
def toy_matcher(toy_data, toy_features, tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy") / "matcher"
    options = [*toy.MATCHER, "--video-features", toy_features, "--max-update", 60]
    toy.train(toy_data, folder, *options, "--save-interval", 100, "--validate-interval", 100)
    return folder / "checkpoint_last.pt"
