# Does English help German retrieval? The comparisons of Kádár et al. (2018), sized for a CPU.
format_version: 1

inputs:
  data: ???        # Multi30K from `vmt prepare`
  features: ???    # an .h5 file

settings:
  seeds: [1]
  split: test
  caption_to_caption: 0.5
  few: de=0.1
  training:        # the same for every matcher; validation picks the checkpoint, and ends the run
    task: video_matching
    arch: video_matcher_tiny
    criterion: contrastive_ranking
    optimizer: adam
    lr: 2e-3
    clip_norm: 2
    batch_size: 128
    summed_hinge_updates: 500
    max_update: 6000
    validate_interval_updates: 200
    save_interval_updates: 200
    validate_interval: 1000
    save_interval: 1000
    keep_interval_updates: 1
    patience: 3
    no_epoch_checkpoints: true
    num_workers: 0
    log_interval: 100

derived:
  video: {video_features: "${features}", missing_videos: drop}
  both: {langs: "en,de"}
  linked: {langs: "en,de", caption_to_caption: "${caption_to_caption}"}
  score: {split: "${split}", captions: all, json: true}

stages:
  de: fairseq-train ${data} ${training} ${video} --seed ${seed}
  en_de: fairseq-train ${data} ${training} ${video} --seed ${seed} ${both}
  en_de_c2c: fairseq-train ${data} ${training} ${video} --seed ${seed} ${linked}
  few_de: fairseq-train ${data} ${training} ${video} --seed ${seed} --caption-share ${few}
  few_en_de: fairseq-train ${data} ${training} ${video} --seed ${seed} --caption-share ${few} ${both}
  few_en_de_c2c: >
    fairseq-train ${data} ${training} ${video} --seed ${seed} --caption-share ${few} ${linked}
  halves: >
    fairseq-train ${data} ${training} ${video} --seed ${seed} --caption-share en=0.5,de=0.5 ${both}

  recall_de: vmt retrieve ${data} --path ${stage.de}/checkpoint_best.pt ${video} ${score}
  recall_en_de: vmt retrieve ${data} --path ${stage.en_de}/checkpoint_best.pt ${video} ${score}
  recall_en_de_c2c: vmt retrieve ${data} --path ${stage.en_de_c2c}/checkpoint_best.pt ${video} ${score}
  recall_few_de: vmt retrieve ${data} --path ${stage.few_de}/checkpoint_best.pt ${video} ${score}
  recall_few_en_de: vmt retrieve ${data} --path ${stage.few_en_de}/checkpoint_best.pt ${video} ${score}
  recall_few_en_de_c2c: >
    vmt retrieve ${data} --path ${stage.few_en_de_c2c}/checkpoint_best.pt ${video} ${score}
  recall_halves: vmt retrieve ${data} --path ${stage.halves}/checkpoint_best.pt ${video} ${score}

recall:
  de: ${stage.recall_de}
  en_de: ${stage.recall_en_de}
  en_de_c2c: ${stage.recall_en_de_c2c}
  few_de: ${stage.recall_few_de}
  few_en_de: ${stage.recall_few_en_de}
  few_en_de_c2c: ${stage.recall_few_en_de_c2c}
  halves: ${stage.recall_halves}
