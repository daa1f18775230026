"""`vmt run`."""

import argparse
import contextlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class _Intermixed(argparse.ArgumentParser):
    """Takes `key=value` after `--out DIR`, where argparse has closed the positionals."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, rest = super().parse_known_args(args, namespace)
        parsed.overrides = [*parsed.overrides, *(word for word in rest if word[:1] != "-")]
        return parsed, [word for word in rest if word[:1] == "-"]


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a recipe's stages, and score its systems",
        description="Run a recipe. The same command again carries on, and redoes only the stages "
        "whose inputs or settings have changed.",
    )
    parser.__class__ = _Intermixed
    parser.add_argument("recipe", type=Path, metavar="RECIPE.yaml")
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help="an input or a setting"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the run's folder")
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument(
        "--dry-run", action="store_true", help="print the commands as a shell script, and run none"
    )
    shown.add_argument("--json", action="store_true", help="print results.json, not the table")
    parser.set_defaults(run=_run)


def check_vmt(arguments: Sequence[str]) -> str | None:
    """What `vmt`'s own parser has against `arguments`."""
    from vmt_fairseq.cli.main import build_parser

    with contextlib.redirect_stderr(io.StringIO()) as complaint, contextlib.suppress(SystemExit):
        build_parser().parse_args(arguments)
    return complaint.getvalue().strip().rpartition("\n")[2] or None


def _run(args: argparse.Namespace) -> None:
    from vmt_fairseq.recipe.folder import REPORT, RESULTS
    from vmt_fairseq.recipe.plan import make_plan
    from vmt_fairseq.recipe.results import format_results
    from vmt_fairseq.recipe.runner import run_folder_path, run_plan
    from vmt_fairseq.recipe.script import shell_script
    from vmt_fairseq.recipe.source import read_recipe

    plan = make_plan(read_recipe(args.recipe, args.overrides))
    out = run_folder_path(args.out)
    if args.dry_run:
        print(shell_script(plan, out))
        return
    results = run_plan(plan, out, check_vmt)
    if args.json:
        print(json.dumps(results))
        return
    if table := format_results(results):
        print(table)
    for name in [RESULTS, *results["outputs"], REPORT]:
        if (out / name).exists():
            print(f"Wrote {args.out / name}")
