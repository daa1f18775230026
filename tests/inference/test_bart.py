import json
import shutil

import pytest
import torch
from fairseq.data.encoders.gpt2_bpe_utils import get_encoder
from fairseq.hub_utils import GeneratorHubInterface
from fairseq.models.bart import BARTModel
from fairseq.models.transformer import TransformerModel

import vmt_fairseq as vmt
from tests import toy
from tests.commands import run
from tests.inference import pretrained
from vmt_fairseq import compat
from vmt_fairseq.conversion.importing import import_model
from vmt_fairseq.data.text.vocabulary import MASK, Vocabulary
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines, write_lines
from vmt_fairseq.training.target_text import TargetText, TargetTextConfig, source_text

transformers = pytest.importorskip("transformers")

LINES = ["red dog runs", "It's a größer horse, 12 ☃!", "green cat sleeps", "狗"]
TEXT = {"en": [*pretrained.TEXT[0:16:2], LINES[1]], "de": [*pretrained.TEXT[1:16:2], LINES[1]]}
BART = ["--arch", "bart_base", *toy.TINY, "--optimizer", "adam", "--batch-size", 16]
SCST = [
    *("--arch", "from_checkpoint", "--criterion", "multimodal_scst", "--visual-weight", 0),
    *("--task", "video_translation", "--optimizer", "adam", "--lr", 1e-3, "--batch-size", 16),
    *("--max-update", 1, "--log-interval", 1, "--scst-max-len-b", 2, "--skip-chance-check"),
]


@pytest.fixture(scope="module")
def data_bin(tmp_path_factory):
    """Made as fairseq's guide to BART does it: text as numbers, and then fairseq-preprocess."""
    folder = tmp_path_factory.mktemp("bart")
    pieces = pretrained.write_gpt2_bpe(folder)
    write_lines(folder / "dict.txt", [f"{number} 1" for number in reversed(range(len(pieces)))])
    fairseqs = get_encoder(folder / "encoder.json", folder / "vocab.bpe")
    for lang, lines in TEXT.items():
        write_lines(folder / f"raw.{lang}", lines)
        write_lines(folder / f"bpe.{lang}", (" ".join(map(str, fairseqs.encode(x))) for x in lines))
    options = "-s en -t de --trainpref bpe --validpref bpe --srcdict dict.txt --tgtdict dict.txt"
    run("fairseq-preprocess", *options.split(), "--destdir", "bin", cwd=folder)
    for name in ("encoder.json", "vocab.bpe"):
        shutil.copy(folder / name, folder / "bin")
    return folder / "bin"


def bpe_files(folder):
    """Without these options fairseq would download GPT-2's own files."""
    names = {"gpt2_encoder_json": "encoder.json", "gpt2_vocab_bpe": "vocab.bpe"}
    return {option: str(folder / name) for option, name in names.items()}


def test_text_and_tokens_agree_with_fairseqs_encoder(data_bin):
    task, _, _ = toy.build(data_bin, "--task", "translation", *BART)
    task.load_dataset("valid")
    sources, targets = (
        [pair[side].tolist() for pair in task.dataset("valid")] for side in ("source", "target")
    )
    vocabulary = Vocabulary.load(data_bin, "en")
    assert vocabulary.encode_all(TEXT["en"]) == sources
    assert [*map(source_text(task), sources)] == TEXT["en"]
    assert [*map(TargetText.of(task, TargetTextConfig()).output, targets)] == TEXT["de"]
    red, dog = vocabulary.encode("red dog")[:2]
    assert vocabulary.encode(f"red {MASK} {MASK} dog") == [red, 3, 3, dog, 2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("encoder.json", None, "encoder.json and vocab.bpe must lie beside it"),
        ("encoder.json", "<html>", "not those of GPT-2's BPE"),
        ("vocab.bpe", "#version: 0.2\ne r\n", "cut short, or does not belong to encoder.json"),
    ],
)
def test_missing_or_wrong_files_are_named(data_bin, tmp_path, name, content, message):
    folder = shutil.copytree(data_bin, tmp_path / "bin")
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        Vocabulary.load(folder, "en").encode("red")


def test_a_bart_of_fairseq_translates_as_in_fairseq_and_is_fine_tuned(data_bin, tmp_path):
    training = "--lr", 0.01, "--max-update", 30, "--dropout", 0, "--disable-validation"
    toy.train(data_bin, tmp_path / "xe", *BART, *training, "--save-interval", 100)
    start = tmp_path / "xe/checkpoint_last.pt"
    run("vmt", "prepare", "fairseq", data_bin, "-s", "en", "-t", "de", "--out", tmp_path / "data")
    assert read_lines(tmp_path / "data/valid.de") == TEXT["de"]
    run("vmt", "export", tmp_path / "data", "--path", start, "--out", tmp_path / "export")

    hub = TransformerModel.from_pretrained(str(tmp_path / "export"), **bpe_files(data_bin))
    theirs = hub.eval().translate(TEXT["en"])
    compat.allow_fairseq_checkpoints()
    bart = BARTModel.from_pretrained(
        str(start.parent), start.name, str(data_bin), **bpe_files(data_bin)
    )
    bart.eval()
    for line, written in zip(TEXT["en"], theirs, strict=True):
        # BART's own interface would add an `<s>`, which fairseq's translation task never does.
        [[best, *_]] = GeneratorHubInterface.generate(bart, [bart.encode(line)[1:]], lenpen=0.7)
        assert bart.decode(best["tokens"]) == written
    assert set(theirs) & set(TEXT["de"])
    assert vmt.Translator.load(tmp_path / "export", cpu=True).translate(TEXT["en"]) == theirs

    tuned = toy.train(data_bin, tmp_path / "scst", *SCST, "--finetune-from-model", start)
    assert "subwords gpt2" in tuned.output
    expected = vmt.score(theirs, [TEXT["de"]]).bleu
    assert toy.logged(tuned, "valid")[0]["bleu"] == pytest.approx(expected, abs=0.01)


