"""From a recipe to the stages that its chosen systems need, in the order to run them."""

import re
from dataclasses import dataclass, field
from typing import Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.evaluation.metrics import DEFAULT_METRICS, metric_names
from vmt_fairseq.recipe.launchers import Launchers
from vmt_fairseq.recipe.records import REPORT, RESULTS
from vmt_fairseq.recipe.references import Resolver, Scope, as_list, to_words
from vmt_fairseq.recipe.source import MEASUREMENTS, Recipe, check_keys, is_on
from vmt_fairseq.recipe.stage import HERE, File, Stage, Word

SUBMISSIONS = "submissions"
#: Names in a run's folder that the runner uses itself.
TAKEN = ("translate", "submit", SUBMISSIONS, "superseded", RESULTS, REPORT)
JSON_OUTPUT = "result.json"
_SYSTEM_KEYS = ("model", "decode", "controls", "submission", "outputs")
_EVALUATE_KEYS = ("command", "data", "splits", "decode", "video_features", "metrics", "judge")
#: With these options, `vmt translate` would not write the system's translations of the split.
_NOT_DECODING = ("nbest", "json", "path", "split", "input", "output", "submission")


@dataclass
class System:
    controls: list[str]
    #: By split, then by seed. The seed is None for a system that no seed affects.
    translations: dict[str, dict[int | None, File]] = field(default_factory=dict)
    #: Its submission and its named outputs, by their names in the run's folder.
    outputs: dict[str, File] = field(default_factory=dict)
    #: In a sweep, the values of the swept settings that change it.
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> list[File]:
        translations = (file for runs in self.translations.values() for file in runs.values())
        return [*translations, *self.outputs.values()]


@dataclass
class Plan:
    recipe: Recipe
    launchers: Launchers
    jobs: int
    mixed_gpus: bool
    stages: list[Stage] = field(default_factory=list)
    systems: dict[str, System] = field(default_factory=dict)
    #: The command of `vmt` that writes the systems' outputs.
    command: str = "translate"
    #: The prepared data that systems are scored on, and the splits that it must have.
    data: File | None = None
    scored_splits: list[str] = field(default_factory=list)
    submitted_splits: set[str] = field(default_factory=set)
    metrics: list[str] = field(default_factory=list)
    #: The features that say which sentences have a video.
    video_features: File | None = None
    recall: dict[str, File] = field(default_factory=dict)
    awareness: dict[str, File] = field(default_factory=dict)
    #: Files to copy to the top of the run's folder, by their name there.
    outputs: dict[str, File] = field(default_factory=dict)
    #: The ensembles that are left out, because there is only one seed.
    lone_ensembles: list[str] = field(default_factory=list)
    #: The systems that a sweep has chosen.
    winners: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[File]:
        """Every file that a stage or the results will read."""
        files = [file for stage in self.stages for file in stage.reads]
        files += [file for system in self.systems.values() for file in system.files]
        files += [*self.recall.values(), *self.awareness.values()]
        return list(dict.fromkeys([*files, *filter(None, [self.video_features])]))


def make_plan(recipe: Recipe, *, first_split: str | None = None) -> Plan:
    """`first_split` is scored even if the recipe does not list it."""
    for name in recipe.stages:
        _check_name(name, recipe, TAKEN)
    resolver = Resolver(recipe)
    first = Scope(resolver.seeds[0])
    jobs = resolver.lookup("jobs", first)
    if type(jobs) is not int or jobs < 1:
        raise InputError(f"`jobs` must be a whole number from 1 up, not {jobs!r}.")
    training, other = (
        [word.spell() for word in resolver.words(recipe.settings[key], first)]
        for key in ("launcher", "other_launcher")
    )
    mixed_gpus = is_on(resolver.lookup("mixed_gpus", first))
    plan = Plan(recipe, Launchers(training, other), jobs, mixed_gpus)

    chosen = [str(name) for name in as_list(resolver.lookup("systems", first))]
    check_keys(chosen, recipe.systems, f"{recipe.path} has no system")
    for name in recipe.systems:
        if name in chosen or not chosen:
            _add_system(plan, resolver, name, first_split, asked_for=name in chosen)
    if not recipe.systems:
        for name in recipe.stages:
            resolver.lookup(f"every_seed.{name}", first)
    if plan.systems and (features := resolver.value(recipe.evaluate.get("video_features"), first)):
        plan.video_features = _one_file(features, "evaluate.video_features")
    for section in MEASUREMENTS:
        for name, node in getattr(recipe, section).items():
            if file := _measurement(resolver, section, name, node):
                getattr(plan, section)[name] = file
    plan.stages = _ordered(resolver.stages, list(recipe.stages))
    if not plan.stages:
        raise InputError(f"{recipe.path} leaves nothing to run with these settings.")
    return plan


