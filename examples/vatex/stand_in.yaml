# The paper's systems on a ninth of VATEX's captions, with each clip's action class in place of its
# features. It is sized for a CPU. The seeds are those of the fine-tunings, which share one baseline.
format_version: 1
extends: tuned.yaml

inputs:
  train: ${vatex}/train.json
  valid: ${vatex}/valid.json
  test: ${vatex}/test.json
  features: ???                # from class_features.py

settings:
  # The systems with back-translation need captions without translations, which this part lacks.
  systems: [transformer, visual, bleu, both, wrong, ensemble]
  splits: [valid, test]
  vocab_size: 3000,3500
  keep: null
  decode: {lenpen: 1.3}
  baseline_lenpen: 2.5         # the best on valid. Without a text reward, outputs are too short
  training:
    num_workers: 0
    save_interval: 1000        # an epoch is too short to save and validate after
    validate_interval: 1000
  translation:
    max_tokens: null           # a model this small has room for 128 sentences in every fine-tuning batch
  xe:
    arch: vmt_transformer_tiny
    encoder_layers: 3
    decoder_layers: 3
    lr: 5e-3
    warmup_updates: 500
    weight_decay: 0.1
    max_update: 12000
    save_interval_updates: 200
    keep_interval_updates: 8
    disable_validation: true   # every system is a mean of checkpoints, and is scored on valid at the end
  matcher:
    arch: video_matcher_tiny
    lr: 2e-3
    summed_hinge_updates: 100
    max_update: 750
  scst:
    lr: 3e-4
    disable_validation: true

derived:
  baseline: ${stage.transformer_mean}/model.pt
  submit: null
  xe_translation: {merge: ["${translation}", {max_tokens: 2048}]}

stages:
  transformer: fairseq-train ${filtered} ${xe_translation} ${training} ${xe}
  transformer_mean: vmt average ${stage.transformer} --last ${xe.keep_interval_updates} --out ${here}/model.pt

  # The control: both rewards, but the matcher sees another clip.
  shuffle: vmt probe shuffle ${video.video_features} --out ${here}/features.h5
  wrong: >
    fairseq-train ${filtered} ${translation} ${training} ${scst} --seed ${seed}
    --finetune-from-model ${baseline} ${all_rewards} --matcher-path ${trained_matcher}
    --video-features ${stage.shuffle}/features.h5 --skip-matcher-check
  wrong_mean: vmt average ${stage.wrong} --last ${average_last} --out ${here}/model.pt

systems:
  transformer:
    decode: {lenpen: "${baseline_lenpen}"}
  visual:
    decode: {lenpen: "${baseline_lenpen}"}
  both:
    controls: [transformer, bleu, wrong]
  wrong:
    model: ${stage.wrong_mean}/model.pt
    controls: [bleu]
