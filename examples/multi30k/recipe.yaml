# The paper's systems on Multi30K, English to German. An image is a video of one or a few segments.
# The settings that differ from the VATEX recipe's were chosen on val.
format_version: 1

inputs:
  multi30k: data/multi30k      # the folder that holds task1 and task2
  features: data/features.h5   # or a folder of <id>.npy, or one array; null: text rewards only
  feature_ids: null            # if `features` is one array: the ids of its rows
  prepared: null               # a folder from `vmt prepare`, in place of multi30k
  matcher_path: null           # a matcher's checkpoint or hub name, in place of training one

settings:
  seeds: [1, 2, 3]
  systems: {if: "${features}", then: [], else: [transformer, bleu, bt_transformer]}  # []: all of them
  splits: [valid, test]        # test is test2016
  test_split: test             # for the matcher's recall; null: only valid
  metrics: [bleu, chrf]
  source: en
  target: de
  vocab_size: 10000            # for both languages together
  missing_videos: keep         # a pair whose image has no features gets the text rewards alone
  visual_weight: 0.4           # α
  rewards:                     # add your own as in +rewards.mine=0.5
    bleu: 1.5
    chrf: 0.5
    matcher: ${visual_weight}
  visual_kl_weight: ${visual_weight}  # holds the system `visual` near its start
  average_last: 8              # checkpoints of a fine-tuning
  decode:
    beam: 5
    lenpen: 0.7
  longer_lenpen: 1.4           # for the system `longer`
  training:                    # options of every training stage
    optimizer: adam
    no_epoch_checkpoints: true
    fp16: false
    num_workers: 4             # one cannot make these batches as fast as a GPU takes them
    log_interval: 20
  translation:                 # options of every stage that trains a translator
    task: video_translation
    max_tokens: 8192
    eval_bleu_args: {beam: 5, lenpen: 0.7}
  xe:
    arch: vmt_transformer_tiny
    criterion: label_smoothed_cross_entropy_with_rdrop
    rdrop_alpha: 3             # 0 turns R-Drop off
    label_smoothing: 0.1
    warmup_updates: 800
    lr_scheduler: polynomial_decay
    lr: 5e-3
    adam_betas: (0.9, 0.98)
    dropout: 0.2
    max_update: 8000
    share_all_embeddings: ${own_vocabulary}
    attention_dropout: 0
    activation_dropout: 0
    weight_decay: 0.05
    total_num_update: ${xe.max_update}
    save_interval: 1000        # an epoch is too short to save and validate after
    validate_interval: 1000
    save_interval_updates: 100
    keep_interval_updates: 5   # these are averaged
  bt_xe:                       # what differs from `xe` when there are back-translations
    rdrop_alpha: 0
    dropout: 0.1
    weight_decay: 0.1
    update_freq: 4
    lr: 8e-3
    warmup_updates: 400
    max_update: 4000
    total_num_update: ${bt_xe.max_update}
  real_xe:                     # after that, on the real pairs alone
    arch: from_checkpoint
    max_tokens: 4096
    lr: 1e-3
    warmup_updates: 30
    max_update: 700
    total_num_update: ${real_xe.max_update}
  more_xe:                     # the control, which takes as long as `scst`
    arch: from_checkpoint
    lr: ${scst.lr}
    lr_scheduler: fixed
    warmup_updates: null
    total_num_update: null
    max_update: 600
    disable_validation: true
  matcher:
    arch: video_matcher_tiny
    captions: all
    margin: 0.2
    corrupted_captions: true
    summed_hinge_updates: 200
    batch_size: 128
    lr: 2e-3
    clip_norm: 2
    max_update: 1640
  scst:
    arch: from_checkpoint
    criterion: multimodal_scst
    scale_rewards: true
    scst_baseline: leave-one-out
    scst_samples: 4
    scst_temperature: 0.7
    scst_dropout: 0.1
    xe_weight: 0
    bleu_smoothing: length-neutral
    lr: 3e-4
    clip_norm: null
    max_update: 400
    batch_size: 128
    save_interval_updates: 40
    keep_interval_updates: ${average_last}
  backtranslate:
    beam: 5
    tag: ${own_vocabulary}
    batch_size: 1024
    max_tokens: 16384

