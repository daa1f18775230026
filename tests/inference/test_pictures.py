"""Pictures in the Python API, against the features that `vmt features extract` stores for them."""

import re
from collections import deque
from pathlib import Path

import numpy as np
import pytest

import vmt_fairseq as vmt
from tests.inference import toy
from tests.matching.tiny_models import write_image_text_model
from tests.test_api import PAGE
from vmt_fairseq.cli.main import main

pytest.importorskip("av")
Image = pytest.importorskip("PIL.Image")

FILES = ["clip.mp4", "photo.jpg", "drawing.png"]
LINES, TARGETS = ["a dog"] * 3, ["红狗", "蓝狗", "红狗"]
EXIF_ORIENTATION = 0x0112


def extract(folder, backbone, out, *options):
    argv = folder / "pictures", "--backbone", backbone, "--out", folder / out, *options
    assert main(["features", "extract", *map(str, argv)]) == 0
    store = vmt.FeatureStore(folder / out)
    return [store[Path(name).stem] for name in FILES]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    from tests.video.media import plain, write_video

    folder, rng = tmp_path_factory.mktemp("seen"), np.random.default_rng(0)
    write_video(folder / "pictures/clip.mp4", plain((250 - 9 * n, 0, 0) for n in range(25)))
    on_its_side = Image.Exif()
    on_its_side[EXIF_ORIENTATION] = 6
    for name, exif in (("photo.jpg", on_its_side), ("drawing.png", Image.Exif())):
        noise = Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8))
        noise.resize((40, 30)).save(folder / "pictures" / name, exif=exif)
    pairs = toy.Split(LINES * 4, TARGETS * 4, [Path(name).stem for name in FILES] * 4)
    toy.write(folder / "data", {"train": pairs, "valid": pairs})
    return folder


@pytest.fixture(scope="module")
def paths(folder):
    return [folder / "pictures" / name for name in FILES]


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return write_image_text_model(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="module")
def stored(folder, siglip):
    """The translator's features, which are not made with the default settings."""
    return extract(folder, siglip, "f.h5", "--fps", 10, "--segment-length", 2)


@pytest.fixture(scope="module")
def fusion(folder, stored, siglip):
    options = (
        f"--user-dir vmt_fairseq --task video_translation --video-features {folder}/f.h5 "
        f"--arch fusion_transformer --fusion dec-init {toy.SIZES} --max-update 5 --save-interval 99"
    )
    path = toy.train(folder / "data", folder / "fusion", options)
    return vmt.Translator.load(path, folder / "data", cpu=True, backbone=siglip)


@pytest.fixture(scope="module")
def trained_matcher(folder, stored):
    from tests.toy import MATCHER, train

    options = "--video-features", folder / "f.h5", "--max-update", 1, "--disable-validation"
    train(folder / "data", folder / "matcher", *MATCHER, *options)
    return folder / "matcher/checkpoint_last.pt"


@pytest.fixture
def extracted(monkeypatch):
    """The names of the files that get decoded."""
    from vmt_fairseq.video import pipeline

    names, read = [], pipeline.read_segments
    monkeypatch.setattr(
        pipeline,
        "read_segments",
        lambda clip, **kw: names.append(clip.path.name) or read(clip, **kw),
    )
    return names


def scores(translator, **options):
    return [
        one.score for beam in translator.nbest(LINES, 2, max_len_b=1, **options) for one in beam
    ]


def test_a_fusion_model_sees_files_and_images_as_it_saw_their_features(fusion, paths, stored):
    def means(videos):
        return [each.mean for each in fusion.score(LINES, ["红狗"] * 3, videos=videos)]

    expected = means(stored)
    assert min(np.diff(sorted(expected))) > 1e-4
    mixed = [str(paths[0]), Image.open(paths[1]), stored[2]]
    for videos in (paths, deque(paths), np.array([*map(str, paths)]), mixed):
        assert means(videos) == pytest.approx(expected, abs=1e-5)
    assert scores(fusion, videos=[None, *paths[1:]]) == pytest.approx(
        scores(fusion, videos=[None, *stored[1:]]), abs=1e-5
    )


