# Reward fine-tuning of a checkpoint that you have. The result is DIR/final.pt.
# The settings were chosen on the validation sets of Multi30K and VATEX, for models of 2 million weights.
format_version: 1

inputs:
  data: ???        # a folder from `vmt prepare`, with the checkpoint's dictionaries
  start: ???       # the checkpoint
  features: null   # an .h5 file; null: the text reward alone
  matcher_path: null  # a matcher's checkpoint or hub name, in place of training one

settings:
  seeds: [1]
  systems: [start, both]  # the controls are: longer, cross_entropy, bleu, visual
  splits: [valid]
  metrics: [bleu, chrf]
  visual_weight: 0.4      # α
  rewards:                # add your own as in +rewards.mine=0.5
    bleu: 1.5
    chrf: 0.5
    matcher: ${visual_weight}
  visual_kl_weight: ${visual_weight}  # holds the system `visual` near its start
  average_last: 8
  decode:
    beam: 5
    lenpen: 0.7
  longer_lenpen: 1.5      # for the system `longer`; tune it on your validation set
  matcher:
    arch: video_matcher_tiny
    optimizer: adam
    lr: 2e-3
    clip_norm: 2
    batch_size: 128
    max_update: 1640
    corrupted_captions: true
    summed_hinge_updates: 200
    no_epoch_checkpoints: true
    num_workers: 0
  training:               # options of fine-tuning and of its control
    task: video_translation
    arch: from_checkpoint
    optimizer: adam
    lr: 3e-4
    no_epoch_checkpoints: true
    eval_bleu_args: {beam: 1}  # for the curves. The result is an average, not the best checkpoint
    keep_interval_updates: ${average_last}
    num_workers: 0
    log_interval: 20
  scst:
    criterion: multimodal_scst
    scale_rewards: true
    scst_baseline: leave-one-out
    scst_samples: 4
    scst_temperature: 0.7
    bleu_smoothing: length-neutral
    scst_dropout: 0.1
    xe_weight: 0
    batch_size: 128
    max_update: 400
    save_interval_updates: 40
  xe:                     # the control: about as long as `scst` on a CPU, and as many checkpoints
    criterion: label_smoothed_cross_entropy
    label_smoothing: 0.1
    max_tokens: 8192
    max_update: 400
    save_interval_updates: 40

derived:
  trained_matcher:
    if: ${matcher_path}
    then: ${matcher_path}
    else: ${stage.matcher}/checkpoint_best.pt
  judge: {matcher_path: "${trained_matcher}", video_features: "${features}", missing_videos: keep}
  text_rewards: {rewards: {merge: ["${rewards}", {matcher: 0}]}}
  visual_reward:
    - {rewards: {matcher: "${rewards.matcher}"}, kl_weight: "${visual_kl_weight}"}
    - ${judge}
  all_rewards:
    if: ${features}
    then: [{rewards: "${rewards}"}, "${judge}"]
    else: ${text_rewards}

stages:
  matcher: >
    fairseq-train ${data} --task video_matching --criterion contrastive_ranking ${matcher}
    --video-features ${features} --missing-videos drop
  recall: >
    vmt retrieve ${data} --path ${trained_matcher} --video-features ${features}
    --missing-videos drop --split valid --json

  both: >
    fairseq-train ${data} --finetune-from-model ${start} --seed ${seed} ${training} ${scst}
    ${all_rewards}
  cross_entropy: >
    fairseq-train ${data} --finetune-from-model ${start} --seed ${seed} ${training} ${xe}
  bleu: >
    fairseq-train ${data} --finetune-from-model ${start} --seed ${seed} ${training} ${scst}
    ${text_rewards}
  visual: >
    fairseq-train ${data} --finetune-from-model ${start} --seed ${seed} ${training} ${scst}
    ${visual_reward}

  both_mean: vmt average ${stage.both} --last ${average_last} --out ${here}/model.pt
  cross_entropy_mean: vmt average ${stage.cross_entropy} --last ${average_last} --out ${here}/model.pt
  bleu_mean: vmt average ${stage.bleu} --last ${average_last} --out ${here}/model.pt
  visual_mean: vmt average ${stage.visual} --last ${average_last} --out ${here}/model.pt

evaluate:
  data: ${data}
  splits: ${splits}
  metrics: ${metrics}
  decode: ${decode}
  video_features: ${features}

systems:
  start:
    model: ${start}
  longer:
    model: ${start}
    decode: {lenpen: "${longer_lenpen}"}
    controls: [start]
  cross_entropy:
    model: ${stage.cross_entropy_mean}/model.pt
    controls: [start]
  bleu:
    model: ${stage.bleu_mean}/model.pt
    controls: [start, longer, cross_entropy]
  visual:
    if: ${features}
    then:
      model: ${stage.visual_mean}/model.pt
      controls: [start, cross_entropy]
  both:
    model: ${stage.both_mean}/model.pt
    controls: [start, longer, cross_entropy, bleu]
    outputs:
      final.pt: ${stage.both_mean}/model.pt

recall:
  valid: {if: "${features}", then: "${stage.recall}"}
