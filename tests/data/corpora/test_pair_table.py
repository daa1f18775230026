import json

import pytest

from vmt_fairseq.data.corpora.pair_table import read_pair_table
from vmt_fairseq.data.corpora.tables import TableOptions
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.errors import InputError

EXPECTED = Split(["a dog, running", "1"], ["ein Hund", ""], ["007", "8"])
RECORDS = [
    {"id": "007", "translation": {"en": "a dog, running", "de": "ein Hund"}},
    {"id": 8, "translation": {"en": 1, "de": None}},
]
FORMS = {
    "commas": 'id,en,de\n007,"a dog, running",ein Hund\n8,1,\n',
    "Excel": "\ufeffsep=;\r\nEnglish;German;Video ID;\r\n"
    "a dog, running;ein Hund;007;\r\n;;;\r\n1;;8;",
    "title": "Pairs, English\n\nimage\tsource\ttarget\n007\ta dog, running\tein Hund\n8\t1\t\n",
    "pandas": ',clip,text_en,text_de\n0,007,"a dog,\nrunning",ein Hund\n1,8,1,\n',
    "quoted heading": 'id,en,de,"Notes,\nif any"\n007,"a dog, running",ein Hund,\n8,1,,\n',
    "R": '"id"\t"en"\t"de"\n007\t"a dog, running"\t"ein Hund"\n8\t"1"\t""\n',
    "Excel's tabs": 'id\ten\tde\n007\t"a dog, running"\tein Hund\n8\t1\t\n',
    "units and totals": "id;en;de;n\n(id);(text);(text);-\n007;a dog, running;ein Hund;4\n8;1;;1\n"
    "Total;2;1;5\n;;;5\n",
    "other units": "id;en;de;size\n;;;kB\n007;a dog, running;ein Hund;4\n8;1;;1\n",
    "other languages": "id;source;target;src_lang;target_lang\n007;a dog, running;ein Hund;en;de\n"
    "007;a dog;un chien;en;fr\n007;un chien;ein Hund;fr;de\n8;1;;English;de_DE\n",
    "original language": "id;en;de;source_lang\n007;a dog, running;ein Hund;en\n8;1;;de\n",
    "JSON list": json.dumps(RECORDS, indent=1),
    "JSON keyed by clip": json.dumps({row["id"]: row["translation"] for row in RECORDS}, indent=1),
    "JSON Lines": "\n\n".join(map(json.dumps, RECORDS)),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="valid", langs=("en", "de"), **options):
        (tmp_path / "f").write_bytes(content.encode())
        return read_pair_table(tmp_path / "f", name, langs, TableOptions(**options))

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pairs(read, form):
    assert read(FORMS[form]) == EXPECTED


def test_a_list_holds_references_and_a_test_set_needs_none(read):
    assert read('{"en": "a", "de": ["b", "c"]}') == Split(["a"], ["b"], more_references=[["c"]])
    assert read("en\na dog, running\n", "test") == Split(["a dog, running"])
    assert read('en\n"a dog, running"\n', "test") == Split(["a dog, running"])
    assert read("en,fr\na,b\n", "test") == Split(["a"])
    assert read("en,de\na,\n", "test") == Split(["a"])


def test_empty_pairs_and_pairs_without_words_keep_their_place(read):
    assert read(",en,de\n0,♪,♪\n1,,\n2,a,b\n") == Split(["♪", "", "a"], ["♪", "", "b"])


def test_indonesian_is_not_taken_for_the_ids(read):
    assert read("en,id\na,b\n", langs=("en", "id")) == Split(["a"], ["b"])


@pytest.mark.parametrize(("lang", "heading", "cell"), [("no", "No", "1"), ("id", "ID", "v1.mp4")])
def test_numbers_and_ids_are_not_taken_for_a_language(read, lang, heading, cell):
    content = f"{heading},en,Other\n{cell},a,b\n"
    with pytest.raises(InputError, match=f"--columns {lang}="):
        read(content, langs=("en", lang))
    assert read(content, langs=("en", lang), columns={lang: ["Other"]}).target == ["b"]


