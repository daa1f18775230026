"""Keeping a run's trainings on the same number of GPUs, since more GPUs mean larger updates."""

from collections.abc import Mapping, Sequence

from vmt_fairseq.errors import InputError
from vmt_fairseq.recipe.stage import Stage


def leaves_gpus_open(stage: Stage) -> bool:
    """Whether it is a training that takes however many GPUs it finds."""
    return stage.trains and "--distributed-world-size" not in dict(stage.values)


def check_gpus(stage: Stage, gpus: int, earlier: Mapping[str, Sequence[int]]) -> None:
    """`earlier` has the numbers of the folder's other trainings, and of this one if it resumes."""
    for name, numbers in earlier.items():
        if numbers and gpus not in numbers:
            other = "it began" if name == stage.name else f"{name} ran"
            raise InputError(
                f"stage {stage.name} was stopped: it has {gpus} GPU{'s' * (gpus > 1)}, but {other} "
                f"on {numbers[0]}. A batch counts for each GPU, so the results would not compare. "
                f"Use {numbers[0]} again, choose a new --out, or add mixed_gpus=true."
            )
