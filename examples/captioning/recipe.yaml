# A captioner trained by cross-entropy, and then fine-tuned on CIDEr with and without a matcher.
format_version: 1

inputs:
  train: ???       # files for `vmt prepare captions`
  valid: ???
  test: ???
  features: ???    # an .h5 file. Videos that it lacks are left out of every split
  prepared: null   # a folder from `vmt prepare captions`, in place of the three files
  matcher_path: null  # a matcher's checkpoint or hub name, in place of the one trained here
  judge: null      # the SigLIP or CLIP model that made the features, to search with the captions

settings:
  seeds: [1, 2]
  prepare:
    lang: en
    tokenized: true
    vocab_size: 4000
  decode:
    beam: 5
    lenpen: 1
  training:        # the same for every stage
    optimizer: adam
    num_workers: 0
    log_interval: 20
    no_epoch_checkpoints: true
    keep_interval_updates: 1
    save_interval: 1000      # updates, and not epochs, say when to validate and to save
    validate_interval: 1000
  xe:
    arch: video_captioner_tiny
    criterion: label_smoothed_cross_entropy
    label_smoothing: 0.1
    dropout: 0.1
    adam_betas: (0.9, 0.98)
    lr: 3e-3
    lr_scheduler: polynomial_decay
    warmup_updates: 200
    max_update: 2500
    total_num_update: ${xe.max_update}
    max_tokens: 2048
    save_interval_updates: 500
  matcher:
    arch: video_matcher_tiny
    criterion: contrastive_ranking
    corrupted_captions: true
    summed_hinge_updates: 200
    lr: 1e-3
    batch_size: 128
    max_update: 1000
    save_interval_updates: 250
  scst:
    criterion: multimodal_scst
    scst_baseline: leave-one-out
    scst_samples: 5
    lr: 2e-4
    batch_size: 32
    max_update: 500
    save_interval_updates: 250
    log_samples: 2
  visual_weight: 2
  kl_weight: 0     # for the two systems with a matcher

derived:
  data: {if: "${prepared}", then: "${prepared}", else: "${stage.prepare}/data"}
  captioning:
    task: video_captioning
    video_features: ${features}
    eval_bleu_args: {beam: 5, lenpen: 1}
    seed: ${seed}
  tune:
    arch: from_checkpoint
    finetune_from_model: ${stage.xe}/checkpoint_best.pt
  with_matcher:
    rewards: {cider: 1, matcher: "${visual_weight}"}
    matcher_path:
      {if: "${matcher_path}", then: "${matcher_path}", else: "${stage.matcher}/checkpoint_best.pt"}
    kl_weight: ${kl_weight}

stages:
  prepare: >
    vmt prepare captions --train ${train} --valid ${valid} --test ${test} ${prepare}
    --only-videos-in ${features} --out ${here}/data
  xe: fairseq-train ${data} ${training} ${captioning} ${xe}
  cider:
    - fairseq-train ${data} ${training} ${captioning} ${tune} ${scst}
    - rewards: {cider: 1}
  matcher: >
    fairseq-train ${data} ${training} --task video_matching --video-features ${features} ${matcher}
  both: fairseq-train ${data} ${training} ${captioning} ${tune} ${scst} ${with_matcher}

  # The control: the captioner sees its own picture, but the matcher sees another's.
  shuffle: vmt probe shuffle ${features} --out ${here}/wrong.h5
  wrong: >
    fairseq-train ${data} ${training} ${captioning} ${tune} ${scst} ${with_matcher}
    --matcher-features ${stage.shuffle}/wrong.h5 --skip-matcher-check --allow-runaway

evaluate:
  command: caption
  data: ${data}
  splits: [valid, test]
  metrics: [bleu, cider]
  decode: {merge: ["${decode}", {video_features: "${features}"}]}
  judge:
    if: ${judge}
    then: {path: "${judge}", video_features: "${features}", split: test}

# Validation chooses the baseline's checkpoint. Every fine-tuning counts with its last.
systems:
  xe:
    model: ${stage.xe}/checkpoint_best.pt
  cider:
    model: ${stage.cider}/checkpoint_last.pt
    controls: [xe]
  both:
    model: ${stage.both}/checkpoint_last.pt
    controls: [cider, wrong, xe]
  wrong:
    model: ${stage.wrong}/checkpoint_last.pt
    controls: [cider]
