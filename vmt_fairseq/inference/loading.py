"""From the paths that a user gives to a translator's data and models.

Only a checkpoint needs torch and fairseq, so they are imported when one is met.
"""

from collections.abc import Sequence
from pathlib import Path

from vmt_fairseq.data.prepared import MANIFEST, PreparedData
from vmt_fairseq.errors import InputError
from vmt_fairseq.inference.backend import Backend
from vmt_fairseq.inference.ctranslate2_model import CTranslate2Model, ctranslate2_folder
from vmt_fairseq.inference.downloads import Download, dictionaries_in
from vmt_fairseq.inference.startup import import_fairseq

#: The checkpoint of an exported folder. fairseq's `from_pretrained` looks for this name.
EXPORTED = "model.pt"
#: A source and a target language. None leaves one to the model.
Languages = tuple[str | None, str | None]


def checkpoint_at(path: Path) -> Path:
    """`path` itself, or the checkpoint in it if it is an exported folder."""
    return path / EXPORTED if (path / EXPORTED).is_file() else path


def needs_torch(paths: Sequence[Path]) -> bool:
    return not all(map(ctranslate2_folder, paths))


def open_data(folder: Path | None, model: Path, langs: Languages = (None, None)) -> PreparedData:
    """A prepared folder, an export or a download. By default it is the one that holds `model`."""
    home = folder or ctranslate2_folder(model) or checkpoint_at(model).parent
    if not dictionaries_in(home) and not (home / MANIFEST).is_file() and folder is None:
        raise InputError(
            f"{model} is not in an exported folder, and has no dictionary beside it. Give the "
            "prepared folder that it was trained on, as data=."
        )
    if not dictionaries_in(home):
        return PreparedData(home)
    return PreparedData.find(home) or Download(home, _languages(model, langs))


def _languages(model: Path, given: Languages) -> tuple[str, str]:
    trained: Languages = (None, None)
    if export := ctranslate2_folder(model):
        trained = PreparedData(export).langs
    elif not all(given):
        import_fairseq()
        from vmt_fairseq.inference.checkpoints import TranslatorCheckpoint

        trained = TranslatorCheckpoint(checkpoint_at(model), lazily=True).langs
    source, target = given[0] or trained[0], given[1] or trained[1]
    if not (source and target):
        raise InputError(
            f"{model} does not say which languages it translates. Give -s and -t, or "
            "source_lang= and target_lang= in Python."
        )
    if source == target:
        raise InputError(f"the source and the target are both {source}. Give two languages.")
    return source, target


def load_backend(
    data: PreparedData,
    paths: Sequence[Path],
    *,
    langs: Languages = (None, None),
    cpu: bool = False,
    reverse: bool = False,
    check_chance: bool = True,
) -> Backend:
    """The models at `paths`, which must translate between `langs`."""
    backend: Backend
    exports = [folder for path in paths if (folder := ctranslate2_folder(path))]
    if exports and len(paths) > 1:
        raise InputError(f"{exports[0]} is for CTranslate2, which runs no ensemble. Give it alone.")
    if exports:
        backend = CTranslate2Model(data, exports[0], cpu=cpu)
    else:
        import_fairseq()
        from vmt_fairseq.inference.checkpoints import TranslatorCheckpoint
        from vmt_fairseq.inference.ensemble import Ensemble

        checkpoints = (TranslatorCheckpoint(checkpoint_at(path)) for path in paths)
        reverse = reverse or asks_for_reverse(data, langs)
        backend = Ensemble(data, checkpoints, cpu=cpu, reverse=reverse, check_chance=check_chance)
    check_direction(backend, langs, name=str(paths[0]))
    return backend


def asks_for_reverse(data: PreparedData, langs: Languages) -> bool:
    return langs[0] == data.langs[1] or langs[1] == data.langs[0]


def check_direction(backend: Backend, langs: Languages, *, name: str) -> None:
    if any(
        wanted not in (None, lang) for wanted, lang in zip(langs, backend.direction, strict=True)
    ):
        raise InputError(
            f"{name} translates {' to '.join(backend.direction)} with this data. "
            "Leave out -s and -t, or give those languages."
        )
