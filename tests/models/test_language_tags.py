"""A multilingual checkpoint translates as `fairseq-generate` does under its own task."""

import math

import pytest
from fairseq.data import Dictionary

import vmt_fairseq as vmt
from tests.inference import toy
from vmt_fairseq.conversion.exporting import export
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.language_tags import LanguageTags

MANY = "--task translation_multi_simple_epoch --lang-pairs en-zh,zh-en"
TASKS = {
    "m2m": f"{MANY} --langs zh,fr,en --encoder-langtok src --decoder-langtok",
    "tags for end marks": f"{MANY} --encoder-langtok tgt --decoder-langtok "
    "--lang-tok-style mbart --lang-tok-replacing-bos-eos",
    "mbart": "--task translation_from_pretrained_bart --langs zh,en --prepend-bos -s en -t zh",
}
SEARCH = {"beam": 2, "max_len_a": 0, "max_len_b": 6}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    splits = {"train": toy.split("train", 12), "valid": toy.split("valid", 1)}
    return toy.write(tmp_path_factory.mktemp("tags") / "data", splits, joint=True)


@pytest.mark.parametrize("kind", TASKS)
def test_translations_and_scores_equal_fairseq_generate(data, kind, tmp_path):
    task = TASKS[kind]
    training = f"--user-dir vmt_fairseq {task} --arch transformer {toy.SIZES} --max-update 12"
    path = toy.train(data, tmp_path / "run", f"{training} --save-interval 99")
    reverse = kind == "m2m"
    langs = ("-s", "zh", "-t", "en") if reverse else ("-s", "en", "-t", "zh")
    options = "--beam", 2, "--max-len-b", 6
    expected = toy.generate(data, "--path", path, *task.split(), *langs, *options)

    translators = [vmt.Translator.load(path, data, reverse=reverse, check_chance=False)]
    if not reverse:
        export(PreparedData(data), path, tmp_path / "export", check_chance=False)
        translators.append(vmt.Translator.load(tmp_path / "export"))
    lines = PreparedData(data).text("valid", langs[1])
    for translator in translators:
        found = [best for [best] in translator.nbest(lines, 1, **SEARCH)]
        # fairseq-generate prints base 2.
        scores = [one.score / math.log(2) for one in found]
        assert scores == pytest.approx([score for score, _ in expected], abs=1e-3)
        assert [one.text for one in found] == [text for _, text in expected]


def test_a_language_that_the_model_never_wrote_is_refused():
    task = {"_name": "translation_multi_simple_epoch", "lang_pairs": "de-en,fr-en"}
    with pytest.raises(InputError, match=r"m\.pt translates into en, but not into fr"):
        LanguageTags.of(task, {}, "de", "fr", name="m.pt")


def test_tags_from_a_lang_dict_must_be_in_the_dictionary():
    task = {
        "_name": "translation_multi_simple_epoch",
        "lang_pairs": ["en-de"],
        "lang_dict": "langs.txt",
        "decoder_langtok": True,
    }
    tags, dictionary = LanguageTags.of(task, {}, "en", "de", name="m.pt"), Dictionary()
    with pytest.raises(InputError, match="needs the language tag __de__"):
        tags.extend(dictionary, dictionary, name="m.pt")
    dictionary.add_symbol("__de__")
    tags.extend(dictionary, dictionary, name="m.pt")
    assert tags.frame_target([9, 2], dictionary) == [4, 9, 2]
