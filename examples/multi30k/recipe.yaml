# The paper's systems on Multi30K, English to German. An image is a video of one or a few segments.
# The stages are the VATEX recipe's. What differs here was chosen on val.
format_version: 1
extends: ../vatex/recipe.yaml

inputs:
  multi30k: data/multi30k      # the folder that holds task1 and task2
  features: data/features.h5   # or a folder of <id>.npy, or one array; null: BLEU reward only
  start: null                  # a checkpoint to start from, in place of training one
  like: ???                    # with start: the folder of its dictionaries and subword models
  test: null                   # there is no challenge to submit to

settings:
  systems:
    if: ${features}
    then: {if: "${start}", then: [transformer, bleu, both], else: []}
    else: {if: "${start}", then: [transformer, bleu], else: [transformer, bleu, bt_transformer]}
  target: de
  splits: [valid, test]        # test is test2016
  test_split: test             # for the matcher's recall; null: only valid
  vocab_size: 10000            # for both languages together
  keep: null
  missing_videos: keep         # a pair whose image has no features gets the BLEU reward alone
  tuned: true
  longer_lenpen: 1.4           # for the system `longer`
  training:
    num_workers: 4             # one cannot make these batches as fast as a GPU takes them
    log_interval: 20
  translation:
    max_tokens: 32768
  xe:
    arch: vmt_transformer_tiny
    share_all_embeddings: ${own_vocabulary}
    dropout: 0.25
    attention_dropout: 0.1
    activation_dropout: 0.1
    weight_decay: 0.1
    lr: 9e-3
    lr_scheduler: polynomial_decay
    warmup_updates: 600
    max_update: 2500
    total_num_update: ${xe.max_update}
    save_interval: 1000        # an epoch is too short to save and validate after
    validate_interval: 1000
    save_interval_updates: 100
    keep_interval_updates: 5   # these are averaged
  bt_xe:
    dropout: 0.1
    attention_dropout: 0
    activation_dropout: 0
    lr: 8e-3
    warmup_updates: 400
    max_update: 4000
    total_num_update: ${bt_xe.max_update}
  real_xe:                     # after that, on the real pairs alone
    arch: from_checkpoint
    dropout: 0.2
    max_tokens: 4096
    lr: 1e-3
    warmup_updates: 30
    max_update: 700
    total_num_update: ${real_xe.max_update}
  more_xe:                     # the control, which takes as long as `scst`
    arch: from_checkpoint
    max_tokens: 16384
    lr: ${scst.lr}
    lr_scheduler: fixed
    warmup_updates: null
    total_num_update: null
    max_update: 600
    disable_validation: true
  matcher:
    arch: video_matcher_tiny
    captions: all
    lr: 2e-3
    max_update: 1640
  scst:
    lr: {if: "${tuned}", then: 3e-4, else: 5e-5}
    batch_size: 128
    max_update: 400
  backtranslate:
    tag: ${own_vocabulary}
    batch_size: 1024
    max_tokens: 16384

derived:
  own_vocabulary: {if: "${prepared}", then: false, else: {if: "${start}", then: false, else: true}}
  baseline: {if: "${start}", then: "${start}", else: "${stage.transformer_mean}/model.pt"}
  reverse_model: ${stage.reverse_mean}/model.pt
  bt_baseline: ${stage.bt_real_mean}/model.pt
  bt_tuning_data: ${filtered}
  real_options: {merge: ["${training}", "${translation}", "${xe}", "${real_xe}"]}
  more_options: {merge: ["${training}", "${translation}", "${xe}", "${more_xe}"]}
  mean: {last: "${xe.keep_interval_updates}", out: "${here}/model.pt"}

stages:
  prepare:
    - vmt prepare multi30k ${multi30k} -s ${source} -t ${target} --tokenized --out ${here}/data
    - if: ${start}
      then: --like ${like}
      else: --joint-vocab --vocab-size ${vocab_size}
  recall_test: >
    vmt retrieve ${data} --path ${trained_matcher} ${video} --split ${test_split} --json
  cross_entropy: >
    fairseq-train ${filtered} ${more_options} --seed ${seed} --finetune-from-model ${baseline}
  bt_real: >
    fairseq-train ${filtered} ${real_options} --seed ${seed}
    --finetune-from-model ${stage.bt_transformer_mean}/model.pt
  transformer_mean: vmt average ${stage.transformer} ${mean}
  cross_entropy_mean: vmt average ${stage.cross_entropy} ${mean}
  reverse_mean: vmt average ${stage.reverse} ${mean}
  bt_transformer_mean: vmt average ${stage.bt_transformer} ${mean}
  bt_real_mean: vmt average ${stage.bt_real} ${mean}

evaluate:
  video_features: {if: "${features}", then: "${video.video_features}"}

systems:
  both:
    controls: [transformer, longer, cross_entropy, bleu]
  bt_ensemble:
    controls: [transformer, bt_both]
  longer:
    model: ${baseline}
    decode: {lenpen: "${longer_lenpen}"}
    controls: [transformer]
  cross_entropy:
    model: ${stage.cross_entropy_mean}/model.pt
    controls: [transformer]

recall:
  test: {if: "${test_split}", then: "${stage.recall_test}"}

awareness:
  both: null
