"""A sweep: the plans of all combinations of some settings, merged into one.

A stage or system that the settings change is in it once for each of their values, under a name
such as `both@visual_weight=2`. Whatever they do not change is shared.
"""

import hashlib
import itertools
import math
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from vmt_fairseq.errors import InputError
from vmt_fairseq.recipe.plan import Plan, System, make_plan
from vmt_fairseq.recipe.results import VALIDATION, SplitScores
from vmt_fairseq.recipe.source import MEASUREMENTS, RUNNER_SETTINGS, read_recipe
from vmt_fairseq.recipe.stage import HERE, VARIANT, File, Stage, Word

MAX_COMBINATIONS = 200
#: The value of each swept setting, as it was typed.
Combination = tuple[str, ...]


class Sweep:
    def __init__(self, path: Path, overrides: Sequence[str], sweeps: Sequence[str]) -> None:
        self._recipe = read_recipe(path, overrides)
        values = _parse(sweeps, fixed=self._recipe.replaced)
        self._keys = [key.removeprefix("+") for key in values]
        self._plans = {
            combination: make_plan(
                read_recipe(path, [*overrides, *map("{}={}".format, values, combination)]),
                first_split=VALIDATION,
            )
            for combination in itertools.product(*values.values())
        }
        self.recipes = [plan.recipe for plan in self._plans.values()]
        self._work = {combination: _work_of(plan) for combination, plan in self._plans.items()}
        self._names = self._name_stages()
        self._stages: dict[str, Stage] = {}
        for combination, plan in self._plans.items():
            for stage in plan.stages:
                renamed = self._stage(stage, combination)
                self._stages.setdefault(renamed.name, renamed)
        self._systems = self._merge_systems()
        self._check()
        self._recipe.overrides += [f"--sweep={sweep}" for sweep in sweeps]

    def everything(self) -> Plan:
        """All that the sweep could run, whichever candidates win."""
        return self._plan(finalists=self._systems)

    def first_plan(self) -> Plan:
        """Every candidate on the validation split, and nothing on the others."""
        return self._plan(finalists=())

    def final_plan(self, validation: SplitScores) -> Plan:
        """The first plan, plus the other splits for each system's best candidate in validation."""
        ranked = sorted(self._systems, key=lambda name: -validation.systems[name].main.mean)
        winners = {_base(name): name for name in reversed(ranked)}
        plan = self._plan(finalists=winners.values())
        plan.winners = [name for name in winners.values() if VARIANT in name]
        for name in winners.values():
            controls = plan.systems[name].controls
            rivals = [winners[_base(control)] for control in controls]
            plan.systems[name].controls = list(dict.fromkeys(controls + rivals))
        return plan

    def _plan(self, *, finalists: Collection[str]) -> Plan:
        """Only the `finalists` get the other splits, their outputs and their measurements."""
        combination, first = next(iter(self._plans.items()))
        plan = replace(
            first,
            recipe=self._recipe,
            stages=[],
            systems={},
            data=first.data and self._file(first.data, combination),
            video_features=first.video_features and self._file(first.video_features, combination),
            recall={},
            awareness={},
            outputs={},
        )
        for name, system in self._systems.items():
            if name in finalists:
                plan.systems[name] = replace(system)
                plan.outputs |= system.outputs
            else:
                translations = {VALIDATION: system.translations[VALIDATION]}
                plan.systems[name] = replace(system, translations=translations, outputs={})
        used = self._needed([file for name in finalists for file in self._systems[name].files])
        for section in MEASUREMENTS if finalists else ():
            setattr(plan, section, self._measurements(section, used))
        needed = self._needed(plan.files)
        plan.stages = [stage for name, stage in self._stages.items() if name in needed]
        return plan

    def _measurements(self, section: str, used: set[str]) -> dict[str, File]:
        """Measure only the models of the stages in `used`, since it may read a test split."""
        found = {}
        plans = self._plans.values()
        for name in dict.fromkeys(name for plan in plans for name in getattr(plan, section)):
            files = {
                combination: self._file(file, combination)
                for combination, plan in self._plans.items()
                if (file := getattr(plan, section).get(name))
            }
            for combination, settings in self._settings_that_matter(files).items():
                if self._stages[files[combination].maker or ""].needs <= used:
                    found[_variant(name, settings)] = files[combination]
        return found

    def _needed(self, files: list[File]) -> set[str]:
        needed = {file.maker for file in files if file.maker}
        for name, stage in reversed(self._stages.items()):
            if name in needed:
                needed |= stage.needs
        return needed

    def _name_stages(self) -> dict[tuple[Combination, str], str]:
        names = {}
        for name in {name for work in self._work.values() for name in work}:
            digests = {each: work[name] for each, work in self._work.items() if name in work}
            seed = "".join(re.findall(r"\.seed\d+$", name))
            for combination, settings in self._settings_that_matter(digests).items():
                ending = "".join(f"{VARIANT}{key}_{_as_name(v)}" for key, v in settings.items())
                names[combination, name] = name.removesuffix(seed) + ending + seed
        return names

    def _merge_systems(self) -> dict[str, System]:
        settings: dict[str, dict[Combination, dict[str, str]]] = {}
        for name in self._recipe.systems:
            translations = {
                combination: tuple(self._file(file, combination) for file in runs.values())
                for combination, plan in self._plans.items()
                if name in plan.systems and (runs := plan.systems[name].translations[VALIDATION])
            }
            settings[name] = self._settings_that_matter(translations)
        systems: dict[str, System] = {}
        for name, by_combination in settings.items():
            for combination, own in by_combination.items():
                written = self._plans[combination].systems[name]
                system = systems.setdefault(
                    _variant(name, own), self._system(written, combination, own)
                )
                controls = [
                    _variant(control, settings[control][combination])
                    for control in written.controls
                    if combination in settings[control]
                ]
                system.controls = list(dict.fromkeys(system.controls + controls))
        return systems

    def _settings_that_matter(
        self, found: Mapping[Combination, Hashable]
    ) -> dict[Combination, dict[str, str]]:
        """For each combination, the swept settings on which its value in `found` depends.

        A setting is dropped if the remaining ones still determine that value.
        """
        places = list(range(len(self._keys)))
        for place in list(places):
            rest = [other for other in places if other != place]
            pairs = {(tuple(each[other] for other in rest), found[each]) for each in found}
            if len(pairs) == len(dict(pairs)):
                places = rest
        return {each: {self._keys[place]: each[place] for place in places} for each in found}

    def _check(self) -> None:
        if not self._systems:
            raise InputError(f"--sweep compares systems, and {self._recipe.path} scores none.")
        scorings = {
            (
                *(file and self._file(file, each) for file in (plan.data, plan.video_features)),
                *plan.scored_splits,
                *plan.metrics,
            )
            for each, plan in self._plans.items()
        }
        if len(scorings) > 1:
            raise InputError(
                "the sweep changes the data, features, splits or metrics of `evaluate`, and one "
                "table cannot compare such scores. Give each value a run and an --out of its own."
            )
        for key in self._keys:
            if not any(key in system.settings for system in self._systems.values()):
                raise InputError(f"--sweep {key}: no chosen system changes with these values.")

    def _file(self, file: File, combination: Combination) -> File:
        if file.maker is None or file.maker == HERE:
            return file
        return replace(file, maker=self._names[combination, file.maker])

    def _stage(self, stage: Stage, combination: Combination) -> Stage:
        def part(old: str | tuple[File, ...]) -> str | tuple[File, ...]:
            return old if isinstance(old, str) else tuple(self._file(f, combination) for f in old)

        words = (Word(tuple(map(part, word.parts))) for word in stage.words)
        return Stage(self._names[combination, stage.name], tuple(words))

    def _system(self, system: System, combination: Combination, settings: dict[str, str]) -> System:
        translations = {
            split: {seed: self._file(file, combination) for seed, file in runs.items()}
            for split, runs in system.translations.items()
        }
        outputs = {name: self._file(file, combination) for name, file in system.outputs.items()}
        return System([], translations, outputs, settings)


