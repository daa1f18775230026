"""Each folder here is made by subword-nmt or SentencePiece, and by fairseq's own binariser."""

import io
import shutil

import pytest
import sentencepiece
from fairseq.binarizer import FileBinarizer, VocabularyDatasetBinarizer
from fairseq.data import Dictionary, data_utils
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from vmt_fairseq.data.corpora.preparing import Settings, adopt, prepare
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.subwords import Subwords
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.data.text.word_subwords import BpeCodes
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import write_lines

LANGS = ("en", "de")
TEXT = {
    "train": ["The lower dog &apos;s slower .", "The lowest dogs grow , slowly .", "", "Low ."],
    "valid": ["The slower dogs .", "The quiz jumps ."],
}


def write_bin(folder, split_words, impl="mmap", text=TEXT):
    dictionary = Dictionary()
    for line in text["train"]:
        dictionary.encode_line(split_words(line))
    for lang in LANGS:
        dictionary.save(str(folder / f"dict.{lang}.txt"))
        for name, lines in text.items():
            write_lines(folder / "pieces", map(split_words, lines))
            binarizer = VocabularyDatasetBinarizer(dictionary)
            prefix = str(folder / f"{name}.en-de.{lang}")
            FileBinarizer.multiprocess_dataset(
                str(folder / "pieces"), impl, binarizer, prefix, len(dictionary)
            )


def learn_codes(folder, merges=12):
    codes = io.StringIO()
    learn_bpe(TEXT["train"], codes, merges)
    (folder / "codes").write_text(codes.getvalue())
    return codes


def subword_nmt(folder, **options):
    bpe = BPE(learn_codes(folder), **options)
    return bpe.segment, BpeCodes.load(folder / "codes")


def limited_to_a_vocabulary(folder):
    return subword_nmt(folder, vocab={"The", "low@@"})


def fast_bpe(folder):
    bpe = BPE(codes := learn_codes(folder))
    write_lines(folder / "codes", (f"{row} 7\r" for row in codes.getvalue().splitlines()[1:]))
    return bpe.segment, BpeCodes.load(folder / "codes")


def unigram(folder):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT["train"]), model_writer=model, vocab_size=25, minloglevel=2
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return lambda line: " ".join(processor.encode(line, out_type=str)), Subwords(model.getvalue())


def whole_words(folder):
    return str, None


def adopted(folder, subwords, ids=None, langs=LANGS, **options):
    given = dict.fromkeys(LANGS, subwords) if subwords else {}
    adopt(folder, ids or {}, Settings(folder / "data", langs, subwords=given, **options))
    return PreparedData(folder / "data")


def rows(prefix):
    dataset = data_utils.load_indexed_dataset(str(prefix), dataset_impl="mmap")
    return [dataset[row].tolist() for row in range(len(dataset))]


@pytest.mark.parametrize(
    "scheme", [subword_nmt, limited_to_a_vocabulary, fast_bpe, unigram, whole_words]
)
def test_the_files_stay_and_their_text_gives_the_same_tokens_again(tmp_path, scheme):
    split_words, subwords = scheme(tmp_path)
    write_bin(tmp_path, split_words)
    data = adopted(tmp_path, subwords)
    for path in [*tmp_path.glob("*.en-de.*"), *tmp_path.glob("dict.*")]:
        assert (data.folder / path.name).read_bytes() == path.read_bytes(), path.name
    assert data.text("train", "de") == TEXT["train"]
    assert data.ids("valid") == ["valid-row1-of-2", "valid-row2-of-2"]
    vocabulary, tokens = Vocabulary.load(data.folder, "en"), rows(tmp_path / "valid.en-de.en")
    assert vocabulary.unk in tokens[1]
    assert vocabulary.encode_all(data.text("valid", "en")) == tokens
    assert vocabulary.decode(tokens[0]) == TEXT["valid"][0]
    assert data.manifest.bleu_tokenizer == "none"
    assert PreparedData.find(data.folder).scheme("en") == vocabulary.scheme
    assert "dog" in "".join(Subwords(data.sentencepiece_model("de")).encode(["dog"])[0])

    raw = ["The lower dog's slower."]
    corpus = {"train": Split(raw, raw)}, {}
    prepare(lambda: corpus, Settings(tmp_path / "more", LANGS, like=data.folder))
    assert rows(tmp_path / "more/train.en-de.en") == rows(tmp_path / "train.en-de.en")[:1]


def test_the_original_text_restores_references_that_lost_words(tmp_path, caplog):
    write_bin(tmp_path, str)
    write_lines(tmp_path / "own", TEXT["valid"])
    write_lines(tmp_path / "other", ["Dogs.", "It jumps."])
    files = [("valid", tmp_path / name) for name in ("other", "own")]
    data = adopted(tmp_path, None, reference_files=files)
    assert data.text("valid", "en")[1] == "The ▯ ▯ ."
    assert data.references("valid") == [TEXT["valid"], ["Dogs .", "It jumps ."]]
    assert "lost words" not in caplog.text


