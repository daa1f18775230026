# Multi30K's recipe with a translator that you have. It is scored as the system `transformer`.
format_version: 1
extends: recipe.yaml

inputs:
  start: ???   # the checkpoint
  like: ???    # the folder of its dictionaries and subword models; not needed with `prepared`

settings:
  systems: {if: "${features}", then: [transformer, bleu, both], else: [transformer, bleu]}

derived:
  baseline: ${start}
  vocabulary: {joint_vocab: false, vocab_size: null, like: "${like}"}
  own_vocabulary: false
