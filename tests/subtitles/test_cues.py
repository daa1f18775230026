import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmt_fairseq.errors import InputError
from vmt_fairseq.subtitles.cues import Cue, Subtitles
from vmt_fairseq.subtitles.markup import StyledText

FIRST, SECOND = "00:00:01,000 --> 00:00:02,500", "00:00:03,000 --> 00:00:04,000"
SRT = rf"""7
{FIRST} X1:10 X2:20 Y1:1 Y2:2
{{\an8}}<i>Tom & I</i>
<font color="#ff0000">ran.</font>

8
{SECOND}
"""
WEBVTT = """WEBVTT A title
Kind: captions

REGION
id:left

STYLE
::cue { color: red }

intro
00:00:01.000 --> 00:00:02.500 line:0 region:left
<v Ann><i>Tom &amp; I</i></v>
<c.red>ran.</c>

NOTE a remark

00:00:03.000 --> 00:00:04.000

NOTE the end
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("cues") / "film"

    def read(content):
        path.write_bytes(content.encode())
        return Subtitles.read(path)

    return read


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("A dog<br>runs\\Nfast", "A dog runs fast"),
        ("If x < y and y > z, or a<b and c>d", "If x < y and y > z, or a<b and c>d"),
        ("Tips&notes &amp; &lt;i&gt; &#233; &notes;", "Tips&notes & <i> é &notes;"),
        ("<ruby>漢<rp>(</rp><rt>kan</rt><rp>)</rp></ruby>字\n<ruby>犬<rt>inu</ruby>", "漢字犬"),
        ("\u202bשלום\u202c &lrm;there&nbsp;now", "שלום there now"),
        ("From 10:00:00,000 to 11:00:00,000", "From 10:00:00,000 to 11:00:00,000"),
        ("10:30 --> 11:45", "10:30 --> 11:45"),
        ("<unknown> {braces} <I>and</I><00:00:02.000> {\\i1}so{\\i0}", "<unknown> {braces} and so"),
        ("10:00:00 -> 11:00:00", "10:00:00 -> 11:00:00"),
        ("Room\n101", "Room 101"),
        ("1999", "1999"),
    ],
)
@pytest.mark.parametrize("head", ["1\n", "WEBVTT\n\n"])
def test_text_is_read_as_it_is_written(read, head, markup, text):
    cues = read(f"{head}{FIRST}\n{markup}\n\n{SECOND}\nho").cues
    assert [cue.text for cue in cues] == [text, "ho"]


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff1\r\n{FIRST}\r\nhi there\r\n\r\n\ufeff2\r\n{SECOND}\r\nho",
        f"A title\n\n\n1\n{FIRST}\nhi there\n2\n{SECOND}\nho\n\n\n",
        f"1\n\n{FIRST}\n\nhi\n\nthere\n\n\n2\n\n{SECOND}\n\nho\n",
        f"{FIRST}\nhi there\n{SECOND}\nho",
        f"1.\n{FIRST}\nhi there\n\n2.\n{SECOND}\nho",
        f"\u200f1\n{FIRST}\nhi there\n\n\u200f2\n{SECOND}\nho",
        f"WEBVTT\nKind: a\n\n{FIRST}\nhi there\n\nWEBVTT\nKind: a\n\n{SECOND}\nho",
        "1\n0:0:1.0->0:0:2:500\nhi there\n \n2\n00:00:03, 000 - -> 00:00:04\nho\n",
        f"\nWEBVTT\n00:01.000 --> 00:02.500\n\nhi there\n \nNOTE x\n \nid\n{SECOND}\nho",
    ],
)
def test_sloppy_files_give_the_same_cues(read, content):
    found = [(cue.start_ms, cue.end_ms, cue.text) for cue in read(content).cues]
    assert found == [(1000, 2500, "hi there"), (3000, 4000, "ho")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a dog runs\n", "not SRT or WebVTT"),
        (SRT.replace("00:00:04,000", "soon"), "line 7: cannot read the times"),
        (SRT.replace("00:00:04,000", "00:00:64,000"), "line 7: cannot read the times"),
        (SRT.replace("00:00:03,000", "soon"), "line 7: cannot read the times"),
        (SRT.replace("03,000 -->", "03,000"), "line 7: cannot read the times"),
        (SRT.replace("04,000", "04:12"), "line 7: cannot read the times"),
        (SRT.replace("04,000", "04,000 Hello there."), "line 7: cannot read the times"),
        (SRT.replace("8\n00", "8 00"), "line 6: cannot read the times"),
        (SRT.replace(SECOND, "Hello there."), "line 6: cue 8 has no times"),
        (WEBVTT + "\nWEBVTT\nX-TIMESTAMP-MAP=MPEGTS:9,LOCAL:00:00.000\n", "a second WebVTT file"),
        (SRT.replace("00:00:04", "00:00:01"), "line 7: the cue ends before"),
    ],
)
def test_broken_subtitles_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(("content", "suffix"), [(SRT, ".srt"), (WEBVTT, ".vtt")])
def test_a_file_is_written_as_it_was_read(read, content, suffix):
    assert read(content).rows(suffix) == content.splitlines()


def test_the_other_format_gets_what_it_can_show(read):
    as_srt, as_webvtt = read(WEBVTT).rows(".srt"), read(SRT).rows(".vtt")
    assert as_srt == ["1", FIRST, r"{\an8}<i>Tom & I</i>", "ran.", "", "2", SECOND]
    assert as_webvtt[2:5] == ["00:00:01.000 --> 00:00:02.500 line:0", "<i>Tom &amp; I</i>", "ran."]
    for rows in (as_srt, as_webvtt):
        events = pysubs2.SSAFile.from_string("\n".join(rows))
        assert [(event.start, event.end) for event in events] == [(1000, 2500), (3000, 4000)]


@pytest.mark.parametrize("suffix", [".srt", ".vtt"])
@given(words=st.lists(st.sampled_from(["<i>", "\\N", "{\\an8}", "&amp;", "NOTE", "2", SECOND])))
def test_a_translation_stays_text(read, suffix, words):
    text = " ".join(words)
    rows = Subtitles([Cue(0, 9, StyledText.of(text))] * 2).rows(suffix)
    assert [cue.text for cue in read("\n".join(rows)).cues] == [text] * 2


@given(st.lists(st.sampled_from(["", "WEBVTT", "NOTE", "STYLE", "1", "x", FIRST])))
def test_any_order_of_lines_is_read_and_written_or_refused(read, lines):
    try:
        subtitles = read("\n".join(lines))
    except InputError:
        assert FIRST not in lines
        return
    for suffix in (".srt", ".vtt"):
        assert len(read("\n".join(subtitles.rows(suffix))).cues) == lines.count(FIRST)
