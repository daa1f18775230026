"""The option `--encoding`, for commands that read text which other programs have saved."""

import argparse


def add_encoding_option(parser: argparse.ArgumentParser, files: str) -> None:
    parser.add_argument(
        "--encoding",
        default="UTF-8",
        metavar="NAME",
        help=f"the encoding of {files}, such as cp1252 or gb18030, where no byte-order mark "
        "names it (default: UTF-8)",
    )
