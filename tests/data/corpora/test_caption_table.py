import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmt_fairseq.data.corpora.caption_table import read_caption_table
from vmt_fairseq.data.corpora.tables import TableOptions
from vmt_fairseq.errors import InputError

ROWS = [("-a1.jpg", 'ein Hund, der "bellt"'), ("007", "eine Katze")]
DOG = 'ein Hund, der "bellt"'
QUOTED_DOG = '"ein Hund, der ""bellt"""'
FORMS = {
    "tabs": f"-a1.jpg\t{DOG}\n007\teine Katze\n",
    "header, BOM, CRLF": f"\ufeffid\tde\r\n-a1.jpg\t{DOG}\r\n007\teine Katze",
    "spreadsheet's tabs": f"-a1.jpg\t{QUOTED_DOG}\t\n007\teine Katze\t\n\t\t\n",
    "commas": f'Image,Caption\n-a1.jpg,{QUOTED_DOG}\n007,"eine\nKatze"\n',
    "commas without a header": f"-a1.jpg,{QUOTED_DOG}\n007,eine Katze\n",
    "R": '"id"\t"de"\n"-a1.jpg"\t"ein Hund, der \\"bellt\\""\n007\t"eine Katze"\n',
    "pandas' tabs": f'id\tde\n-a1.jpg\t{QUOTED_DOG}\n007\t"eine\nKatze"\n',
    "JSON keyed by clip": json.dumps(dict(ROWS), indent=1),
    "JSON of lists": json.dumps({video: [text] for video, text in ROWS}),
    "spaces after commas": f"id, de\n-a1.jpg, {QUOTED_DOG}\n007, eine Katze\n",
    "semicolons": f"-a1.jpg;{QUOTED_DOG}\n007;eine Katze\n",
    "title": f"Captions, 2024\n\nvideo_id,text\n-a1.jpg,{QUOTED_DOG}\n\n007,eine Katze\n",
    "more columns": f"en\tDE\tid\nx\t{DOG}\t-a1.jpg\ny\teine Katze\t007\n",
    "half a header": f"Bild\tde\n-a1.jpg\t{DOG}\n007\teine Katze\n",
    "numbered captions": f"-a1.jpg#3\t{DOG}\n007\teine Katze\n",
    "header in Chinese": f"图片\t描述\n-a1.jpg\t{DOG}\n007\teine Katze\n",
    "tab in quotes": f'-a1.jpg\t{QUOTED_DOG}\n007\t"eine\tKatze"\n',
    "a space": f"-a1.jpg#de#0 {DOG}\n007 eine Katze\n",
    "row numbers": f"id,video_id,de\n1,-a1.jpg,{QUOTED_DOG}\n2,007,eine Katze\n",
    "languages": f"id\tLanguage\ttext\n-a1.jpg\tGerman\t{DOG}\n1\tes\tun gato\n007\tde\teine Katze",
    "joined files": f"id\tde\n-a1.jpg\t{DOG}\n\ufeffid\tde\n007\teine Katze\n",
    "JSON Lines": "\n".join(json.dumps({"image": video, "caption": text}) for video, text in ROWS),
    "empty caption": f"-a1.jpg\t{DOG}\n9\t\n007\teine Katze\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(tmp_path, form):
    (tmp_path / "f").write_bytes(FORMS[form].encode())
    assert read_caption_table(tmp_path / "f", "de", TableOptions()) == ROWS


@pytest.mark.parametrize("heading", ["language_code", "lang_id", "Locale", "Sprache"])
def test_rows_of_other_languages_stay_out(tmp_path, heading):
    rows = "v1,3,8,es-ES,un perro\nv1,3,8,de_DE,ein Hund\n"
    (tmp_path / "f").write_text(f"video_id,begin,stop_seconds,{heading},caption\n{rows}")
    assert read_caption_table(tmp_path / "f", "de", TableOptions()) == [("v1_3_8", "ein Hund")]


def read(tmp_path, content, held_out=(), **options):
    (tmp_path / "f").write_text(content, encoding="utf-8")
    return read_caption_table(tmp_path / "f", "de", TableOptions(**options), held_out)


@pytest.mark.parametrize(
    ("content", "kept", "removed"),
    [
        ('1\t"ein Hund\n2\tein Hut"\n', ['"ein Hund', 'ein Hut"'], ["ein Hund 2 ein Hut"]),
        ('1\t"Halt"\n2\t"Los"\n', ['"Halt"', '"Los"'], ["Halt", "Los"]),
    ],
)
def test_quotes_between_tabs_that_have_two_readings_need_an_answer(
    tmp_path, content, kept, removed
):
    with pytest.raises(InputError, match=r"line 1.*--quotes keep"):
        read(tmp_path, content)
    assert [text for _, text in read(tmp_path, content, quotes="keep")] == kept
    assert [text for _, text in read(tmp_path, content, quotes="remove")] == removed


@pytest.mark.parametrize("other", ['"Halt", ruft er', 'er ruft "Halt"', '"Halt'])
def test_quotes_that_no_csv_writer_would_leave_are_text(tmp_path, other):
    assert read(tmp_path, f'1\t"Los"\n2\t{other}\n') == [("1", '"Los"'), ("2", other)]


def test_a_caption_marked_as_held_out_stays_only_if_its_video_is_held_out(tmp_path, caplog):
    caplog.set_level("INFO")
    content = "image,caption,split\n1,Hund,train\n2,Kuh,test\n3,Hut,val\n4,Ei,restval\n"
    with pytest.raises(InputError, match="--splits restval=train"):
        read(tmp_path, content)
    rows = read(tmp_path, content, ["3.jpg"], splits={"restval": "train"})
    assert rows == [("1", "Hund"), ("3", "Hut"), ("4", "Ei")]
    assert "of 4 rows, left out 1 marked test" in caplog.text


def test_columns_name_unknown_headings_and_times(tmp_path):
    columns = {"de": ["Inhalt"], "video": ["Film"], "start": ["von"], "end": ["bis"]}
    rows = read(tmp_path, "Film;von;bis;Inhalt\nf;3;8;Hund\n", columns=columns)
    assert rows == [("f_3_8", "Hund")]
    content = "id,start,duration,de\nf,3,5,Hund\n"
    assert read(tmp_path, content, columns={"start": [""]}) == [("f", "Hund")]


@given(st.lists(st.text('ab,;" \t\n').filter(str.strip), min_size=1), st.sampled_from(",;"))
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, texts, separator):
    path = tmp_path_factory.mktemp("table") / "f.csv"
    with open(path, "w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "de"), *enumerate(texts)])
    expected = [(str(number), " ".join(text.split())) for number, text in enumerate(texts)]
    assert read_caption_table(path, "de", TableOptions()) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\tein Hund\neine Katze\n", "line 2: expected 2 columns"),
        ("1\tein Hund\n\teine Katze\n", "line 2 has no id"),
        ("1\tein Hund\n2\teine\tKatze\n", "line 2: expected 2 columns"),
        ("1,ein Hund\n2,ein Hut, rot\n", "line 2: expected 2 columns"),
        ("id,start,duration,de\nf,3,5,Hund\n", "--columns start="),
        ("id,start,end,de\nf,8,3,Hund\n", "line 2: give start and end"),
        ("id,url\n1,a b\n", "--columns de="),
        ("id,caption,german_text_raw\n1,a,b\n", "`caption`, `german_text_raw`"),
        ('{"a": "Hund", "a": "Hut"}', "repeats the key `a`"),
        ("1\ta dog\tein Hund\n2\ta cat\teine Katze\n", "line 1: expected 2 columns"),
        ("id\ten\tzh\n1\ta dog\t狗\n", "--columns de="),
        ("id\ten\n1\ta dog\n", "--columns de="),
        ('1,"ein Hund\n2,eine Katze\n', "line 1: broken quotes"),
        ("ein Hund,1.jpg\neine Katze,2.jpg\n", "holds ids or numbers"),
        ("id\ten\tde\n1\ta\tdog\tein Hund\n", "line 2: expected 3 columns"),
        ("1\ta dog\tein Hund\n2\t\teine Katze\n", "line 1: expected 2 columns"),
        ("1,a dog,ein Hund\n2,a cat,\n", "line 1: expected 2 columns"),
        ("ภาพ\tคำ\n1\tein Hund\n", "line 1 looks like a header"),
        (
            "影片\t说明\nv1\tHund\nv2\tHut\nZbzDGXEwtGc\tKuh\n",
            "line 1 looks like a header",
        ),
        ("id,start_frame,end_frame,de\nv1,3,80,ein Hund\n", "`start_frame` seems to start a clip"),
        ("v1 ein Hund, der bellt\n", "whether a space ends"),
        ("id,lang,text\n1,es,un perro\n", "no row is left.*`lang` is es"),
        ("id,start,end,de\n1,0:03,9,ein Hund\n", "line 2: give start and end in seconds"),
        ("1\tein fahr@@ rad\n", "subword marks"),
        ("id\tde\n1\ta.jpg\tein Hund\n2\tb.jpg\teine Katze\n", "line 2: expected 2 columns"),
        ("id\tde\n", "no captions"),
        ("", "no captions"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, content, message):
    (tmp_path / "f").write_text(content, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_caption_table(tmp_path / "f", "de", TableOptions())


@pytest.mark.parametrize(
    ("row", "video"),
    [
        ("film.mp4,3,8.0", "film_3_8"),
        ("film,3.25,8", "film_3250ms_8000ms"),
        ("film_000003_000008,3,8", "film_000003_000008"),
    ],
)
def test_start_and_end_name_a_stretch_of_the_video(tmp_path, row, video):
    (tmp_path / "f").write_text(f"VideoID,Start,End,Description\n{row},ein Hund\n")
    assert read_caption_table(tmp_path / "f", "de", TableOptions()) == [(video, "ein Hund")]


def test_a_clips_id_does_not_depend_on_the_other_rows(tmp_path):
    (tmp_path / "f").write_text("video_id,start,end,de\nA,2.5,4,ein Hund\nB,3,8,eine Katze\n")
    assert list(dict(read_caption_table(tmp_path / "f", "de", TableOptions()))) == [
        "A_2500ms_4000ms",
        "B_3_8",
    ]
