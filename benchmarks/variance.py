"""The variance of each policy-gradient estimator, on one fixed batch of real sentences.

    python benchmarks/variance.py DATA --start model.pt

Estimators at one temperature share their expected gradient, so their variances compare.
"""

import argparse
import json
import logging
import warnings

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from vmt_fairseq.models.checkpoint import load_checkpoint

SENTENCES, DRAWS = 16, 24
ESTIMATORS = [("greedy", 1), ("greedy", 4), ("leave-one-out", 4)]


def variance(args, baseline, samples, temperature):
    """The trace of the covariance of the gradient for each sentence, over `DRAWS` draws."""
    argv = [args.data, "--arch", "from_checkpoint", "--finetune-from-model", args.start]
    argv += ["--criterion", "multimodal_scst", "--visual-weight", 0, "--scst-baseline", baseline]
    argv += ["--scst-samples", samples, "--scst-temperature", temperature]
    parsed = options.parse_args_and_arch(options.get_training_parser(), [*map(str, argv)])
    cfg = convert_namespace_to_omegaconf(parsed)
    task = tasks.setup_task(cfg.task)
    model, criterion = task.build_model(cfg.model), task.build_criterion(cfg.criterion)
    model.load_state_dict(load_checkpoint(args.start)["model"])
    task.load_dataset("train")
    dataset = task.dataset("train")
    sample = dataset.collater([dataset[index] for index in range(SENTENCES)])
    gradients = []
    for draw in range(DRAWS):
        torch.manual_seed(draw)
        parts = torch.autograd.grad(criterion(model, sample)[0] / SENTENCES, [*model.parameters()])
        gradients.append(torch.cat([part.flatten() for part in parts]))
    return torch.stack(gradients).var(dim=0).sum().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--start", required=True)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for temperature in (1.0, 0.7):
        for baseline, samples in ESTIMATORS:
            found = round(variance(args, baseline, samples, temperature), 2)
            setting = {"baseline": baseline, "samples": samples, "temperature": temperature}
            print(json.dumps({**setting, "variance": found}), flush=True)


if __name__ == "__main__":
    main()
