"""Trainings that take over earlier work."""

from pathlib import Path

import pytest

from tests import toy
from vmt_fairseq.recipe import runner

#: Stands in for a training. It adds its --max-update to the checkpoint that it finds.
LAUNCH = """
for word; do [ "$before" != --max-update ] || updates=$word; before=$word; done
echo $updates >> "$word/checkpoint_last.pt"; basename "$word" >> ran.txt
"""


@pytest.fixture
def train(workspace, monkeypatch):
    monkeypatch.setattr(runner, "check_commands", lambda *_: {})
    Path("launch.sh").write_text(LAUNCH)
    workspace.write("""
        format_version: 1
        settings: {launcher: sh launch.sh, options: {max_update: 1}}
        stages:
          train: fairseq-train data ${options}
    """)

    def train(updates, options=""):
        workspace.run(f"+options={{max_update: {updates}, {options}}}")
        return (workspace.out / "train/checkpoint_last.pt").read_text().split()

    return train


def test_it_starts_from_the_longest_shorter_training_which_is_kept(train):
    assert [train(updates) for updates in (4, 8, 6, 2, 4)] == [
        *[["4"], ["4", "8"], ["4", "6"], ["2"], ["4"]]
    ]
    assert train(9, "lr: 2") == ["9"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("lr_scheduler: polynomial_decay, total_num_update: 9", ["4", "8"]),
        ("lr_scheduler: polynomial_decay", ["8"]),
        ("lr_scheduler: cosine", ["8"]),
        ("patience: 3", ["8"]),
    ],
)
def test_only_where_the_first_updates_would_be_the_same(train, options, expected):
    train(4, options)
    assert train(8, options) == expected


def test_a_real_training_ends_as_one_that_never_stopped(workspace, toy_data, started):
    sizes = " ".join(map(str, [*toy.TINY, *toy.QUICK]))
    workspace.write(f"""
        format_version: 1
        inputs: {{data: "{toy_data}"}}
        settings: {{updates: 3}}
        stages:
          train: >
            fairseq-train ${{data}} --task video_translation --arch vmt_transformer_tiny {sizes}
            --optimizer adam --lr 0.01 --lr-scheduler inverse_sqrt --warmup-updates 2
            --batch-size 12 --max-update=${{updates}} --disable-validation
    """)
    workspace.run()
    workspace.run("updates=6")
    lengthened, workspace.out = workspace.out, workspace.folder / "straight"
    workspace.run("updates=6")
    assert "@ 3 updates)" in (lengthened / "train/log.txt").read_text()
    ours, theirs = (
        toy.weights(out / "train/checkpoint_last.pt") for out in (lengthened, workspace.out)
    )
    assert all(ours[key].equal(theirs[key]) for key in theirs)
