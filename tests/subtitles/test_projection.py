import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.subtitles.helpers import cue, cues_of
from vmt_fairseq.subtitles.layout import share_out, warn_of_unreadable, wrapped
from vmt_fairseq.subtitles.markup import StyledText, write_markup
from vmt_fairseq.subtitles.projection import translated_cues
from vmt_fairseq.subtitles.transcript import Transcript

TRANSLATIONS = {
    "A dog runs.": "Ein Hund rennt.",
    "A man sits.": "Ein Mann sitzt.",
    "A dog runs": "Ein Hund rennt.",
    "barking": "Bellen.",
    "I saw Anna there.": "Dort habe ich Anna gesehen.",
    "Oh, come on.": "Los!",
    "If it rains all day, we stay at home.": "Wenn es regnet, bleiben wir daheim.",
    "1984": "1944 19",
    "Hm.": ".",
    "Yes.": "- Ja.",
    "狗跑。": "A dog runs.",
    "猫睡。": "A cat sleeps.",
}


def translated(*markups):
    transcript = Transcript(cues_of(*markups), "en")
    cues = translated_cues(transcript, [TRANSLATIONS[each.text] for each in transcript.sentences])
    return [cue.overrides + write_markup(cue.content, webvtt=False) for cue in cues]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("- A dog runs.\n-A man sits.", "- Ein Hund rennt.\n-Ein Mann sitzt."),
        ("- A dog runs. - A man sits.", "- Ein Hund rennt. - Ein Mann sitzt."),
        ("JOHN: A dog\nruns.", "JOHN: Ein Hund rennt."),
        ("MAN #2:\nA dog runs.", "MAN #2:\nEin Hund rennt."),
        (r"{\an8}<i>♪ A dog runs ♪</i>", r"{\an8}<i>♪ Ein Hund rennt ♪</i>"),
        (
            "<v Ann>A dog runs.\n<v Bo>A man sits.",
            "<v Ann>Ein Hund rennt.</v>\n<v Bo>Ein Mann sitzt.</v>",
        ),
        ("<i>A dog runs.</i> A man sits.", "<i>Ein Hund rennt.</i> Ein Mann sitzt."),
        ("A <i>dog</i> runs.", "Ein <i>Hund</i> rennt."),
        ("I saw <b>Anna</b> there.", "Dort habe ich <b>Anna</b> gesehen."),
        ("[barking]\nA dog runs--", "[Bellen]\nEin Hund rennt--"),
        ("<i>♪\n♪</i>", "<i>♪\n♪</i>"),
        ("...", "..."),
        ("<i>1984</i>", "<i>1984</i>"),
        ("- Yes.\n- A dog runs.", "- Ja.\n- Ein Hund rennt."),
        ("A dog [barking] runs.", "Ein Hund [Bellen] rennt."),
        (r"{\an8\i1}Yes.{\i0} A dog runs.", r"{\an8}{\i1}Ja.{\i0} Ein Hund rennt."),
        (r"{\c&HFF&}Yes.{\c} A dog runs.", r"{\c&HFF&}Ja.{\c} Ein Hund rennt."),
        ("狗跑。猫睡。", "A dog runs. A cat sleeps."),
    ],
)
def test_what_is_not_language_is_kept(source, target):
    assert translated(source) == [target]


def test_a_sentence_is_shared_out_at_a_clause_with_each_cues_own_marks():
    found = translated("<i>If it rains all day,</i>", "we stay at home.")
    assert found == ["<i>Wenn es regnet,</i>", "bleiben wir daheim."]
    assert translated("A dog...", "...runs.") == ["Ein Hund...", "...rennt."]


def test_a_cue_that_gets_no_words_keeps_its_source_and_is_named(caplog):
    assert translated("Yes.", "Hm.") == ["Ja.", "Hm."]
    assert caplog.messages[0].endswith("keep their source text: 2")


def test_too_short_a_translation_stays_on_the_screen():
    assert translated("Oh,", "come on.") == ["Los!", "Los!"]


@given(
    st.lists(st.sampled_from(["a ", "word ", "so, ", "狗", "。", "? "])),
    st.lists(st.integers(1, 40), min_size=1),
)
def test_sharing_out_loses_nothing(words, weights):
    text = "".join(words).strip()
    parts = share_out(text, weights)
    assert len(parts) == len(weights) and (all(parts) or not text)
    assert "".join(parts).replace(" ", "").startswith(text.replace(" ", ""))


@pytest.mark.parametrize(
    "lines",
    [
        "This line has forty-two characters in all.",
        "a long sentence that would never\nfit on one line of the screen",
        "When the rain stopped,\nwe all went down to the river.",
        "The children were playing\nin the garden behind the house",
        "Tu viens avec nous ce soir ?\nNon, je reste ici !",
        "如果明天还是下雨的话，\n我们就待在家里看电影吧。",
    ],
)
def test_long_text_is_wrapped_into_two_lines_at_a_good_place(lines):
    text = lines.replace("，\n", "，").replace("\n", " ")
    assert wrapped(StyledText.of(text)).text == lines


def test_cues_that_cannot_be_read_are_named(caplog):
    texts = ["x" * 40, "x" * 41, "狗" * 22, "a\nb\nc", "♪" * 41]
    warn_of_unreadable([cue(0, 2000, text) for text in texts])
    too_long, too_fast = caplog.messages
    assert "too long" in too_long and too_long.endswith(": 3, 4")
    assert "too fast" in too_fast and too_fast.endswith(": 2, 3")