def _add_system(
    plan: Plan, resolver: Resolver, name: str, first_split: str | None, *, asked_for: bool
) -> None:
    recipe, first = plan.recipe, Scope(resolver.seeds[0])
    _check_name(name, recipe)
    place = f"{recipe.path}, system {name}"
    written = resolver.choose(recipe.systems[name], first)
    if written is None and not asked_for:
        return
    if not isinstance(written, dict) or "model" not in written:
        raise InputError(f"{place}: it has no `model` with these settings.")
    check_keys(written, _SYSTEM_KEYS, f"{place}: unknown key")
    if "${every_seed." in str(written["model"]) and len(resolver.seeds) == 1:
        plan.lone_ensembles.append(name)
        return
    controls = [str(control) for control in as_list(resolver.value(written.get("controls"), first))]
    check_keys(controls, set(recipe.systems) - {name}, f"{place}: unknown control")

    check_keys(recipe.evaluate, _EVALUATE_KEYS, f"{recipe.path}: `evaluate` has no")
    plan.command = str(resolver.value(recipe.evaluate.get("command", "translate"), first))
    check_keys([plan.command], ("translate", "caption"), f"{recipe.path}: unknown command")
    plan.data = _one_file(resolver.value(recipe.evaluate.get("data"), first), "evaluate.data")
    splits = as_list(resolver.value(recipe.evaluate.get("splits", "valid"), first))
    if first_split:
        splits = [first_split, *(split for split in splits if split != first_split)]
    plan.scored_splits = [_check_name(str(split), recipe) for split in splits]
    metrics = as_list(resolver.value(recipe.evaluate.get("metrics"), first)) or DEFAULT_METRICS
    plan.metrics = metric_names(",".join(map(str, metrics)))
    system = plan.systems[name] = System(controls)

    def translate(folder: str, split: str, seed: int, option: str, output: str) -> File:
        scope = Scope(seed)
        model = resolver.value(written["model"], scope)
        if not isinstance(model, Word):
            raise InputError(f"{place}: `model` must be an input, or a file of a stage.")
        decode: dict[str, Any] = {}
        for node in (recipe.evaluate.get("decode"), written.get("decode")):
            decode |= _group(resolver.value(node, scope), f"{place}: `decode`")
        decode = {key: value for key, value in decode.items() if value is not None}
        for key in decode:
            # argparse also takes the beginning of an option's name.
            if decode[key] is not False and any(name.startswith(key) for name in _NOT_DECODING):
                raise InputError(
                    f"{place}: leave `{key}` out of `decode`. A system is scored on its model's "
                    "one best translation of each sentence of the split."
                )
        options = {"path": model, "split": split, option: Word.of(File(output, HERE)), **decode}
        assert plan.data
        words = to_words(["vmt", plan.command, Word.of(plan.data), options])
        stage = f"{folder}/{name}/{split}" + (f".seed{seed}" if scope.used_seed else "")
        file = File(output, resolver.add(stage, words))
        if option == "output":
            system.translations.setdefault(split, {})[seed if scope.used_seed else None] = file
        return file

    for seed in resolver.seeds:
        for split in plan.scored_splits:
            translate("translate", split, seed, "output", "/translations.txt")
    if judge := _group(resolver.value(recipe.evaluate.get("judge"), first), "evaluate.judge"):
        _add_judge(plan, resolver, name, judge)
    if submitted := resolver.value(written.get("submission"), first):
        split = _check_name(str(submitted), recipe)
        plan.submitted_splits.add(split)
        file = translate("submit", split, first.seed, "submission", "/submission.json")
        system.outputs[f"{SUBMISSIONS}/{name}.json"] = file
    outputs = _group(resolver.value(written.get("outputs"), first), f"{place}: `outputs`")
    for output, value in outputs.items():
        _check_name(output, recipe, (*TAKEN, *recipe.stages, *plan.outputs))
        system.outputs[output] = _one_file(value, f"the output {output}")
    plan.outputs |= system.outputs


