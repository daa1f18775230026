from hypothesis import given
from hypothesis import strategies as st

from vmt_fairseq.inference.hypothesis import Hypothesis
from vmt_fairseq.inference.line_parts import LineParts, short_parts


def shorter_than(limit):
    return lambda text: len(text) <= limit


def test_a_line_is_cut_at_sentences_then_clauses_then_words():
    line = 'He said "Go." Pi is 3.14, as we all know! 狗跑。猫睡。One two three four five six'
    assert short_parts(line, "en", shorter_than(16)) == [
        'He said "Go."',
        "Pi is 3.14,",
        "as we all know!",
        "狗跑。",
        "猫睡。",
        "One two three",
        "four five six",
    ]


@given(st.text("ab ,.。"), st.integers(1, 9))
def test_parts_fit_and_lose_nothing(line, limit):
    parts = short_parts(line, "en", shorter_than(limit))
    assert all(0 < len(part) <= limit for part in parts)
    assert "".join(parts).replace(" ", "") == line.replace(" ", "")


def test_a_lines_translations_are_the_best_combinations_of_its_sentences():
    parts = LineParts.of_raw_text(["One. Two.", "♪", "", "Three."], "en", keep_lines=False)
    assert (parts.texts, parts.lines) == (["One.", "Two.", "Three."], [0, 0, 3])
    beams = [
        [Hypothesis("a", -1), Hypothesis("b", -2), Hypothesis("c", -9)],
        [Hypothesis("x", -1), Hypothesis("y", -4), Hypothesis("z", -9)],
        [Hypothesis("p", -1), Hypothesis("q", -2), Hypothesis("r", -3)],
    ]
    assert parts.join(beams, parts.lines, 3) == [
        [Hypothesis("a x", -1), Hypothesis("b x", -1.5), Hypothesis("a y", -2.5)],
        [Hypothesis("♪", 0)] * 3,
        [Hypothesis("", 0)] * 3,
        beams[2],
    ]