def test_a_matcher_gets_its_own_kind_of_features(fusion, folder, siglip, paths, stored):
    own = extract(folder, siglip, "default.h5")
    found = scores(fusion, videos=paths, rerank=siglip, rerank_weight=100)
    expected = scores(fusion, videos=stored, rerank=siglip, rerank_weight=100, rerank_videos=own)
    assert found == pytest.approx(expected, abs=1e-3)
    assert found != pytest.approx(scores(fusion, videos=stored, rerank=siglip, rerank_weight=100))


def test_a_file_is_read_once_for_all_its_lines_and_both_models(
    fusion, trained_matcher, paths, stored, extracted
):
    found = scores(fusion, videos=[paths[0], paths[1], str(paths[0])], rerank=trained_matcher)
    assert sorted(extracted) == FILES[:2]
    expected = scores(fusion, videos=[stored[0], stored[1], stored[0]], rerank=trained_matcher)
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_matcher_judges_pictures(trained_matcher, siglip, paths, stored):
    matcher = vmt.Matcher.load(trained_matcher, cpu=True, backbone=siglip)
    pictures = [paths[0], Image.open(paths[1]), paths[2]]
    found, expected = (matcher.similarity(TARGETS, each, lang="zh") for each in (pictures, stored))
    assert found == pytest.approx(expected, abs=1e-4)
    assert matcher.embed_videos(iter(pictures)).numpy() == pytest.approx(
        matcher.embed_videos(stored).numpy(), abs=1e-4
    )


def test_a_bad_picture_is_named(fusion, paths, tmp_path):
    Image.open(paths[2]).save(tmp_path / "scan.tiff")
    (tmp_path / "cut.png").write_bytes(paths[2].read_bytes()[:200])
    mistakes = {
        r"videos\[1\], .*scan.tiff.*PIL.Image.open": tmp_path / "scan.tiff",
        r"videos\[1\], .*cut.png": tmp_path / "cut.png",
        r"image videos\[1\]: .*truncated": Image.open(tmp_path / "cut.png"),
        r"image videos\[1\]: its mode F": Image.new("F", (8, 8), 0.5),
        r"videos\[1\] is .* no such file": tmp_path,
    }
    for message, picture in mistakes.items():
        with pytest.raises(vmt.InputError, match=message):
            fusion.translate(LINES, videos=[paths[1], picture, None])


def test_the_pages_example_runs(data, forward, siglip, paths, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in paths:
        Path(path.name).symlink_to(path)
    Image.open("drawing.png").save("drawing.webp")
    Path("google").mkdir()
    Path("google/siglip2-base-patch16-224").symlink_to(siglip)
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    [example] = [block for block in blocks if "photo.jpg" in block]
    names = {"translator": vmt.Translator.load(forward, data)}
    exec(example, names)
    assert [*map(type, names["seen"])] == [str] * 3


def test_a_captioner_reads_files_as_it_reads_their_stored_features(
    folder, stored, siglip, paths, capsysbinary
):
    options = (
        f"--user-dir vmt_fairseq --task video_captioning --video-features {folder}/f.h5 "
        "--arch video_captioner_tiny --decoder-layers 1 --encoder-embed-dim 32 --video-dropout 0 "
        "--max-update 30 --save-interval 99"
    )
    # A captioner does not train on videos that are held out, as all in the shared folder are.
    pairs = toy.Split(LINES, TARGETS, [Path(name).stem for name in FILES])
    held_out = toy.Split(LINES, TARGETS, ["other"] * 3)
    data = toy.write(folder / "captions", {"train": pairs, "valid": held_out})
    path = toy.train(data, folder / "captioner", options)
    assert vmt.Captioner.load(path, data).caption(stored) == TARGETS
    capsysbinary.readouterr()
    argv = data, "--path", path, "--backbone", siglip, folder / "pictures"
    assert main(["caption", *map(str, argv)]) == 0
    rows = capsysbinary.readouterr().out.decode().splitlines()
    assert rows == sorted(f"{file}\t{text}" for file, text in zip(paths, TARGETS, strict=True))