def _add_judge(plan: Plan, resolver: Resolver, name: str, options: dict[str, Any]) -> None:
    """Measure how often each seed's output finds its video, with `vmt retrieve`'s `options`."""
    split, outputs = str(options.get("split")), plan.systems[name].translations
    check_keys([split], outputs, "evaluate.judge needs a `split` that is scored, and there is no")
    assert plan.data
    for seed, file in outputs[split].items():
        given = options | {"hypotheses": Word.of(file), "json": True}
        words = to_words(["vmt", "retrieve", Word.of(plan.data), given])
        folder, label = (f".seed{seed}", f", seed {seed}") if seed is not None else ("", "")
        stage = resolver.add(f"translate/{name}/{split}.recall{folder}", words)
        plan.recall[f"{name}, {split}{label}"] = File(f"/{JSON_OUTPUT}", stage)


def _measurement(resolver: Resolver, section: str, name: str, node: Any) -> File | None:
    """The JSON file of a measurement, or None if no chosen system needs the model it measures."""
    before = dict(resolver.stages)
    value = resolver.value(node, Scope(resolver.seeds[0]))
    if value is None:
        return None
    stage = resolver.stages.get(_one_file(value, f"{section}.{name}").maker or "")
    if stage is None or not stage.prints_json:
        command = MEASUREMENTS[section]
        raise InputError(f"{section}.{name} must be a stage that runs `{command} --json`.")
    # A translator that is an input needs no stage, so check that a chosen system reads it.
    given = {file for file in stage.files_of("--path") if file.maker is None}
    read = {file for each in before.values() for file in each.reads}
    if stage.needs <= set(before) and (section == "recall" or given <= read):
        return File(f"/{JSON_OUTPUT}", stage.name)
    resolver.stages = before
    return None


def _ordered(stages: dict[str, Stage], declared: list[str]) -> list[Stage]:
    """Stages follow those that they need, and otherwise the recipe's order. Decoding goes first."""
    rank = {name: index for index, name in enumerate(declared)}
    waiting = sorted(stages, key=lambda name: rank.get(re.sub(r"\.seed\d+$", "", name), -1))
    needs = {name: stage.needs for name, stage in stages.items()}
    ordered: dict[str, Stage] = {}
    while waiting:
        name = next(name for name in waiting if needs[name] <= ordered.keys())
        waiting.remove(name)
        ordered[name] = stages[name]
    return list(ordered.values())


def _check_name(name: str, recipe: Recipe, taken: tuple[str, ...] = ()) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name) or re.search(r"\.seed\d+$", name):
        raise InputError(f"{recipe.path}: {name!r} names a file, so use letters, digits and _-.+")
    if name in taken:
        raise InputError(f"{recipe.path}: the name {name!r} is taken in a run's folder.")
    return name


def _one_file(value: Any, what: str) -> File:
    if not isinstance(value, Word) or len(value.files) != 1 or value.files[0].maker == HERE:
        raise InputError(f"{what} must be one input, or one file of a stage.")
    return value.files[0]


def _group(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise InputError(f"{what} must hold `name: value` lines.")
    return value or {}
