"""`vmt probe`. Each module of this package adds one probe."""

import importlib
import pkgutil
from typing import Any


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "probe",
        help="test whether a model uses the video",
        description="A higher BLEU does not show that a model looks at the video. These test it.",
    )
    probes = parser.add_subparsers(title="probes", metavar="PROBE", required=True)
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}").add_probe(probes)
