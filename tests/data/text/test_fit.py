"""Text must be cut as the model's data was. Another domain is no fault."""

import io
import itertools
from collections import Counter

import pytest
from subword_nmt.learn_bpe import learn_bpe

import vmt_fairseq as vmt
from vmt_fairseq.cli.main import main
from vmt_fairseq.data.corpora.preparing import Settings, prepare
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.text.fit import check_fit
from vmt_fairseq.data.text.form import to_form
from vmt_fairseq.data.text.subwords import Subwords
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.data.text.word_subwords import BpeCodes, WholeWords
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines


def sentences(*columns):
    return [" ".join(words) for words in itertools.product(*map(str.split, columns))]


ENGLISH = sentences("dogs women children players", "watch carry follow", "horses bikes", ". !")
GERMAN = sentences("hunde frauen kinder spieler", "sehen tragen folgen", "pferde bikes", ". !")
HINDI = sentences("बच्चा दोस्त आदमी", "स्कूल घर दुकान सड़क", "के", "पास पीछे बाहर", "है", "।")
OLD_MOSES = [line.replace("्", " ् ") for line in HINDI]


def codes(lines):
    learnt = io.StringIO()
    learn_bpe(lines, learnt, 60)
    return BpeCodes(learnt.getvalue())


def sentencepiece(lines):
    return Subwords.train(lines, 90, name="text")


def whole_words(lines):
    return WholeWords()


def dictionary_of(lines, subwords):
    counts = Counter(piece for pieces in subwords.encode(lines) for piece in pieces)
    return [f"{piece} {count}" for piece, count in counts.items()]


def check(vocabulary, lines):
    check_fit(vocabulary, lines, text="the text", dictionary="the dictionary")


@pytest.mark.parametrize("learn", [codes, sentencepiece])
def test_subwords_of_another_language_are_refused_though_every_piece_is_known(learn):
    right, wrong = learn(ENGLISH), learn(GERMAN)
    joined = dict.fromkeys(
        f"{piece} 1"
        for each in (right, wrong)
        for pieces in each.encode(ENGLISH)
        for piece in pieces
    )
    check(Vocabulary(right, list(joined)), ENGLISH)
    with pytest.raises(InputError, match=r"into \d\.\d times as many pieces .* --bpe-codes"):
        check(Vocabulary(wrong, list(joined)), ENGLISH)


def test_another_domain_passes_though_it_falls_into_letters():
    vocabulary = Vocabulary.learn("en", ENGLISH, [], 90)
    other = sentences("banks shareholders", "approached declined", "bills loans bonds", ". !")
    pieces, usual = (sum(map(len, vocabulary.encode_all(text[:24]))) for text in (other, ENGLISH))
    assert pieces > 2 * usual
    check(vocabulary, other)


@pytest.mark.parametrize("learn", [whole_words, codes, sentencepiece])
def test_a_mark_that_the_data_sets_apart_may_not_stand_inside_words(learn):
    subwords = learn(OLD_MOSES)
    if learn is sentencepiece:
        vocabulary = Vocabulary.learn("hi", OLD_MOSES, [], 90)
    else:
        # A real dictionary has every letter, which leaves few pieces unknown.
        letters = [" ".join(f"{letter}{letter}" for letter in set("".join(HINDI)) - {" ", "्"})]
        vocabulary = Vocabulary(subwords, dictionary_of(OLD_MOSES + letters, subwords))
    check(vocabulary, OLD_MOSES)
    with pytest.raises(InputError, match=r"sign virama\) always stands alone .* 27 of 36 lines"):
        check(vocabulary, HINDI)


def test_a_mark_inside_numbers_or_a_few_words_is_no_other_tokenisation():
    vocabulary = Vocabulary(WholeWords(), dictionary_of(ENGLISH, WholeWords()))
    check(vocabulary, [f"3.5 {line}" for line in ENGLISH])
    check(vocabulary, [*ENGLISH, *["dogs watch u.s. horses ."] * 12])


def test_unknown_symbols_and_numbers_are_no_sign_of_another_dictionary():
    vocabulary = Vocabulary.learn("en", ENGLISH, [], 90)
    check(vocabulary, [f"♪ {line} 1984 😂 ♪" for line in ENGLISH * 4])


def test_every_split_is_checked_and_so_is_text_to_translate(tmp_path, toy_data, toy_translator):
    def corpus(valid):
        return lambda: ({"train": Split(OLD_MOSES, OLD_MOSES), "valid": Split(valid, valid)}, {})

    prepare(corpus(OLD_MOSES), Settings(tmp_path / "old", ("hi", "mr"), vocab_size=(90, 90)))
    with pytest.raises(InputError, match="lines of valid's hi text"):
        prepare(corpus(HINDI), Settings(tmp_path / "new", ("hi", "mr"), like=tmp_path / "old"))
    assert not (tmp_path / "new").exists()

    translator = vmt.Translator.load(toy_translator, toy_data, cpu=True)
    with pytest.raises(InputError, match="pieces of the en text are unknown"):
        translator.translate(["狗 猫"] * 500)
    assert len(translator.translate(["狗"], beam=1)) == 1


def test_the_check_can_be_skipped(tmp_path, toy_data, toy_translator, capsys):
    for lang in "en", "de":
        (tmp_path / f"names.{lang}").write_text("狗 猫 鸟 鱼 马\n" * 100, encoding="utf-8")
    names, out = tmp_path / "names", tmp_path / "out"
    splits = ["--train", names, "--valid", names, "-s", "en", "-t", "de"]
    for command in (
        ["prepare", "text", *splits, "--like", toy_data, "--out", out],
        ["translate", toy_data, "--path", toy_translator, "--input", f"{names}.en", "--beam", 1],
    ):
        assert main([*map(str, command)]) == 1
        assert "give --skip-fit-check" in capsys.readouterr().err
        assert main([*map(str, command), "--skip-fit-check"]) == 0


def test_real_text_of_other_domains_passes(real_data):
    for model, lang, file in [
        ("stock_model", "en", "en-de/src.en"),
        ("stock_model", "de", "en-de/correct.de"),
        ("trained_models/vatex", "en", "en-zh/src.en"),
        ("trained_models/vatex", "zh", "en-zh/correct.zh"),
    ]:
        lines = to_form(read_lines(real_data / "commute" / file), lang, tokenized=True)
        check(Vocabulary.load(real_data / model, lang), lines)