def test_a_system_output_beside_the_reference_is_no_second_reference(read):
    with pytest.raises(InputError, match="`target`, `reference`"):
        read("source,target,reference\na,b,c\n")


def test_another_region_is_another_language(read):
    content = "source,target,language\na,b,pt_BR\nc,d,pt-PT\n"
    assert read(content, langs=("en", "pt-BR")) == Split(["a"], ["b"])


@pytest.mark.parametrize(
    ("heading", "wanted", "others"),
    [
        ("lang_pair", "en-de", "en-fr de-en fr-de"),
        ("lp", "en_XX-de_DE", "en_XX-fr_XX en-fr_DE"),
        ("language", "en-de", "en-fr de-en"),
        ("direction", "en2de", "de2en"),
        ("Language pair", "English → German", "German→English"),
        ("trg_lang", "de", "fr"),
        ("lang_src", "en", "fr"),
        ("lang", "en", "fr"),
    ],
)
def test_only_the_rows_of_the_language_pair_count(read, heading, wanted, others):
    rows = [f"c,d,{other}\n" for other in others.split()]
    assert read(f"source,target,{heading}\na,b,{wanted}\n" + "".join(rows)) == Split(["a"], ["b"])


def test_a_column_that_says_nothing_of_the_languages_leaves_out_no_row(read):
    both = Split(["a", "c"], ["b", "d"])
    assert read("source,target,direction\na,b,left\nc,d,up\n") == both
    assert read("en,de,lang_pair\na,b,en-de\nc,d,de-en\n") == both


def test_a_column_with_both_languages_needs_its_side(read):
    content = "source,target,lang\na,b,en\nc,d,de\n"
    with pytest.raises(InputError, match="--columns source_lang=lang or"):
        read(content)
    assert read(content, columns={"source_lang": ["lang"]}) == Split(["a"], ["b"])


@pytest.mark.parametrize("headings", ["en,target", "source,de", "English,reference"])
def test_a_side_is_the_text_where_no_other_column_can_be(read, headings):
    assert read(f"id,{headings}\nv1,a,b\n") == Split(["a"], ["b"], ["v1"])
    with pytest.raises(InputError, match="unclear which column"):
        read(f"id,{headings},Satz\nv1,a,b,c\n")


def test_every_row_is_read_or_counted(read, caplog):
    caplog.set_level("INFO")
    content = "en,de,split\nTotal,Summe,train\nc,d,restval\ne,f,\ng,h,dev\nTotal,4,\n"
    split = read(content, "train", splits={"restval": "train", "blank": "none"})
    assert split == Split(["Total", "c"], ["Summe", "d"])
    assert [message.partition(": ")[2] for message in caplog.messages] == [
        "5 rows (header: line 1)",
        "of 5 rows, left out 1 without data (line 6)",
        "of 4 rows, left out 1 whose `split` is blank, 1 whose `split` is dev",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a dog,ein Hund\n", "needs a header"),
        ("id,en,fr\n1,a,b\n", "--columns de="),
        ("en,de\na dog, running,ein Hund\n", "line 2: expected 2 columns"),
        ("en,de,de\na,b,c\n", "a row of its own"),
        ("image,video,en,de\n1,2,a,b\n", "`image`, `video`. Name it"),
        ("split,en,de\ntest,a,b\n", "no row is left"),
        ("split,en,de\ntrain,a,b\n,c,d\n", "--splits blank=train"),
        ("source,english_original,German\nweb,a,b\n", "--columns en="),
        ("source,text,target\nweb,a,b\n", "`source`, `text`"),
        ("source,target\nEnglish,German\na,b\n", "line 2 looks like a second header"),
        ("en,de\n,b\n", "no en text"),
        ("en,de\n", "rows below it"),
        ('{"en": "a", "de": "b"}\n{"en": ', "not JSON.*line 2"),
        ('{"en": "a", "de": "b"}\n{"EN": "c", "de": "d"}', "`en`, `EN`"),
        ('{"en": "a", "de": "b"}\n{"en": {"text": "c"}, "de": "d"}', "item 2: `en`"),
        pytest.param('{"en": ' + "[" * 100_000, "not JSON", id="deep nesting"),
    ],
)
def test_an_unclear_table_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, "train")
