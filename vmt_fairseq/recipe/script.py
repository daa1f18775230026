"""A plan as a shell script."""

import shlex
from pathlib import Path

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
        add(*stage.command(out, plan.launcher))
    if plan.outputs or plan.systems:
        lines += ["", "# outputs and scores"]
    for name, file in plan.outputs.items():
        add("mkdir", "-p", (out / name).parent)
        add("cp", file.locate(out), out / name)
    if plan.data:
        # The data may not exist yet, so the script looks its language up when it runs.
        data = shlex.quote(str(plan.data.locate(out)))
        python = shlex.join([*find_program("python"), "-c", _READ_MANIFEST])
        lines.append(f'manifest() {{ {python} {data}/manifest.json "$1"; }}')
        lines += ["lang=$(manifest target_lang)", "tokenizer=$(manifest bleu_tokenizer)"]
        for system in plan.systems.values():
            for split, runs in system.translations.items():
                for file in runs.values():
                    add("echo", file.maker)
                    add(*find_program("vmt"), "score", file.locate(out), "--reference")
                    lines[-1] += f' {data}/{split}."$lang" --lang "$lang" --tokenize "$tokenizer"'
    return "\n".join(lines)


_READ_MANIFEST = "import json, sys; print(json.load(open(sys.argv[1]))[sys.argv[2]])"
