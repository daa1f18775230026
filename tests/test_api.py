import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import vmt_fairseq as vmt
from tests import toy
from vmt_fairseq.cli.main import main

PAGE = Path(__file__).parents[1] / "docs/api.md"


@pytest.fixture(scope="module")
def translator(toy_translator, toy_data):
    return vmt.Translator.load(toy_translator, toy_data)


@pytest.fixture(scope="module")
def matcher(toy_matcher):
    return vmt.Matcher.load(toy_matcher)


@pytest.fixture(scope="module")
def shuffled(toy_features):
    """A table whose index no longer counts its rows."""
    store = vmt.FeatureStore(toy_features)
    rows = [
        (" ".join(scene), " ".join(map(toy.WORDS.get, scene)), row // 8, store[f"valid{row}"][0])
        for row, scene in enumerate(toy.SCENES)
    ]
    table = pd.DataFrame(rows[::4], columns=["en", "de", "id", "video"])
    return table.sample(frac=1, random_state=0)


def test_the_pages_examples_run(
    toy_data, toy_features, toy_translator, toy_matcher, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(toy_data)
    Path("features.h5").symlink_to(toy_features)
    for folder, checkpoint in (("scst", toy_translator), ("matcher", toy_matcher)):
        Path(folder).mkdir()
        shutil.copy(checkpoint, f"{folder}/checkpoint_best.pt")
    names = {}
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    # The example with pictures runs in tests/inference/test_pictures.py.
    exec("".join(block for block in blocks if "photo.jpg" not in block), names)
    assert [*map(type, names["reranked"])] == [str, str]
    assert names["forced"].log_prob < names["forced"].mean < 0
    assert names["result"].sentences == 2


FRESH_PROGRAM = """
import gc, logging, sys
import vmt_fairseq as vmt

vmt.FeatureStore, vmt.score
assert not {"torch", "fairseq"} & set(sys.modules)
vmt.Translator
assert not {"sklearn", "vmt_fairseq.plugin"} & set(sys.modules)
assert gc.isenabled() and sys.excepthook is sys.__excepthook__
assert not logging.root.handlers and logging.root.level == logging.WARNING

from fairseq.criterions import sentence_prediction

if hasattr(sentence_prediction, "f1_score"):
    assert sentence_prediction.f1_score([1, 1, 1, 0], [1, 0, 0, 0]) == 0.5
"""


def test_each_name_loads_only_what_it_needs():
    subprocess.run([sys.executable, "-c", FRESH_PROGRAM], check=True)


def test_public_functions_list_and_explain_their_arguments():
    translator, matcher = vmt.Translator, vmt.Matcher
    functions = [translator.load, translator.translate, translator.score, vmt.score, matcher.load]
    functions += [matcher.similarity, matcher.group_similarity]
    functions += [matcher.embed_texts, matcher.embed_videos]
    functions += [vmt.Captioner.load, vmt.Captioner.caption]
    for function in functions:
        listed = [name for name in inspect.signature(function).parameters if name != "self"]
        assert re.findall(r":param (\w+):", function.__doc__) == listed
    assert translator.nbest.__kwdefaults__ == translator.translate.__kwdefaults__


def test_a_named_matcher_is_loaded_again_only_when_its_file_changes(
    translator, matcher, toy_matcher, shuffled, tmp_path, monkeypatch
):
    path = Path(shutil.copy(toy_matcher, tmp_path))
    loaded, load = [], vmt.Matcher.load
    monkeypatch.setattr(
        vmt.Matcher, "load", lambda name, **options: loaded.append(name) or load(name, **options)
    )

    def reranked(rerank):
        return translator.nbest(shuffled["en"][:2], 2, videos=shuffled["video"][:2], rerank=rerank)

    assert reranked(path) == reranked(str(path)) == reranked(matcher)
    assert loaded == [str(path)]
    path.write_bytes(b"overwritten")
    with pytest.raises(vmt.InputError, match=path.name):
        reranked(path)


def test_the_command_refuses_videos_that_nothing_reads(
    toy_data, toy_translator, toy_features, capsys
):
    options = "--path", toy_translator, "--split", "valid", "--video-features", toy_features
    assert main(["translate", *map(str, (toy_data, *options))]) == 1
    assert "reads no video" in capsys.readouterr().err


def test_no_lines_and_empty_lines_need_no_search(translator, matcher):
    assert translator.translate([]) == translator.score([], []) == []
    assert translator.translate([" "], videos=[np.ones(11)], rerank=matcher) == [""]


def test_a_hypothesis_scores_as_the_search_scored_it(translator):
    [[best]] = translator.nbest(["red dog runs"], 1, lenpen=0)
    [forced] = translator.score(["red dog runs"], [best.text])
    assert forced.log_prob == pytest.approx(best.score, abs=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda each: each.translate("red dog"), "a list of sentences"),
        (lambda each: each.translate(["a", "b"], videos=[np.ones(11)]), "2 lines, but 1 videos"),
        (lambda each: each.score(["a"], ["b", "c"]), "1 lines, but 2 targets"),
        (lambda each: each.score(["red " * 2000], ["rot"]), "Shorten lines 1"),
        (lambda each: each.nbest(["a"], 6), "at most 5"),
        (lambda each: each.translate({"clip": "red dog"}), "lines is a mapping"),
        (lambda each: each.translate({"red dog", "blue cat"}), "lines is a set"),
        (lambda each: each.translate(pd.DataFrame({"en": ["red dog"]})), "lines is a whole table"),
        (lambda each: each.translate(None), "lines is None"),
        (lambda each: each.translate(pd.Series(["a", np.nan])), r"lines\[1\] is nan"),
        (lambda each: each.score(["a"], pd.array([None], "string")), r"targets\[0\] is <NA>"),
        (lambda each: each.ordinary_text("rot Hund"), "translations is one string"),
        (lambda each: each.translate(["a"], videos=[np.ones(11)]), "reads no video"),
        (lambda each: each.score(["a"], ["b"], videos=[np.ones(11)]), "reads no video"),
        (lambda each: each.translate(["a"], rerank_videos=[np.ones(11)]), "need a matcher"),
        (lambda each: each.translate(["a"], rerank_weight=2), "need a matcher"),
        (lambda each: each.translate(["a"], videos=[None], rerank=True), "takes a Matcher"),
        (lambda each: each.translate(["a"], beam=2.5), "beam must be a whole number"),
        (lambda each: each.translate(["a"], lenpen="1"), "lenpen must be a number"),
        (lambda each: each.translate(["a"], videos=Path("a.jpg")), "Give a list of videos"),
    ],
)
def test_mistakes_are_explained(translator, call, message):
    with pytest.raises(vmt.InputError, match=message):
        call(translator)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda each: each.similarity(["a"], {0: np.ones(11)}), "videos is a mapping"),
        (lambda each: each.similarity(["a"], ["valid0"]), r"videos\[0\] is .* no such file"),
        (lambda each: each.similarity(["a"], pd.Series([np.nan])), r"videos\[0\] is missing"),
        (lambda each: each.similarity(["a"], [pd.NA]), r"videos\[0\] is missing"),
        (lambda each: each.similarity(["a"], [[[1, 2], [3]]]), "not one array"),
        (lambda each: each.similarity(["a", "b"], [None]), "2 sentences or groups, but 1 videos"),
        (lambda each: each.group_similarity(["ab"], [None]), r"groups\[0\] is one string"),
        (lambda each: each.embed_texts("rot Hund"), "texts is one string"),
        (lambda each: each.embed_texts([]), "at least one"),
        (lambda each: each.embed_videos([np.ones(11), None]), "None has no vector"),
        (lambda each: each.embed_videos([]), "at least one"),
        (lambda _: vmt.score({"clip": "a"}, [{"clip": "b"}]), "hypotheses is a mapping"),
        (lambda _: vmt.score(["a"], [{"clip": "b"}]), r"references\[0\] is a mapping"),
        (lambda _: vmt.score(["a"], [[None]]), r"references\[0\]\[0\] is None"),
        (lambda _: vmt.score(["a"], [["b"]], baseline="c"), "baseline is one string"),
        (lambda _: vmt.score(["a"], [["b"]], ids=pd.Series([np.nan])), r"ids\[0\] is missing"),
    ],
)
def test_mistakes_in_matching_and_scoring_are_explained(matcher, call, message):
    with pytest.raises(vmt.InputError, match=message):
        call(matcher)