def test_a_pretrained_bart_keeps_its_mask_and_its_first_token(data_bin, tmp_path):
    released = tmp_path / "released"
    released.mkdir()
    for name in ("dict.txt", "encoder.json", "vocab.bpe"):
        shutil.copy(data_bin.parent / name, released)
    for split in ("train", "valid"):
        for suffix in ("bin", "idx"):
            shutil.copy(data_bin / f"train.en-de.en.{suffix}", released / f"{split}.{suffix}")
    denoising = "--task", "denoising", "--replace-length", 1
    denoising += "--mask-length", "subword", "--rotate", 0, "--max-update", 1
    toy.train(released, tmp_path / "pretrained", *BART, *denoising, "--disable-validation")
    start = shutil.copy(tmp_path / "pretrained/checkpoint_last.pt", released / "model.pt")

    raw, data = data_bin.parent / "raw", tmp_path / "data"
    options = "--train", raw, "--valid", raw, "-s", "en", "-t", "de", "--like", released
    run("vmt", "prepare", "text", *options, "--out", data)
    toy.train(data, tmp_path / "scst", *SCST, "--finetune-from-model", start)
    tuned = vmt.Translator.load(tmp_path / "scst/checkpoint_last.pt", data, cpu=True)
    plain = Vocabulary.load(data_bin, "en")
    assert tuned.ensemble.encode_sources(LINES) == [[0, *plain.encode(line)] for line in LINES]
    assert tuned.ensemble.target.symbols == [*plain.symbols, "<mask>"]
    assert tuned.ensemble.prompt.forced == (0,)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return pretrained.save_bart(tmp_path_factory.mktemp("hub") / "bart")


def test_an_imported_bart_equals_that_of_transformers(saved, tmp_path):
    printed = run("vmt", "import", saved, "-s", "en", "-t", "de", "--out", tmp_path, "--json")
    assert json.loads(printed.stdout)["target_tag"] is None
    ours = vmt.Translator.load(tmp_path, cpu=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(saved)
    theirs = transformers.BartForConditionalGeneration.from_pretrained(saved).eval()
    assert ours.ensemble.encode_sources(LINES) == tokenizer(LINES).input_ids

    inputs = tokenizer(LINES, padding=True, return_tensors="pt")
    written = theirs.generate(
        **inputs, forced_bos_token_id=0, max_new_tokens=10, num_beams=1, suppress_tokens=[1]
    )
    with torch.no_grad():
        logits, _ = ours.ensemble.models[0](inputs.input_ids, None, written)
        expected = theirs(**inputs, decoder_input_ids=written).logits
    real = written != tokenizer.pad_token_id
    torch.testing.assert_close(logits[real], expected[real], atol=1e-4, rtol=1e-4)
    texts = tokenizer.batch_decode(written, skip_special_tokens=True)
    texts = [" ".join(text.split()) for text in texts]
    assert len(set(texts)) > 1
    assert ours.translate(LINES, beam=1, max_len_a=0, max_len_b=9) == texts


def test_what_fairseqs_transformer_lacks_is_refused(saved, tmp_path):
    with pytest.raises(InputError, match="Leave out --target-tag"):
        import_model(str(saved), ("en", "de"), tmp_path / "out", target_tag="de")
    folder = shutil.copytree(saved, tmp_path / "biased")
    model = transformers.BartForConditionalGeneration.from_pretrained(folder)
    model.final_logits_bias[0, 5] = 1
    model.save_pretrained(folder)
    with pytest.raises(InputError, match="final_logits_bias is not zero"):
        import_model(str(folder), ("en", "de"), tmp_path / "out")


def test_bart_reads_a_line_as_one_document_and_as_far_as_it_can(saved, tmp_path, caplog):
    import_model(str(saved), ("en", "de"), tmp_path)
    translator, limit = vmt.Translator.load(tmp_path, cpu=True), {"max_len_a": 0, "max_len_b": 6}
    lines = ["A dog runs. A cat sleeps.", "", "red dog runs " * 40]
    tokenizer = transformers.AutoTokenizer.from_pretrained(saved)
    sources = tokenizer([lines[0], lines[2].strip()], truncation=True, max_length=64).input_ids
    first, last = translator.ensemble.search(sources, Search(**limit), 1, None)
    found = translator.nbest(lines, 1, **limit)
    assert [found[0], found[2]] == [first.hypotheses, last.hypotheses]
    assert "reads only 64 pieces of lines 3" in caplog.text
