"""fairseq's translation task, with the language tags that a multilingual checkpoint needs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.data import BaseWrapperDataset, Dictionary, LanguagePairDataset
from fairseq.tasks.translation import TranslationTask
from torch import Tensor

from vmt_fairseq import compat
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.checkpoint import load_checkpoint, our_state
from vmt_fairseq.models.language_tags import TAGS_KEY, LanguageTags
from vmt_fairseq.training.starting_point import checkpoint_to_load

Frame = Callable[[Sequence[int], Dictionary], list[int]]


class TaggedTranslationTask(TranslationTask):
    """Adds tags to the data and to the search, as the task that trained the checkpoint did."""

    #: None for a model of one language pair.
    tags: LanguageTags | None = None

    @classmethod
    def setup_task(cls, cfg: Any, **options: Any) -> "TaggedTranslationTask":
        task = super().setup_task(cfg, **options)
        run = compat.whole_config(cfg)
        # A task that is built from a checkpoint's own settings gets its tags in `load_state_dict`.
        if run is not None and not options.get("from_checkpoint"):
            tags = {task._tags_of(path): path for path in _checkpoints(run) if path.is_file()}
            if len(tags) > 1:
                names = " and ".join(map(str, tags.values()))
                raise InputError(f"{names} need different language tags, so they make no ensemble.")
            for found, path in tags.items():
                task._use_tags(found, name=str(path))
            if task.tags:
                # The tags belong to this language pair. fairseq may have inferred the pair from the
                # data, so it is written into the settings that checkpoints save.
                run.task.source_lang, run.task.target_lang = cfg.source_lang, cfg.target_lang
        return task

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.tags is None and (stored := our_state(state_dict).get(TAGS_KEY)):
            self._use_tags(LanguageTags.from_state(stored), name="the checkpoint")
        super().load_state_dict(state_dict)

    def _tags_of(self, path: Path) -> LanguageTags | None:
        state = load_checkpoint(path, lazily=True)
        task, stored = state["cfg"].get("task"), our_state(state.get("task_state"))
        langs = self.cfg.source_lang, self.cfg.target_lang
        trained = getattr(task, "source_lang", None), getattr(task, "target_lang", None)
        if TAGS_KEY in stored and all(trained) and trained != langs:
            raise InputError(
                f"{path} has the language tags of {trained[0]}-{trained[1]}, not of "
                f"{langs[0]}-{langs[1]}. "
                "Use the multilingual checkpoint that it was made from."
            )
        return LanguageTags.of(task, stored, *langs, name=str(path))

    def _use_tags(self, tags: LanguageTags | None, *, name: str) -> None:
        self.tags = tags
        if tags is not None:
            if self.cfg.num_batch_buckets or self.cfg.load_alignments:
                raise InputError(
                    f"{name} needs language tags, which go with neither --num-batch-buckets "
                    "nor --load-alignments."
                )
            tags.extend(self.src_dict, self.tgt_dict, name=name)

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        super().load_dataset(split, *args, **kwargs)
        self.datasets[split] = self._with_tags(self.datasets[split])

    def build_dataset_for_inference(self, *args: Any, **kwargs: Any) -> LanguagePairDataset:
        return self._with_tags(super().build_dataset_for_inference(*args, **kwargs))

    def _with_tags(self, pairs: LanguagePairDataset) -> LanguagePairDataset:
        if self.tags is None:
            return pairs
        source = _TaggedDataset(pairs.src, pairs.src_sizes, self.tags.frame_source, self.src_dict)
        target = None
        if pairs.tgt is not None:
            target = _TaggedDataset(
                pairs.tgt, pairs.tgt_sizes, self.tags.frame_target, self.tgt_dict
            )
        return LanguagePairDataset(
            source,
            source.sizes,
            self.src_dict,
            target,
            None if target is None else target.sizes,
            self.tgt_dict,
            left_pad_source=pairs.left_pad_source,
            left_pad_target=pairs.left_pad_target,
            shuffle=pairs.shuffle,
            constraints=pairs.constraints,
            pad_to_multiple=pairs.pad_to_multiple,
            # The collater begins the decoder's input with this token.
            eos=self.tgt_dict.index(self.tags.start),
        )

    def build_generator(self, models: Any, args: Any, **options: Any) -> Any:
        if self.tags is None:
            return super().build_generator(models, args, **options)
        end = {"eos": self.tgt_dict.index(self.tags.after_target[-1])}
        options["extra_gen_cls_kwargs"] = (options.get("extra_gen_cls_kwargs") or {}) | end
        generator = super().build_generator(models, args, **options)
        generator.symbols_to_strip_from_output |= {
            *map(self.tgt_dict.index, self.tags.target_symbols)
        }
        return generator

    @torch.no_grad()
    def inference_step(
        self,
        generator: Any,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> Any:
        if self.tags is None:
            return super().inference_step(generator, models, sample, prefix_tokens, constraints)
        if prefix_tokens is None and self.tags.forced:
            sources = sample["net_input"]["src_tokens"]
            forced = [*map(self.tgt_dict.index, self.tags.forced)]
            prefix_tokens = sources.new_tensor([forced] * len(sources))
        start = self.tgt_dict.index(self.tags.start)
        return generator.generate(
            models, sample, prefix_tokens=prefix_tokens, constraints=constraints, bos_token=start
        )


def _checkpoints(run: Any) -> list[Path]:
    """The checkpoints that the command generates with, or else the one that it trains from."""
    if run.common_eval.path:
        return [Path(path) for path in utils.split_paths(run.common_eval.path)]
    start = checkpoint_to_load(run.checkpoint)
    return [start] if start else []


class _TaggedDataset(BaseWrapperDataset):
    """One side of a split, with its tags."""

    def __init__(self, rows: Any, sizes: np.ndarray, frame: Frame, dictionary: Dictionary) -> None:
        super().__init__(rows)
        self._frame, self._dictionary = frame, dictionary
        self._sizes = sizes + len(frame([dictionary.eos()], dictionary)) - 1

    def __getitem__(self, index: int) -> Tensor:
        return torch.tensor(self._frame(self.dataset[index].tolist(), self._dictionary))

    @property
    def sizes(self) -> np.ndarray:
        return self._sizes
