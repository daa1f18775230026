"""The baseline: self-critical training as it is usually written for fairseq.

Two `SequenceGenerator` passes, sacreBLEU's `sentence_bleu`, then a scoring pass.
"""

import sacrebleu
import torch
from fairseq import search
from fairseq.criterions import FairseqCriterion
from fairseq.data.data_utils import collate_tokens
from fairseq.sequence_generator import SequenceGenerator


class UsualScst(FairseqCriterion):
    def __init__(self, task, model, **lengths):
        super().__init__(task)
        self.dictionary = dictionary = task.target_dictionary
        # A tuple keeps the generators, and so the model, out of the criterion's submodules.
        self.generators = (
            SequenceGenerator([model], dictionary, **lengths),
            SequenceGenerator(
                [model], dictionary, search_strategy=search.Sampling(dictionary), **lengths
            ),
        )

    def rewards(self, outputs, targets):
        def text(tokens):
            return self.dictionary.string(tokens[tokens != self.padding_idx], "sentencepiece")

        scores = [
            sacrebleu.sentence_bleu(text(output), [text(target)], tokenize="none").score
            for output, target in zip(outputs, targets, strict=True)
        ]
        return torch.tensor(scores, device=targets.device) / 100

    def forward(self, model, sample, reduce=True):
        model.eval()
        greedy, sampled = (
            [found[0]["tokens"] for found in generator.generate([model], sample)]
            for generator in self.generators
        )
        advantage = self.rewards(sampled, sample["target"]) - self.rewards(greedy, sample["target"])
        pad, eos = self.padding_idx, self.dictionary.eos()
        targets = collate_tokens(sampled, pad, eos)
        previous = collate_tokens(sampled, pad, eos, move_eos_to_beginning=True)
        output = model(**{**sample["net_input"], "prev_output_tokens": previous})
        log_probs = model.get_normalized_probs(output, log_probs=True)
        chosen = log_probs.gather(2, targets[:, :, None])[:, :, 0].masked_fill(targets == pad, 0)
        loss = -(2 * advantage * chosen.sum(dim=1)).sum()
        return loss, len(targets), {"ntokens": sample["ntokens"], "nsentences": len(targets)}

    @classmethod
    def reduce_metrics(cls, logging_outputs):
        pass
