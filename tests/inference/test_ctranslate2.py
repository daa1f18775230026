import json
import shutil
import subprocess
import sys

import pytest
import torch
from fairseq.options import get_training_parser, parse_args_and_arch

import vmt_fairseq as vmt
from tests import toy as scenes
from tests.commands import refused, run
from tests.inference import pretrained, toy
from vmt_fairseq.conversion.exporting import export
from vmt_fairseq.conversion.importing import import_model
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines
from vmt_fairseq.inference.checkpoints import UNTRAINED, save_checkpoint

ctranslate2 = pytest.importorskip("ctranslate2")

WITHOUT_TORCH = """
import sys
from vmt_fairseq.cli.main import main
assert main(sys.argv[1:]) == 0
assert not {"torch", "fairseq", "webvtt"} & sys.modules.keys()
"""
SOURCES = ["red dog runs", "black horse sleeps today", "cat"]
TARGETS = ["rot Hund läuft", "schwarz Pferd", "Katze frisst sehr viel"]


def converted(data, path, out, **options):
    export(PreparedData(data), path, out, format="ctranslate2", **options)
    return out


@pytest.fixture(scope="module")
def served(data, forward, tmp_path_factory):
    out = tmp_path_factory.mktemp("ctranslate2") / "served"
    run("vmt", "export", data, "--path", forward, "--out", out, "--format", "ctranslate2")
    return out


def test_hypotheses_and_scores_are_those_of_the_checkpoint(data, forward, served):
    lines = [*read_lines(data / "valid.en"), "", "red dog. Big cat eats."]
    ours, theirs = (
        vmt.Translator.load(path, data, cpu=True).nbest(lines, 2, batch_size=3)
        for path in (forward, served)
    )
    for expected, found in zip(ours, theirs, strict=True):
        assert [one.text for one in found] == [one.text for one in expected]
        assert [one.score for one in found] == pytest.approx(
            [one.score for one in expected], abs=0.01
        )


def test_a_split_is_translated_without_torch_or_fairseq(data, served):
    argv = "translate", data, "--path", served, "--split", "valid"
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, *argv], text=True)
    assert printed.splitlines() == read_lines(data / "valid.zh")


def test_ctranslate2_alone_runs_the_export(served):
    pieces = vmt.Translator.load(served).ensemble.source.subwords.encode(["red dog runs"])
    [result] = ctranslate2.Translator(str(served)).translate_batch(pieces)
    assert "".join(result.hypotheses[0]).strip("▁") == "红狗跑。"


def test_int8_is_smaller_and_still_translates(data, forward, served, tmp_path):
    small = converted(data, forward, tmp_path / "int8", quantization="int8")
    assert (small / "model.bin").stat().st_size < 0.6 * (served / "model.bin").stat().st_size
    translator = vmt.Translator.load(small / "model.bin", cpu=True)
    assert translator.translate(read_lines(data / "valid.en")) == read_lines(data / "valid.zh")


def test_each_line_has_its_own_length_limit(data, forward, served, caplog):
    lines, limit = ["red dog", "small horse sleeps today"], {"max_len_a": 0.7, "max_len_b": 1}
    expected = vmt.Translator.load(forward, data, cpu=True).translate(lines, beam=1, **limit)
    assert expected[0] != "红狗。"
    caplog.clear()
    assert vmt.Translator.load(served, cpu=True).translate(lines, beam=1, **limit) == expected
    assert "reached the length limit" in caplog.text


def test_reranking_and_subtitles_take_an_export(
    toy_data, toy_translator, toy_matcher, toy_features, tmp_path
):
    served = converted(toy_data, toy_translator, tmp_path / "served")
    store, matcher = vmt.FeatureStore(toy_features), vmt.Matcher.load(toy_matcher, cpu=True)
    lines, videos = read_lines(toy_data / "valid.en"), [store[f"valid{n}"] for n in range(48)]
    translator = vmt.Translator.load(served, cpu=True)
    reranked = translator.translate(lines, videos=videos, rerank=matcher, rerank_weight=100)
    beams = translator.nbest(lines, 8, beam=8)
    for best, beam, video in zip(reranked, beams, videos, strict=True):
        cosines = matcher.similarity([one.text for one in beam], [video] * 8)
        totals = [one.score + 100 * cosine for one, cosine in zip(beam, cosines, strict=True)]
        assert best == beam[totals.index(max(totals))].text
    assert reranked != [beam[0].text for beam in beams]

    times = "00:00:01,000 --> 00:00:04,000"
    (tmp_path / "film.srt").write_text(f"1\n{times}\n{lines[0]}\n")
    rows = toy.translate(served, "--path", served, "--input", tmp_path / "film.srt")
    assert rows[1:3] == [times, translator.translate(lines[:1])[0]]


