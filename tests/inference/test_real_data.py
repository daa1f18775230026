import json

from tests.commands import run
from tests.inference import toy
from vmt_fairseq.files import read_lines


def test_vatex_goes_through_prepare_training_translate_and_score(real_data, tmp_path):
    clips = {}
    for name, count in (("train", 100), ("valid", 6)):
        clips[name] = json.loads((real_data / f"vatex/{name}.json").read_text("utf-8"))[:count]
        (tmp_path / f"{name}.json").write_text(json.dumps(clips[name]))
    prepare = "prepare vatex --train train.json --valid valid.json --vocab-size 1200 --out data"
    run("vmt", *prepare.split(), cwd=tmp_path)
    training = (
        "data --user-dir vmt_fairseq --task video_translation --arch vmt_transformer_tiny "
        "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32 --encoder-ffn-embed-dim 32 "
        "--criterion cross_entropy --optimizer adam --lr 0.01 --batch-size 32 --max-epoch 4 "
        "--validate-interval 4 --save-interval 4 --num-workers 0 --cpu"
    )
    run("fairseq-train", *training.split(), cwd=tmp_path)
    translate = "translate data --path checkpoints/checkpoint_best.pt --split valid --output hyp"
    run("vmt", *translate.split(), "--submission", "submission.json", cwd=tmp_path)
    scoring = "score hyp --reference data/valid.zh --lang zh --json"
    result = json.loads(run("vmt", *scoring.split(), cwd=tmp_path).stdout)

    references = [caption for clip in clips["valid"] for caption in clip["chCap"]]
    assert read_lines(tmp_path / "data/valid.zh") == references
    assert result["sentences"] == 30
    assert result["bleu"] > 0.5
    submission = json.loads((tmp_path / "submission.json").read_text())
    assert [*submission] == [f"{clip['videoID']}&{n}" for clip in clips["valid"] for n in range(5)]


def test_the_stock_model_equals_fairseq_generate(real_data, tmp_path):
    tokenized = real_data / "multi30k/task1/tok"
    sides = [read_lines(tokenized / f"val.lc.norm.tok.{lang}")[:30] for lang in ("en", "de")]
    stock = real_data / "stock_model"
    options = {"target_lang": "de", "tokenized": True, "like": stock}
    data = toy.write(tmp_path / "data", {"valid": toy.Split(*sides)}, **options)
    expected = [text for _, text in toy.generate(data, "--path", stock / "model.pt")]
    assert len(expected) == 30
    assert toy.translate(data, "--path", stock / "model.pt", "--split", "valid") == expected