def _parse(sweeps: Sequence[str], fixed: Collection[str]) -> dict[str, list[str]]:
    parsed: dict[str, list[str]] = {}
    for sweep in sweeps:
        key, _, text = (part.strip() for part in sweep.partition("="))
        values = [value.strip() for value in text.split(",")]
        if len(set(values)) < max(2, len(values)) or "" in values or text.startswith(("[", "{")):
            raise InputError(
                f"--sweep {sweep}: give a setting and two or more different values, as in "
                "--sweep visual_weight=0.5,1,2."
            )
        if key in RUNNER_SETTINGS:
            raise InputError(f"{key} cannot be swept. Give it as an override: {sweep}.")
        if key.removeprefix("+") in [*fixed, *(other.removeprefix("+") for other in parsed)]:
            raise InputError(f"--sweep {sweep}: {key} is given twice. Keep one.")
        parsed[key] = values
    if (count := math.prod(map(len, parsed.values()))) > MAX_COMBINATIONS:
        raise InputError(f"the sweep has {count:,} combinations. The limit is {MAX_COMBINATIONS}.")
    return parsed


def _work_of(plan: Plan) -> dict[str, str]:
    """For each stage, a digest of its command and of the commands that make what it reads."""
    work: dict[str, str] = {}
    for stage in plan.stages:
        words = [
            word.spell(lambda file: (work.get(file.maker or "", file.maker), file.path))
            for word in stage.words
        ]
        work[stage.name] = _digest(repr(words))
    return work


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()


def _as_name(value: str) -> str:
    """A value as part of a folder's name. One that is unfit for that, like a path, is hashed."""
    return value if re.fullmatch(r"[\w.+-]{1,30}", value) else _digest(value)[:8]


def _variant(name: str, settings: dict[str, str]) -> str:
    return name + "".join(f"{VARIANT}{key}={value}" for key, value in settings.items())


def _base(system: str) -> str:
    return system.partition(VARIANT)[0]
