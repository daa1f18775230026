import io
import shutil
from collections import Counter

import pytest

import vmt_fairseq as vmt
from tests.commands import run
from tests.inference import toy
from vmt_fairseq.data.text.dictionary_form import form_of_dictionary
from vmt_fairseq.data.text.form import TextForm
from vmt_fairseq.data.text.subwords import Subwords
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.data.text.word_subwords import BpeCodes, WholeWords
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines, write_lines
from vmt_fairseq.inference.downloads import Download

RAW = [
    'Anna said, "The well-known dog isn\'t here!"',
    "If it rains, the men's team stays in Berlin.",
    "A red, old, hand-made boat floats. Who sails it?",
] * 20


def released(data, checkpoint, folder):
    """With names like those of fairseq's releases."""
    folder.mkdir()
    for lang in ("en", "zh"):
        shutil.copy(data / f"dict.{lang}.txt", folder)
        shutil.copy(data / f"spm.{lang}.model", folder / f"{lang}24k.bpe.model")
    (folder / "._en24k.bpe.model").write_text("macOS")
    return shutil.copy(checkpoint, folder / "model.pt")


def test_a_download_translates_and_is_exported_as_it_is(data, reverse, tmp_path):
    folder, expected = tmp_path / "download", read_lines(data / "valid.en")
    path = released(data, reverse, folder)
    before = sorted(folder.iterdir())
    finished = run("vmt", "translate", folder, "--path", path, "--input", data / "valid.zh")
    assert finished.stdout.splitlines() == expected
    assert "the en text is lower-cased and not tokenised" in finished.stderr
    run("vmt", "export", folder, "--path", path, "--out", tmp_path / "export")
    for model in (path, folder, tmp_path / "export"):
        assert vmt.Translator.load(model).translate(read_lines(data / "valid.zh")) == expected
    assert sorted(folder.iterdir()) == before
    with pytest.raises(InputError, match="translates zh to en"):
        vmt.Translator.load(path, source_lang="en", target_lang="zh")


def test_a_checkpoint_without_languages_needs_them_named(data, forward, tmp_path):
    path = released(data, forward, tmp_path / "download")
    with pytest.raises(InputError, match="Give -s and -t"):
        vmt.Translator.load(path)
    write_lines(tmp_path / "input", ["Big cat"])
    options = "--path", path, "--input", tmp_path / "input", "-s", "en", "-t", "zh"
    assert toy.translate(path.parent, *options) == ["大猫。"]


def test_files_that_are_missing_or_unclear_are_named(data, reverse, tmp_path):
    folder = released(data, reverse, tmp_path / "download").parent
    (folder / "en24k.bpe.model").rename(folder / "other.model")
    with pytest.raises(
        InputError, match=r"unclear which of other.model, zh24k.* as .*spm.en.model"
    ):
        Download(folder, ("en", "zh"))
    (folder / "dict.en.txt").unlink()
    with pytest.raises(InputError, match="has no en dictionary"):
        Download(folder, ("en", "zh"))


def learnt_codes(lines):
    learn_bpe = pytest.importorskip("subword_nmt.learn_bpe").learn_bpe
    codes = io.StringIO()
    learn_bpe(io.StringIO("\n".join(lines)), codes, 70)
    return BpeCodes(codes.getvalue())


def counted(subwords, lines):
    counts = Counter(piece for pieces in subwords.encode(lines) for piece in pieces)
    return [*(f"{piece} {count}" for piece, count in counts.most_common()), "__de_DE__ 0"]


def test_one_dictionary_and_one_file_of_codes_serve_both_sides(tmp_path):
    form = TextForm(moses=True, split_hyphens=True)
    lines = form.apply(RAW, "en")
    codes = learnt_codes(lines)
    for name in ("bpecodes", "code"):
        (tmp_path / name).write_text(codes.codes)
    write_lines(tmp_path / "model_dict.128k.txt", counted(codes, lines))
    download = Download(tmp_path, ("en", "de"))
    assert download.manifest.to_form(RAW, "en") == lines
    assert list(download.vocabulary("de").pieces(lines)) == codes.encode(lines)


@pytest.mark.parametrize(
    "learn",
    [lambda _: WholeWords(), learnt_codes, lambda lines: Subwords.train(lines, 150, name="text")],
)
@pytest.mark.parametrize(
    "form",
    [
        TextForm(),
        TextForm(lowercase=True),
        TextForm(lowercase=True, moses=True),
        TextForm(moses=True, escapes=False, split_hyphens=True),
    ],
)
def test_a_dictionary_shows_the_form_of_its_text(form, learn):
    lines = form.apply(RAW, "en")
    subwords = learn(lines)
    assert form_of_dictionary(Vocabulary(subwords, counted(subwords, lines))) == form


def test_the_stock_model_translates_raw_text_as_it_is(real_data):
    translator = vmt.Translator.load(real_data / "stock_model/model.pt", cpu=True)
    assert translator.data.manifest.tokenized
    assert translator.translate(["A man plays the guitar."]) == ["ein mann spielt gitarre ."]
