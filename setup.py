"""Packaging is declared in pyproject.toml; this adds one file to editable installs."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithUserDirMarker(build_py):
    """Let `--user-dir vmt_fairseq` work from any folder in an editable install.

    fairseq imports the name only if a path of that name lies beside its own package.
    A plain file satisfies it and, unlike a folder, cannot shadow the checkout.
    """

    def run(self):
        super().run()
        if self.editable_mode:
            site_packages = Path(self.get_finalized_command("install").install_lib)
            (site_packages / "vmt_fairseq").write_text("Marker for fairseq's --user-dir.\n")


setup(cmdclass={"build_py": BuildWithUserDirMarker})
