# The paper's systems on VATEX, English to Chinese, and the challenge's submissions.
# Values marked "paper" are the paper's. The paper does not give the others, so we chose them.
# tuned.yaml has our own way of fine-tuning.
format_version: 1

inputs:
  vatex: data/vatex
  train: ${vatex}/vatex_training_v1.0.json
  valid: ${vatex}/vatex_validation_v1.0.json
  test: ${vatex}/vatex_public_test_english_v1.1.json  # null: write no submission
  features: ${vatex}/features  # a folder of <id>.npy, or an .h5 file
  feature_ids: null            # if `features` is one array: the ids of its rows
  prepared: null               # a folder from `vmt prepare`, in place of train and valid
  start: null                  # a translator's checkpoint, in place of training `transformer`
  like: ???                    # with start: the folder of its dictionaries and subword models
  matcher_path: null           # a matcher's checkpoint or hub name, in place of training one
  alignments: null             # Pharaoh-format alignments for the filter, as from GIZA++
  aligned_text: null           # the text that they refer to

settings:
  seeds: [1, 2, 3]
  systems: []                  # empty: all of them
  launcher: null               # such as: torchrun --standalone --nproc-per-node 4
  splits: [valid]              # the public test set has no references
  metrics: [bleu, chrf]
  source: en                   # with prepared: its languages
  target: zh
  vocab_size: 9594,14305       # paper
  keep: 100000                 # paper; null: no filtering
  missing_videos: error
  visual_weight: 1             # paper: α
  rewards:                     # add your own as in +rewards.mine=0.5
    bleu: 2                    # paper
    matcher: ${visual_weight}
  decode:
    beam: 5                    # paper
    lenpen: 0.7                # paper
  training:                    # options of every training stage
    optimizer: adam
    no_epoch_checkpoints: true
    fp16: false
  translation:                 # options of every stage that trains a translator
    task: video_translation
    max_tokens: 2048           # paper; for each GPU
    eval_bleu_args: {beam: 5, lenpen: 0.7}
  xe:
    arch: vmt_transformer      # paper
    criterion: label_smoothed_cross_entropy
    label_smoothing: 0.1       # paper
    warmup_updates: 8000       # paper
    lr_scheduler: inverse_sqrt
    lr: 5e-4
    adam_betas: (0.9, 0.98)
    dropout: 0.3
    max_update: 80000
  bt_xe: {}                    # what differs from `xe` when there are back-translations
  matcher:
    arch: video_matcher
    captions: parallel         # paper; all: a clip's other captions too
    margin: 0.2
    summed_hinge_updates: 500
    batch_size: 128
    lr: 2e-4
    clip_norm: 2
    max_update: 20000
  scst:
    arch: from_checkpoint
    criterion: multimodal_scst
    scst_baseline: greedy      # paper
    scst_samples: 1            # paper
    scst_temperature: 1
    scst_dropout: null
    xe_weight: 0
    bleu_smoothing: exp
    lr: 1e-5
    clip_norm: 1
    max_update: 10000
    batch_size: null           # max_tokens alone limits a batch
    save_interval_updates: null
  backtranslate:
    beam: 5
    tag: false

derived:
  corpus:
    if: ${prepared}
    then: {folder: "${prepared}", source: "${source}", target: "${target}"}
    else: {folder: "${stage.prepare}/data", source: en, target: zh}
  data: ${corpus.folder}
  filtered: {if: "${keep}", then: "${stage.filter}/data", else: "${data}"}
  enlarged: ${stage.backtranslate}/data
  vocabulary: {if: "${start}", then: {like: "${like}"}, else: {vocab_size: "${vocab_size}"}}
  video:
    video_features:
      if: ${features}
      ends_with: [.h5, .hdf5]
      then: ${features}
      else: ${stage.features}/features.h5
    missing_videos: ${missing_videos}
  trained_matcher: {if: "${matcher_path}", then: "${matcher_path}", else: "${stage.matcher}/checkpoint_best.pt"}
  baseline: {if: "${start}", then: "${start}", else: "${stage.transformer}/checkpoint_best.pt"}
  bt_baseline: ${stage.bt_transformer}/checkpoint_best.pt
  bt_options: {merge: ["${xe}", "${bt_xe}"]}
  all_rewards: {rewards: "${rewards}"}
  text_rewards: {rewards: {merge: ["${rewards}", {matcher: 0}]}}
  visual_reward: {rewards: {matcher: "${rewards.matcher}"}}
  submit: {if: "${test}", then: test}

