"""The two-way hinge loss of VSE++ (Faghri et al. 2018), and a hinge against corrupted captions."""

from torch import Tensor


def ranking_loss(similarity: Tensor, same_video: Tensor, *, margin: float, hardest: bool) -> Tensor:
    """Sum over a batch of pairs of both directions' hinges.

    `similarity[i, j]` is sentence i against the video of pair j, and `same_video[i, j]`
    marks the entries that are no negatives. Each direction counts only its `hardest`
    negative, or else all of them.
    """
    matching = similarity.diagonal()
    wrong_videos = (margin + similarity - matching[:, None]).relu().masked_fill(same_video, 0)
    wrong_sentences = (margin + similarity - matching[None, :]).relu().masked_fill(same_video, 0)
    if hardest:
        return wrong_videos.amax(dim=1).sum() + wrong_sentences.amax(dim=0).sum()
    return wrong_videos.sum() + wrong_sentences.sum()


def corruption_loss(whole: Tensor, corrupted: Tensor, changed: Tensor, *, margin: float) -> Tensor:
    """Sum of the hinges between each caption's cosine with its video and its corrupted copy's.

    A copy that has not `changed` is no negative.
    """
    return (margin + corrupted - whole).relu().where(changed, 0).sum()
