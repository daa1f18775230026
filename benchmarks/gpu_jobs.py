"""What `check_gpu` times. Each job has a process of its own, and ends by printing its figures."""

import json
import sys
import time
from itertools import islice

import torch
from fairseq import utils
from fairseq.criterions import register_criterion
from fairseq.sequence_generator import SequenceGenerator
from fairseq.trainer import Trainer
from fairseq_cli.train import cli_main

from benchmarks.usual_scst import UsualScst

BEAM = 5


def now():
    torch.cuda.synchronize()
    return time.perf_counter()


def report(seconds):
    print(json.dumps({"ms": 1000 * seconds, "MiB": torch.cuda.max_memory_reserved() // 2**20}))


def never_end(model, dictionary):
    """This leaves the end mark no likelier than any other piece."""
    model.decoder.output_projection.weight.data[dictionary.eos()] = 0


def train():
    """`fairseq-train`, with its loader and its log. The first half of the updates only warms up."""
    register_criterion("usual_scst")(UsualScst)
    # The plugin does this too, and it spares fairseq alone a plan for each new shape.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # fairseq would reset the peak at each update.
    torch.cuda.reset_peak_memory_stats = lambda: None
    step, marks = Trainer.train_step, []

    def timed_step(trainer, samples):
        done, total = trainer.get_num_updates(), trainer.cfg.optimization.max_update
        if not done:
            never_end(trainer.get_model(), trainer.task.target_dictionary)
        if done == total // 2 and not marks:
            marks.append(now())
        log = step(trainer, samples, raise_oom=True)
        if trainer.get_num_updates() == total:
            report((now() - marks[0]) / (total - total // 2))
        return log

    Trainer.train_step = timed_step
    cli_main()


def search():
    """Takes `ours` or `fairseq`, the most sentences in a batch, and options of `fairseq-train`."""
    from fairseq import options, tasks
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    import vmt_fairseq.plugin  # noqa: F401
    from vmt_fairseq.decoding.generator import accelerated

    whose, sentences, data, *more = sys.argv[1:]
    args = options.parse_args_and_arch(options.get_training_parser(), [data, *more])
    cfg = convert_namespace_to_omegaconf(args)
    task = tasks.setup_task(cfg.task)
    model = task.build_model(cfg.model).half().cuda().eval()
    never_end(model, task.target_dictionary)
    limit = {"max_len_a": 1, "max_len_b": 0}
    generator = SequenceGenerator([model], task.target_dictionary, BEAM, len_penalty=0.7, **limit)
    if whose == "ours":
        generator = accelerated(generator, [model])

    task.load_dataset("train")
    epoch = task.get_batch_iterator(task.dataset("train"), max_sentences=int(sentences))
    batches = [*islice(epoch.next_epoch_itr(), max(args.max_update // 10, 1))]
    for _warming_up in (True, False):
        started = now()
        for batch in batches:
            generator.generate([model], utils.move_to_cuda(batch))
    report((now() - started) / len(batches))
