"""The real commands on a generated task that only the video can solve: the source has no colour."""

import contextlib
import io
import json
import re

import h5py
import pytest

from tests import toy
from tests.commands import run
from vmt_fairseq.cli.main import main
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.writing import write_like
from vmt_fairseq.files import read_lines, write_lines

FUSIONS = ["trg-mul", "dec-init", "hierarchical", "gated"]
TRAINING = [
    *("--task", "video_translation", "--optimizer", "adam", "--lr", 0.01, "--batch-size", 48),
    *("--dropout", 0, "--save-interval", 1000, "--validate-interval", 1000),
]


@pytest.fixture(scope="module")
def data(toy_data, tmp_path_factory):
    splits = {name: Split.read(PreparedData(toy_data), name) for name in ("train", "valid")}
    for split in splits.values():
        split.source = [line.partition(" ")[2] for line in split.source]
    folder = tmp_path_factory.mktemp("seeing") / "data"
    write_like(PreparedData(toy_data), folder, splits)
    return folder


@pytest.fixture(scope="module")
def trained(data, toy_features):
    """Gives the checkpoint of "text" or of a fusion, which starts from that, and its last log."""
    known = {}

    def train(kind):
        if kind not in known:
            options = ["--arch", "vmt_transformer_tiny", *toy.TINY]
            if kind != "text":
                options = ["--arch", "fusion_from_checkpoint", "--fusion", kind]
                options += ["--finetune-from-model", train("text")[0], "--video-dropout", 0]
                options += ["--video-features", toy_features]
            finished = toy.train(data, data.parent / kind, *TRAINING, *options, "--max-update", 70)
            known[kind] = (
                data.parent / kind / "checkpoint_last.pt",
                toy.logged(finished, "valid")[-1],
            )
        return known[kind]

    return train


def vmt(*argv):
    """The output of a `vmt` command. It runs in this process, which is quicker than a new one."""
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output:
        assert main([*map(str, argv)]) == 0
    return output.buffer.getvalue().decode()


def refused(*argv):
    with contextlib.redirect_stderr(io.StringIO()) as message:
        assert main([*map(str, argv)]) == 1
    return message.getvalue()


def translate(data, path, *options):
    return vmt("translate", data, "--path", path, *options).splitlines()


def generate(data, path, *options, check=True):
    options = [
        "--path",
        path,
        "--gen-subset",
        "valid",
        "--lenpen",
        0.7,
        "--batch-size",
        7,
        *options,
    ]
    options += ["--user-dir", "vmt_fairseq", "--remove-bpe", "sentencepiece", "--num-workers", 0]
    finished = run("fairseq-generate", data, "--cpu", *options, check=check)
    rows = re.findall(r"^D-(\d+)\t\S+\t(.*)$", finished.stdout, re.MULTILINE)
    return [text for _, text in sorted((int(n), text) for n, text in rows)] if check else finished


def right(data, translations):
    return sum(a == b for a, b in zip(translations, read_lines(data / "valid.de"), strict=True))


def test_text_alone_can_only_guess(data, trained):
    assert right(data, translate(data, trained("text")[0], "--split", "valid")) == 48 / 4


@pytest.mark.parametrize("kind", FUSIONS)
def test_fusion_solves_it_under_both_decoders(data, trained, toy_features, kind):
    (path, logged), videos = trained(kind), ["--video-features", toy_features]
    assert logged["bleu"] == 100 and ("gate" in logged) == (kind == "gated")
    assert right(data, translate(data, path, "--split", "valid", *videos)) == 48
    assert right(data, generate(data, path, "--task", "video_translation", *videos)) == 48


def test_logged_gate_is_the_mean_over_tokens_that_have_a_video(data, trained, tmp_path):
    features = toy.write_features(tmp_path / "f.h5", without={f"train{n}" for n in range(30)})
    options = ["--arch", "fusion_from_checkpoint", "--fusion", "gated", "--max-update", 1]
    options += ["--finetune-from-model", trained("text")[0], "--disable-validation", "--no-save"]
    options += ["--video-features", features, "--missing-videos", "keep"]
    [first] = toy.logged(toy.train(data, tmp_path / "m", *TRAINING, *options), "train")
    assert first["gate"] == pytest.approx(0.0474, abs=1e-4)  # sigmoid(-3)
    assert trained("gated")[1]["gate"] > 2 * first["gate"]


def test_ensemble_may_mix_fusions_and_a_text_only_model(data, trained, toy_features):
    paths = ":".join(str(trained(kind)[0]) for kind in ("text", *FUSIONS))
    videos = ["--video-features", toy_features]
    assert right(data, translate(data, paths, "--split", "valid", *videos)) == 48
    assert right(data, generate(data, paths, "--task", "video_translation", *videos)) == 48


