#!/bin/sh
# The VATEX recipe on Flickr8k-CN, cut down to run on one core.
set -eu
[ $# -ge 3 ] || { echo "usage: $0 FLICKR8K_CN FEATURES.h5 OUT [key=value...]" >&2; exit 2; }
here=$(dirname "$0") root=$1 features=$2 out=$3
shift 3

[ -d "$out/text" ] || python "$here/split.py" "$root" "$out/text" --other-photos 400
[ -d "$out/data" ] || vmt prepare text -s en -t zh --vocab-size 1000,2200 --out "$out/data" \
    --train "$out/text/train" --valid "$out/text/valid" --test "$out/text/test" \
    --captions "zh=$out/text/captions.tsv"

vmt run "$here/../vatex/recipe.yaml" --out "$out/run" \
    "prepared=$out/data" "features=$features" test=null splits=valid,test seeds=1,2 keep=0.95 \
    'translation={max_tokens: 1024, eval_bleu_args: {beam: 1}}' \
    '+training={num_workers: 0, validate_interval: 99, save_interval: 99, keep_interval_updates: 1}' \
    'xe={arch: vmt_transformer_tiny, dropout: 0.1, lr: 4e-3, warmup_updates: 100, max_update: 700}' \
    '+xe={encoder_layers: 2, decoder_layers: 2, save_interval_updates: 350}' \
    '+xe={lr_scheduler: polynomial_decay, total_num_update: 700}' \
    'matcher={arch: video_matcher_tiny, batch_size: 64, lr: 2e-3, max_update: 400}' \
    '+matcher={summed_hinge_updates: 200, save_interval_updates: 100}' \
    '+scst={lr: 1e-4, max_update: 100, save_interval_updates: 50}' \
    backtranslate.beam=1 "$@"
