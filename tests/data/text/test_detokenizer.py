import pytest

from vmt_fairseq.data.text.detokenizer import UNKNOWN_IN_REFERENCE, Detokenizer, detect_scheme
from vmt_fairseq.errors import InputError

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]


@pytest.mark.parametrize(
    ("scheme", "symbols", "text"),
    [
        ("sentencepiece", ["▁ein", "▁Hun", "d", "▁", "@@"], "ein Hund @@"),
        ("sentencepiece", ["▁", "一只", "狗", "，"], "一只狗，"),
        ("subword_nmt", ["__de__", "ein", "Hun@@", "d"], "ein Hund"),
        ("none", ["[de_DE]", "ein", "Hund", "<lang:de>"], "ein Hund"),
    ],
)
def test_pieces_join_and_marks_vanish(scheme, symbols, text):
    assert detect_scheme(SPECIAL + symbols) == scheme
    tokens = [0, *range(4, 4 + len(symbols)), 2, 1, 1]
    assert Detokenizer(SPECIAL + symbols, scheme)(tokens) == text


def test_a_stray_pair_of_at_signs_is_not_a_scheme():
    assert detect_scheme(["ein", "@@", "Hund"]) == "none"


def test_an_unknown_token_never_matches_the_references():
    output = Detokenizer(SPECIAL, "none")([3])
    reference = Detokenizer(SPECIAL, "none", unknown=UNKNOWN_IN_REFERENCE)([3])
    assert len(output) == len(reference) == 1
    assert output != reference


@pytest.mark.parametrize(
    ("symbols", "text"),
    [
        (["\u2581a", "<0xE4>", "<0xB8>", "<0xAD>", "\u2581b"], "a中 b"),
        (["[zh-CN]", "play", "##ing", "[sic]"], "playing [sic]"),
    ],
)
def test_byte_pieces_and_wordpieces_become_text(symbols, text):
    assert Detokenizer(symbols, detect_scheme(symbols))(range(len(symbols))) == text


def test_numbered_tokens_are_not_mistaken_for_words():
    symbols = ["<s>", "262", "13", "11"]
    with pytest.raises(InputError, match=r"encoder\.json"):
        Detokenizer(symbols, detect_scheme(symbols))
