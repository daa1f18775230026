import random
from itertools import zip_longest

import pytest
import sacrebleu
from hypothesis import given, settings
from hypothesis import strategies as st

from vmt_fairseq.evaluation.metrics import METRICS, TOKENIZERS, MetricSettings
from vmt_fairseq.files import read_lines

PIECES = [*"ab1 .,-\t\n狗😀", "a b ", "&quot;", "<skipped>"]
LINES = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


def without_blanks(references):
    return [line for line in references if line.strip()] or references[:1]


def assert_equal_to_sacrebleu(name, tokenize, hypotheses, references):
    ours = METRICS[name](MetricSettings(tokenize))
    corpus = {"bleu": sacrebleu.BLEU(tokenize=tokenize), "chrf": sacrebleu.CHRF()}[name]
    single = sacrebleu.BLEU(tokenize=tokenize, effective_order=True) if name == "bleu" else corpus
    statistics = ours.statistics(hypotheses, references)
    corpus.corpus_score(hypotheses, references)
    assert ours.signature(len(references)) == str(corpus.get_signature())
    rows = [without_blanks(row) for row in zip(*references, strict=True)]
    # To sacreBLEU, None is a reference that a sentence lacks.
    references = list(zip_longest(*rows))
    assert ours.corpus_score(statistics.sum(0)) == corpus.corpus_score(hypotheses, references).score
    expected = [single.sentence_score(*pair).score for pair in zip(hypotheses, rows, strict=True)]
    assert ours.sentence_scores(statistics) == pytest.approx(expected, rel=1e-12, abs=0)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(LINES, LINES, LINES), min_size=1, max_size=4),
    st.integers(1, 2),
    st.sampled_from(TOKENIZERS),
)
def test_our_counts_give_sacrebleus_scores(rows, count, tokenize):
    hypotheses, *references = zip(*rows, strict=True)
    for name in ("bleu", "chrf"):
        assert_equal_to_sacrebleu(name, tokenize, hypotheses, references[:count])


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("name", ["bleu", "chrf"])
def test_repetitive_hypotheses_that_share_references(name, count):
    rng = random.Random(count)

    def lines(number):
        return [" ".join(rng.choices("aabc", k=rng.randrange(16))) for _ in range(number)]

    groups = rng.choices([lines(count) for _ in range(30)], k=150)
    assert_equal_to_sacrebleu(name, "none", lines(150), list(zip(*groups, strict=True)))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(LINES, LINES, LINES), min_size=1, max_size=4))
def test_length_neutral_bleu_is_add_one_smoothing_with_a_longer_reference(rows):
    hypotheses, *references = zip(*rows, strict=True)
    ours, expected = METRICS["bleu"](MetricSettings("char")), []
    for line, *rest in rows:
        plain = sacrebleu.sentence_bleu(line, without_blanks(rest), tokenize="char")
        counts = plain.counts, plain.totals, plain.sys_len, plain.ref_len + 1
        expected.append(sacrebleu.BLEU.compute_bleu(*counts, "add-k", effective_order=True).score)
    statistics = ours.statistics(hypotheses, references)
    found = ours.sentence_scores(statistics, smoothing="length-neutral")
    assert found == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("name", ["bleu", "chrf"])
def test_on_real_text_in_several_blocks(real_data, name, monkeypatch):
    monkeypatch.setattr("vmt_fairseq.evaluation.metrics._BLOCK", 256)
    raw = real_data / "multi30k/task2/raw"
    hypotheses, *references = (read_lines(raw / f"val.{n}.de.gz")[:300] for n in (1, 2, 3))
    assert_equal_to_sacrebleu(name, "13a", hypotheses, references)


def test_ter_counts_characters_where_bleu_does():
    ter = METRICS["ter"](MetricSettings("char"))
    statistics = ter.statistics(["一只狗在跑。"], [["一只狗在跑步。"]])
    assert ter.sentence_scores(statistics) == pytest.approx([100 / 7])


@pytest.mark.parametrize("name", ["bleu", "chrf", "ter"])
def test_the_direction_favours_the_reference_itself(name):
    metric = METRICS[name](MetricSettings("13a"))
    statistics = metric.statistics(["a b c d e", "a b x d e"], [["a b c d e"] * 2])
    right, wrong = metric.sentence_scores(statistics)
    assert (right > wrong) == metric.higher_is_better and right != wrong
