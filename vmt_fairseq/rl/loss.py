"""The log-probabilities of which the policy-gradient loss is a weighted sum."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt_fairseq.data.devices import upload
from vmt_fairseq.decoding.policy import Policy


def translation_log_probs(
    policy: Policy,
    prompt: Tensor,
    tokens: Tensor,
    temperatures: Tensor,
    needed: Tensor | None = None,
    *,
    pad: int,
) -> Tensor:
    """log p of each translation, as (sentences, translations), and zero where it is not `needed`.

    `tokens` is (sentences, translations, length), padded on the right, and follows the
    (sentences, length) `prompt`. `temperatures` is (translations,). All are on the CPU.
    """
    count, per_sentence, _ = tokens.shape
    if needed is None:
        needed = torch.ones(count, per_sentence, dtype=torch.bool)
    sentences = torch.arange(count).repeat_interleave(per_sentence)
    tokens, temperatures = tokens.flatten(0, 1), temperatures.repeat(count)
    scored = stand_ins = torch.arange(len(tokens))
    if not policy.fixed_shapes:
        scored, stand_ins = _distinct(sentences, tokens, temperatures, needed.flatten())

    sentences, tokens = sentences[scored], tokens[scored]
    real = tokens != pad
    length = int(real.sum(dim=1).max())
    inputs = tokens[:, : length - 1].where(real[:, 1:length], pad)
    previous = torch.cat([prompt[sentences], inputs], dim=1)
    targets = F.pad(tokens[:, :length], (prompt.size(1) - 1, 0), value=pad)
    log_probs = policy.log_probs(sentences, previous, targets, temperatures[scored])
    stand_ins, needed = upload(stand_ins, log_probs.device), upload(needed, log_probs.device)
    return log_probs.index_select(0, stand_ins).view_as(needed).where(needed, 0)


def with_references(tokens: Tensor, references: Tensor, *, pad: int) -> Tensor:
    """(sentences, translations, length) tokens, with each reference as one more translation."""
    length = max(tokens.size(2), references.size(1))
    both = (F.pad(x, (0, length - x.size(2)), value=pad) for x in (tokens, references[:, None]))
    return torch.cat([*both], dim=1)


def _distinct(
    sentences: Tensor, tokens: Tensor, temperatures: Tensor, needed: Tensor
) -> tuple[Tensor, Tensor]:
    """The rows that need a pass, and for every row the place of its equal among them."""
    # With nothing to learn, a worker must still send a gradient.
    wanted = needed.nonzero()[:, 0] if needed.any() else torch.zeros(1, dtype=torch.long)
    keys = torch.column_stack([sentences, temperatures.double(), tokens])[wanted]
    distinct, places = keys.unique(dim=0, return_inverse=True)
    scored = wanted.new_empty(len(distinct)).index_copy_(0, places, wanted)
    return scored, torch.zeros_like(sentences).index_copy_(0, wanted, places)