stages:
  prepare: >
    vmt prepare vatex --train ${train} --valid ${valid} --test=${test} ${vocabulary}
    --out ${here}/data
  features: vmt features import ${features} --ids=${feature_ids} --out ${here}/features.h5
  matcher: >
    fairseq-train ${data} --task video_matching --criterion contrastive_ranking
    ${video} ${training} ${matcher}
  recall: >
    vmt retrieve ${data} --path ${trained_matcher} ${video} --split valid --json
  filter:
    - vmt filter ${data} --keep ${keep} --out ${here}/data
    - alignments: ${alignments}
      aligned_text: ${aligned_text}

  transformer: fairseq-train ${filtered} ${translation} ${training} ${xe} --seed ${seed}
  # Its best checkpoint is chosen by BLEU, as the other systems' are, and not by its reward.
  # The paper's matcher is easily gamed, and that must not keep the other systems from being made.
  visual: >
    fairseq-train ${filtered} ${translation} ${training} ${scst} --seed ${seed}
    --finetune-from-model ${baseline} ${visual_reward} --matcher-path ${trained_matcher} ${video}
    --best-checkpoint-metric bleu --allow-runaway
  bleu: >
    fairseq-train ${filtered} ${translation} ${training} ${scst} --seed ${seed}
    --finetune-from-model ${baseline} ${text_rewards}
  both: >
    fairseq-train ${filtered} ${translation} ${training} ${scst} --seed ${seed}
    --finetune-from-model ${baseline} ${all_rewards} --matcher-path ${trained_matcher} ${video}

  reverse: >
    fairseq-train ${filtered} --source-lang ${corpus.target} --target-lang ${corpus.source}
    ${translation} ${training} ${xe}
  backtranslate: >
    vmt backtranslate ${filtered} --path ${stage.reverse}/checkpoint_best.pt ${backtranslate}
    --out ${here}/data
  bt_transformer: fairseq-train ${enlarged} ${translation} ${training} ${bt_options} --seed ${seed}
  bt_both: >
    fairseq-train ${enlarged} ${translation} ${training} ${scst} --seed ${seed}
    --finetune-from-model ${bt_baseline} ${all_rewards} --matcher-path ${trained_matcher} ${video}

evaluate:
  data: ${data}
  splits: ${splits}
  metrics: ${metrics}
  decode: ${decode}
  video_features:              # where some clips lack features, those that have them are also scored alone
    if: ${missing_videos}
    ends_with: [keep, drop]
    then: ${video.video_features}

# The systems with a submission are those for which the paper gives a test score.
systems:
  transformer:
    model: ${baseline}
    submission: ${submit}
  visual:
    model: ${stage.visual}/checkpoint_best.pt
    controls: [transformer]
    submission: ${submit}
  bleu:
    model: ${stage.bleu}/checkpoint_best.pt
    controls: [transformer]
  both:
    model: ${stage.both}/checkpoint_best.pt
    controls: [transformer, bleu]
  ensemble:
    model: ${every_seed.both}/checkpoint_best.pt
    controls: [both]
    submission: ${submit}
  bt_transformer:
    model: ${bt_baseline}
    controls: [transformer]
  bt_both:
    model: ${stage.bt_both}/checkpoint_best.pt
    controls: [bt_transformer]
  bt_ensemble:
    model: ${every_seed.bt_both}/checkpoint_best.pt
    controls: [bt_both]
    submission: ${submit}

recall:
  valid: ${stage.recall}