def test_input_lines_meet_their_videos_by_id(data, trained, toy_features, tmp_path):
    write_lines(tmp_path / "in", ["dog runs", "", "dog runs", "dog runs"])
    (tmp_path / "ids").write_bytes(b"\xef\xbb\xbfvalid36 \r\nvalid0\r\nvalid12.mp4\r\ngone\r\n\r\n")
    command = [data, "--path", trained("gated")[0], "--input", tmp_path / "in"]
    command += ["--video-features", toy_features]
    assert "--input needs --ids" in refused("translate", *command)
    command += ["--ids", tmp_path / "ids"]
    assert "gone" in refused("translate", *command)
    *seen, blind = vmt("translate", *command, "--missing-videos", "keep").splitlines()
    assert seen == ["schwarz Hund läuft", "", "blau Hund läuft"] and blind.endswith("Hund läuft")
    write_lines(tmp_path / "ids", ["id", "valid36", "valid0", "valid12", "valid0"])
    assert f"5 lines, but {tmp_path / 'in'} has 4" in refused("translate", *command)


def test_fusion_never_translates_blind_or_from_other_features(data, trained, tmp_path):
    path = trained("dec-init")[0]
    command = ["translate", data, "--path", path, "--split", "valid"]
    assert "--video-features" in refused(*command)
    for task in ("translation", "video_translation"):
        finished = generate(data, path, "--task", task, check=False)
        assert finished.returncode and "reads the video" in finished.output
    with (
        h5py.File(tmp_path / "narrow.h5", "w") as narrow,
        h5py.File(tmp_path / "other.h5", "w") as other,
    ):
        narrow["valid0"], other["unrelated"] = [[1.0] * 5], [[1.0] * 11]
    for name, message in (("narrow.h5", "width 11"), ("other.h5", "Check the ids")):
        videos = ["--video-features", tmp_path / name, "--missing-videos", "keep"]
        assert message in refused(*command, *videos)
        finished = generate(data, path, "--task", "video_translation", *videos, check=False)
        assert finished.returncode and message in finished.output


@pytest.mark.parametrize(
    "arch",
    [["fusion_from_checkpoint", "--fusion", "dec-init"], ["vmt_transformer_tiny", *toy.TINY]],
)
def test_one_fusion_cannot_start_another_model(data, trained, toy_features, tmp_path, arch):
    options = ["--finetune-from-model", trained("trg-mul")[0], "--video-features", toy_features]
    finished = toy.train(data, tmp_path / "m", *TRAINING, *options, "--arch", *arch, check=False)
    assert finished.returncode and "holds another architecture" in finished.output


@pytest.mark.parametrize("kind", [*FUSIONS, "imagination"])
def test_reward_fine_tuning_improves_each_model(
    data, trained, toy_features, toy_matcher, tmp_path, kind
):
    fuses = kind != "imagination"
    arch = (
        ["fusion_from_checkpoint", "--fusion", kind] if fuses else ["imagination_from_checkpoint"]
    )
    options = [*TRAINING, "--video-features", toy_features, "--disable-validation"]
    start = ["--arch", *arch, "--finetune-from-model", trained("text")[0], "--max-update", 1]
    toy.train(
        data,
        tmp_path / "start",
        *options,
        *start,
        *(["--video-dropout", 0] if fuses else ["--criterion", "imagination"]),
    )
    options += [
        "--arch",
        "from_checkpoint",
        "--finetune-from-model",
        tmp_path / "start/checkpoint_last.pt",
    ]
    options += ["--criterion", "multimodal_scst", "--matcher-path", toy_matcher, "--lr", 0.003]
    options += ["--scst-baseline", "leave-one-out", "--scst-samples", 4, "--max-update", 30]
    history = [
        each["reward"] for each in toy.logged(toy.train(data, tmp_path / "m", *options), "train")
    ]
    # Imagination cannot see the colour, and only learns to make fewer slips.
    assert sum(history[-5:]) / 5 > sum(history[:5]) / 5 + (0.05 if fuses else 0)
    before, after = (toy.weights(tmp_path / f"{run}/checkpoint_last.pt") for run in ("start", "m"))
    moved = [not before[key].equal(after[key]) for key in before if "video_" in key]
    assert any(moved) == fuses


