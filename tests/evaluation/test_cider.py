import random
from types import SimpleNamespace

import pytest
from pycocoevalcap.cider.cider import Cider as CocoCider

import vmt_fairseq as vmt
import vmt_fairseq.rl.text_rewards  # registers the rewards
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.metrics import Cider, MetricSettings, as_references
from vmt_fairseq.files import read_lines
from vmt_fairseq.rl.rewards import Candidates, RewardContext, RewardMix


def assert_equal_to_coco(metric, hypotheses, rows):
    def tokens(line):
        return " ".join(metric.words(line))

    expected, by_sentence = CocoCider().compute_score(
        {number: [*map(tokens, row)] for number, row in enumerate(rows)},
        {number: [tokens(line)] for number, line in enumerate(hypotheses)},
    )
    statistics = metric.statistics(hypotheses, as_references(rows))
    assert expected > 0.1
    assert metric.corpus_score(statistics.sum(axis=0)) == pytest.approx(100 * expected)
    assert metric.sentence_scores(statistics) == pytest.approx(100 * by_sentence)


def test_it_equals_pycocoevalcap_with_repeats_and_uneven_numbers_of_references(monkeypatch):
    monkeypatch.setattr("vmt_fairseq.evaluation.metrics._BLOCK", 16)
    rng = random.Random(0)

    def line(shortest):
        return " ".join(rng.choices("aaabbcdefgh", k=rng.randrange(shortest, 14)))

    rows = [rng.choices([line(1) for _ in range(4)], k=rng.randint(1, 5)) for _ in range(60)]
    assert_equal_to_coco(Cider(MetricSettings("none")), [line(0) for _ in rows], rows)


def test_it_equals_pycocoevalcap_on_real_captions(real_data):
    raw = real_data / "multi30k/task2/raw"
    hypotheses, *references = (read_lines(raw / f"val.{n}.en.gz")[:200] for n in (3, 1, 2, 4, 5))
    rows = list(zip(*references, strict=True))
    assert_equal_to_coco(Cider(MetricSettings("13a")), hypotheses, rows)


@pytest.mark.parametrize(
    ("tokenize", "line", "words"),
    [
        ("13a", 'A "Dog", in T-shirts.', "a dog in t-shirts"),
        ("none", "a &quot; dog &quot; , in t-shirts .", "a dog in t-shirts"),
        ("char", "一只狗，在跑。", "一 只 狗 在 跑"),
    ],
)
def test_case_and_punctuation_do_not_count(tokenize, line, words):
    assert Cider(MetricSettings(tokenize)).words(line) == words.split()


def test_a_perfect_output_scores_a_thousand_and_is_tested_against_a_baseline():
    lines = [f"a{n} b{n} c{n} d{n}" for n in range(20)]
    result = vmt.score(lines, [lines], metrics="cider", baseline=lines[1:] + lines[:1])
    assert result.cider == pytest.approx(1000)
    assert result.metrics["cider"].baseline == 0 and result.metrics["cider"].p_value < 0.01


def reward(data, hypotheses, references):
    count, context = len(hypotheses), RewardContext(None, None, "none", "de", None, data=data)
    first, *further = references
    candidates = Candidates(hypotheses, [first] * count, [0] * count, {}, None, [further] * count)
    return RewardMix({"cider": 1}, context)(candidates)[0].tolist()


def data_with(rows):
    manifest = SimpleNamespace(target_lang="de")
    return SimpleNamespace(manifest=manifest, references=lambda split: as_references(rows))


def test_the_reward_weighs_words_by_the_training_text():
    data = data_with([["rare common"], ["rare common"], ["common"], ["common"], *[["other"]] * 4])
    # Each shares one word with the reference. Their weights are log(8 / 2) and log(8 / 4).
    rare, common = reward(data, ["rare", "common"], ["rare common other"])
    assert rare / common == pytest.approx(2)
    with pytest.raises(InputError, match="needs data from `vmt prepare`"):
        reward(None, ["rare"], ["rare"])


def test_a_caption_cannot_win_the_reward_by_stopping_early():
    rows = [[f"a dog{n % 7} runs with a ball{n}", f"the dog{n % 7} runs"] for n in range(100)]
    hypotheses = ["a dog0 runs with a", "a dog0 runs with a toy"]
    plain = Cider(MetricSettings("none"), as_references(rows))
    cut_short, whole = plain.statistics(hypotheses, as_references(rows[:1] * 2))[:, 0]
    assert cut_short > whole
    cut_short, whole, empty = reward(data_with(rows), [*hypotheses, ""], rows[0])
    assert whole > cut_short == empty == 0


def test_the_reward_counts_the_end_as_a_word():
    data = data_with([["a b c"], ["d"], ["e"]])
    same_start, same_end = reward(data, ["a b", "b c"], ["a b c"])
    assert same_end > same_start
