import shutil

import pytest
import torch

from tests import toy
from vmt_fairseq.errors import InputError
from vmt_fairseq.models.safe_loading import read_safely

SCST = ["--criterion", "multimodal_scst", "--visual-weight", 0]
SAME = ["--arch", "vmt_transformer_tiny", *toy.TINY]
UNTIED = ["--arch", "transformer", *toy.TINY, "--encoder-normalize-before"]


@pytest.mark.parametrize("run_as", [SCST, ["--task", "video_translation"]])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([*SAME, "--decoder-attention-heads", 8], "--decoder-attention-heads: 4 in the checkpoint"),
        ([*UNTIED, "--decoder-normalize-before"], "--share-decoder-input-output-embed: True"),
        ([*SAME, "--activation-fn", "gelu"], "--activation-fn: relu"),
        (["--arch", "lstm_wiseman_iwslt_de_en"], "--arch: vmt_transformer_tiny"),
    ],
)
def test_another_architecture_is_refused(toy_data, toy_translator, run_as, options, message):
    with pytest.raises(InputError, match=message):
        toy.build(toy_data, *run_as, *options, "--finetune-from-model", toy_translator)


def test_architecture_is_read_from_the_checkpoint_and_dropout_may_change(toy_data, toy_translator):
    start = ["--arch", "from_checkpoint", "--finetune-from-model", toy_translator]
    _, model, _ = toy.build(toy_data, *SCST, *start, "--dropout", 0.4)
    model.load_state_dict(toy.weights(toy_translator))
    assert (model.args.arch, model.decoder.dropout_module.p) == ("vmt_transformer_tiny", 0.4)


def test_other_dictionaries_of_equal_size_are_refused(reordered, toy_translator):
    with pytest.raises(InputError, match="another target dictionary"):
        toy.build(reordered, *SCST, *SAME, "--finetune-from-model", toy_translator)


def test_stock_checkpoint_is_checked_by_size(real_data, toy_data):
    start = real_data / "stock_model/model.pt"
    options = ["-s", "en", "-t", "en", "--arch", "from_checkpoint", "--finetune-from-model", start]
    with pytest.raises(InputError, match="knows 4,920 symbols"):
        toy.build(toy_data, *SCST, *options)


def test_a_foreign_last_checkpoint_does_not_replace_the_start(toy_data, toy_translator, tmp_path):
    shutil.copy(toy_translator, tmp_path / "checkpoint_last.pt")
    start = ["--finetune-from-model", toy_translator, "--save-dir", tmp_path]
    with pytest.raises(InputError, match="would resume it and ignore --finetune-from-model"):
        toy.build(toy_data, *SCST, *SAME, *start)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--bf16"], "TPU mode"),
        (["--ddp-backend", "fully_sharded"], "fully_sharded"),
        (["--scst-baseline", "leave-one-out"], "--scst-samples 2"),
        (["--scst-baseline", "mean"], "one of greedy, leave-one-out"),
        (["--scst-temperature", 0], "--scst-temperature must be"),
        (["--extra-rewards", "bleu=1"], "--text-weight weighs 'bleu' already"),
    ],
)
def test_settings_that_cannot_work_are_refused(toy_data, options, message):
    with pytest.raises(InputError, match=message):
        toy.build(toy_data, *SCST, *SAME, *options)


@pytest.mark.parametrize("arch", ["from_checkpoint", "fusion_from_checkpoint"])
def test_a_stock_checkpoint_at_chance_is_refused(toy_features, chinese, tmp_path, arch):
    def start_from(state, *more):
        torch.save(state, tmp_path / "start.pt")
        options = ["--task", "video_translation", "--arch", arch, "--video-features", toy_features]
        options += ["--fusion", "gated"] if arch.startswith("fusion") else []
        toy.build(chinese.data, *options, "--finetune-from-model", tmp_path / "start.pt", *more)

    ours = read_safely(chinese.best)
    start_from(ours | {"task_state": {}})
    # The same symbols in another order, as a dictionary counted on other text has them.
    table = ours["model"]["encoder.embed_tokens.weight"]
    table[4:] = table[4:].flip(0)
    with pytest.raises(InputError, match=r"start\.pt scores at chance"):
        start_from(ours | {"task_state": {}})
    start_from(ours | {"task_state": {}}, "--skip-chance-check")
    # Fingerprints prove the dictionaries right, however poor the weights are.
    start_from(ours)
