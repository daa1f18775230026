"""`vmt run`."""

import argparse
import contextlib
import io
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vmt_fairseq.recipe.runner import Services

logger = logging.getLogger(__name__)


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
        "overrides",
        nargs="*",
        default=[],
        metavar="key=value",
        help="an input or a setting, such as xe.lr=1e-4 or seeds=1,2,3. They are not remembered",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="the run's folder: new, empty, or an earlier run's",
    )
    parser.add_argument(
        "--sweep",
        action="append",
        default=[],
        metavar="key=A,B",
        help="run each of these values, and keep the best on the validation split. "
        "Given several times, it runs every combination",
    )
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument(
        "--dry-run",
        action="store_true",
        help="print the commands as a shell script, which cannot resume; needs no data",
    )
    shown.add_argument("--json", action="store_true", help="print results.json, not the table")
    parser.set_defaults(run=_run)


def check_vmt(arguments: Sequence[str]) -> str | None:
    """What `vmt`'s own parser has against `arguments`."""
    from vmt_fairseq.cli.main import build_parser

    with contextlib.redirect_stderr(io.StringIO()) as complaint, contextlib.suppress(SystemExit):
        build_parser().parse_args(arguments)
    return complaint.getvalue().strip().rpartition("\n")[2] or None


def runner_services() -> "Services":
    from vmt_fairseq.recipe.runner import Services
    from vmt_fairseq.report.writing import write_report

    return Services(check_vmt, write_report)


def _run(args: argparse.Namespace) -> None:
    from vmt_fairseq.recipe.overrides import check_overrides
    from vmt_fairseq.recipe.plan import make_plan
    from vmt_fairseq.recipe.records import REPORT, RESULTS
    from vmt_fairseq.recipe.runner import run_folder_path, run_plan
    from vmt_fairseq.recipe.script import shell_script
    from vmt_fairseq.recipe.source import read_recipe
    from vmt_fairseq.recipe.summary import format_results
    from vmt_fairseq.recipe.sweep import Sweep

    sweep = Sweep(args.recipe, args.overrides, args.sweep) if args.sweep else None
    plan = sweep.first_plan() if sweep else make_plan(read_recipe(args.recipe, args.overrides))
    check_overrides(sweep.recipes if sweep else [plan.recipe])
    for name in plan.lone_ensembles:
        logger.info("%s is left out: an ensemble needs two seeds or more.", name)
    out = run_folder_path(args.out)
    if args.dry_run:
        if sweep:
            logger.info("The script ends with the validation scores: it chooses no winner.")
        print(shell_script(plan, out))
        return
    results = run_plan(sweep or plan, out, runner_services())
    if args.json:
        print(json.dumps(results.as_json()))
        return
    if table := format_results(results):
        print(table)
    for name in [RESULTS, *results.outputs, REPORT]:
        if (out / name).exists():
            print(f"Wrote {args.out / name}")
    for sentence in results.worse_outputs:
        print(sentence)
