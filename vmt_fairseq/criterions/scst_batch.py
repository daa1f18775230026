"""What self-critical training reads from a batch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vmt_fairseq.data.text.detokenizer import is_language_tag
from vmt_fairseq.errors import InputError
from vmt_fairseq.rl.sentences import Sentences

Detokenize = Callable[[Iterable[int]], str]


@dataclass(frozen=True)
class BatchReader:
    dictionary: Any
    reference_text: Detokenize
    source_text: Detokenize | None
    #: How many target tokens are given rather than sampled; None if only the targets can show.
    prefix_size: int | None

    def __call__(self, sample: dict[str, Any]) -> Sentences:
        inputs, pad = sample["net_input"], self.dictionary.pad()
        parts = [sample["id"][:, None], inputs["prev_output_tokens"], sample["target"]]
        parts += [inputs["src_tokens"]] if self.source_text else []
        # Joined, so that the host waits for a GPU once.
        joined = torch.cat([part.to(sample["target"]) for part in parts], dim=1).cpu()
        ids, *padded = joined.split([part.size(1) for part in parts], dim=1)
        previous, targets, *sources = (_padded_on_the_right(rows, pad) for rows in padded)

        forced = self._forced(targets)
        references = self._up_to_end(targets[:, forced:])
        texts = [*map(self.reference_text, references.tolist())]
        if not sources and not all(texts):
            raise InputError(f"the target of example {int(ids[texts.index('')])} is blank.")
        translated = torch.tensor([*map(bool, texts)])
        lengths = references.ne(pad).sum(dim=1)
        if sources:
            lengths = lengths.where(translated, sources[0].ne(pad).sum(dim=1))
        return Sentences(
            ids=ids[:, 0].tolist(),
            # A task may put a language tag in place of the usual start.
            prompt=torch.cat([previous[:, :1], targets[:, :forced]], dim=1),
            references=references,
            reference_texts=texts,
            translated=translated,
            sources=sources[0] if sources else None,
            source_texts=[*map(self.source_text, sources[0].tolist())]
            if self.source_text
            else None,
            lengths=lengths,
        )

    def _up_to_end(self, tokens: Tensor) -> Tensor:
        """Samples stop at the end mark, but mBART's targets have a language tag after it."""
        ends = tokens.eq(self.dictionary.eos()).long()
        return tokens.masked_fill(ends.cumsum(dim=1) > ends, self.dictionary.pad())

    def _forced(self, targets: Tensor) -> int:
        forced = self.prefix_size
        if forced is None:
            firsts = map(self.dictionary.__getitem__, set(targets[:, 0].tolist()))
            forced = int(all(first == "<s>" or is_language_tag(first) for first in firsts))
        if targets.ne(self.dictionary.pad()).sum(dim=1).min() <= forced:
            raise InputError(f"a target has no tokens after --ignore-prefix-size {forced}.")
        return forced


def _padded_on_the_right(rows: Tensor, pad: int) -> Tensor:
    return rows.gather(1, rows.eq(pad).argsort(dim=1, stable=True))
