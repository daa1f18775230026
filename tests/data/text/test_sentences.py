import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmt_fairseq.data.text.sentences import split_sentences


@pytest.mark.parametrize(
    ("lang", "marked"),
    [
        ("en", 'Mr. Smith of the U.S. left at 5 p.m. today. |He said "Go." |Pi is 3.14!'),
        ("en", '"Why?" she asked. |"Go away. |I hate you." |It runs on ASP.Net now.'),
        ("en", "a dog runs . |a sign says &quot; stop . &quot;"),
        ("en", "♪ ... A dog runs. ♪"),
        ("en", "No. |It was me. |John lives at No. 10. |'Cause I can. |You're nothin' to me."),
        ("en", 'He said, "Ask Mr. Smith. |Go home." |"Why?" she asked.'),
        ("de", "Er mag mich. |Peter wohnt im 2. Stock. |Ich bin 20. |Geh."),
        ("fr", "Il dit : « Viens. |M. Dupont attend. » |Elle part."),
        ("zh", "你好!|他说：“走吧。|天黑了。”|价格是3.5元。"),
        ("German", "Am 3. Mai kam z.B. er. |Sie ging."),
        ("zho_Hans", "狗跑。|“走吧！”|猫睡。"),
        ("hi", "वह गया। |वह आया।"),
        ("source", "A dog runs. |A man sits."),
    ],
)
def test_text_is_cut_at_the_ends_of_sentences_only(lang, marked):
    expected = [sentence.strip() for sentence in marked.split("|")]
    assert split_sentences(marked.replace("|", ""), lang) == expected


@given(st.text('aB .?"(“”)。狗😀\n♪'))
def test_nothing_is_lost(text):
    assert "".join("".join(split_sentences(text, "en")).split()) == "".join(text.split())
