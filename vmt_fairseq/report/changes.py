"""The sentences that fine-tuning changed most."""

import difflib
import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from vmt_fairseq.data import FeatureStore
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.metrics import TOKENIZERS, Cider, MetricSettings
from vmt_fairseq.files import check_line_counts, read_lines
from vmt_fairseq.recipe.facts import Kind
from vmt_fairseq.recipe.records import RewardSettings
from vmt_fairseq.report.run import Run, StageOnDisk
from vmt_fairseq.rl.rewards import Candidates, RewardContext
from vmt_fairseq.rl.text_rewards import SentenceBleu

SHOWN = 4
MAX_CHARACTERS = 600
#: Pieces of a sentence, and whether each differs from the other sentence.
Marked = list[tuple[str, bool]]


@dataclass(frozen=True)
class Sentence:
    #: Counted from one.
    line: int
    source: str
    reference: str
    #: These three are pairs: before fine-tuning, and after.
    marked: tuple[Marked, Marked]
    scores: list[float]
    cosine: list[float] | None


@dataclass(frozen=True)
class Side:
    """The sentences that got better, or those that got worse."""

    count: int
    shown: list[Sentence]


@dataclass(frozen=True)
class Change:
    system: str
    before: str
    training: str
    split: str
    #: The first is empty for a captioner, whose `source` is the id of the video.
    langs: tuple[str, str]
    sentences: int
    changed: int
    better: Side
    worse: Side
    rewards: RewardSettings
    #: False if the training recorded no rewards, and plain sentence BLEU is shown instead.
    rewards_recorded: bool
    #: The matcher of the cosines, or else why there are none.
    matcher: str | None
    matcher_problem: str | None


@dataclass(frozen=True)
class _Output:
    """One run of a system on a split."""

    system: str
    split: str
    path: str
    stage: StageOnDisk


def changed_sentences(run: Run) -> list[Change]:
    """For each fine-tuned system, its first translations against those of its starting point."""
    found: dict[str, Change] = {}
    for before, training, after in _comparisons(run):
        if after.system not in found:
            found[after.system] = _compare(run, before, training, after)
    return list(found.values())


def _comparisons(run: Run) -> Iterator[tuple[_Output, StageOnDisk, _Output]]:
    """Translations that differ only by a fine-tuning, and that training."""
    outputs = [
        _Output(system, split, each.translations, stage)
        for split, systems in run.finished_scoring().runs.items()
        for system, runs in systems.items()
        for each in runs
        if (stage := run.maker(each.translations))
    ]
    for after in outputs:
        # An ensemble has no one starting point.
        model, *others = after.stage.facts.models
        training = None if others else run.maker(model)
        if training and training.facts.kind is Kind.AVERAGING and training.facts.models:
            training = run.maker(training.facts.models[0])
        if training is None or training.facts.kind is not Kind.FINE_TUNING:
            continue
        start = training.facts.models, after.stage.facts.decoding
        for before in outputs:
            if (before.stage.facts.models, before.stage.facts.decoding) == start:
                yield before, training, after


