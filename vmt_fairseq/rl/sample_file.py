"""The file in which --log-samples keeps what it has shown, with one JSON object for a sentence."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines

SAMPLES_FILE = "samples.jsonl"
_FORMAT_VERSION = 1


def append_samples(folder: Path, update: int, sentences: Iterable[dict[str, Any]]) -> None:
    with (folder / SAMPLES_FILE).open("a", encoding="utf-8") as file:
        for number, sentence in enumerate(sentences):
            header = {"format_version": _FORMAT_VERSION, "update": update, "number": number}
            file.write(json.dumps(header | sentence) + "\n")


def read_samples(folder: Path) -> dict[int, list[dict[str, Any]]]:
    """The sentences of each update, in the order of the updates."""
    path, latest = folder / SAMPLES_FILE, {}
    for line in read_lines(path) if path.is_file() else ():
        # A kill may have cut a line short. The resumed run then wrote that update again.
        with suppress(json.JSONDecodeError):
            sentence = json.loads(line)
            if sentence["format_version"] > _FORMAT_VERSION:
                raise InputError(f"{path} was written by a later release. Upgrade vmt-fairseq.")
            latest[sentence["update"], sentence["number"]] = sentence
    by_update: dict[int, list[dict[str, Any]]] = {}
    for update, number in sorted(latest):
        by_update.setdefault(update, []).append(latest[update, number])
    return by_update
