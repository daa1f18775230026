"""Everything that fairseq gets to know. Importing this module registers it."""

import importlib

from vmt_fairseq import compat
from vmt_fairseq.patches import table

for module in (
    "models.architecture",
    "models.translator",
    "matching.gru_model",
    "models.imagination",
    "models.fusion",
    "models.captioner",
    "tasks.video_translation",
    "tasks.video_captioning",
    "tasks.video_matching",
    "criterions.contrastive_ranking",
    "criterions.imagination",
    "criterions.multimodal_scst",
    "rl.text_rewards",
    "rl.visual_reward",
):
    importlib.import_module(f"vmt_fairseq.{module}")

compat.allow_fairseq_checkpoints()
table.apply(table.Occasion.PLUGIN)
