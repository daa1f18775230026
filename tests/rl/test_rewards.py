import json
import math
from types import SimpleNamespace

import pytest
import sacrebleu
import torch
from hypothesis import given
from hypothesis import strategies as st

import vmt_fairseq.plugin  # noqa: F401
from vmt_fairseq.errors import InputError
from vmt_fairseq.rl import Candidates, Reward, RewardContext, register_reward
from vmt_fairseq.rl.diagnostics import count_repeats
from vmt_fairseq.rl.rewards import RewardMix, parse_weights


def rewards(weights, hypotheses, references, *, tokenizer="13a", smoothing="exp", rows=None):
    cfg = SimpleNamespace(bleu_smoothing=smoothing)
    context = RewardContext(None, cfg, tokenizer, None, None, str)
    candidates = Candidates(hypotheses, references, rows or [*range(len(hypotheses))], {}, None)
    return RewardMix(weights, context)(candidates)[0].tolist()


sentences = st.lists(st.sampled_from(["a", "b", "cat,", "猫", "了。"]), max_size=9).map(" ".join)


@given(sentences, sentences, st.sampled_from(["13a", "char", "none", "zh"]))
def test_bleu_equals_sacrebleu(hypothesis, reference, tokenizer):
    expected = sacrebleu.sentence_bleu(hypothesis, [reference], tokenize=tokenizer).score / 100
    found = rewards({"bleu": 1}, [hypothesis], [reference], tokenizer=tokenizer)
    assert found == pytest.approx([expected], rel=1e-12, abs=0)


@given(st.lists(st.tuples(sentences, sentences.filter(bool)), min_size=1, max_size=5))
def test_chrf_equals_sacrebleu(pairs):
    expected = [sacrebleu.sentence_chrf(one, [other]).score / 100 for one, other in pairs]
    assert rewards({"chrf": 1}, *map(list, zip(*pairs, strict=True))) == expected


def test_bleu_equals_sacrebleu_on_real_chinese(real_data):
    clips = json.loads((real_data / "vatex/valid.json").read_text())
    hypotheses, references = ([clip["chCap"][index] for clip in clips] for index in (0, 1))
    expected = [
        sacrebleu.sentence_bleu(hypothesis, [reference], tokenize="char").score / 100
        for hypothesis, reference in zip(hypotheses, references, strict=True)
    ]
    found = rewards({"bleu": 1}, hypotheses, references, tokenizer="char")
    assert found == pytest.approx(expected, rel=1e-12, abs=0)


def test_length_neutral_bleu_by_hand():
    # Matches 3/4, 1/3, 0/2 and 0/1; one is added from bigrams on, and to the 5 reference words.
    expected = math.exp(1 - 6 / 4) * (3 / 4 * 2 / 4 * 1 / 3 * 1 / 2) ** 0.25
    found = rewards({"bleu": 1}, ["a b x d", ""], ["a b c d e"] * 2, smoothing="length-neutral")
    assert found == pytest.approx([expected, 0])


def test_rewards_are_weighted_and_summed():
    pair = "a small cat", ["a small black cat"]
    expected = 2 * sacrebleu.sentence_bleu(*pair).score + 0.5 * sacrebleu.sentence_chrf(*pair).score
    assert rewards({"bleu": 2, "chrf": 0.5}, [pair[0]], pair[1]) == pytest.approx([expected / 100])


@register_reward("echo")
class Echo(Reward):
    def __call__(self, candidates):
        return [float(word) for word in candidates.hypotheses[0].split()]


@pytest.mark.parametrize(
    ("weights", "hypothesis", "message"),
    [
        ({"echo": 1}, "nan", "reward 'echo' returned nan"),
        ({"echo": 1}, "1 2", "reward 'echo' returned 2 values for 1"),
        ({"ecko": 1}, "1", "no reward 'ecko'. Registered: .*bleu, chrf"),
        ({"bleu": 0}, "1", "every reward has weight zero"),
        ({"bleu": math.nan}, "1", "weight of reward 'bleu' is nan"),
    ],
)
def test_bad_rewards_are_named(weights, hypothesis, message):
    with pytest.raises(InputError, match=message):
        rewards(weights, [hypothesis], ["x"])


@register_reward("letters")
class Letters(Reward):
    needs_reference = False

    def __call__(self, candidates):
        return [len(text) or None for text in candidates.hypotheses]


def test_a_reward_judges_all_of_a_sentences_hypotheses_or_none():
    texts = ["", "", "ab"]
    assert rewards({"letters": 1}, texts, ["x"] * 3, rows=[0, 0, 1]) == [0, 0, 2]
    with pytest.raises(InputError, match="'letters' returned None for only some"):
        rewards({"letters": 1}, texts, ["x"] * 3, rows=[0, 1, 1])


def test_a_sentence_without_a_reference_gets_only_the_rewards_that_need_none():
    assert rewards({"echo": 1, "letters": 1}, ["abc", "7"], ["", "x"]) == [3, 8]


@register_reward("product")
class Product(Reward):
    def __call__(self, candidates):
        return torch.nn.functional.linear(torch.tensor([[1.001]]), torch.ones(1, 1))[0].float()


def test_a_reward_escapes_autocast():
    with torch.autocast("cpu"):
        assert rewards({"product": 1}, ["a"], ["a"]) == pytest.approx([1.001])


def test_metrics_take_every_reference_and_a_lower_ter_is_a_higher_reward():
    hypotheses, references = ["a b c d", "a b x"], [["a b c e", "x b c d", "y"], ["a b c"]]
    further = [each[1:] for each in references]
    candidates = Candidates(hypotheses, [x[0] for x in references], [0, 1], {}, None, further)
    context = RewardContext(None, SimpleNamespace(bleu_smoothing="exp"), "13a", None, None)
    _, found = RewardMix({"bleu": 1, "chrf": 1, "ter": 1}, context)(candidates)
    for row, pair in enumerate(zip(hypotheses, references, strict=True)):
        assert found["bleu"][row] == pytest.approx(sacrebleu.sentence_bleu(*pair).score / 100)
        assert found["chrf"][row] == pytest.approx(sacrebleu.sentence_chrf(*pair).score / 100)
        assert found["ter"][row] == pytest.approx(1 - sacrebleu.sentence_ter(*pair).score / 100)


def test_weights_as_people_type_them():
    assert parse_weights(" chrf = 1, mine=5e-1,") == {"chrf": 1, "mine": 0.5}
    for text in ("chrf", "chrf=0,5", "chrf=1,chrf=2"):
        with pytest.raises(InputError, match="--extra-rewards"):
            parse_weights(text)


def test_repeated_bigrams_by_hand():
    rows = torch.tensor([[4, 5, 4, 5, 4, 2], [4, 5, 2, 1, 1, 1], [4, 4, 4, 4, 2, 1]])
    assert count_repeats(rows, pad=1) == (2 + 0 + 2, 6 + 3 + 5)
