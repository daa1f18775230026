# The paper's systems on VATEX, fine-tuned as examples/finetune does and not as the paper.
# These settings were chosen on Multi30K, and have not been tried on VATEX.
format_version: 1
extends: recipe.yaml

settings:
  rewards: {bleu: 1.5, chrf: 0.5}  # the matcher keeps its weight
  average_last: 8
  scst:
    scst_baseline: leave-one-out
    scst_samples: 4
    scst_temperature: 0.7
    scst_dropout: 0.1
    bleu_smoothing: length-neutral
    lr: 1e-4
    clip_norm: null
    max_update: 400
    batch_size: 128
    save_interval_updates: 40
    keep_interval_updates: ${average_last}
    disable_validation: true       # the result is an average, not the best checkpoint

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
