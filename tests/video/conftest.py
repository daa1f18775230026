from importlib.util import find_spec

import pytest

if not all(map(find_spec, ("av", "PIL", "transformers"))):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def mean_colour(tmp_path_factory):
    from tests.video.media import MeanColour, export

    return export(tmp_path_factory.mktemp("models") / "colour.pt2", MeanColour(), (2, 3, 8, 8))


@pytest.fixture(scope="session")
def brightness(tmp_path_factory):
    from tests.video.media import Brightness, export

    return export(tmp_path_factory.mktemp("models") / "motion.pt2", Brightness(), (2, 3, 16, 8, 8))
