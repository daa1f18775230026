import json
import shutil

import pytest
import torch

from tests.commands import refused, run
from tests.inference import toy
from vmt_fairseq.conversion.averaging import average
from vmt_fairseq.conversion.save_folder import latest_checkpoints
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_lines


def test_the_mean_of_the_last_checkpoints_works_in_fairseq(data, forward, tmp_path):
    out = tmp_path / "mean.pt"
    finished = run("vmt", "average", forward.parent, "--last", 5, "--out", out, "--json")
    # An epoch has ten updates, so update 115 falls between epochs 11 and 12.
    names = ["checkpoint_12_115.pt", *(f"checkpoint{epoch}.pt" for epoch in range(12, 16))]
    paths = [forward.parent / name for name in names]
    assert json.loads(finished.stdout)["checkpoints"] == [*map(str, paths)]
    assert "warning" not in finished.stderr

    mean, members = toy.load(out), [toy.load(path)["model"] for path in paths]
    weights = mean["model"]
    for key in weights.keys() - {key for key in weights if key.endswith("_float_tensor")}:
        torch.testing.assert_close(weights[key], sum(member[key] for member in members) / 5)
    embedding = weights["decoder.embed_tokens.weight"]
    assert embedding.data_ptr() == weights["decoder.output_projection.weight"].data_ptr()
    assert "last_optimizer_state" in toy.load(forward)
    assert "last_optimizer_state" not in mean
    assert [text for _, text in toy.generate(data, "--path", out)] == read_lines(data / "valid.zh")


def test_tied_weights_that_were_saved_as_copies_are_stored_once(forward, tmp_path):
    tied = [f"{side}.layers.0.fc1.weight" for side in ("encoder", "decoder")]
    reordered = "encoder.layers.0.self_attn.q_proj.bias", "encoder.layers.0.self_attn.k_proj.bias"

    def as_saved_on_a_gpu(state):
        weights = state["model"] = {key: each.clone() for key, each in state["model"].items()}
        weights[tied[1]] = weights[tied[0]].clone()
        weights[reordered[0]], weights[reordered[1]] = (
            torch.arange(64.0),
            torch.arange(64.0).flip(0),
        )

    copies = toy.edited(forward, tmp_path / "copies.pt", as_saved_on_a_gpu)
    average([copies, copies], tmp_path / "mean.pt")
    mean = toy.load(tmp_path / "mean.pt")["model"]
    for first, second in (
        tied,
        ("decoder.embed_tokens.weight", "decoder.output_projection.weight"),
    ):
        assert mean[first].data_ptr() == mean[second].data_ptr()
    assert mean[reordered[0]].equal(mean[reordered[1]].flip(0))


def test_the_mean_keeps_fingerprints_and_can_be_fine_tuned(data, reverse, tmp_path):
    def as_stock(state):
        state["task_state"] = {}
        state["cfg"]["task"].update(source_lang=None, target_lang=None)

    out = tmp_path / "mean.pt"
    average([reverse, toy.edited(reverse, tmp_path / "stock.pt", as_stock)], out)
    mean, original = toy.load(out), toy.load(reverse)
    assert (
        mean["task_state"]["vmt"]["dictionaries"] == original["task_state"]["vmt"]["dictionaries"]
    )
    assert mean["cfg"]["task"]["source_lang"] == "zh"

    options = (
        "--user-dir vmt_fairseq --task video_translation -s zh -t en --arch from_checkpoint "
        f"--finetune-from-model {out} --max-update 1 --lr 0"
    )
    tuned = toy.load(toy.train(data, tmp_path / "tuned", options))
    assert tuned["optimizer_history"][-1]["num_updates"] == 1
    key = "encoder.layers.0.fc1.weight"
    assert torch.equal(tuned["model"][key], original["model"][key])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s["task_state"]["vmt"]["dictionaries"].update(source="0"), "dictionaries"),
        (lambda s: s["model"].update({"encoder.embed_tokens.weight": torch.ones(9)}), "dictiona"),
        (lambda s: s["cfg"]["task"].update(target_lang="de"), "different languages"),
        (lambda s: setattr(s["cfg"]["model"], "encoder_attention_heads", 2), "attention-heads"),
        (lambda s: setattr(s["cfg"]["model"], "share_decoder_input_output_embed", False), "share"),
        (lambda s: s["model"].pop("encoder.layers.0.fc1.bias"), "fc1.bias"),
    ],
)
def test_checkpoints_that_differ_are_refused(reverse, tmp_path, change, message):
    other = toy.edited(reverse, tmp_path / "other.pt", change)
    # A stock checkpoint agrees with both, and must not hide that they disagree.
    stock = toy.edited(reverse, tmp_path / "stock.pt", lambda state: state.pop("task_state"))
    with pytest.raises(InputError, match=message):
        average([reverse, other, stock], tmp_path / "mean.pt")
    assert sorted(tmp_path.iterdir()) == [other, stock]


