"""The command. With the backbone `mean_colour`, a segment's feature is its colour."""

import itertools
import json
import os
import shutil
import signal
import threading
import time
import weakref
from fractions import Fraction

import numpy as np
import pytest
import torch
from PIL import Image

from tests.commands import Running, refused, run
from tests.video.media import MeanColour, export, plain, write_video
from vmt_fairseq.cli.main import main
from vmt_fairseq.data import FeatureStore
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.writing import write_data
from vmt_fairseq.video.clips import Clip
from vmt_fairseq.video.extractor import Extractor
from vmt_fairseq.video.journal import open_journal
from vmt_fairseq.video.pipeline import extract_clips
from vmt_fairseq.video.settings import ExtractionSettings

COLOURS = {f"clip {i}": [(30 * i, 200 - 50 * j, 90) for j in range(1 + i % 3)] for i in range(6)}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for (name, colours), suffix in zip(COLOURS.items(), itertools.cycle([".mp4", ".mkv", ".MOV"])):
        write_video(folder / f"{name}{suffix}", plain(np.repeat(colours, 16, axis=0)))
    return folder


@pytest.fixture
def command(originals, mean_colour, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(originals, "clips")
    return "features", "extract", "clips", "--backbone", str(mean_colour), "--out", "f.h5"


def assert_colours(path, expected=COLOURS):
    store = FeatureStore(path)
    assert sorted(store) == sorted(expected)
    for name, colours in expected.items():
        np.testing.assert_allclose(255 * store[name], colours, atol=4)
    store.close()


@pytest.mark.parametrize(("batch", "workers", "threads"), [(1, 1, 1), (5, 3, 2), (64, 8, 5)])
def test_every_clip_gets_its_own_segments_in_order(command, batch, workers, threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert main([*command, "--batch-size", str(batch), "--workers", str(workers)]) == 0
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert_colours("f.h5")
    assert sorted(os.listdir()) == ["clips", "f.h5"]


def test_backbones_are_concatenated_in_order_and_recorded(command, brightness, tmp_path):
    write_video(tmp_path / "clips/ramp.mp4", plain(range(0, 256, 8)))
    Image.new("RGB", (20, 30), (10, 20, 60)).save("clips/photo.png")
    run("vmt", *command, "--backbone", brightness)
    store = FeatureStore("f.h5")
    expected = [[start + 64] * 3 + list(range(start, start + 128, 8)) for start in (0, 128)]
    np.testing.assert_allclose(255 * store["ramp"], expected, atol=2)
    np.testing.assert_allclose(255 * store["photo.png"], [[10, 20, 60] + [30] * 16], atol=1e-3)
    info = json.loads(run("vmt", "features", "info", "f.h5", "--json").stdout)
    assert info["backbones"] == ["colour.pt2", "motion.pt2"]
    assert [backbone["frames"] for backbone in info["extraction"].pop("backbones")] == [1, 16]
    assert info["extraction"] == {"fps": 25, "segment_length": 16, "grid": None}


def test_a_grid_goes_row_by_row(command):
    regions = np.arange(12, dtype=np.uint8).reshape(2, 2, 3) * 20
    Image.fromarray(regions.repeat(4, 0).repeat(4, 1)).save("clips/photo.png")
    assert main([*command, "--grid", "2"]) == 0
    store = FeatureStore("f.h5")
    np.testing.assert_allclose(255 * store["photo"], regions.reshape(4, 3), atol=1e-3)
    np.testing.assert_allclose(255 * store["clip 1"], np.repeat(COLOURS["clip 1"], 4, 0), atol=4)


def test_annotated_clips_are_cut_from_a_whole_video(command, tmp_path):
    write_video(tmp_path / "clips/-yt.webm", plain(np.repeat([0, 60, 120, 180], 10)), fps=10)
    (tmp_path / "val.json").write_text('[{"videoID": "-yt_1_3"}, {"videoID": "-yt_3_4"}]')
    assert main([*command, "--vatex", "val.json", "--fps", "5", "--segment-length", "5"]) == 0
    assert_colours("f.h5", {"-yt_1_3": [[60] * 3, [120] * 3], "-yt_3_4": [[180] * 3]})


def test_the_clips_of_subtitles_are_cut_to_the_frame(command, tmp_path):
    write_video(tmp_path / "clips/film 1.mkv", plain(range(10, 250, 8)))
    ids = ["film 1_200ms_290ms", "film 1_1015ms_1060ms", "gone_0ms_40ms"]
    splits = {
        "train": Split(["a b", "c"], ["d", "e f"], ids[1:]),
        "valid": Split(["g"], ["h"], ids[:1]),
    }
    write_data(tmp_path / "data", splits, source_lang="en", target_lang="de", tokenized=False)
    assert main([*command, "--clips", "data", "--segment-length", "1"]) == 0
    frames = {ids[0]: (5, 6, 7), ids[1]: (25, 26)}
    assert_colours("f.h5", {key: [[10 + 8 * n] * 3 for n in frames[key]] for key in frames})


def test_a_full_disk_loses_no_finished_clip(command, capsys):
    # The first limit stops a clip's own file, and the second the feature file.
    grid = "--grid", "8", "--workers", "1"
    assert "carries on" in refused(*command, *grid, max_file_bytes=2000)
    assert "the disk is full" in refused(*command, *grid, max_file_bytes=5000)
    assert main([*command, *grid]) == 0
    assert "0 extracted, 6 done before" in capsys.readouterr().out


def test_overwrite_never_replaces_a_video_or_a_backbone(command, tmp_path, capsys):
    model = shutil.copy(command[4], "model.pt2")
    for out in ("clips/clip 0.mp4", model):
        before = (tmp_path / out).read_bytes()
        assert main([*command[:4], model, "--out", out, "--overwrite"]) == 1
        assert "would destroy the input" in capsys.readouterr().err
        assert (tmp_path / out).read_bytes() == before
    for _ in range(2):
        assert main([*command[:5], "--out", "clips/f.h5", "--overwrite"]) == 0


def test_shards_merge_into_what_one_machine_gives(command, mean_colour):
    copy = shutil.copy(mean_colour, "same model.pt2")
    assert main([*command]) == 0
    for index in range(1, 8):  # More shards than clips, so one is empty.
        assert main([*command[:4], copy, "--shard", f"{index}/7", "--out", f"{index}.h5"]) == 0
    assert main(["features", "import", *(f"{i}.h5" for i in range(1, 8)), "--out", "all.h5"]) == 0
    assert_colours("all.h5")
    assert FeatureStore("all.h5").extraction == FeatureStore("f.h5").extraction


def test_corrupt_clips_are_named_and_only_they_are_tried_again(command, tmp_path):
    (tmp_path / "clips/a.mp4").write_text("<html>Video unavailable</html>")
    (tmp_path / "clips/b.jpg").touch()
    (tmp_path / "clips/c.mkv").symlink_to("nowhere")
    Image.new("RGB", (8, 8)).save("clips/d.png")
    message = refused(*command).partition("4 clip(s) failed")[2]
    assert all(name in message for name in ("a.mp4", "b.jpg", "c.mkv", "d.png: the backbones gave"))
    os.remove("clips/d.png")
    assert_colours("f.h5")
    write_video(tmp_path / "clips/a.mp4", plain([77]))
    os.remove("clips/b.jpg")
    os.remove("clips/c.mkv")
    assert "1 extracted, 6 done before" in run("vmt", *command).stdout
    assert_colours("f.h5", {**COLOURS, "a": [[77] * 3]})


def test_repeated_ids_are_refused_before_anything_is_loaded(command):
    shutil.copy("clips/clip 0.mp4", "clips/clip 1.mp4")
    message = refused(*command, "--backbone", "clips")
    assert "clip 1.mkv and clips/clip 1.mp4" in message
    assert os.listdir() == ["clips"]


def test_an_existing_file_is_never_mixed_with_other_features(command, tmp_path, capsys):
    assert main([*command]) == 0
    before = (tmp_path / "f.h5").read_bytes()
    other = export(tmp_path / "colour.pt2", MeanColour(2.0), (2, 3, 8, 8))
    for changed in [*command, "--fps", "10"], [*command[:4], str(other), *command[5:]]:
        assert main(changed) == 1
        assert "another kind of feature" in capsys.readouterr().err
    write_video(tmp_path / "clips/clip 0.mp4", plain([5]))
    assert main([*command]) == 1
    assert "other videos under the ids of clips/clip 0.mp4" in capsys.readouterr().err
    assert (tmp_path / "f.h5").read_bytes() == before
    assert main([*command, "--overwrite"]) == 0
    assert_colours("f.h5", {**COLOURS, "clip 0": [[5] * 3]})


def test_two_processes_do_not_write_one_file(command, tmp_path):
    with open_journal(tmp_path / "f.h5", {}, overwrite=False):
        assert "another process" in refused(*command)


def die_at_step():
    """`vmt`, killed just before its nth renaming or removal of a file."""
    steps = itertools.count(1)

    def counted(function):
        def step(*args, **options):
            if next(steps) == int(os.environ["STEP"]):
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*args, **options)

        return step

    os.replace, os.unlink, os.rmdir = map(counted, (os.replace, os.unlink, os.rmdir))
    return main()


def test_after_a_kill_at_any_step_the_same_command_carries_on(command, monkeypatch, capsys):
    for name in os.listdir("clips"):
        if name >= "clip 2":
            os.remove(f"clips/{name}")
    kept = []
    for step in itertools.count(1):
        monkeypatch.setenv("STEP", str(step))
        status = Running(f"{__name__}:die_at_step", *command).wait(check=False).returncode
        if status == 0:
            break
        assert status == -signal.SIGKILL
        assert main([*command]) == 0
        kept.append(int(capsys.readouterr().out.split()[-3]))
        assert_colours("f.h5", {name: COLOURS[name] for name in ("clip 0", "clip 1")})
        assert sorted(os.listdir()) == ["clips", "f.h5"]
        os.remove("f.h5")
    assert kept == sorted(kept) and set(kept) == {0, 1, 2}


def test_an_interrupted_job_keeps_its_clips_from_other_settings(command, tmp_path, monkeypatch):
    monkeypatch.setenv("STEP", "6")
    Running(f"{__name__}:die_at_step", *command).wait(check=False)
    parts = sorted((tmp_path / "f.h5.parts").glob("*.npy"))
    assert "other backbones or settings" in refused(*command, "--fps", "5")
    assert len(parts) > 1 and all(part.exists() for part in parts)
    os.truncate(parts[0], 130)  # As a power cut might leave it.
    assert f"{len(parts) - 1} done before" in run("vmt", *command).stdout
    assert_colours("f.h5")


class Watched(Extractor):
    """Counts the prepared segments that are alive, and the size of each batch."""

    def __init__(self, backbone):
        super().__init__(ExtractionSettings([str(backbone)], Fraction(25), 1), torch.device("cpu"))
        self.alive, self.most, self.batches = weakref.WeakSet(), 0, []
        self.prepared, self.ahead = 0, threading.Event()

    def prepare(self, segment):
        inputs = super().prepare(segment)
        self.alive.add(inputs[0])
        self.most, self.prepared = max(self.most, len(self.alive)), self.prepared + 1
        if self.prepared > 8:
            self.ahead.set()
        return inputs

    def __call__(self, segments):
        assert self.ahead.wait(60), "decoding stood still while the backbone ran"
        time.sleep(0.005)  # A backbone that is slower than decoding.
        self.batches.append(len(segments))
        return super().__call__(segments)


def test_decoding_runs_ahead_but_not_far_and_batches_span_clips(tmp_path, mean_colour):
    lengths = 1, 2, 300, 3
    clips = [Clip(str(n), write_video(tmp_path / f"{n}.mp4", plain([9] * n))) for n in lengths]
    extractor = Watched(mean_colour)
    results = extract_clips(clips, extractor, batch_size=4, workers=1)
    assert tuple(len(features) for _, features in results) == lengths
    assert sorted(extractor.batches) == [2] + [4] * 76
    assert extractor.most < 50


def test_a_failing_backbone_stops_the_decoders(tmp_path, mean_colour):
    class Failing(Watched):
        def __call__(self, segments):
            raise MemoryError

    clips = [Clip("a", write_video(tmp_path / "a.mp4", plain([9] * 200)))]
    threads = threading.active_count()
    with pytest.raises(MemoryError):
        list(extract_clips(clips, Failing(mean_colour), batch_size=2, workers=2))
    assert threading.active_count() == threads
