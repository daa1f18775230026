import json
import re

import pytest

import vmt_fairseq as vmt
from benchmarks import films
from benchmarks.subtitles import film_scores, lost_forms
from tests.commands import run
from tests.inference import toy
from tests.matching.tiny_models import write_image_text_model
from vmt_fairseq.cli.main import main
from vmt_fairseq.files import read_lines

pysubs2 = pytest.importorskip("pysubs2")

SRT = """1
00:00:00,200 --> 00:00:00,900
A man holds
<i>a book</i>.

2
00:00:01,000 --> 00:00:01,100

3
00:00:01,200 --> 00:00:02,000
A woman in a "red" shirt, at a table.
"""
TIMES = [(200, 900), (1000, 1100), (1200, 2000)]


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    pytest.importorskip("av")
    return write_image_text_model(tmp_path_factory.mktemp("siglip"))


def cues(path):
    events = pysubs2.load(path)
    assert [(event.start, event.end) for event in events] == TIMES
    return [" ".join(event.plaintext.split()) for event in events]


def test_a_film_is_subtitled_in_ordinary_text_and_reranked(real_data, siglip, tmp_path):
    stock, film = real_data / "stock_model", real_data / "videos/book.mkv"
    options = {"target_lang": "de", "tokenized": True, "like": stock}
    clips = [f"book_{start}ms_{end}ms" for start, end in TIMES]
    data = toy.write(tmp_path / "data", {"valid": toy.Split(["a"] * 3, None, clips)}, **options)
    (tmp_path / "film.SRT").write_bytes(SRT.replace("\n", "\r\n").encode("utf-8-sig"))
    translate = "translate", data, "--path", stock / "model.pt", "--input", tmp_path / "film.SRT"
    assert main([*map(str, translate), "--output", str(tmp_path / "film.de.vtt")]) == 0
    assert (tmp_path / "film.de.vtt").read_text().startswith("WEBVTT")
    first, empty, last = cues(tmp_path / "film.de.vtt")
    assert (first, empty) == ("Ein mann hält ein buch.", "")
    assert last.startswith("Eine frau") and last.endswith("tisch.") and "&" not in last

    seen = "--video", film, "--rerank", siglip, "--rerank-weight", 10_000
    run("vmt", *translate, *seen, "--output", tmp_path / "film.de.srt")

    # The same choice, by way of a feature file that `vmt features extract` makes.
    extract = film, "--clips", data, "--backbone", siglip
    assert main(["features", "extract", *map(str, extract), "--out", str(tmp_path / "f.h5")]) == 0
    store, matcher = vmt.FeatureStore(tmp_path / "f.h5"), vmt.Matcher.load(siglip)
    translator = vmt.Translator.load(stock / "model.pt", data)
    lines = ["A man holds a book.", "", 'A woman in a "red" shirt, at a table.']
    videos = [store[clip] for clip in clips]
    expected = translator.translate(lines, videos=videos, rerank=matcher, rerank_weight=10_000)
    assert cues(tmp_path / "film.de.srt") == translator.ordinary_text(expected) != [first, "", last]


def test_a_fusion_model_sees_each_cues_own_stretch(siglip, tmp_path, monkeypatch, capsys):
    from tests.video.media import plain, write_video

    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "films/film.mp4", plain([(255, 0, 0)] * 25 + [(0, 0, 255)] * 25))
    ids = ["film_0ms_1000ms", "film_1000ms_2000ms"]
    pairs = toy.Split(["a dog"] * 16, ["红狗", "蓝狗"] * 8, ids * 8)
    toy.write(tmp_path / "data", {"train": pairs, "valid": pairs})
    assert main(f"features extract films --clips data --backbone {siglip} --out f.h5".split()) == 0
    options = (
        "--user-dir vmt_fairseq --task video_translation --video-features f.h5 "
        f"--arch fusion_transformer --fusion dec-init --video-dropout 0 {toy.SIZES} "
        "--max-update 40 --save-interval 99"
    )
    path = toy.train(tmp_path / "data", tmp_path / "run", options)

    (tmp_path / "film.vtt").write_text(
        "WEBVTT\n\n00:01.200 --> 00:01.800\na dog\n\n00:00.100 --> 00:00.700\na dog\n"
    )
    capsys.readouterr()
    seen = f"--input film.vtt --video films/film.mp4 --backbone {siglip} --json"
    assert main(f"translate data --path {path} {seen}".split()) == 0
    assert json.loads(capsys.readouterr().out)["translations"] == ["蓝狗", "红狗"]


