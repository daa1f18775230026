import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacremoses import MosesPunctNormalizer, MosesTokenizer

from vmt_fairseq.data.text.form import TextForm, refuse_subword_marks, to_form
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines


@pytest.mark.parametrize(
    ("lang", "raw", "published"),
    [
        ("en", "A kid's dog, R&B.", "a kid &apos;s dog , r &amp; b ."),
        ("de", "Da steht: „Halt.“", "da steht : &quot; halt &quot; ."),
        ("fr", "L'homme court.", "l&apos; homme court ."),
        ("en", "", ""),
        ("zh-CN", "穿T恤的人，说“好”。", "穿T恤的人，说“好”。"),
    ],
)
def test_raw_text_gets_the_published_form_and_keeps_it(lang, raw, published):
    assert to_form([raw, published], lang, tokenized=True) == [published, published]


def test_plain_text_changes_only_in_its_white_space():
    assert to_form([" A\tb\r\nC's\u2028@@ "], "en", tokenized=False) == ["A b C's @@"]


@given(st.lists(st.sampled_from(["Dog", "dog's", "St.", "3,5", "(a)", '"b"', "x,", "&", "-", "."])))
def test_tokenising_twice_changes_nothing(words):
    once = to_form([" ".join(words)], "en", tokenized=True)
    assert to_form(once, "en", tokenized=True) == once


@pytest.mark.parametrize("lang", ["en", "de"])
@pytest.mark.parametrize("name", ["val", "test_2016_flickr"])
def test_multi30k_is_reproduced(real_data, name, lang):
    task1 = real_data / "multi30k" / "task1"
    published = read_lines(task1 / "tok" / f"{name}.lc.norm.tok.{lang}")
    raw = read_lines(task1 / "raw" / f"{name}.{lang}.gz")
    assert to_form(raw, lang, tokenized=True) == published
    assert to_form(published, lang, tokenized=True) == published


@pytest.mark.parametrize("line", ["ein fahr@@ rad", "▁ein ▁fahr rad"])
def test_text_in_subwords_is_refused_but_a_stray_mark_is_not(line):
    with pytest.raises(InputError, match=r"f\.de has \S+ subword marks in 1 of 2 lines"):
        refuse_subword_marks(["ein hund", line], "f.de")
    refuse_subword_marks([line, *["@@", "ein hund"] * 100], "f.de")


@pytest.mark.parametrize("lang", ["en", "de", "fr"])
def test_the_short_cut_for_plain_sentences_gives_what_moses_gives(lang):
    normalizer, tokenizer = MosesPunctNormalizer(lang), MosesTokenizer(lang)
    words = ["Mr", "no", "No", "a", "Straße", "été", "Łódź", "usw", "ſ", "ŉ"]
    lines = [
        f"{first}{comma} {last}{end}"
        for first, last in zip(words, words[3:] + words[:3], strict=True)
        for comma in ("", ",")
        for end in ("", ".", "!", "?")
    ]
    expected = [tokenizer.tokenize(normalizer.normalize(line), return_str=True) for line in lines]
    assert TextForm(moses=True).apply(lines, lang) == expected


@pytest.mark.parametrize(
    "formed",
    [
        "A kid's T-shirt, torn.",
        "a kid's t-shirt, torn.",
        "a kid &apos;s t-shirt , torn .",
        "A kid &apos;s T @-@ shirt , torn .",
        "a kid 's t-shirt , torn .",
    ],
)
def test_a_corpus_shows_its_form_which_raw_text_then_gets_and_loses(formed):
    raw = "A kid's T-shirt, torn."
    form = TextForm.detect([formed])
    assert form.apply([raw, formed], "en") == [formed, formed]
    assert form.undo([formed], "en") == [raw.capitalize() if form.lowercase else raw]


@given(st.lists(st.sampled_from(["a", "Hünd", "l", "s", ",", ".", "&apos;s"]), max_size=7))
def test_the_shortcut_for_plain_words_detokenises_as_moses_does(words):
    from sacremoses import MosesDetokenizer

    for lang in ("en", "de", "fr", "cs"):
        expected = MosesDetokenizer(lang).detokenize([*words, "."])
        assert TextForm(moses=True).undo([" ".join([*words, "."])], lang) == [expected]
