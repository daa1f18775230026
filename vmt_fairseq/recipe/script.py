"""A plan as a shell script, which calls this module for its scores."""

import os
import shlex
import sys
from pathlib import Path

from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.recipe.plan import Plan
from vmt_fairseq.recipe.stage import find_program


def shell_script(plan: Plan, out: Path) -> str:
    """The commands of a whole run, for a folder that does not hold one yet."""
    lines = ["#!/bin/sh", "set -eu"]

    def add(*words: object) -> None:
        lines.append(shlex.join(map(str, words)))

    for stage in plan.stages:
        lines += ["", f"# {stage.name}"]
        add("mkdir", "-p", (out / stage.name).parent)
        # Without -p, so that training never finds another run's checkpoint there.
        add("mkdir", out / stage.name)
        add(*stage.command(out, plan.launchers.prefix(stage)))
    if plan.outputs or plan.systems:
        lines += ["", "# outputs and scores"]
    for name, file in plan.outputs.items():
        add("mkdir", "-p", (out / name).parent)
        add("cp", file.locate(out), out / name)
    if plan.data:
        # The data may not exist yet, so the script looks its references up when it runs.
        program = [*find_program("python"), "-m", __name__]
        data = [plan.data.locate(out), ",".join(plan.metrics)]
        for system in plan.systems.values():
            for split, runs in system.translations.items():
                for file in runs.values():
                    add("echo", file.maker)
                    add(*program, *data, split, file.locate(out))
    return "\n".join(lines)


def _score(folder: str, metrics: str, split: str, translations: str) -> None:
    """Run `vmt score`, with the references and the settings of the prepared data."""
    data = PreparedData(folder)
    command = [*find_program("vmt"), "score", translations, "--metrics", metrics]
    command += ["--lang", data.manifest.target_lang, "--tokenize", data.manifest.bleu_tokenizer]
    os.execv(command[0], [*command, "--reference", *map(str, data.reference_files(split))])


if __name__ == "__main__":
    _score(*sys.argv[1:])
