"""`vmt demo`."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from vmt_fairseq.cli.run import runner_services

logger = logging.getLogger(__name__)


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "demo",
        help="run the paper's method on a small synthetic corpus",
        description="Generate a synthetic Chinese-English corpus in VATEX's layout, train a very "
        "small translator and matcher, fine-tune with the rewards, and rerank, each beside its "
        "control. Nothing is downloaded.",
    )
    parser.add_argument(
        "--out", type=Path, default=Path("demo"), metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument("--json", action="store_true", help="print results.json, not the table")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from vmt_fairseq.recipe.demo import SYNTHETIC, format_steps, run_demo
    from vmt_fairseq.recipe.records import REPORT
    from vmt_fairseq.recipe.runner import run_folder_path
    from vmt_fairseq.recipe.summary import format_results

    logger.info(SYNTHETIC)
    out = run_folder_path(args.out)
    results = run_demo(out, runner_services())
    if args.json:
        print(json.dumps(results.as_json()))
        return
    print(f"\n{format_results(results)}\n\n{format_steps(results, out)}\n")
    print(SYNTHETIC)
    print(f"Each stage's command, log and outputs are in {args.out}, with results.json.")
    if (out / REPORT).exists():
        print(f"Open {args.out / REPORT} in a browser for curves and examples.")
