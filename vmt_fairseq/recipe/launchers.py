"""The words that go before a stage's command, to run it on several GPUs or on another machine."""

import os
from dataclasses import dataclass
from itertools import takewhile

from vmt_fairseq.recipe.stage import Stage, find_program

#: srun starts a copy of the command for each task, and only a training can use more than one.
_FIRST_TASK_ONLY = ["sh", "-c", '[ "$SLURM_PROCID" != 0 ] || exec "$@"', "sh"]


@dataclass(frozen=True)
class Launchers:
    training: list[str]
    #: For all other stages. If it is empty and `training` begins with srun, they get that srun.
    other: list[str]

    def words(self, stage: Stage) -> list[str]:
        if stage.trains:
            return self.training
        if self.other or not _is_srun(self.training):
            return self.other
        srun = takewhile(lambda word: os.path.basename(word) != "torchrun", self.training)
        return [*srun, *_FIRST_TASK_ONLY]

    def prefix(self, stage: Stage) -> list[str]:
        """`words`, with the launcher's program looked up."""
        words = self.words(stage)
        return [*find_program(words[0]), *words[1:]] if words else []

    def returns_early(self, stage: Stage) -> bool:
        """Whether the launcher only queues the stage, which would then pass for finished."""
        program, *options = self.words(stage) or [""]
        return os.path.basename(program) == "sbatch" and not {"--wait", "-W"} & set(options)

    def schedules(self, stage: Stage) -> bool:
        """Whether SLURM gives the stage its cores, so that this machine's do not count."""
        return _is_srun(self.words(stage))


def _is_srun(words: list[str]) -> bool:
    return bool(words) and os.path.basename(words[0]) == "srun"
