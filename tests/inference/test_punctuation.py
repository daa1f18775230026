"""Punctuation reaches an imported model as it was trained, and leaves it as people write it."""

import pytest

import vmt_fairseq as vmt
from tests import toy
from tests.inference import pretrained
from vmt_fairseq.conversion.exporting import export
from vmt_fairseq.conversion.importing import import_model
from vmt_fairseq.data.corpora.preparing import Settings, prepare
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.prepared import PreparedData
from vmt_fairseq.data.text.punctuation import with_full_width_marks
from vmt_fairseq.training.target_text import TargetText, TargetTextConfig

transformers = pytest.importorskip("transformers")

CHINESE = "狗说：“好”，猫（3,000）跑！"


@pytest.fixture(scope="module")
def nllb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nllb")
    pretrained.save_nllb(folder / "hub", "狗说好猫跑30:()'\"-")
    import_model(str(folder / "hub"), ("en", "zh"), folder / "imported")
    return folder / "imported"


def prepared(nllb, out, references):
    split = Split(["The dog’s “ball”."] * len(references), references)
    prepare(lambda: ({"train": split, "valid": split}, {}), Settings(out, ("en", "zh"), like=nllb))
    return PreparedData(out)


def as_written(translator, line):
    """What a model gives that chooses exactly the line's tokens."""
    return translator.ensemble.decode(translator.ensemble.encode_targets([line])[0])


def test_nllb_reads_punctuation_as_moses_normalises_it(nllb, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(nllb.parent / "hub", src_lang="eng_Latn")
    data = prepared(nllb, tmp_path / "data", [CHINESE])
    translator = vmt.Translator.load(nllb / "model.pt", data, cpu=True)
    assert translator.ensemble.encode_sources(["«red» dog—cat"]) == [
        tokenizer('"red" dog - cat').input_ids
    ]
    assert translator.split("valid").tokens == [tokenizer('The dog\'s "ball."').input_ids]
    assert data.text("valid", "en") == ["The dog’s “ball”."]


@pytest.mark.parametrize("reference", [CHINESE, "狗跑,猫跑!"])
def test_a_perfect_output_is_the_reference_everywhere(nllb, tmp_path, caplog, reference):
    assert as_written(vmt.Translator.load(nllb, cpu=True), CHINESE) == CHINESE
    data = prepared(nllb, tmp_path / "data", [reference])
    assert "cannot write" not in caplog.text
    export(data, nllb, tmp_path / "export")
    for folder in (data.folder, tmp_path / "export"):
        assert as_written(vmt.Translator.load(nllb, folder, cpu=True), reference) == reference

    options = "--task", "translation", "--arch", "vmt_transformer_tiny", *toy.TINY
    task, _, _ = toy.build(data.folder, *options, "-s", "en", "-t", "zh")
    task.load_dataset("valid")
    tokens = task.dataset("valid")[0]["target"].tolist()
    text = TargetText.of(task, TargetTextConfig())
    assert text.output(tokens) == text.reference(tokens) == reference


def test_references_with_both_kinds_of_comma_are_kept_and_named(nllb, tmp_path, caplog):
    references = ["狗跑，猫跑", "猫跑，狗跑", "狗跑,猫跑"]
    assert prepared(nllb, tmp_path / "data", references).text("valid", "zh") == references
    assert "cannot write 1 of the 3 references in valid" in caplog.text


@pytest.mark.parametrize(
    "line", ["他在12:30看http://a.b/?c=1的书。", "Xi (习近平), he says: go!", "หนึ่ง, สอง!", ""]
)
def test_numbers_addresses_and_other_scripts_keep_their_marks(line):
    assert with_full_width_marks(line, quotes=True) == line
