"""Our beam search against fairseq's: the same hypotheses, in the same order, with its scores."""

import logging
import random

import pytest
import torch
from fairseq import search
from fairseq.sequence_generator import SequenceGenerator

from tests import toy
from tests.decoding.helpers import EOS, MODELS, PAD, assert_same_search, make
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.decoding.batches import Prompt, score_all, search_all
from vmt_fairseq.decoding.generator import accelerated
from vmt_fairseq.decoding.search import Search
from vmt_fairseq.engine.logs import log_once
from vmt_fairseq.errors import InputError


@pytest.fixture(scope="module")
def trained(toy_data, toy_translator):
    """A half-trained model, whose sentences end at many different steps."""
    task, model, sample = make(toy_data, MODELS["pre-norm"][0])
    model.load_state_dict(toy.weights(toy_translator))
    return task, model, sample


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(before)


@pytest.mark.parametrize("name", [name for name, (_, why) in MODELS.items() if why is None])
def test_each_kind_of_transformer(toy_data, name):
    task, model, sample = make(toy_data, MODELS[name][0])
    # Long enough for the cache to grow.
    assert_same_search(task, [model], sample, nbest=2, beam_size=2, max_len_b=30, min_len=28)


@pytest.mark.parametrize("seed", range(16))
def test_random_settings(trained, seed):
    task, model, sample = trained
    rng = random.Random(seed)
    beam = rng.choice([1, 2, 5, 12, 64])
    given = {"bos_token": rng.choice([None, 0])}
    if rng.random() < 0.4:
        rows = [[rng.randrange(4, 20) for _ in range(2)] for _ in sample["id"]]
        given["prefix_tokens"] = torch.tensor(rows)
    assert_same_search(
        task,
        [model],
        sample,
        nbest=rng.choice([1, min(beam, 2), min(beam, 5)]),
        given=given,
        beam_size=beam,
        len_penalty=rng.choice([-0.5, 0, 0.7, 1, 3]),
        normalize_scores=rng.random() < 0.8,
        min_len=rng.choice([1, 3]),
        max_len_b=rng.choice([3, 5, 12]),
    )


def test_an_ensemble_of_different_sizes(toy_data, trained, two_threads):
    task, model, sample = trained
    other = make(toy_data, MODELS["bart-like"][0])[1]
    assert_same_search(task, [model, other, model], sample, nbest=4, beam_size=4, max_len_b=8)


def test_a_beam_as_wide_as_the_dictionary(tmp_path):
    for lang in "xy":
        (tmp_path / f"dict.{lang}.txt").write_text("a 1\nb 1\n")
    task, model, _ = toy.build(tmp_path, "-s", "x", "-t", "y", "--arch", "transformer", *toy.TINY)
    inputs = {"src_tokens": torch.tensor([[4, 5, EOS]]), "src_lengths": torch.tensor([3])}
    for limit in (1, 4):
        assert_same_search(
            task, [model], {"net_input": inputs}, nbest=5, beam_size=9, max_len_b=limit
        )


def alone(model, dictionary, source, **settings):
    inputs = {"src_tokens": torch.tensor([source]), "src_lengths": torch.tensor([len(source)])}
    [beam] = SequenceGenerator([model], dictionary, **settings).generate([], {"net_input": inputs})
    return [(one["tokens"].tolist(), pytest.approx(one["score"].item(), abs=1e-4)) for one in beam]


@pytest.mark.parametrize("name", ["post-norm", "lstm"])
def test_a_sentence_gets_what_it_would_get_alone(toy_data, name, two_threads):
    task, model, _ = make(toy_data, MODELS[name][0])
    dictionary, rng = task.target_dictionary, random.Random(0)
    sources = [[*rng.choices(range(4, 20), k=rng.randrange(1, 9)), EOS] for _ in range(20)]
    settings = {"beam_size": 3, "len_penalty": 0.7, "max_len_a": 1, "max_len_b": 1}
    expected = [alone(model, dictionary, source, **settings) for source in sources]
    for size in (3, 128):
        wanted = Search(beam=3, max_len_a=1, max_len_b=1, batch_size=size)
        found = search_all([model], dictionary, sources, wanted, count=3)
        assert [[(one.tokens, one.score) for one in beam] for beam in found] == expected
    cut = [len(beam[0].tokens) == len(s) + 2 for beam, s in zip(found, sources, strict=True)]
    assert any(cut) and [beam[0].cut_off for beam in found] == cut


def test_scoring_a_translation_gives_the_searchs_own_figures(trained):
    task, model, _ = trained
    arguments = [model], task.target_dictionary, [[5, 6, EOS], [7, EOS]]
    prompt = Prompt(start=0, forced=(9,))
    found = [best for [best] in search_all(*arguments, Search(), prompt=prompt)]
    means = score_all(*arguments, [one.tokens[1:] for one in found], Search(), prompt=prompt)
    expected = [sum(one.token_scores[1:]) / (len(one.tokens) - 1) for one in found]
    assert means == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"unk_penalty": 1}, "--unkpen"),
        ({"temperature": 0.5}, "--temperature"),
        ({"no_repeat_ngram_size": 2}, "--no-repeat-ngram-size"),
        ({"beam_size": 65}, "beam wider than 64"),
        ({"search_strategy": search.Sampling}, "Sampling"),
    ],
)
def test_what_ours_lacks_goes_to_fairseq(trained, caplog, settings, reason):
    task, model, _ = trained
    if "search_strategy" in settings:
        settings = {"search_strategy": settings["search_strategy"](task.target_dictionary)}
    generator = SequenceGenerator([model], task.target_dictionary, **settings)
    log_once.cache_clear()
    with caplog.at_level(logging.INFO):
        assert accelerated(generator, [model]) is generator
    assert f"fairseq's own search, because ours has no {reason}" in caplog.text


def test_prefixes_of_several_lengths(trained):
    task, model, sample = trained
    prefix = torch.tensor([[5, 6], [7, PAD]] * 8)
    assert_same_search(task, [model], sample, nbest=1, given={"prefix_tokens": prefix})


def test_a_diverged_model_is_named(toy_data):
    task, model, _ = make(toy_data, MODELS["post-norm"][0])
    model.decoder.layers[0].fc1.bias.data.fill_(torch.nan)
    with pytest.raises(InputError, match="NaN"):
        search_all([model], task.target_dictionary, [[5, EOS]], Search())


def test_the_stock_model_on_real_sentences(real_data):
    stock = real_data / "stock_model"
    start = ["--arch", "from_checkpoint", "--finetune-from-model", stock / "model.pt"]
    task, model, _ = toy.build(stock, "-s", "en", "-t", "de", *start)
    model.load_state_dict(toy.weights(stock / "model.pt"))
    lines = (real_data / "multi30k/task1/tok/val.lc.norm.tok.en").read_text().splitlines()[:64]
    encode = Vocabulary.load(stock, "en").encode
    rows = [torch.tensor(encode(line)) for line in lines]
    dataset = task.build_dataset_for_inference(rows, [len(row) for row in rows])
    sample = dataset.collater([dataset[index] for index in range(64)])
    for nbest in (1, 5):
        assert_same_search(task, [model], sample, nbest=nbest, beam_size=5, len_penalty=0.7)
