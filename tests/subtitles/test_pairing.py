import random
from dataclasses import replace
from itertools import pairwise

import pytest

from benchmarks import films
from benchmarks.subtitles import TIMINGS, pairing_scores, two_films, without_punctuation
from tests.subtitles.helpers import cue
from vmt_fairseq.subtitles.pairing import pair_cues

LANGS = ("en", "de")


def dialogue(count, seed=0, words=(2, 14)):
    """Sentences whose translations have other words, and about as many."""
    choose = random.Random(seed)

    def sentence(length, letters):
        made = ("".join(choose.choices(letters, k=choose.randint(3, 7))) for _ in range(length))
        return " ".join(made).capitalize() + choose.choice(".?!")

    lengths = [choose.randint(*words) for _ in range(count)]
    return (
        [sentence(length, "aeioukwy") for length in lengths],
        [sentence(round(length * choose.uniform(0.8, 1.4)), "äöüzxq") for length in lengths],
    )


def texts(pairing):
    return [(source.text, target.text) for source, target in pairing.pairs]


@pytest.mark.parametrize("timing", TIMINGS)
@pytest.mark.parametrize("dense", [False, True])
def test_files_that_are_cut_and_timed_otherwise_give_right_pairs(tmp_path, timing, dense):
    source, target, kept = two_films(*dialogue(300), seed=1, dense=dense)
    middle = target[len(target) // 2].start - 1
    target = films.retimed(target, lambda time: TIMINGS[timing](time, middle))
    wrong, share_kept = pairing_scores(source, target, kept, tmp_path)
    assert wrong < 0.01 and share_kept >= 0.85


@pytest.mark.parametrize("words", [(1, 4), (2, 14)])
@pytest.mark.parametrize("count", [15, 40, 300])
def test_another_films_subtitles_are_refused(tmp_path, count, words):
    source, _, kept = two_films(*dialogue(count, words=words), seed=1, dense=True)
    _, target, _ = two_films(*dialogue(count, seed=1, words=words), seed=2, dense=True)
    assert pairing_scores(source, target, kept, tmp_path) is None


def test_a_stretch_that_is_from_another_film_gives_no_pairs(tmp_path):
    source, target, kept = two_films(*dialogue(300), seed=1, dense=True)
    _, other, _ = two_films(*dialogue(300, seed=1), seed=2, dense=True)
    end = target[len(target) * 3 // 4].start
    mixed = [cue for cue in target if cue.end <= end] + [cue for cue in other if cue.start > end]
    wrong, share_kept = pairing_scores(source, mixed, kept, tmp_path)
    assert wrong < 0.01 and share_kept > 0.6


@pytest.mark.parametrize("offset_ms", [0, 3000, -6000])
def test_cues_of_one_fixed_length_are_matched_by_their_texts(offset_ms):
    sides = dialogue(60)
    source, target = (
        [cue(first + 3000 * n, first + 3000 * (n + 1), line) for n, line in enumerate(lines)]
        for lines, first in zip(sides, (9000, 9000 + offset_ms), strict=True)
    )
    pairing = pair_cues(source[1:], target[:-1], LANGS)
    assert texts(pairing) == list(zip(*sides, strict=True))[1:-1]
    assert [stretch.offset_ms for stretch in pairing.stretches] == [offset_ms]


def test_marks_and_sounds_stay_out_and_two_sentences_may_pair_with_one():
    source = [
        cue(0, 2000, "[door slams]"),
        cue(2000, 4000, "<i>JOHN: Come in.</i> Sit down."),
        cue(5000, 7000, "- Thank you.\n- Well..."),
    ]
    target = [
        cue(2100, 4000, "Komm rein und setz dich."),
        cue(5000, 7100, "- Danke schön.\n- Nun..."),
    ]
    assert texts(pair_cues(source, target, LANGS)) == [
        ("Come in. Sit down.", "Komm rein und setz dich."),
        ("Thank you.", "Danke schön."),
        ("Well...", "Nun..."),
    ]


@pytest.mark.parametrize("side", [0, 1])
def test_bilingual_cues_lose_the_other_files_lines(side):
    sides = dialogue(30, words=(4, 8))
    rows = list(zip(*sides, strict=True))

    def paired(separator):
        files = list(sides)
        files[side] = [separator.join(row) for row in rows]
        cues = ([cue(3000 * n, 3000 * n + 2500, x) for n, x in enumerate(each)] for each in files)
        return pair_cues(*cues, LANGS)

    assert (texts(paired("\n")), paired("\n").bilingual_sides) == (rows, [side])
    assert paired(" ").pairs == []


@pytest.mark.parametrize(("bare_sides", "least_kept"), [((0,), 0.85), ((1,), 0.85), ((0, 1), 0.7)])
def test_files_without_punctuation_give_right_pairs(tmp_path, bare_sides, least_kept):
    sides = [[f"{line[:-1]}." for line in side] for side in dialogue(300, words=(4, 14))]
    for side in bare_sides:
        sides[side] = [*map(without_punctuation, sides[side])]
    wrong, share_kept = pairing_scores(*two_films(*sides, seed=1), tmp_path)
    assert wrong < 0.01 and share_kept >= least_kept


def test_a_cue_without_punctuation_may_stay_longer_before_a_pause():
    sides = dialogue(30)
    rows = list(zip(sides[0], map(without_punctuation, sides[1]), strict=True))
    source, target = (
        [cue(4000 * n, 4000 * n + length, row[side]) for n, row in enumerate(rows)]
        for side, length in enumerate((2000, 2900))
    )
    assert texts(pair_cues(source, target, LANGS)) == rows


def test_captions_without_punctuation_or_pauses_are_cut_only_where_both_start_a_cue():
    def captions(word, cuts):
        return [
            cue(400 * first, 400 * stop, " ".join(f"{word}{n}" for n in range(first, stop)))
            for first, stop in pairwise(cuts)
        ]

    source, target = captions("word", range(120, 361, 8)), captions("mot", range(120, 361, 15))
    halves = (captions(word, (120, 240, 360)) for word in ("word", "mot"))
    expected = [(left.text, right.text) for left, right in zip(*halves, strict=True)]
    assert texts(pair_cues(source, target, LANGS)) == expected
    late = [replace(one, start_ms=one.start_ms + 3000, end_ms=one.end_ms + 3000) for one in target]
    assert pair_cues(source, late, LANGS).pairs == []
