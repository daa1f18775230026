# The demo: each part of the method beside its control, with very small models.
format_version: 1

inputs:
  corpus: ???

settings:
  seeds: [1]
  jobs: 2
  splits: [test]
  visual_weight: 4
  # On valid, no length penalty from 0 to 5 does better than this one, or than the default.
  best_lenpen: 2
  # The beam must hold each wording of the clothes with both genders.
  reranking: {beam: 16, rerank_weight: 10}
  training:
    seed: 1
    optimizer: adam
    no_epoch_checkpoints: true
    num_workers: 0
    validate_interval: 1000
    save_interval: 1000
    validate_interval_updates: 50
    log_interval: 10
  translation:
    task: video_translation
    batch_size: 32
    lr_scheduler: polynomial_decay
  xe: {criterion: label_smoothed_cross_entropy, label_smoothing: 0.1}
  from_scratch:
    arch: vmt_transformer_tiny
    encoder_layers: 1
    decoder_layers: 1
    encoder_embed_dim: 64
    encoder_ffn_embed_dim: 128
    dropout: 0
    lr: 5e-3
    warmup_updates: 50
    max_update: 300
    total_num_update: ${from_scratch.max_update}
  matcher:
    arch: video_matcher_tiny
    word_dim: 32
    hidden_dim: 32
    joint_dim: 64
    batch_size: 32
    lr: 5e-3
    summed_hinge_updates: 100
    max_update: 200
  tuning:
    arch: from_checkpoint
    lr: 1.5e-3
    max_update: 150
    total_num_update: ${tuning.max_update}
  scst: {criterion: multimodal_scst, scst_baseline: leave-one-out, scst_samples: 8}

derived:
  data: ${stage.prepare}/data
  start: ${stage.transformer}/checkpoint_last.pt
  judge: ${stage.matcher}/checkpoint_best.pt
  right: {video_features: "${stage.features}/features.h5"}
  wrong: {video_features: "${stage.shuffle}/features.h5", skip_matcher_check: true}
  visual_reward: {matcher_path: "${judge}", visual_weight: "${visual_weight}", untranslated_share: 0.5}

stages:
  prepare: >
    vmt prepare vatex --train ${corpus}/train.json --valid ${corpus}/valid.json
    --test ${corpus}/test.json -s zh -t en --vocab-size 110,300 --out ${here}/data
  features: vmt features import ${corpus}/features --out ${here}/features.h5
  shuffle: vmt probe shuffle ${right.video_features} --out ${here}/features.h5
  transformer: fairseq-train ${data} ${training} ${translation} ${xe} ${from_scratch}
  matcher: >
    fairseq-train ${data} --task video_matching --criterion contrastive_ranking
    ${training} ${matcher} ${right}
  recall: vmt retrieve ${data} --path ${judge} ${right} --split test --json

  # A control: if the translator has converged, as many further updates of this kind gain nothing.
  cross_entropy: >
    fairseq-train ${data} ${training} ${translation} ${tuning} --finetune-from-model ${start} ${xe}
  bleu: >
    fairseq-train ${data} ${training} ${translation} ${tuning} --finetune-from-model ${start}
    ${scst} --visual-weight 0
  both: >
    fairseq-train ${data} ${training} ${translation} ${tuning} --finetune-from-model ${start}
    ${scst} ${visual_reward} ${right}
  both_wrong_video: >
    fairseq-train ${data} ${training} ${translation} ${tuning} --finetune-from-model ${start}
    ${scst} ${visual_reward} ${wrong}

evaluate:
  data: ${data}
  splits: ${splits}

systems:
  transformer:
    model: ${start}
  length_penalty:
    model: ${start}
    decode: {lenpen: "${best_lenpen}"}
    controls: [transformer]
  cross_entropy:
    model: ${stage.cross_entropy}/checkpoint_last.pt
    controls: [transformer]
  bleu:
    model: ${stage.bleu}/checkpoint_last.pt
    controls: [transformer, length_penalty, cross_entropy]
  both_wrong_video:
    model: ${stage.both_wrong_video}/checkpoint_last.pt
    controls: [bleu]
  both:
    model: ${stage.both}/checkpoint_last.pt
    controls: [bleu]
  reranked_wrong_video:
    model: ${stage.both}/checkpoint_last.pt
    decode: {merge: ["${reranking}", {rerank: "${judge}"}, "${wrong}"]}
    controls: [both]
  reranked:
    model: ${stage.both}/checkpoint_last.pt
    decode: {merge: ["${reranking}", {rerank: "${judge}"}, "${right}"]}
    controls: [both]

recall:
  test: ${stage.recall}