def test_reranking_lets_a_text_only_model_see(data, trained, toy_features, toy_matcher, tmp_path):
    path, split = trained("text")[0], ["--split", "valid", "--missing-videos", "keep"]
    features = toy.write_features(tmp_path / "f.h5", without={"valid47"})
    rerank = [*split, "--rerank", toy_matcher, "--video-features", features]
    assert right(data, translate(data, path, *rerank, "--rerank-weight", 5)) >= 44

    def nbest(*options):
        [printed] = translate(data, path, *options, "--beam", 5, "--nbest", 5, "--json")
        return json.loads(printed)["nbest"]

    before, after = nbest(*split), nbest(*rerank, "--rerank-weight", 2)
    assert after[47] == before[47]
    best = after[0][0]
    search = ["--path", toy_matcher, "--video-features", toy_features, "--query", best["text"]]
    found = json.loads(vmt("retrieve", *search, "--top", 96, "--json"))["videos"]
    [cosine] = [video["cosine"] for video in found if video["id"] == "valid0"]
    score = max(each["score"] for each in before[0] if each["text"] == best["text"])
    assert best["score"] == pytest.approx(score + 2 * cosine, abs=1e-4)
    assert "needs --video-features" in refused("translate", data, "--path", path, *rerank[:-2])


def test_awareness_tells_seeing_from_blind(data, trained, toy_features, toy_matcher):
    def probe(kind, *options):
        command = ["probe", "awareness", data, "--path", trained(kind)[0], "--split", "valid"]
        return vmt(*command, "--video-features", toy_features, *options)

    seeing = json.loads(probe("hierarchical", "--json"))
    assert seeing["awareness"] > 0.3 and seeing["p_value"] < 1e-6
    assert list(seeing["measures"]) == ["logprob", "chrf", "bleu"]
    for name in ("chrf", "bleu"):
        measure = seeing["measures"][name]
        assert measure["congruent"] == pytest.approx(100) and measure["p_value_of_mean"] < 0.01
    # fairseq's own scorer gives each reference's mean log-probability, in bits.
    options = ["--task", "video_translation", "--video-features", toy_features, "--score-reference"]
    scored = generate(data, trained("hierarchical")[0], *options, check=False).stdout
    bits = [float(score) for score in re.findall(r"^H-\d+\t(\S+)", scored, re.MULTILINE)]
    assert seeing["measures"]["logprob"]["congruent"] == pytest.approx(
        sum(bits) / 48 * 0.693147, abs=1e-6
    )

    assert "zero by construction" in probe("text")
    blind = json.loads(probe("text", "--matcher-path", toy_matcher, "--json"))
    assert (blind["awareness"], blind["p_value"], list(blind["measures"])) == (0, 1, ["similarity"])
    assert blind["measures"]["similarity"]["awareness"] > 0.2


def test_commute_tells_seeing_from_blind(data, trained, toy_features, toy_matcher, tmp_path):
    source, target = (read_lines(data / f"valid.{lang}") for lang in ("en", "de"))
    # Scenes n and n + 12 differ in colour alone.
    lines = [(own, other) for n in range(12) for own, other in ((n, n + 12), (n + 12, n))]
    write_lines(tmp_path / "src.en", [source[own] for own, _ in lines])
    write_lines(tmp_path / "correct.de", [target[own] for own, _ in lines])
    write_lines(tmp_path / "incorrect.de", [target[other] for _, other in lines])
    write_lines(tmp_path / "img.order", [f"valid{own}.jpeg" for own, _ in lines])

    def probe(kind, *options):
        command = ["probe", "commute", data, "--path", trained(kind)[0], "--commute", tmp_path]
        scores = json.loads(vmt(*command, *options, "--json"))["scores"]
        return {name: each["accuracy"] for name, each in scores.items()}

    videos = ["--video-features", toy_features]
    assert probe("trg-mul", *videos) == {"perplexity": 100}
    some = toy.write_features(tmp_path / "some.h5", without={"valid0", "valid12"})
    helped = probe(
        "text", "--video-features", some, "--missing-videos", "keep", "--matcher-path", toy_matcher
    )
    assert helped["perplexity"] == 50 and helped["matcher"] > 92 and helped["combined"] > 92


def test_adversary_scores_only_the_sentences_that_have_a_video(data, trained, tmp_path):
    pytest.importorskip("HanTa")
    features = toy.write_features(tmp_path / "f.h5", without={f"valid{n}" for n in range(40)})
    command = ["probe", "adversary", data, "--path", trained("gated")[0], "--split", "valid"]
    command += ["--video-features", features, "--missing-videos", "keep", "--json"]
    found = json.loads(vmt(*command))
    assert (found["sentences"], found["sentences_left_out"]) == (8, 40)
    noun = found["rules"]["noun"]
    assert 0 < noun["touched"] <= 8 and noun["baseline_chrf"] == pytest.approx(100)