def test_a_film_scores_like_its_clean_lines_and_keeps_its_form(real_data, tmp_path, capsys):
    raw, stock = real_data / "multi30k/task1/raw", real_data / "stock_model"
    sources, references = (read_lines(raw / f"val.{lang}.gz")[:100] for lang in ("en", "de"))
    options = {"target_lang": "de", "tokenized": True, "like": stock}
    data = toy.write(tmp_path / "data", {"valid": toy.Split(["a"], None)}, **options)
    film = films.cut_into_cues(sources, films.speech_times(sources, seed=1), seed=1)
    (tmp_path / "film.srt").write_text(films.srt(film), "utf-16")
    command = "translate", data, "--path", stock / "model.pt", "--input", tmp_path / "film.srt"
    assert main([*map(str, command), "--beam", "1"]) == 0
    translated = films.read_srt(capsys.readouterr().out)

    translator = vmt.Translator.load(stock / "model.pt", data)
    clean = translator.ordinary_text(translator.translate(sources, beam=1))
    score, ceiling = film_scores(film, translated, clean, references)
    assert abs(score - ceiling) < 0.5 and ceiling > 25
    assert lost_forms(film, translated) == []


def test_a_sentence_over_two_cues_is_translated_once_unless_lines_are_kept(
    data, forward, tmp_path, capsys
):
    cues = [films.Cue(0, 900, "JOSÉ: big dog"), films.Cue(900, 2000, "runs today.")]
    (tmp_path / "film.srt").write_text(films.srt(cues), "cp1252")
    command = f"translate {data} --path {forward} --input {tmp_path}/film.srt --json".split()
    assert main(command) == 1
    assert re.search("line 3: not UTF-8.*--encoding", capsys.readouterr().err)

    def translations(*options):
        assert main([*command, "--encoding", "cp1252", *options]) == 0
        return json.loads(capsys.readouterr().out)["translations"]

    [whole] = vmt.Translator.load(forward, data).translate(["big dog runs today."])
    assert "".join(translations()) == f"JOSÉ: {whole}"
    assert translations("--keep-lines")[0] == "JOSÉ: 大狗"


def test_a_warning_names_the_cue_and_not_the_sentence(data, forward, tmp_path, caplog):
    path = tmp_path / "film.srt"
    path.write_text("41\n0:0:1,0 --> 0:0:2,0\n♪\n\n42\n0:0:3,0 --> 0:0:5,0\nbig dog runs today.\n")
    limit = "--max-len-a 0 --max-len-b 2"
    assert main(f"translate {data} --path {forward} --input {path} {limit}".split()) == 0
    assert "(--max-len-a, --max-len-b), on cues 42" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--input film.txt", "film.txt, line 2 holds the times of a subtitle"),
        ("--input film.ass", "must be SRT or WebVTT"),
        ("--input film.srt --nbest 2", "Leave out --nbest"),
        ("--input film.srt --output film.srt --overwrite", "would destroy the input"),
        ("--split valid --output out.srt", "--input must be .srt or .vtt"),
        ("--split valid --video film.mp4", "--video takes subtitles"),
    ],
)
def test_mistakes_are_explained(toy_data, tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    for name in ("film.srt", "film.txt"):
        (tmp_path / name).write_text(SRT)
    assert main(["translate", str(toy_data), "--path", "absent.pt", *options.split()]) == 1
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == [SRT, SRT]