def drifted(share, **run):
    """An edit that adds `share` of noise to the weights, as another run with these settings."""

    def change(state):
        noise = torch.Generator().manual_seed(0)
        for weight in state["model"].values():
            if weight.dim() > 1:
                weight += share * weight.std() * torch.randn(weight.shape, generator=noise)
        state["cfg"]["checkpoint"].update(run)
        state["optimizer_history"][-1]["num_updates"] += 1

    return change


def test_separate_trainings_are_refused(data, forward, tmp_path):
    options = f"--arch transformer {toy.SIZES} --max-update 1 --seed 2"
    other_seed = toy.train(data, tmp_path / "run", options)
    same_seed = toy.edited(forward, tmp_path / "same.pt", drifted(1, save_dir="other"))
    for other in (other_seed, same_seed):
        with pytest.raises(InputError, match="separate trainings"):
            average([forward, other], tmp_path / "mean.pt")
    assert not (tmp_path / "mean.pt").exists()


@pytest.mark.parametrize("change", [drifted(1), drifted(0.1, save_dir="other")])
def test_one_training_or_a_fine_tuning_of_it_is_averaged(forward, tmp_path, change):
    average([forward, toy.edited(forward, tmp_path / "other.pt", change)], tmp_path / "mean.pt")
    assert (tmp_path / "mean.pt").is_file()


def saved(folder, name, updates, epoch):
    """As fairseq saves under --save-interval-updates 2 --no-epoch-checkpoints."""
    state = {
        "cfg": {"checkpoint": {"save_interval_updates": 2, "no_epoch_checkpoints": True}},
        "optimizer_history": [{"num_updates": updates}],
        "extra_state": {"train_iterator": {"epoch": epoch}},
    }
    torch.save(state, folder / name)
    return folder / name


def test_a_save_at_an_epochs_end_is_never_skipped(tmp_path):
    # An epoch has four updates, so plain fairseq numbers neither update 4 nor update 8.
    saved(tmp_path, "checkpoint_1_2.pt", 2, 1)
    sixth = saved(tmp_path, "checkpoint_2_6.pt", 6, 2)
    last = saved(tmp_path, "checkpoint_last.pt", 8, 3)
    assert latest_checkpoints(tmp_path, 2) == [sixth, last]
    with pytest.raises(InputError, match="no checkpoint of update 4"):
        latest_checkpoints(tmp_path, 3)
    eighth = saved(tmp_path, "checkpoint_2_8.pt", 8, 3)
    assert latest_checkpoints(tmp_path, 2) == [sixth, eighth]


def test_a_training_shorter_than_its_save_interval_gives_its_last_checkpoint(tmp_path):
    last = saved(tmp_path, "checkpoint_last.pt", 1, 1)
    assert latest_checkpoints(tmp_path, 8) == [last]


def test_last_goes_by_updates_not_by_name(forward, tmp_path, caplog):
    # As after --reset-dataloader, which starts the epochs again.
    older = shutil.copy(forward.parent / "checkpoint2.pt", tmp_path / "checkpoint9.pt")
    newer = shutil.copy(forward, tmp_path / "checkpoint1.pt")
    shutil.copy(forward, tmp_path / "checkpoint_best.pt")
    assert latest_checkpoints(tmp_path, 1) == [newer]
    assert latest_checkpoints(tmp_path, 3) == [older, newer]
    assert "only 2 numbered checkpoints" in caplog.text
    older.write_bytes(older.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"checkpoint9\.pt is cut short"):
        latest_checkpoints(tmp_path, 1)


def test_mistakes_are_explained(forward, reverse, tmp_path):
    out = tmp_path / "mean.pt"
    assert "Add --last N" in refused("average", forward.parent, "--out", out)
    assert "no numbered checkpoints" in refused(
        "average", reverse.parent, "--last", 2, "--out", out
    )
    out.write_text("kept")
    assert "exists already" in refused("average", forward, "--out", out)
    assert out.read_text() == "kept"
    shutil.copy(forward, out)
    with pytest.raises(InputError, match="would destroy the input"):
        average([forward, out], out, overwrite=True)
