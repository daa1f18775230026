import json
import shutil

import pytest

from tests.commands import refused, run
from vmt_fairseq.cli.main import main
from vmt_fairseq.data.corpus import Split
from vmt_fairseq.data.prepared import PreparedData

TEXT = ["prepare", "text", "--train", "my train", "--valid", "dev", "-s", "en", "-t", "de"]
FILES = {
    "my train.en": "\ufeffA dog's ball.\r\n\r\nA\tcat\rsits\u2028here.",
    "my train.de": "Ein Ball.\nLeer.\nEine Katze.\n",
    "my train.ids": "\ufeff1.jpg \r\n\r\n2.jpg\r\n",
    "dev.en": "A ball.\nA cat.\n",
    "dev.de": "Ein Ball.\n\n",
    "dev.ids": "3.jpg\n2.jpg\n",
    "blind.en": "A dog.\n",
    "blind.ids": "4\n",
    "more.csv": "id,de\n1,Eins!\n2,Zwei!\n3,Drei!\n4.jpg,Vier!\n5,Fünf!\n",
}


def write_corpus(folder):
    for name, text in FILES.items():
        (folder / name).write_bytes(text.encode())
    return folder


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path)


@pytest.fixture(scope="module")
def tokenized(tmp_path_factory):
    folder = write_corpus(tmp_path_factory.mktemp("prepare"))
    options = ["--test", "blind", "--captions", "de=more.csv", "--tokenized", "--json"]
    return folder / "data", run("vmt", *TEXT, *options, "--out", "data", cwd=folder)


def test_text_ids_and_captions_reach_their_splits(tokenized):
    folder, finished = tokenized
    data = PreparedData(folder)
    assert Split.read(data, "train") == Split(
        ["a dog &apos;s ball .", "", "a cat sits here ."],
        ["ein ball .", "leer .", "eine katze ."],
        ["1.jpg", "", "2.jpg"],
        {"de": [("1.jpg", "eins !"), ("5", "fünf !")]},
    )
    assert data.text("valid", "de") == ["ein ball .", ""]
    assert data.captions("valid", "de") == [("2.jpg", "zwei !"), ("3.jpg", "drei !")]
    assert Split.read(data, "test") == Split(["a dog ."], None, ["4"], {"de": [("4", "vier !")]})
    assert json.loads(finished.stdout)["bleu_tokenizer"] == "none"
    assert "1 of the videos in valid also have pairs in train" in finished.stderr


def test_like_reuses_a_folder_in_either_direction_and_ids_are_optional(tokenized, corpus):
    like, _ = tokenized
    for path in corpus.glob("*.ids"):
        path.unlink()
    reverse = ["-s", "de", "-t", "en", "--tokenized", "--like", like]
    assert "no video ids" in run("vmt", *TEXT[:-4], *reverse, "--out", "out", cwd=corpus).stdout
    for name in ("dict.en.txt", "dict.de.txt", "spm.en.model", "spm.de.model"):
        assert (corpus / "out" / name).read_bytes() == (like / name).read_bytes()
    reversed_text = (corpus / "out" / "train.de-en.en.bin").read_bytes()
    assert reversed_text == (like / "train.en-de.en.bin").read_bytes()


def test_like_refuses_another_text_form_with_or_without_a_manifest(tokenized, corpus):
    shutil.copytree(tokenized[0], corpus / "like")
    command = [*TEXT, "--like", "like", "--out", "out"]
    assert "prepared with --tokenized" in refused(*command, cwd=corpus)
    (corpus / "like" / "manifest.json").unlink()
    assert "Add --tokenized" in refused(*command, cwd=corpus)


def test_like_refuses_a_dictionary_of_other_subwords(tokenized, corpus):
    shutil.copytree(tokenized[0], corpus / "like")
    (corpus / "like" / "dict.de.txt").write_text("▁other 1\n")
    message = refused(*TEXT, "--like", "like", "--tokenized", "--out", "out", cwd=corpus)
    assert "100% of the pieces of the de training text are unknown" in message


