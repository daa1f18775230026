"""Beam search over lines of text, with one checkpoint or an ensemble."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from fairseq.sequence_generator import SequenceGenerator
from tqdm import tqdm

from vmt_fairseq.data.detokenizer import SYNTHETIC_TAG, Detokenizer
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.vocabulary import Vocabulary, untagged
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.inference.checkpoints import TranslatorCheckpoint
from vmt_fairseq.inference.search import Search

logger = logging.getLogger(__name__)


class Hypothesis(NamedTuple):
    text: str
    #: The natural log-probability, divided by length ** lenpen.
    score: float


class Translator:
    """Translates between a prepared folder's languages, in the checkpoints' direction."""

    def __init__(self, data: PreparedData, paths: Sequence[Path], *, cpu: bool = False) -> None:
        vocabularies = {lang: Vocabulary.load(data.folder, lang) for lang in data.langs}
        dictionaries = {lang: vocabulary.dictionary for lang, vocabulary in vocabularies.items()}
        self.device = torch.device("cuda" if torch.cuda.is_available() and not cpu else "cpu")
        self.models = []
        directions = {}
        for path in paths:
            checkpoint = TranslatorCheckpoint(path)
            way = checkpoint.direction(dictionaries)
            directions[way] = f"{path} translates {way[0]} to {way[1]}"
            if len(directions) > 1:
                raise InputError(f"{', but '.join(directions.values())}. They make no ensemble.")
            model = checkpoint.build_model(dictionaries[way[0]], dictionaries[way[1]])
            self.models.append(model.to(self.device))
        [(self.source_lang, self.target_lang)] = directions
        self.source, self.target = vocabularies[self.source_lang], vocabularies[self.target_lang]
        symbols = self.target.dictionary.symbols
        self._detokenize = Detokenizer(
            ["" if symbol == SYNTHETIC_TAG else symbol for symbol in symbols], "sentencepiece"
        )

    def translate(self, lines: Sequence[str], search: Search) -> list[str]:
        """One line for each of `lines`, which have the data's form."""
        return [best.text for [best] in self.nbest(lines, search, 1)]

    def nbest(self, lines: Sequence[str], search: Search, count: int) -> list[list[Hypothesis]]:
        """The `count` best translations of each line, best first. An empty line stays empty."""
        generator = SequenceGenerator(
            self.models,
            self.target.dictionary,
            beam_size=search.beam,
            len_penalty=search.lenpen,
            max_len_a=search.max_len_a,
            max_len_b=search.max_len_b,
        )
        if count > generator.beam_size:
            raise InputError(f"--nbest is at most {generator.beam_size} with this dictionary.")
        sources = self._encode(lines)
        results = [[Hypothesis("", 0.0)] * count for _ in lines]
        unfinished = []
        logger.info(
            f"translating {len(lines):,} lines from {self.source_lang} to {self.target_lang} "
            f"on the {'CPU' if self.device.type == 'cpu' else 'GPU'}"
        )
        with tqdm(total=len(sources), unit=" lines", leave=False, disable=None) as progress:
            for batch in equal_length_batches(sources, search):
                tokens = torch.tensor([sources[index] for index in batch], device=self.device)
                length = tokens.size(1)
                inputs = {
                    "src_tokens": tokens,
                    "src_lengths": tokens.new_full((len(batch),), length),
                }
                cap = min(int(search.max_len_a * length + search.max_len_b), generator.max_len - 1)
                found = generator.generate(self.models, {"net_input": inputs})
                for index, beam in zip(batch, found, strict=True):
                    results[index] = [
                        Hypothesis(self._detokenize(one["tokens"].tolist()), one["score"].item())
                        for one in beam[:count]
                    ]
                    if len(beam[0]["tokens"]) > cap:
                        unfinished.append(index + 1)
                progress.update(len(batch))
        if unfinished:
            logger.warning(
                f"{len(unfinished):,} of the translations reached the length limit "
                f"(--max-len-a, --max-len-b), on lines {name_some(sorted(unfinished))}"
            )
        return results

    def _encode(self, lines: Sequence[str]) -> dict[int, list[int]]:
        """The tokens of each line that has text, by its index."""
        dictionary = self.source.dictionary
        room = min(model.max_positions()[0] for model in self.models) - 1
        sources, overlong = {}, []
        for index, line in enumerate(lines):
            text = untagged(line)
            [pieces] = self.source.subwords.encode([text])
            if not pieces:
                continue
            if text != line:
                pieces.insert(0, SYNTHETIC_TAG)
            if len(pieces) > room:
                overlong.append(index + 1)
            sources[index] = [*map(dictionary.index, pieces[:room]), dictionary.eos()]
        if overlong:
            logger.warning(
                f"the model reads {room:,} pieces at most, so only the start is "
                f"translated of lines {name_some(overlong)}. Give one sentence a line."
            )
        return sources


def equal_length_batches(sources: dict[int, list[int]], search: Search) -> Iterator[list[int]]:
    """The keys of `sources`, in batches that need no padding.

    fairseq works out the length limit from the padded width, so with padding a translation
    would depend on its neighbours. The longest come first, to run out of memory early if at all.
    """
    by_length = defaultdict(list)
    for index, tokens in sources.items():
        by_length[len(tokens)].append(index)
    for length, indices in sorted(by_length.items(), reverse=True):
        size = max(1, min(search.batch_size, search.max_tokens // length))
        for start in range(0, len(indices), size):
            yield indices[start : start + size]
