import pytest
import torch
from fairseq.data import indexed_dataset

from vmt_fairseq.data.text.binary import BinarySentences
from vmt_fairseq.errors import InputError


@pytest.mark.parametrize("symbols", [100, 70_000])
def test_fairseqs_files_are_read_unless_cut_short(tmp_path, symbols):
    sentences, prefix = [[5, symbols - 1, 2], [2], [7, 2]], tmp_path / "valid"
    builder = indexed_dataset.make_builder(f"{prefix}.bin", "mmap", symbols)
    for tokens in sentences:
        builder.add_item(torch.tensor(tokens))
    builder.finalize(f"{prefix}.idx")
    assert list(BinarySentences(prefix, 3)) == sentences

    tokens = prefix.with_suffix(".bin")
    tokens.write_bytes(tokens.read_bytes()[:-4])
    with pytest.raises(InputError, match="missing or damaged"):
        BinarySentences(prefix, 3)
