"""From files of captions to a prepared folder that has no source text."""

import logging
from collections.abc import Container, Mapping
from contextlib import closing
from pathlib import Path

from vmt_fairseq.data.corpora.caption_json import read_published
from vmt_fairseq.data.corpora.caption_table import read_captions_of_split
from vmt_fairseq.data.corpora.tables import TableOptions
from vmt_fairseq.data.corpus import DescribedVideo
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.ids import video_key, without_caption_number
from vmt_fairseq.data.overlap import Footage
from vmt_fairseq.data.prepared import Manifest, PreparedData, is_test_set
from vmt_fairseq.data.text import fit
from vmt_fairseq.data.text.form import TextForm
from vmt_fairseq.data.text.languages import bleu_tokenizer_for, has_unspaced_script
from vmt_fairseq.data.text.vocabulary import Vocabulary
from vmt_fairseq.data.writing import DEFAULT_VOCAB_SIZE, write_captions
from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import refuse_existing

logger = logging.getLogger(__name__)


def prepare_captions(
    files: Mapping[str, Path],
    out: Path,
    *,
    lang: str,
    tokenized: bool = False,
    vocab_size: int | None = None,
    like: Path | None = None,
    check_fit: bool = True,
    only_videos_in: Path | None = None,
    options: TableOptions,
) -> Manifest:
    """`files` has each split's. `like` is a prepared folder, whose subwords and form are reused."""
    refuse_existing(out, folder=True)
    original = PreparedData(like) if like else None
    vocabulary = original.vocabulary(lang) if original else None
    splits = {name: _read(path, name, lang, options) for name, path in files.items()}
    options.refuse_unseen_headings()
    splits["train"] = _without_held_out(splits)
    if only_videos_in:
        with closing(FeatureStore(only_videos_in)) as store:
            for name, videos in splits.items():
                splits[name] = _only(videos, store, name, f"are not in {only_videos_in}")

    raw = [text for video in splits["train"] for text in video.captions]
    # Moses would cut the marks of a script such as Thai off their letters.
    form = TextForm.standard(tokenized=tokenized and not has_unspaced_script(raw))
    if original:
        form = original.manifest.form(lang)
        if tokenized and not original.manifest.tokenized:
            raise InputError(f"{like} was prepared without --tokenized. Leave it out here too.")
    for videos in splits.values():
        for video in videos:
            video.captions = form.apply(video.captions, lang)
    training = [text for video in splits["train"] for text in video.captions]
    if vocabulary and check_fit:
        dictionary = f"dict.{lang}.txt in {like}"
        fit.check_fit(vocabulary, training, text="the training captions", dictionary=dictionary)
    return write_captions(
        out,
        splits,
        lang=lang,
        form=form,
        bleu_tokenizer=bleu_tokenizer_for(training, tokenized=form.moses),
        vocabulary=vocabulary
        or Vocabulary.learn(lang, training, [], vocab_size or DEFAULT_VOCAB_SIZE),
    )


def _read(path: Path, split: str, lang: str, options: TableOptions) -> list[DescribedVideo]:
    """The videos in the order of their first rows. Those of a test set may all lack captions."""
    published = read_published(path, lang, options.encoding)
    image_ids = {video_key(x): n for x, n in published.image_ids.items()} if published else {}
    by_key: dict[str, DescribedVideo] = {}
    for spelling, text in read_captions_of_split(
        path, split, lang, options, published.rows if published else None
    ):
        name = without_caption_number(spelling)
        key = video_key(name)
        video = by_key.setdefault(key, DescribedVideo(name, [], image_ids.get(key)))
        video.captions += [text] if text else []
    videos = list(by_key.values())
    described = {video.id for video in videos if video.captions}
    if videos and not described and is_test_set(split):
        return videos
    return _only(videos, described, split, f"have no {lang} caption in {path}")


def _without_held_out(splits: Mapping[str, list[DescribedVideo]]) -> list[DescribedVideo]:
    ids = (video.id for name, videos in splits.items() if name != "train" for video in videos)
    held_out = Footage(ids, "the held-out splits")
    others = {video.id for video in splits["train"] if not held_out.overlapping(video.id, "train")}
    return _only(splits["train"], others, "train", "overlap a held-out video")


def _only(
    videos: list[DescribedVideo], kept: Container[str], split: str, reason: str
) -> list[DescribedVideo]:
    """The `kept` videos. The others are named, with the `reason`."""
    left_out = [video.id for video in videos if video.id not in kept]
    if len(left_out) == len(videos):
        raise InputError(f"all {len(videos):,} videos of {split} {reason}. Check its file.")
    if left_out:
        logger.warning(
            f"{len(left_out):,} of the {len(videos):,} videos of {split} {reason}, and are left "
            f"out: {name_some(left_out)}"
        )
    return [video for video in videos if video.id in kept]
