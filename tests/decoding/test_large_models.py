"""Batches and threads follow the model's size."""

import threading
from argparse import Namespace

import pytest
import torch
from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerModel

from tests.decoding.helpers import EOS, POST_NORM, make
from vmt_fairseq.decoding import batch_size, threads
from vmt_fairseq.decoding.batches import search_all
from vmt_fairseq.decoding.beam import Beams
from vmt_fairseq.decoding.search import Search


def without_weights(layers, width, symbols):
    dictionary = Dictionary()
    dictionary.symbols += ["piece"] * symbols
    args = Namespace(encoder_embed_dim=width, encoder_layers=layers, decoder_layers=layers)
    task = Namespace(source_dictionary=dictionary, target_dictionary=dictionary)
    with torch.device("meta"):
        return TransformerModel.build_model(args, task)


def test_the_papers_model_keeps_full_batches_and_one_like_nllb_does_not():
    papers, nllb = without_weights(6, 512, 14_000), without_weights(12, 1024, 256_000)

    def size(*models, fast_search=True, **settings):
        search = Search(**settings)
        return batch_size.sentences_in_a_batch(models, search, 32, fast_search=fast_search)

    assert size(papers) == 128
    # Keys and values take 38 MB a sentence, and the scores 15 MB.
    assert (size(nllb), size(nllb, nllb)) == (40, 20)
    assert size(papers, beam=300, fast_search=False) == 2
    assert threads.is_large([papers, nllb]) and not threads.is_large([papers])


def test_a_large_model_searches_small_batches_one_after_another(toy_data, monkeypatch):
    task, model, _ = make(toy_data, POST_NORM)
    sources = [[4 + row % 16, 5, EOS] for row in range(40)]
    arguments = [model], task.target_dictionary, sources, Search(max_len_a=0, max_len_b=3)
    expected = [best.score for [best] in search_all(*arguments)]

    seen, advance = [], Beams.advance

    def watched(beams, horizon):
        seen.append((threading.current_thread(), len(beams.finished)))
        advance(beams, horizon)

    monkeypatch.setattr(Beams, "advance", watched)
    monkeypatch.setattr(threads, "workers_on", lambda _: 2)
    monkeypatch.setattr(threads, "_MAX_WEIGHTS_FOR_WORKERS", 1)
    monkeypatch.setattr(batch_size, "_CPU_BYTES", 1)
    assert [best.score for [best] in search_all(*arguments)] == pytest.approx(expected, abs=1e-4)
    assert {thread for thread, _ in seen} == {threading.current_thread()}
    assert max(rows for _, rows in seen) == 1
