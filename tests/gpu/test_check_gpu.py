import re

import pytest

from tests.gpu.device import run_on_gpu


def test_a_failing_test_fails_the_check_but_the_table_is_still_printed(tmp_path):
    (tmp_path / "test_broken.py").write_text("def test_broken():\n    raise AssertionError\n")
    options = ["--size", "toy", "--tests", tmp_path]
    finished = run_on_gpu("benchmarks.check_gpu:main", *options, check=False)
    assert finished.returncode == 1 and "1 failed" in finished.stderr
    assert "The tests FAILED." in finished.stdout, finished.stderr

    rows = re.findall(
        r"^\| toy \| .+? \| ([\d.]+) \| ([\d.]+) \| ([\d.]+)× ", finished.stdout, re.M
    )
    assert len(rows) == 4 and "general path" not in finished.stderr
    for usual, ours, gain in rows:
        assert float(gain) == pytest.approx(float(usual) / float(ours), rel=0.1, abs=0.06)