def random_checkpoint(data, path, *options):
    """With noise on every weight, so that no bias or norm can go missing unseen."""
    options = "--arch", "transformer", *scenes.TINY, "-s", "en", "-t", "de", *options
    _, model, _ = scenes.build(data, *options)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    args = parse_args_and_arch(get_training_parser(), [*map(str, (data, *options))])
    save_checkpoint(path, {"args": args, "model": model.state_dict()}, UNTRAINED)
    return path


def assert_same_scores(checkpoint, served):
    expected, found = (each.score(SOURCES, TARGETS) for each in (checkpoint, served))
    assert [one.tokens for one in found] == [one.tokens for one in expected]
    assert [one.mean for one in found] == pytest.approx([one.mean for one in expected], abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--encoder-normalize-before --decoder-attention-heads 2 --activation-fn gelu",
        "--decoder-normalize-before --no-decoder-final-norm --decoder-embed-dim 16",
        "--layernorm-embedding --no-scale-embedding --encoder-learned-pos --decoder-learned-pos",
        "--task translation_from_pretrained_bart --langs en,de --prepend-bos",
    ],
)
def test_each_kind_of_transformer_gives_the_same_probabilities(toy_data, tmp_path, options):
    path = random_checkpoint(toy_data, tmp_path / "model.pt", *options.split())
    served = converted(toy_data, path, tmp_path / "served", check_chance=False)
    checkpoint = vmt.Translator.load(path, toy_data, cpu=True, check_chance=False)
    assert_same_scores(checkpoint, vmt.Translator.load(served, toy_data, cpu=True))


@pytest.mark.parametrize("save", [pretrained.save_nllb, pretrained.save_bart])
def test_an_imported_model_keeps_its_tags(save, tmp_path):
    pytest.importorskip("transformers")
    import_model(str(save(tmp_path / "hub")), ("en", "de"), tmp_path / "imported")
    converted(tmp_path / "imported", tmp_path / "imported", tmp_path / "served")
    pair = [vmt.Translator.load(tmp_path / name, cpu=True) for name in ("imported", "served")]
    assert_same_scores(*pair)
    expected, found = (each.translate(SOURCES, beam=1, max_len_a=0, max_len_b=6) for each in pair)
    assert found == expected


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--decoder-output-dim=8", "no place for the weight decoder.project_out_dim"),
        ("--cross-self-attention", "trained with --cross-self-attention"),
        ("--activation-fn=tanh", "its activation is tanh"),
    ],
)
def test_what_ctranslate2_would_compute_wrongly_is_refused(toy_data, tmp_path, option, message):
    path = random_checkpoint(toy_data, tmp_path / "model.pt", option)
    with pytest.raises(InputError, match=message):
        converted(toy_data, path, tmp_path / "served", check_chance=False)
    assert [*tmp_path.iterdir()] == [path]


def test_mistakes_are_explained(data, forward, served, tmp_path):
    options = "--path", forward, "--out", tmp_path / "out", "--quantization", "int8"
    assert "--format ctranslate2" in refused("export", data, *options)
    with pytest.raises(InputError, match="runs no ensemble"):
        vmt.Translator.load([served, forward], data)
    with pytest.raises(InputError, match="Export the checkpoint that it was made from"):
        converted(served, served, tmp_path / "again")
    other = toy.write(tmp_path / "other", {"train": toy.split("other", 2)})
    with pytest.raises(InputError, match="another en dictionary"):
        vmt.Translator.load(served, other)

    copy = shutil.copytree(served, tmp_path / "copy")
    (copy / "model.bin").write_bytes((served / "model.bin").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"cannot load .* Export it again"):
        vmt.Translator.load(copy, cpu=True).translate(["red dog"])
    (copy / "vmt.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        vmt.Translator.load(copy)
