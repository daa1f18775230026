# The paper's systems on VATEX, fine-tuned as examples/finetune does and not as the paper.
# The settings were chosen with stand_in.yaml. The rate is lower here, for a model of the paper's size.
format_version: 1
extends: recipe.yaml

settings:
  visual_weight: 0.4
  rewards: {bleu: 1.5, chrf: 0.5}  # beside the matcher
  visual_kl_weight: ${visual_weight}  # holds the system `visual` near its start, as no text reward does
  average_last: 8
  matcher:
    corrupted_captions: true
  scst:
    scale_rewards: true
    scst_baseline: leave-one-out
    scst_samples: 4
    scst_temperature: 0.7
    scst_dropout: 0.25
    bleu_smoothing: length-neutral
    lr: 1e-4
    clip_norm: null
    max_update: 400
    batch_size: 128
    save_interval_updates: 40
    keep_interval_updates: ${average_last}

derived:
  visual_reward: {kl_weight: "${visual_kl_weight}"}

stages:
  visual_mean: vmt average ${stage.visual} --last ${average_last} --out ${here}/model.pt
  bleu_mean: vmt average ${stage.bleu} --last ${average_last} --out ${here}/model.pt
  both_mean: vmt average ${stage.both} --last ${average_last} --out ${here}/model.pt
  bt_both_mean: vmt average ${stage.bt_both} --last ${average_last} --out ${here}/model.pt

systems:
  visual:
    model: ${stage.visual_mean}/model.pt
  bleu:
    model: ${stage.bleu_mean}/model.pt
  both:
    model: ${stage.both_mean}/model.pt
  ensemble:
    model: ${every_seed.both_mean}/model.pt
  bt_both:
    model: ${stage.bt_both_mean}/model.pt
  bt_ensemble:
    model: ${every_seed.bt_both_mean}/model.pt