def test_like_takes_a_data_bin_with_its_codes_but_not_raw_text_for_it(tmp_path):
    split_words, codes = subword_nmt(tmp_path)
    write_bin(tmp_path, split_words)
    settings = Settings(tmp_path / "d", LANGS, like=tmp_path, subwords=dict.fromkeys(LANGS, codes))
    with open(tmp_path / "dict.en.txt", "a") as file:
        file.write("&quot; 1\n")
    with pytest.raises(InputError, match="this text is raw"):
        prepare(lambda: ({"train": Split(["Low."], ["Low."])}, {}), settings)
    prepare(lambda: ({"train": Split(TEXT["train"], TEXT["train"])}, {}), settings)
    assert rows(tmp_path / "d/train.en-de.de") == rows(tmp_path / "train.en-de.de")


def test_old_files_in_shards_are_read_in_either_direction(tmp_path):
    text = {"train": ["a b ."], "train1": ["b a ."], "valid": ["a ."], "test1": ["b ."]}
    write_bin(tmp_path, str, "cached", text)
    (tmp_path / "test1.en-de.en.idx").unlink()
    (tmp_path / "ids").write_text("1.jpg#0\n2.jpg\n")
    data = adopted(tmp_path, None, {"train": tmp_path / "ids"}, ("de", "en"))
    assert Split.read(data, "train") == Split(
        ["a b .", "b a ."], ["a b .", "b a ."], ["1.jpg", "2.jpg"]
    )
    assert Split.read(data, "test1") == Split(["b ."], None, ["test1-row1-of-1"])
    assert data.manifest.tokenized


def test_a_raw_folder_gives_what_the_binary_one_gives(tmp_path):
    split_words, codes = subword_nmt(tmp_path)
    write_bin(tmp_path, split_words)
    (raw := tmp_path / "raw").mkdir()
    for lang in LANGS:
        shutil.copy(tmp_path / f"dict.{lang}.txt", raw)
        for name, lines in TEXT.items():
            write_lines(raw / f"{name}.en-de.{lang}", map(split_words, lines))
    write_lines(raw / "test.en-de.en", ["The"])
    data = adopted(raw, codes)
    for path in tmp_path.glob("*.en-de.*"):
        assert (data.folder / path.name).read_bytes() == path.read_bytes(), path.name
    assert Split.read(data, "test") == Split(["The"], None, ["test-row1-of-1"])


@pytest.mark.parametrize("merges", [6, 30])
def test_no_break_spaces_do_not_make_the_right_codes_wrong(tmp_path, merges):
    """With few merges the space is a piece of its own, and with many it lies inside pieces."""
    lines = ["le chien\xa0!", "les chats\xa0!", "«\xa010\xa0000\xa0»", "le chat", "les chiens"]
    codes = io.StringIO()
    learn_bpe(lines * 2, codes, merges)
    (tmp_path / "codes").write_text(codes.getvalue(), encoding="utf-8")
    write_bin(tmp_path, BPE(codes).segment, text={"train": lines, "valid": lines})
    with pytest.raises(InputError, match="otherwise than the binary data"):
        adopted(tmp_path, BpeCodes("#version: 0.2\nx y\n"))
    data = adopted(tmp_path, BpeCodes.load(tmp_path / "codes"))
    assert rows(data.folder / "train.en-de.en") == rows(tmp_path / "train.en-de.en")
    assert "10 000" in data.text("train", "en")[2]


def test_what_does_not_belong_to_the_data_is_refused(tmp_path):
    split_words, codes = subword_nmt(tmp_path)
    write_bin(tmp_path, split_words)
    (tmp_path / "ids").write_text("1\n")
    (tmp_path / "captions").write_text("1\ta\n")
    learn_codes(tmp_path, 2)
    for subwords, options, message in [
        (None, {}, "the --bpe-codes that made them"),
        (BpeCodes.load(tmp_path / "codes"), {}, "otherwise than the binary data"),
        (codes, {"ids": {"valid": tmp_path / "ids"}}, "has 1 lines, but valid in .* has 2"),
        (codes, {"ids": {"val": tmp_path / "ids"}}, "has only train, valid"),
        (codes, {"caption_files": [("de", tmp_path / "captions")]}, "could reach training"),
    ]:
        with pytest.raises(InputError, match=message):
            adopted(tmp_path, subwords, **options)
    with pytest.raises(InputError, match="line 2: expected two pieces"):
        write_lines(tmp_path / "codes", ["a b", "c"])
        BpeCodes.load(tmp_path / "codes")
    (tmp_path / "dict.de.txt").write_text("a 1\n")
    with pytest.raises(InputError, match="tokens beyond the 5"):
        adopted(tmp_path, codes)
    (tmp_path / "train.en-de.en.bin").write_bytes(b"ab")
    with pytest.raises(InputError, match="damaged"):
        adopted(tmp_path, codes)
    assert not (tmp_path / "data").exists()
