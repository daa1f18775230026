"""Pretrained matchers against `transformers` called directly, on tiny random models."""

import json
import shutil
import string

import h5py
import numpy as np
import pytest
import torch

from tests import toy
from tests.inference.test_import import Payload
from tests.matching.tiny_models import JOINT_WIDTH, KINDS, MAX_TOKENS, write_image_text_model
from vmt_fairseq.cli.main import main
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.text.subwords import Subwords
from vmt_fairseq.errors import InputError
from vmt_fairseq.matching import pretrained
from vmt_fairseq.matching.matcher import Matcher

transformers = pytest.importorskip("transformers")
Image = pytest.importorskip("PIL.Image")

TEXTS = ['Ein Hund, der "Bär" heißt.', "狗猫", "", "Eine KATZE " * 20]


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    """Whatever CPU the tests run on."""
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {kind: write_image_text_model(tmp_path_factory.mktemp(kind), kind) for kind in KINDS}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number in range(len(TEXTS)):
        Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8)).save(folder / f"{number}.png")
    return folder


def tokens(folder, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="right")
    options = {"padding": "max_length", "max_length": MAX_TOKENS, "truncation": True}
    return tokenizer([text.lower().strip() for text in texts], return_tensors="pt", **options)


@torch.no_grad()
def text_vectors(folder, texts):
    model = transformers.AutoModel.from_pretrained(folder)
    vectors = model.get_text_features(tokens(folder, texts).input_ids).pooler_output
    return vectors / vectors.norm(dim=1, keepdim=True)


def extract(photos, model, out):
    argv = ["features", "extract", photos, "--backbone", model, "--out", out, "--workers", 1]
    assert main([str(word) for word in (*argv, "--cpu")]) == 0
    return FeatureStore(out)