derived:
  data: {if: "${prepared}", then: "${prepared}", else: "${stage.prepare}/data"}
  vocabulary: {joint_vocab: true, vocab_size: "${vocab_size}"}
  # Data that was prepared elsewhere may have two dictionaries, and no tag for back-translations.
  own_vocabulary: {if: "${prepared}", then: false, else: true}
  video:
    video_features:
      if: ${features}
      ends_with: [.h5, .hdf5]
      then: ${features}
      else: ${stage.features}/features.h5
    missing_videos: ${missing_videos}
  trained_matcher: {if: "${matcher_path}", then: "${matcher_path}", else: "${stage.matcher}/checkpoint_best.pt"}
  baseline: ${stage.transformer_mean}/model.pt
  bt_baseline: ${stage.bt_real_mean}/model.pt
  bt_options: {merge: ["${xe}", "${bt_xe}"]}
  real_options: {merge: ["${training}", "${translation}", "${xe}", "${real_xe}"]}
  more_options: {merge: ["${training}", "${translation}", "${xe}", "${more_xe}"]}
  all_rewards: {rewards: "${rewards}"}
  text_rewards: {rewards: {merge: ["${rewards}", {matcher: 0}]}}
  visual_reward: {rewards: {matcher: "${rewards.matcher}"}, kl_weight: "${visual_kl_weight}"}
  xe_mean: {last: "${xe.keep_interval_updates}", out: "${here}/model.pt"}
  scst_mean: {last: "${average_last}", out: "${here}/model.pt"}

stages:
  prepare: >
    vmt prepare multi30k ${multi30k} -s ${source} -t ${target} --tokenized --out ${here}/data
    ${vocabulary}
  features: vmt features import ${features} --ids=${feature_ids} --out ${here}/features.h5
  matcher: >
    fairseq-train ${data} --task video_matching --criterion contrastive_ranking
    ${video} ${training} ${matcher}
  recall: vmt retrieve ${data} --path ${trained_matcher} ${video} --split valid --json
  recall_test: vmt retrieve ${data} --path ${trained_matcher} ${video} --split ${test_split} --json

  transformer: fairseq-train ${data} ${translation} ${training} ${xe} --seed ${seed}
  transformer_mean: vmt average ${stage.transformer} ${xe_mean}
  visual: >
    fairseq-train ${data} ${translation} ${training} ${scst} --seed ${seed}
    --finetune-from-model ${baseline} ${visual_reward} --matcher-path ${trained_matcher} ${video}
  visual_mean: vmt average ${stage.visual} ${scst_mean}
  bleu: >
    fairseq-train ${data} ${translation} ${training} ${scst} --seed ${seed}
    --finetune-from-model ${baseline} ${text_rewards}
  bleu_mean: vmt average ${stage.bleu} ${scst_mean}
  both: >
    fairseq-train ${data} ${translation} ${training} ${scst} --seed ${seed}
    --finetune-from-model ${baseline} ${all_rewards} --matcher-path ${trained_matcher} ${video}
  both_mean: vmt average ${stage.both} ${scst_mean}
  cross_entropy: fairseq-train ${data} ${more_options} --seed ${seed} --finetune-from-model ${baseline}
  cross_entropy_mean: vmt average ${stage.cross_entropy} ${xe_mean}

  reverse: >
    fairseq-train ${data} --source-lang ${target} --target-lang ${source}
    ${translation} ${training} ${xe}
  reverse_mean: vmt average ${stage.reverse} ${xe_mean}
  backtranslate: >
    vmt backtranslate ${data} --path ${stage.reverse_mean}/model.pt ${backtranslate} --out ${here}/data
  bt_transformer: >
    fairseq-train ${stage.backtranslate}/data ${translation} ${training} ${bt_options} --seed ${seed}
  bt_transformer_mean: vmt average ${stage.bt_transformer} ${xe_mean}
  bt_real: >
    fairseq-train ${data} ${real_options} --seed ${seed}
    --finetune-from-model ${stage.bt_transformer_mean}/model.pt
  bt_real_mean: vmt average ${stage.bt_real} ${xe_mean}
  bt_both: >
    fairseq-train ${data} ${translation} ${training} ${scst} --seed ${seed}
    --finetune-from-model ${bt_baseline} ${all_rewards} --matcher-path ${trained_matcher} ${video}
  bt_both_mean: vmt average ${stage.bt_both} ${scst_mean}

evaluate:
  data: ${data}
  splits: ${splits}
  metrics: ${metrics}
  decode: ${decode}
  video_features: {if: "${features}", then: "${video.video_features}"}

systems:
  transformer:
    model: ${baseline}
  visual:
    model: ${stage.visual_mean}/model.pt
    controls: [transformer]
  bleu:
    model: ${stage.bleu_mean}/model.pt
    controls: [transformer]
  both:
    model: ${stage.both_mean}/model.pt
    controls: [transformer, longer, cross_entropy, bleu]
  ensemble:
    model: ${every_seed.both_mean}/model.pt
    controls: [both]
  bt_transformer:
    model: ${bt_baseline}
    controls: [transformer]
  bt_both:
    model: ${stage.bt_both_mean}/model.pt
    controls: [bt_transformer]
  bt_ensemble:
    model: ${every_seed.bt_both_mean}/model.pt
    controls: [transformer, bt_both]
  longer:
    model: ${baseline}
    decode: {lenpen: "${longer_lenpen}"}
    controls: [transformer]
  cross_entropy:
    model: ${stage.cross_entropy_mean}/model.pt
    controls: [transformer]

recall:
  valid: ${stage.recall}
  test: {if: "${test_split}", then: "${stage.recall_test}"}
