import errno
import gzip
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from vmt_fairseq import files
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import new_output, read_lines


@pytest.mark.parametrize(
    "content",
    ["a\n\n中\n", "a\n\n中", "\ufeffa\r\n\r\n中\r\n", "a\r\r中\r"],
    ids=["clean", "no final newline", "BOM and CRLF", "CR"],
)
@pytest.mark.parametrize("name", ["my text.txt", "text.GZ"])
def test_every_way_of_saving_gives_the_same_lines(tmp_path, content, name):
    path = tmp_path / name
    path.write_bytes(gzip.compress(content.encode()) if "GZ" in name else content.encode())
    assert read_lines(path) == ["a", "", "中"]


def test_breaks_inside_a_line_do_not_end_it(tmp_path):
    (tmp_path / "f").write_bytes("a\rb\u2028c\x0bd\x85e\nf\n".encode())
    assert read_lines(tmp_path / "f") == ["a\rb\u2028c\x0bd\x85e", "f"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f", b"a\nb\nStra\xdfe\n", "line 3: not UTF-8"),
        ("f", "abc".encode("utf-16-le"), "UTF-16"),
        ("f.gz", gzip.compress(b"abc" * 99)[:-9], "cannot read"),
    ],
    ids=["latin-1", "utf-16", "truncated"],
)
def test_unreadable_text_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_lines(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_names_the_encoding_whatever_is_given(tmp_path, encoding):
    (tmp_path / "f").write_bytes("\ufeffStraße\r\n狗\r\n".encode(encoding))
    assert read_lines(tmp_path / "f") == read_lines(tmp_path / "f", "cp1252") == ["Straße", "狗"]


def test_another_encoding_must_be_named(tmp_path):
    (tmp_path / "f").write_bytes("a\n„Straße“".encode("cp1252"))
    assert read_lines(tmp_path / "f", "cp1252") == ["a", "„Straße“"]
    with pytest.raises(InputError, match=r"line 2: not UTF-8.*--encoding"):
        read_lines(tmp_path / "f", "UTF-8")
    for name in ("klingon", "base64"):
        with pytest.raises(InputError, match=f"--encoding {name} is unknown"):
            read_lines(tmp_path / "f", name)


def test_the_size_limit_counts_unpacked_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 1000)
    (tmp_path / "f.gz").write_bytes(gzip.compress(b"a" * 1001))
    with pytest.raises(InputError, match="Split it"):
        read_lines(tmp_path / "f.gz")


def test_a_failed_output_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), new_output(path, overwrite=True) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    path = tmp_path / "out"
    with pytest.raises(InputError, match="exists already"), new_output(path) as scratch:
        scratch.write_text("ours")
        path.write_text("theirs")
    assert path.read_text() == "theirs"


def test_only_an_empty_folder_is_replaced(tmp_path):
    (tmp_path / "out").mkdir()
    with new_output(tmp_path / "out", folder=True) as scratch:
        scratch.mkdir()
        (scratch / "result").touch()
    with pytest.raises(InputError, match="exists"), new_output(tmp_path / "out", overwrite=True):
        pass
    assert (tmp_path / "out" / "result").exists()


def test_places_that_an_output_cannot_take_are_refused_before_the_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, options, message in [
        (tmp_path, {}, "Name a new file"),
        (Path(os.devnull), {"overwrite": True}, "Name a new file"),
        (Path("."), {"folder": True}, "a new folder inside it"),
    ]:
        with pytest.raises(InputError, match=message), new_output(path, **options):
            pytest.fail("the work began")


def test_reading_a_line_reserves_little_memory(tmp_path):
    (tmp_path / "f").write_text("a\n")
    tracemalloc.start()
    read_lines(tmp_path / "f")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


def test_what_a_killed_command_left_goes_and_what_a_live_one_writes_stays(tmp_path):
    path = tmp_path / "out"
    killed = (
        "import os, pathlib, sys; from vmt_fairseq.files import new_output\n"
        "with new_output(pathlib.Path(sys.argv[1])): os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", killed, path], cwd=Path(__file__).parents[1])
    assert len(list(tmp_path.iterdir())) == 1
    with new_output(path, overwrite=True) as live:
        live.write_text("slow")
        with new_output(path, overwrite=True) as scratch:
            scratch.write_text("quick")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "slow"


def test_a_full_disk_is_named_even_behind_a_librarys_error(tmp_path):
    with pytest.raises(InputError, match="disk is full"), new_output(tmp_path / "out"):
        try:
            raise OSError(errno.ENOSPC, "No space left on device")
        finally:
            raise RuntimeError("unexpected pos")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("given", ["data/text", "link", "data"])
def test_an_input_is_never_replaced(tmp_path, given):
    path = tmp_path / "data" / "text"
    path.parent.mkdir()
    path.write_text("input")
    (tmp_path / "link").symlink_to(path)
    inputs = [None, tmp_path / given]
    with (
        pytest.raises(InputError, match="destroy"),
        new_output(path, overwrite=True, inputs=inputs),
    ):
        pytest.fail("the work began")
