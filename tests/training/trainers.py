"""fairseq's trainer around a tiny model, in this process."""

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from tests import toy
from vmt_fairseq import plugin  # noqa: F401

TRANSLATION = ["--task", "video_translation", "--arch", "vmt_transformer_tiny", *toy.TINY]
SCST = ["--criterion", "multimodal_scst", "--visual-weight", 0]


def configuration(parser, *argv):
    words = [str(word) for word in (*argv, *toy.QUICK)]
    return convert_namespace_to_omegaconf(options.parse_args_and_arch(parser, words))


def trainer_for(data, *more):
    argv = [data, "--save-dir", data / "unused", *TRANSLATION, "--optimizer", "sgd", *more]
    cfg = toy.training_config(*argv, *toy.QUICK)
    torch.manual_seed(0)
    task = tasks.setup_task(cfg.task)
    return Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
