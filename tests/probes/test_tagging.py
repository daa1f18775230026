import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmt_fairseq.probes.adversary_rules import change_sources
from vmt_fairseq.probes.german_verbs import verbs
from vmt_fairseq.probes.tagging import tag, tagger

pytest.importorskip("HanTa")


def test_raw_and_tokenised_text_get_the_same_tags():
    raw, tokenized = 'A Man’s dog, "Rex".', "a man &apos;s dog , &quot; rex &quot; ."
    assert [word[:2] for word in tag(raw, "en")] == [word[:2] for word in tag(tokenized, "en")]


def test_a_model_in_the_working_folder_is_never_unpickled(tmp_path, monkeypatch):
    (tmp_path / "morphmodel_en.pgz").write_text("not the model")
    monkeypatch.chdir(tmp_path)
    tagger.cache_clear()
    assert [word.tag for word in tag("two dogs", "en")] == ["CRD", "NN2"]


@given(st.lists(st.text(max_size=6) | st.sampled_from(["a dog", "two", "on", "ein", "&#1;"])))
def test_any_text_can_be_tagged(parts):
    line = " ".join(parts)
    assert all(line[word.start : word.end].strip() for word in tag(line, "de"))
    assert all(verb == verb.casefold() for verb in verbs(line))
    assert all(len(lines) == 1 for lines in change_sources([line], 1).values())