def test_tables_give_named_test_sets_and_references_that_filtering_keeps(tmp_path):
    files = {
        "all.csv": "split,video,en,de\ntrain,1,A dog.,Ein Hund.\ndev,2,A cat.,Eine Katze.\n",
        "a.tsv": "en\tde1\tde2\nA dog.\tEin Hund.\tEin Köter.\nA cow.\tEine Kuh.\t\n",
        "b.jsonl": '{"id": 7, "en": "A hen."}\n',
        "more.de": "Ein Kater!\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    command = """vmt prepare table --train all.csv --valid all.csv --test a.tsv --test blind=b.jsonl
        --references valid=more.de -s en -t de --tokenized --out data"""
    assert run(*command.split(), cwd=tmp_path).stdout.splitlines() == [
        "train: 1 pairs",
        "valid: 1 pairs, 2 references each",
        "test: 2 pairs, 1 of them also in train, 2 references each, no video ids",
        "blind: 1 en sentences",
    ]
    run("vmt", "filter", "data", "--keep", "1.0", "--out", "kept", cwd=tmp_path)
    data = PreparedData(tmp_path / "kept")
    assert data.test_sets == ["test", "blind"]
    assert data.references("valid") == [["eine katze ."], ["ein kater !"]]
    assert data.references("test") == [["ein hund .", "eine kuh ."], ["ein köter .", "eine kuh ."]]
    assert data.ids("blind") == ["7"]
    assert set(data.folder.iterdir()) - set(data.files) == {data.folder / "dropped.jsonl"}


def test_columns_and_splits_settle_what_tables_leave_open(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = 'source,"Original, raw",German,Key,split\n'
    (tmp_path / "t.csv").write_text(f"{header}web,A dog.,Ein Hund.,1,restval\n")
    (tmp_path / "v.csv").write_text("en,de,id\nA cat.,Eine Katze.,2\n")
    (tmp_path / "c.csv").write_text("Key,de,split\n2,Miau.,val\n3,Muh.,test\n4,Wau.,train\n")
    command = "prepare table --train t.csv --valid v.csv --captions de=c.csv -s en -t de --out d"
    answers = ["--columns", "en=Original, raw,id=Key", "--splits", "restval=train"]
    assert main([*command.split(), *answers]) == 0
    train, valid = (Split.read(PreparedData("d"), name) for name in ("train", "valid"))
    assert train == Split(["A dog."], ["Ein Hund."], ["1"], {"de": [("4", "Wau.")]})
    assert valid == Split(["A cat."], ["Eine Katze."], ["2"], {"de": [("2", "Miau.")]})


@pytest.mark.parametrize(
    ("options", "changed", "message"),
    [
        ([], {"dev.de": "a\nb\nc\n"}, "dev.en has 2 lines, but dev.de has 3"),
        ([], {"dev.ids": "3\n"}, "dev.en has 2 lines, but dev.ids has 1"),
        ([], {"dev.ids": "3\n4\tx\n"}, "dev.ids, line 2"),
        ([], {"dev.en": "a\n" + "b" * 50_001}, "dev.en, line 2 has 50,001 characters"),
        ([], {"my train.de": "\n\n\n"}, "de training text is empty"),
        (["--valid", "blind"], {}, "no file blind.de"),
        (["--vocab-size", "100,5"], {}, "of the de training text. Raise --vocab-size"),
        (["--vocab-size", "8,000"], {}, "source,target"),
        (["--captions", "fr=more.csv"], {}, "use en or de"),
        (["--captions", "de=more.csv", "--columns", "de=Dt"], {}, "no table has the heading `Dt`"),
        (["--columns", "fr=French"], {}, "put one of en, de, id"),
        (["--splits", "restval=trian"], {}, "name one of train, valid, test, none"),
        (["--like", "."], {}, "has no dict.en.txt"),
        ([], {"dev.de": "Ein Ba@@ ll.\n\n"}, "dev.de has @@ subword marks"),
        (["--test", "dev", "--test", "blind"], {}, "--test is given twice for `test`"),
        (["--test", "train1=dev"], {}, "name is taken"),
        (["--references", "valid=blind.en"], {}, "blind.en has 1 lines, but valid has 2"),
        (["--references", "train=dev.de"], {}, "name one of valid"),
        (["--joint-vocab", "--vocab-size", "50,60"], {}, "Give one size"),
        (["-t", "en"], {}, "both en"),
        (["--out", "."], {}, "exists already"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(
    corpus, options, changed, message, monkeypatch, capsys
):
    for name, text in changed.items():
        (corpus / name).write_text(text)
    given = dict(zip(TEXT[2::2], TEXT[3::2], strict=True)) | {"--out": "out"}
    defaults = [word for pair in given.items() if pair[0] not in options for word in pair]
    monkeypatch.chdir(corpus)
    try:
        status = main([*TEXT[:2], *defaults, *options])
    except SystemExit as stop:
        status = stop.code
    assert status != 0
    assert message in capsys.readouterr().err
    assert {path.name for path in corpus.iterdir()} == set(FILES)


def test_stock_fairseq_trains_on_vatex_and_translates_its_english_test_set(tmp_path):
    for name in ("train", "valid", "test"):
        clip = {"videoID": f"-{name}", "enCap": [f"dog {number}" for number in range(10)]}
        if name != "test":
            clip["chCap"] = [f"狗，{number}。" for number in range(10)]
        (tmp_path / name).write_text(json.dumps([clip]))
    prepare = "vmt prepare vatex --train train --valid valid --test test --out data"
    assert run(*prepare.split(), cwd=tmp_path).stdout.splitlines() == [
        "train: 5 pairs, 5 other en captions, 5 other zh captions",
        "valid: 5 pairs, 5 of them also in train, 5 other en captions, 5 other zh captions",
        "test: 5 en sentences, 5 of them also in train, 5 other en captions",
    ]
    train = """fairseq-train data --cpu --arch lstm --encoder-embed-dim 8 --decoder-embed-dim 8
        --optimizer adam --max-tokens 99 --max-update 1 --num-workers 0
        --required-batch-size-multiple 1"""
    run(*train.split(), cwd=tmp_path)
    generate = """fairseq-generate data --cpu --path checkpoints/checkpoint_last.pt --beam 1
        --max-len-b 2 --post-process sentencepiece --num-workers 0 --user-dir vmt_fairseq
        --required-batch-size-multiple 1"""
    output = run(*generate.split(), cwd=tmp_path).stdout.splitlines()
    sources = sorted(line for line in output if line.startswith("S-"))
    assert sources == [f"S-{row}\tdog {row + 5}" for row in range(5)]


def test_multi30k_is_prepared_like_the_stock_model(real_data, tmp_path):
    root, stock = tmp_path / "multi30k", real_data / "stock_model"
    shutil.copytree(real_data / "multi30k" / "task1", root / "task1")
    run("vmt", "prepare", "multi30k", root, "--tokenized", "--like", stock, "--out", tmp_path / "d")
    data = PreparedData(tmp_path / "d")
    assert [counts.pairs for counts in data.manifest.splits.values()] == [29_000, 1_014, 1_000]
    assert sum(len(line.split()) for line in data.text("test", "de")) == 12_103
    assert data.dictionary("de").read_bytes() == (stock / "dict.de.txt").read_bytes()


@pytest.mark.parametrize(("lang", "text"), [("th", "ผู้ชายกำลังเล่นกีตาร์"), ("tgt", '一个"男人"。')])
def test_tokenising_leaves_a_script_without_spaces_alone(tmp_path, monkeypatch, lang, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.en").write_text("A man's guitar.\n")
    (tmp_path / f"t.{lang}").write_text(f"{text}\n", encoding="utf-8")
    command = f"prepare text --train t --valid t -s en -t {lang} --tokenized --out".split()
    assert main([*command, "data"]) == 0 and main([*command, "again", "--like", "data"]) == 0
    for data in map(PreparedData, ("data", "again")):
        assert data.text("valid", "en") == ["a man &apos;s guitar ."]
        assert data.text("valid", lang) == data.manifest.to_form([text], lang) == [text]


@pytest.mark.parametrize("corpus", ["text", "table"])
def test_every_file_of_a_corpus_is_read_in_the_given_encoding(tmp_path, monkeypatch, corpus):
    monkeypatch.chdir(tmp_path)
    files = {"t.en": "café", "t.de": "Süß", "t.ids": "é", "table": "id,en,de\né,café,Süß"}
    for name, text in (files | {"captions": "ü\tSüße", "references": "Süßes"}).items():
        (tmp_path / name).write_text(text, "cp1252")
    given = "t" if corpus == "text" else "table"
    options = "--captions de=captions --references valid=references --encoding cp1252"
    command = f"prepare {corpus} --train {given} --valid {given} -s en -t de {options} --out data"
    assert main(command.split()) == 0
    data = PreparedData(tmp_path / "data")
    assert (data.text("valid", "de"), data.ids("valid")) == (["Süß"], ["é"])