def as_array(column):
    """A tensor for numbers, as a model would give it, and NumPy's array for text."""
    array = np.array(column.tolist())
    if array.dtype.kind == "U":
        return array
    return torch.tensor(array, requires_grad=array.dtype.kind == "f")


@pytest.mark.parametrize("holder", [pd.Series, iter, as_array])
def test_any_holder_gives_the_results_of_a_list(translator, matcher, shuffled, holder):
    def results(hold):
        def column(name):
            return hold(shuffled[name])

        reranking = {"videos": column("video"), "rerank": matcher, "rerank_weight": 100}
        tested = {"baseline": column("en"), "ids": column("id")}
        return (
            translator.nbest(column("en"), 2, beam=3, max_len_a=1, **reranking),
            translator.score(column("en"), column("de")),
            translator.ordinary_text(column("de")),
            matcher.similarity(column("de"), column("video")).tolist(),
            matcher.embed_texts(column("de")).tolist(),
            matcher.embed_videos(column("video")).tolist(),
            vmt.score(column("de"), iter([column("de"), column("en")]), **tested),
        )

    assert results(holder) == results(list)


def test_videos_that_only_a_matchers_own_replace_are_refused(translator, matcher):
    videos = [np.ones(11)]
    with pytest.raises(vmt.InputError, match="reads no video"):
        translator.translate(["a"], videos=videos, rerank=matcher, rerank_videos=videos)


@pytest.mark.parametrize("lenpen", [-1, np.int64(-1)])
def test_a_negative_length_penalty_multiplies_by_the_length(translator, lenpen):
    [[best]] = translator.nbest(["red dog runs"], 1, lenpen=lenpen)
    [forced] = translator.score(["red dog runs"], [best.text])
    assert best.score == pytest.approx(forced.log_prob * forced.tokens, rel=1e-4)


def test_a_checkpoint_that_is_no_export_needs_its_data(toy_translator):
    with pytest.raises(vmt.InputError, match="as data="):
        vmt.Translator.load(toy_translator)