def _compare(run: Run, before: _Output, training: StageOnDisk, after: _Output) -> Change:
    data, split = run.data(), after.split
    source_lang, target_lang = data.manifest.source_lang, data.manifest.target_lang
    sources = data.text(split, source_lang) if source_lang else data.ids(split)
    references = data.text(split, target_lang)
    old, new = (read_lines(run.locate(output.path)) for output in (before, after))
    check_line_counts({before.path: old, after.path: new, f"split {split}": references})

    # A training without rewards, such as a control by cross-entropy, is shown plain sentence BLEU.
    rewards = training.rewards or RewardSettings(0, 0, "exp", None)
    own = rewards.bleu_tokenizer
    tokenizer = own if own and own in TOKENIZERS else data.manifest.bleu_tokenizer
    rewards = replace(rewards, bleu_tokenizer=tokenizer)
    lines = [line for line in range(len(old)) if old[line] != new[line]]
    if source_lang:
        reward = SentenceBleu(RewardContext(None, rewards, tokenizer, None, None))
        both = [reward(Candidates(text, references, [0] * len(text), {})) for text in (old, new)]
    else:
        cider, every = Cider(MetricSettings(tokenizer)), data.references(split)
        both = [cider.sentence_scores(cider.statistics(text, every)) / 100 for text in (old, new)]
    scores = {line: [float(each[line]) for each in both] for line in lines}
    gain = {line: second - first for line, (first, second) in scores.items()}
    better = sorted((line for line in lines if gain[line] > 0), key=lambda line: -gain[line])
    worse = sorted((line for line in lines if gain[line] < 0), key=lambda line: gain[line])

    pairs = {line: [old[line], new[line]] for line in better[:SHOWN] + worse[:SHOWN]}
    matcher, cosines, problem = _matcher(run, training), {}, None
    if matcher and pairs and data.counts(split).has_ids:
        try:
            cosines = _cosines(run, *matcher, data, split, pairs)
        except InputError as error:
            problem = str(error)

    def describe(line: int) -> Sentence:
        marked = mark(*map(_cut, pairs[line]), by_character=tokenizer in ("char", "zh"))
        source, reference = _cut(sources[line]), _cut(references[line])
        return Sentence(line + 1, source, reference, marked, scores[line], cosines.get(line))

    return Change(
        system=after.system,
        before=before.system,
        training=training.name,
        split=split,
        langs=(source_lang, target_lang),
        sentences=len(old),
        changed=len(lines),
        better=Side(len(better), [describe(line) for line in better[:SHOWN]]),
        worse=Side(len(worse), [describe(line) for line in worse[:SHOWN]]),
        rewards=rewards,
        rewards_recorded=training.rewards is not None,
        matcher="/".join(matcher[0].split("/")[-2:]) if matcher and cosines else None,
        matcher_problem=problem,
    )


def _matcher(run: Run, training: StageOnDisk) -> tuple[str, str] | None:
    """The training's matcher and features, or else the first that the run has used."""
    for stage in (training, *run.stages.values()):
        if stage.facts.matcher and stage.facts.video_features:
            return stage.facts.matcher, stage.facts.video_features
    return None


def _cosines(
    run: Run,
    name: str,
    features: str,
    data: PreparedData,
    split: str,
    pairs: dict[int, list[str]],
) -> dict[int, list[float]]:
    """The visual reward of both translations of each line that has features."""
    ids = data.ids(split)
    with closing(FeatureStore(run.locate(features))) as store:
        if not (lines := [line for line in pairs if ids[line] in store]):
            return {}
        # This import takes seconds, so it is made only when it is needed.
        from vmt_fairseq.matching.matcher import Matcher

        is_file = run.maker(name) or os.path.isabs(name)
        matcher = Matcher.load(run.locate(name) if is_file else name, cpu=True)
        matcher.check_features(store)
        cosines = matcher.group_similarity(
            [pairs[line] for line in lines],
            [store[ids[line]] for line in lines],
            lang=data.manifest.target_lang,
            tokenized=data.manifest.form(data.manifest.target_lang),
        )
    return {line: pair.tolist() for line, pair in zip(lines, cosines, strict=True)}


def mark(before: str, after: str, *, by_character: bool) -> tuple[Marked, Marked]:
    old, new = (
        re.findall(r"(?s)." if by_character else r"\S+|\s+", text) for text in (before, after)
    )
    # Spaces match everywhere, and would pair up words that have nothing in common.
    matcher = difflib.SequenceMatcher(str.isspace, old, new, autojunk=False)
    steps = matcher.get_opcodes()
    return (
        [("".join(old[i:j]), kind != "equal") for kind, i, j, _, _ in steps if i < j],
        [("".join(new[i:j]), kind != "equal") for kind, _, _, i, j in steps if i < j],
    )


def _cut(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}…"
