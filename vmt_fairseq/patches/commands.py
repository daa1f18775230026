"""Wrappers that concern how fairseq's commands start and fail."""

import sys
from typing import Any

from vmt_fairseq import compat
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.checkpoint import check_dictionaries, fingerprints, our_state
from vmt_fairseq.models.language_tags import TAGS_KEY
from vmt_fairseq.training.starting_point import refuse_task_without_tags


def import_us_once(load: Any, args: Any) -> None:
    if getattr(args, "user_dir", None) != "vmt_fairseq":
        load(args)


def check_checkpoint(load: Any, task: Any, state_dict: dict[str, Any]) -> Any:
    if TAGS_KEY in our_state(state_dict):
        refuse_task_without_tags(task, name="the checkpoint")
    check_dictionaries(state_dict, fingerprints(*compat.dictionaries(task)), name="the checkpoint")
    return load(task, state_dict)


def print_input_errors(hook: Any, kind: type, error: BaseException, traceback: Any) -> None:
    if isinstance(error, InputError):
        print(f"vmt-fairseq: error: {error}", file=sys.stderr)
    else:
        hook(kind, error, traceback)
