import pytest

from benchmarks.films import Cue, srt
from vmt_fairseq.cli.main import main
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError
from vmt_fairseq.subtitles.corpus import read_subtitle_corpus


@pytest.fixture
def films(tmp_path):
    for film in ("a", "b.1", "c", "late"):
        (tmp_path / f"{film}.en.srt").write_text(srt([Cue(1250, 2500, f"film {film}")]))
        start = 9000 if film == "late" else 1200
        target = srt([Cue(start, start + 1200, "Schön")])
        (tmp_path / f"{film}.ger.srt").write_text(target, "cp1252")
    return tmp_path


def test_whole_videos_are_held_out_and_those_out_of_step_are_named(films, monkeypatch, caplog):
    monkeypatch.chdir(films)
    options = "-s en -t de --valid b.1.mp4 --test other=c --encoding cp1252 --out data"
    assert main(f"prepare subtitles . {options}".split()) == 0
    assert "late.en.srt and late.ger.srt are left out" in caplog.text
    data = PreparedData(films / "data")
    assert {name: (data.text(name, "en"), data.ids(name)) for name in data.manifest.splits} == {
        "train": (["film a"], ["a_1250ms_2500ms"]),
        "valid": (["film b.1"], ["b.1_1250ms_2500ms"]),
        "other": (["film c"], ["c_1250ms_2500ms"]),
    }
    assert data.text("train", "de") == ["Schön"]


def test_each_video_is_in_one_split_by_default(films):
    splits = read_subtitle_corpus(films, ("en", "de"), {}, "cp1252")
    assert list(splits) == ["train", "valid", "test"]
    assert sorted(split.source[0] for split in splits.values()) == ["film a", "film b.1", "film c"]
    with pytest.raises(InputError, match="none for training"):
        read_subtitle_corpus(films, ("en", "de"), {"valid": ["a", "c"], "test": ["b.1"]}, "cp1252")
    with pytest.raises(InputError, match="no video with both"):
        read_subtitle_corpus(films, ("en", "fr"), {})
