"""Saying so when a run hands out a model that validates worse than its control."""

from vmt_fairseq.recipe.plan import SUBMISSIONS, System
from vmt_fairseq.recipe.results import VALIDATION, SplitScores


def worse_outputs(systems: dict[str, System], splits: dict[str, SplitScores]) -> list[str]:
    """A sentence for each system with named outputs and a lower score than its first control's."""
    scores = splits[VALIDATION].systems if VALIDATION in splits else {}
    sentences = []
    for name, own in scores.items():
        outputs = [each for each in systems[name].outputs if not each.startswith(f"{SUBMISSIONS}/")]
        if not outputs or not own.controls:
            continue
        control, main = next(iter(own.controls)), own.main_metric
        # The outputs are those of the first seed, and a good mean could hide its failure.
        ours, theirs = (round(each.runs[0].scores[main], 2) for each in (own, scores[control]))
        if ours < theirs:
            seed = f", seed {own.runs[0].seed}" if len(own.runs) > 1 else ""
            sentences.append(
                f"The model of {' and '.join(outputs)} ({name}{seed}) is worse than {control} on "
                f"the validation split: it scores {ours:.2f} {splits[VALIDATION].main_label}, "
                f"against {theirs:.2f}."
            )
    return sentences