@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_cosines_on_extracted_features_are_those_of_transformers(models, photos, tmp_path, kind):
    folder, matcher = models[kind], Matcher.load(models[kind], cpu=True)
    store = extract(photos, folder, tmp_path / "f.h5")
    matcher.check_features(store)
    found = matcher.similarity(TEXTS, [store[str(number)] for number in range(len(TEXTS))])

    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    pixels = processor([Image.open(path) for path in sorted(photos.iterdir())], return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(folder)
    with torch.no_grad():
        output = model(input_ids=tokens(folder, TEXTS).input_ids, **pixels)
    expected = (output.text_embeds * output.image_embeds).sum(dim=1)
    # Features may be stored in half precision.
    assert found == pytest.approx(expected.numpy(), abs=1e-3)
    assert matcher.rerank_weight == 9.9

    other = Matcher.load(write_image_text_model(tmp_path / "other", kind, seed=1), cpu=True)
    with pytest.raises(InputError, match="extracted with another model"):
        other.check_features(store)


@pytest.mark.parametrize("kind", KINDS)
def test_tokenised_text_is_read_as_the_raw_text(models, kind):
    matcher = Matcher.load(models[kind], cpu=True)
    text = ["ein hund , der &quot; bär &quot; heißt ."]
    found = matcher.embed_texts(text, lang="de", tokenized=True)
    torch.testing.assert_close(found, text_vectors(models[kind], TEXTS[:1]))
    assert not torch.allclose(found, text_vectors(models[kind], text), atol=1e-3)


def test_raw_text_is_not_detokenised(models):
    matcher, folder = Matcher.load(models["clip"], cpu=True), models["clip"]
    raw = ["He says 'stop' .5 m on", "5 % ( so )", "Wait ... go !"]
    torch.testing.assert_close(matcher.embed_texts(raw), text_vectors(folder, raw))
    # A plain data-bin does not say that it is tokenised.
    found = matcher.embed_texts(["a dog , he says .", "a dog &apos;s"])
    torch.testing.assert_close(found, text_vectors(folder, ["a dog, he says.", "a dog's"]))


def test_pickled_weights_are_read_and_run_no_code(models, photos, tmp_path):
    folder = shutil.copytree(models["clip"], tmp_path / "model")
    weights = transformers.AutoModel.from_pretrained(folder).state_dict()
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    matcher, store = Matcher.load(folder, cpu=True), extract(photos, folder, tmp_path / "f.h5")
    torch.testing.assert_close(matcher.embed_texts(TEXTS), text_vectors(models["clip"], TEXTS))
    # Both kinds of file hold one model, so features from either suit both.
    matcher.check_features(store)
    Matcher.load(models["clip"], cpu=True).check_features(store)

    torch.save(weights | {"logit_scale": Payload(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="more than tensors"):
        Matcher.load(folder, cpu=True)
    with pytest.raises(InputError, match="more than tensors"):
        matcher.check_features(store)
    assert not (tmp_path / "ran").exists()


def test_the_first_siglips_tokenizer(models, tmp_path):
    pytest.importorskip("google.protobuf")
    ignored = shutil.ignore_patterns("tokenizer*")
    folder = shutil.copytree(models["siglip"], tmp_path / "model", ignore=ignored)
    text = [string.ascii_letters + string.digits, *TEXTS[:2]]
    (tmp_path / "pieces").write_bytes(Subwords.train(text, 80, name="text").model_bytes)
    transformers.SiglipTokenizer(str(tmp_path / "pieces")).save_pretrained(folder)
    found = Matcher.load(folder, cpu=True).embed_texts(TEXTS)
    torch.testing.assert_close(found, text_vectors(folder, TEXTS))


def test_each_frame_of_a_video_counts_equally(models):
    first, second = np.eye(JOINT_WIDTH)[:2]
    found = Matcher.load(models["siglip"], cpu=True).embed_videos([[9 * first, second], 3 * first])
    np.testing.assert_allclose(found, [(first + second) / 2**0.5, first], atol=1e-6)


def test_each_text_is_embedded_once_and_the_cache_is_bounded(models, monkeypatch):
    monkeypatch.setattr(pretrained, "CACHED_SENTENCES", 3)
    matcher, rows = Matcher.load(models["siglip"], cpu=True), []
    embeddings = matcher.encoder.model.text_model.embeddings
    embeddings.register_forward_hook(lambda *call: rows.append(len(call[-1])))
    # `b` is the one that was used longest ago when `d` comes. Then a batch outgrows the cache.
    for texts in ("aAba", "ca", "d", "acd", "b", "abcdefg"):
        found = matcher.embed_texts(list(texts))
    assert rows == [2, 1, 1, 1, 4]
    torch.testing.assert_close(found, text_vectors(models["siglip"], "abcdefg"))


def test_reward_and_retrieval_take_a_pretrained_matcher(models, toy_data, tmp_path, capsys):
    folder, texts = models["clip"], (toy_data / "train.de").read_text().splitlines()
    # Each video shows exactly what its sentence says.
    with h5py.File(tmp_path / "f.h5", "w") as file:
        for row, vector in enumerate(text_vectors(folder, texts)):
            file[f"train{row}"] = 5 * vector.numpy()
    features = ["--video-features", str(tmp_path / "f.h5")]
    main(
        ["retrieve", str(toy_data), "--path", str(folder), "--split", "train", *features, "--json"]
    )
    result = json.loads(capsys.readouterr().out)
    assert result["rsum"] == 600 > result["languages"]["en"]["rsum"]

    options = ["--task", "video_translation", "--arch", "vmt_transformer_tiny", *toy.TINY]
    options += ["--criterion", "multimodal_scst", "--matcher-path", folder, "--text-weight", 0]
    task, model, criterion = toy.build(toy_data, *options, *features)
    loss, _, log = criterion(model, toy.batch(task, range(4)))
    assert loss.isfinite() and any("reward_matcher" in name for name in log)


def test_what_is_no_usable_model_is_refused_by_name(models, toy_features, tmp_path):
    def without(*names):
        folder = tmp_path / names[0]
        return shutil.copytree(models["siglip"], folder, ignore=shutil.ignore_patterns(*names))

    bert = without("bert")
    (bert / "config.json").write_text('{"model_type": "bert"}')
    cut = without("cut")
    (cut / "model.safetensors").write_bytes(b"\0" * 9)
    for name, message in [
        (without("tokenizer.json"), "tokenizer"),
        (without("tokenizer_config.json", "tokenizer.json"), "cannot use the matcher"),
        (without("model.safetensors"), "no model.safetensors"),
        (without("config.json"), r"name its \.pt file"),
        (bert, "its type is bert"),
        (cut, "cannot use the matcher"),
        (tmp_path / "checkpoint_bset.pt", "there is no checkpoint"),
    ]:
        with pytest.raises(InputError, match=message):
            Matcher.load(name)
    with pytest.raises(InputError, match=r"width 16, but .* has width 11"):
        Matcher.load(models["siglip"]).check_features(FeatureStore(toy_features))
