"""The demo: a small recipe on a synthetic corpus."""

from pathlib import Path
from typing import NamedTuple

from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.files import new_output, read_lines
from vmt_fairseq.recipe.demo_corpus import write_corpus
from vmt_fairseq.recipe.folder import claim
from vmt_fairseq.recipe.plan import make_plan
from vmt_fairseq.recipe.results import Results
from vmt_fairseq.recipe.runner import Services, run_plan
from vmt_fairseq.recipe.scoring import metrics_for
from vmt_fairseq.recipe.source import read_recipe

RECIPE = Path(__file__).with_name("demo.yaml")
SYNTHETIC = (
    "The demo's captions and features are synthetic, and made so that each part of the method has "
    "something to learn. Its scores say nothing of real data."
)
_EXAMPLE_RULE = (
    "Each example is a best case: of the test sentences that its step makes equal to the\n"
    "reference, it is the one that gains most chrF."
)


class _Step(NamedTuple):
    """A step of the method, which leads from the recipe's system `before` to its `system`."""

    #: What the corpus leaves for this step to learn.
    problem: str
    title: str
    system: str
    before: str
    #: Systems that do without what the step adds, by the words that describe them.
    controls: dict[str, str]


_STEPS = [
    _Step(
        "Beam search writes a vague phrase, because it is likelier than any one exact wording.",
        "The BLEU reward",
        "bleu",
        "transformer",
        {"the best length penalty": "length_penalty", "more cross-entropy": "cross_entropy"},
    ),
    _Step(
        "Some source words stand only in captions that have no translation.",
        "The visual reward on those captions",
        "both",
        "bleu",
        {"wrong videos": "both_wrong_video"},
    ),
    _Step(
        "The video shows what is still missing: the gender of a 'child', or a word not yet learnt.",
        "Reranking by the video",
        "reranked",
        "both",
        {"wrong videos": "reranked_wrong_video"},
    ),
]


def run_demo(out: Path, services: Services) -> Results:
    # An existing corpus is reused, so change this name whenever its generator changes.
    corpus = out / "synthetic_zh_en"
    with claim(out):
        if not corpus.exists():
            with new_output(corpus, folder=True) as folder:
                write_corpus(folder)
    recipe = read_recipe(RECIPE, [f"corpus={corpus}"])
    return run_plan(make_plan(recipe), out, services, note=SYNTHETIC)


def format_steps(results: Results, out: Path) -> str:
    """Each step's gain beside those of its controls, and an example."""
    data, systems = PreparedData(out / "prepare" / "data"), results.splits["test"].systems
    sources, references = (data.text("test", lang) for lang in data.langs)
    chrf = metrics_for(data, ["chrf"])["chrf"]

    def gain(system: str, before: str) -> str:
        return f"{systems[system].controls[before].gains['bleu'].value:+.1f}"

    lines = []
    for step in _STEPS:
        controls = (f"{gain(name, step.before)} with {how}" for how, name in step.controls.items())
        lines.append(step.problem)
        lines.append(
            f"{step.title} gives {gain(step.system, step.before)} BLEU, "
            f"against {' and '.join(controls)}."
        )
        before, after = (
            read_lines(out / systems[name].runs[0].translations)
            for name in (step.before, step.system)
        )
        scores = chrf.sentence_scores(chrf.statistics(before, [references]))
        mended = [row for row, right in enumerate(references) if before[row] != after[row] == right]
        if mended:
            # All of these now score 100, so the lowest score before is the largest gain.
            row = min(mended, key=scores.__getitem__)
            lines += [
                f"  source     {sources[row]}",
                f"  reference  {references[row]}",
                f"  before     {before[row]}",
                f"  after      {after[row]}",
            ]
        lines.append("")
    return "\n".join([*lines, _EXAMPLE_RULE])
