import pytest

from tests.subtitles.helpers import cue, cues_of
from vmt_fairseq.subtitles.transcript import Transcript


def sentences(*markups, **options):
    return [each.text for each in Transcript(cues_of(*markups), "en", **options).sentences]


@pytest.mark.parametrize(
    ("markups", "expected"),
    [
        (["A dog\nruns", "home. It", "sleeps."], ["A dog runs home.", "It sleeps."]),
        (["Ask Mr.", "Smith about", "London."], ["Ask Mr. Smith about London."]),
        (
            ["A dog runs...", "...to Rome.", "Wait...", "Go."],
            ["A dog runs to Rome.", "Wait", "Go."],
        ),
        (["- Hi.\n- We should", "- go home.\n- Yes."], ["Hi.", "We should go home.", "Yes."]),
        (["<v Ann>We should", "<v Ann>go home."], ["We should go home."]),
        (["♪ We are going ♪", "♪ home ♪", "♪ Oh yes. ♪"], ["We are going home", "Oh yes."]),
        (["Cats sleep", "on mats", "Dogs run"], ["Cats sleep on mats", "Dogs run"]),
        (["No.", "I work for the", "FBI."], ["No.", "I work for the FBI."]),
        (["A well-\nknown fact.", "In-\nand output."], ["A well-known fact.", "In- and output."]),
        (["I went [laughs] to", "[sighs] town."], ["I went to town.", "laughs", "sighs"]),
        (["Go.", "I was [bang] Run."], ["Go.", "I was", "bang", "Run."]),
        (["McCOY: Go! KIRK: No.", "* Tür knallt *"], ["Go!", "No.", "Tür knallt"]),
        (["Ann Lee: Hi.", "Bo: We should", "小明：go."], ["Hi.", "We should", "go."]),
        (["Listen: we go.", "Yes."], ["Listen: we go.", "Yes."]),
        (["-你去哪 -回家", "－好\n－走", "-谁？-我"], ["你去哪", "回家", "好", "走", "谁？", "我"]),
        (["如果下雨，", "我们不去", "好"], ["如果下雨，我们不去", "好"]),
        (["狗在草地上", "跑。猫睡。"], ["狗在草地上跑。", "猫睡。"]),
    ],
)
def test_a_sentence_runs_over_cues(markups, expected):
    assert sentences(*markups) == expected


@pytest.mark.parametrize(
    "markups",
    [
        ["We should", None, "go home."],
        ["We should", "- go home."],
        ["We should", ">> go home."],
        ["ANN: We should", "DR. LEE (V.O.): go home."],
        ["We should", "BOB:go home."],
        ["<v Ann>We should", "<v Bob>go home."],
        ["<v Ann>We should <v Bob>go home."],
        ['<font color="red">We should</font>\n<font color="blue">go home.</font>'],
        ["[We should]", "go home."],
        ["(We should) go home."],
    ],
)
def test_no_sentence_runs_over_a_pause_or_to_another_speaker(markups):
    assert sentences(*markups) == ["We should", "go home."]


@pytest.mark.parametrize("first", ["PARIS, 1944", r"{\an8}Ten years later", "It is a dog"])
def test_a_sign_or_a_missing_stop_does_not_swallow_the_next_sentence(first):
    assert sentences(first, "A cat sees a bird.")[1:] == ["A cat sees a bird."]


def test_captions_without_punctuation_or_capitals_are_taken_cue_by_cue():
    lines = ["a man rides a bike", "two dogs play", "I saw them"] * 2 + ["yes"]
    assert sentences(*lines) == lines


def test_overlapping_cues_are_joined_only_where_most_cues_overlap():
    def found(*lengths):
        texts = zip(("Yes.", "We should", "go home.", "No."), lengths, strict=True)
        cues = [cue(2000 * n, 2000 * n + length, text) for n, (text, length) in enumerate(texts)]
        return [each.text for each in Transcript(cues, "en").sentences][1:-1]

    assert found(2000, 4000, 2000, 2000) == ["We should", "go home."]
    assert found(4000, 4000, 4000, 4000) == ["We should go home."]


def test_an_endless_sentence_is_cut_after_a_clause():
    words = "and so it goes on and on and on and on"
    start = ["Yes.", "No.", "Yes."]
    found = sentences(*start, "So", *[words] * 3, f"{words},", *[words] * 4, "and ends.")
    assert found[3:] == [f"So {' '.join([words] * 4)},", f"{' '.join([words] * 4)} and ends."]


def test_kept_cues_are_neither_cut_nor_joined():
    assert sentences("Hi. We should", "go.", keep_cues=True) == ["Hi. We should", "go."]


def test_a_sentence_spans_its_share_of_the_cues_in_any_order():
    cues = [cue(3000, 4000, "sat. Dogs."), cue(1000, 3000, "Cats")]
    found = [(each.text, each.start_ms, each.end_ms) for each in Transcript(cues, "en").sentences]
    assert found == [("Cats sat.", 1000, 3500), ("Dogs.", 3500, 4000)]


def test_rolling_captions_are_read_once_but_other_repeats_stay():
    rolling = "a b", "a b", "a b\nno", "no", "no\nno", "no", "no\nc d"
    assert sentences(*rolling) == ["a b", "no", "no", "c d"]
    assert sentences("a\nb", "a\nb\nc", "b\nc\nd") == ["a b", "c", "d"]
    assert sentences("No!", "No!", "No!") == ["No!"] * 3
