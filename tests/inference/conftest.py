import pytest

from tests.inference import toy


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    splits = {name: toy.split(name, n) for name, n in (("train", 64), ("valid", 4), ("test", 3))}
    splits["test"].target = None
    return toy.write(tmp_path_factory.mktemp("toy") / "data", splits)


@pytest.fixture(scope="session")
def forward(data, tmp_path_factory):
    """Trained by fairseq alone and without -s or -t: it has no fingerprints and no languages."""
    options = f"--arch transformer {toy.SIZES} {toy.TO_CONVERGENCE} --save-interval-updates 115"
    return toy.train(data, tmp_path_factory.mktemp("forward"), options)


@pytest.fixture(scope="session")
def reverse(data, tmp_path_factory):
    """Trained under this package's task and architecture, from Chinese to English."""
    options = (
        "--user-dir vmt_fairseq --task video_translation -s zh -t en --arch vmt_transformer "
        f"{toy.SIZES} {toy.TO_CONVERGENCE} --no-epoch-checkpoints"
    )
    return toy.train(data, tmp_path_factory.mktemp("reverse"), options)
