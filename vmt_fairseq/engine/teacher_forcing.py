"""The direct decoder on whole rows of known tokens."""

from collections.abc import Sequence

from torch import Tensor

from vmt_fairseq.engine.attention import fused_attention, join_heads, split_heads
from vmt_fairseq.engine.decoder import DirectDecoder, ProjectedSource
from vmt_fairseq.engine.dropout import NO_DROPOUT, Dropout
from vmt_fairseq.engine.output_layer import target_log_probs


class TeacherForcing:
    """The decoder's `features` for `previous`, its right-padded (rows, length) input.

    `sentences` gives the index of each row's source; without it, row i belongs to source i. The
    features have a row for each token. On a CPU the padding is left out, which saves a quarter of
    the work. On a GPU it is kept, so that shapes do not depend on the data.
    """

    def __init__(
        self,
        decoder: DirectDecoder,
        source: ProjectedSource,
        previous: Tensor,
        *,
        sentences: Tensor | None = None,
        rates: Dropout = NO_DROPOUT,
    ) -> None:
        self._decoder, self._source, self._sentences = decoder, source, sentences
        self._shape, self._rates, embedding = previous.shape, rates, decoder.embedding
        self._real_indices = (
            previous.flatten().ne(embedding.pad).nonzero()[:, 0] if previous.is_cpu else None
        )
        self._biases = [self._by_row(bias) for bias in source.biases]

        video = source.video
        if video is not None:
            video = self.by_token(self._by_row(video)[:, None].expand(*previous.shape, -1))
        positions = self.by_token(embedding.positions_of(previous))
        table = embedding.position_table(previous.size(1))
        embedded = decoder.embed(self.by_token(previous), positions, table, video)
        self.features = decoder.features(embedded, self, video, rates)

    def by_token(self, padded: Tensor) -> Tensor:
        """From (rows, length, ...) to (tokens, ...)."""
        return self._without_padding(padded.flatten(0, 1))

    def by_position(self, values: Tensor) -> Tensor:
        """From (tokens, ...) to (rows, length, ...)."""
        if self._real_indices is not None:
            padded = values.new_zeros(self._shape.numel(), *values.shape[1:])
            values = padded.index_copy_(0, self._real_indices, values)
        return values.unflatten(0, self._shape)

    def log_probs(
        self, targets: Tensor, *, temperatures: Tensor | None = None, banned: Sequence[int] = ()
    ) -> Tensor:
        """The (rows, length) log-probabilities of `targets` in float32, and zero at their padding.

        `temperatures` has one for each row. The `banned` tokens get no share of the probability.
        """
        decoder, features, token_targets = self._decoder, self.features, self.by_token(targets)
        if temperatures is not None:
            divisors = self.by_token(temperatures[:, None].expand(self._shape))
            features = (features / divisors[:, None]).to(features.dtype)
        impossible = [slice(token, token + 1) for token in banned]
        impossible.append(slice(decoder.vocabulary_size, None))
        log_probs = target_log_probs(features, decoder.output_weight, token_targets, impossible)
        return self.by_position(log_probs.masked_fill(token_targets == decoder.embedding.pad, 0))

    def self_attention(self, layer: int, qkv: Tensor) -> Tensor:
        queries, keys, values = split_heads(self.by_position(qkv), 3, self._decoder.heads)
        return self._attend(queries, keys, values, None)

    def cross_attention(self, layer: int, memory: int, queries: Tensor) -> Tensor:
        heads, keys_values = self._decoder.heads, self._source.keys_values[memory][layer]
        keys, values = split_heads(self._by_row(keys_values), 2, heads)
        [queries] = split_heads(self.by_position(queries), 1, heads)
        return self._attend(queries, keys, values, self._biases[memory])

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        attended = fused_attention(queries, keys, values, bias, self._rates.attention)
        return self._without_padding(join_heads(attended))

    def _without_padding(self, values: Tensor) -> Tensor:
        return values if self._real_indices is None else values.index_select(0, self._real_indices)

    def _by_row(self, of_sentences: Tensor) -> Tensor:
        if self._sentences is None:
            return of_sentences
        return of_sentences.index_select(0, self._sentences)
