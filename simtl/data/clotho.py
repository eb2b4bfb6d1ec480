"""Clotho v2.1, from Zenodo or from the folders that users already have."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from simtl.audio import find_audio
from simtl.data.archives import dataset_folder, first_file, is_writable, unpack
from simtl.errors import SimtlError
from simtl.files.downloads import fetch, is_intact, writing
from simtl.manifest import Clip, read_manifest, read_table
from simtl.progress import note

URL = "https://zenodo.org/record/4783391/files/{name}?download=1"
DCASE_TEST_URL = "https://zenodo.org/record/3865658/files/{name}?download=1"
CHECKSUMS = {
    "clotho_audio_development.7z": "md5:c8b05bc7acdb13895bb3c6a29608667e",
    "clotho_audio_validation.7z": "md5:7dba730be08bada48bd15dc4e668df59",
    "clotho_audio_evaluation.7z": "md5:4569624ccadf96223f19cb59fe4f849f",
    "clotho_audio_test.7z": "md5:9b3fe72560a621641ff4351ba1154349",
    "clotho_captions_development.csv": "md5:d4090b39ce9f2491908eebf4d5b09bae",
    "clotho_captions_validation.csv": "md5:5879e023032b22a2c930aaa0528bead4",
    "clotho_captions_evaluation.csv": "md5:1b16b9e57cf7bdb7f13a13802aeb57e2",
    "clotho_metadata_development.csv": "md5:170d20935ecfdf161ce1bb154118cda5",
    "clotho_metadata_validation.csv": "md5:2e010427c56b1ce6008b0f03f41048ce",
    "clotho_metadata_evaluation.csv": "md5:13946f054d4e1bf48079813aac61bf77",
    "clotho_metadata_test.csv": "md5:52f8ad01c229a310a0ff8043df480e21",
}
SPLITS = {"development": "train", "validation": "val", "evaluation": "test"}


def prepare_clotho(root: str | Path, offline: bool = False) -> list[Clip]:
    """Every clip of the three captioned splits, with or without its audio.

    Downloads what `root` lacks, unless `offline`. Clotho's "evaluation" becomes the test split.
    """
    base = dataset_folder(root, "CLOTHO_v2.1", offline)
    subsets = [_Subset(base, name, offline) for name in SPLITS]
    tables = [subset.table("captions") for subset in subsets]
    if not any(tables):
        raise SimtlError(
            f"{base} holds no clotho_captions_*.csv: give Clotho's folder, or allow the download "
            "(DCASE's caption-less set needs --dcase-test)"
        )
    clips = []
    for subset, table in zip(subsets, tables, strict=True):
        if table is None:
            note(f"{base} has no clotho_captions_{subset.name}.csv, so that split is left out")
            continue
        captions = {clip.name: clip.captions for clip in read_manifest(table)}
        if not all(captions.values()):
            raise SimtlError(f"{table} has no caption columns: call them caption_1 to caption_5")
        clips += subset.clips(captions, SPLITS[subset.name])
    return clips


def prepare_dcase_test(root: str | Path, offline: bool = False) -> list[Clip]:
    """The 1,043 clips that DCASE ranks systems on. Their captions are not public."""
    subset = _Subset(dataset_folder(root, "CLOTHO_v2.1", offline), "test", offline)
    table = subset.table("metadata")
    names = list(_uploaders(table)) if table else [path.name for path in subset.audio()]
    if not names:
        raise SimtlError(
            f"{subset.base} holds neither clotho_metadata_test.csv nor a test folder: "
            "give Clotho's folder, or allow the download"
        )
    return subset.clips(dict.fromkeys(names, ()), "test")


def _uploaders(metadata: Path) -> dict[str, str]:
    rows = read_table(metadata, ["file_name"], encoding="iso-8859-1").rows
    return {row.cells["file_name"]: row.cells.get("manufacturer", "").strip() for row in rows}


def _stem(name: str) -> str:
    """What stays of a name through conversion to FLAC, and tools that trim or recode names."""
    return unicodedata.normalize("NFKC", name.rpartition(".")[0] or name).strip()


class _Subset:
    """The files of one of Clotho's four parts. The same name can be another clip in another."""

    def __init__(self, base: Path, name: str, offline: bool) -> None:
        self.base, self.name, self.offline = base, name, offline
        self.url = DCASE_TEST_URL if name == "test" else URL
        self.archive = f"clotho_audio_{name}.7z"
        self.table_folders = [base / "clotho_csv_files", base]
        self.audio_folders = [
            base / f"clotho_audio_{name}",  # as "Extract to..." leaves it
            base / name,
            _in_use([base / "clotho_audio_files", base]) / name,
        ]

    def table(self, kind: str, download: bool = True) -> Path | None:
        """A file that is already there is the user's, and is never replaced."""
        name = f"clotho_{kind}_{self.name}.csv"
        table = first_file(self.table_folders, name)
        if table is None and download and not self.offline:
            return self._fetch(_in_use(self.table_folders) / name)
        if table and kind == "captions" and not is_intact(table, CHECKSUMS[name]):
            note(f"{table} differs from Clotho v2.1's; delete it to get the published one")
        return table

    def audio(self) -> list[Path]:
        return [path for folder in dict.fromkeys(self.audio_folders) for path in find_audio(folder)]

    def clips(self, captions: dict[str, tuple[str, ...]], split: str) -> list[Clip]:
        for name in captions:
            if PureWindowsPath(name).name != name:
                raise SimtlError(f"Clotho's {self.name} table lists {name}: give bare file names")
        names = list(captions)
        paths = self._locate(names)
        # The metadata only names uploaders, so a complete folder needs no network for it.
        metadata = self.table("metadata", download=len(paths) < len(names))
        if len(paths) < len(names):
            self._complete(names)
            paths = self._locate(names)
        # The published splits share uploaders, so a group is an uploader within one split.
        uploaders = _uploaders(metadata) if metadata else {}
        groups = {_stem(name): f"{self.name}/{who}" for name, who in uploaders.items() if who}
        folder = _in_use(self.audio_folders)
        return [
            Clip(
                paths.get(name) or folder / name,
                captions[name],
                split=split,
                group=groups.get(_stem(name)),
                name=name,
            )
            for name in names
        ]

    def _locate(self, names: Sequence[str]) -> dict[str, Path]:
        files = self.audio()
        by_name = {path.name: path for path in files}
        claims = Counter(map(_stem, names))  # a file that fits two names is taken for neither
        by_stem = {stem: path for path in files if claims[stem := _stem(path.name)] == 1}
        return {n: path for n in names if (path := by_name.get(n) or by_stem.get(_stem(n)))}

    def _complete(self, names: Sequence[str]) -> None:
        """Get missing clips from an archive that the user has, or else from a download."""
        theirs = first_file([self.base, self.base / "archives"], self.archive)
        ours = self.base / ".downloads" / self.archive
        if self.offline and not ((theirs or ours.is_file()) and is_writable(self.base)):
            return
        folder = _in_use(self.audio_folders)

        def missing() -> set[str]:
            return set(names) - self._locate(names).keys()

        with writing(folder):
            if theirs and missing():
                try:
                    unpack(theirs, missing(), folder)
                except SimtlError:
                    if self.offline:
                        raise
                    note(f"{theirs} is not usable, so it is downloaded afresh")
            if not missing() or (theirs and is_intact(theirs, CHECKSUMS[self.archive])):
                return
            if not self.offline:
                note(f"{folder} lacks {len(missing()):,} of {len(names):,} clips")
                self._fetch(ours)
            if ours.is_file():
                unpack(ours, missing(), folder)
                if not missing():  # otherwise every run would download it again in vain
                    ours.unlink()

    def _fetch(self, path: Path) -> Path:
        return fetch(self.url.format(name=path.name), path, CHECKSUMS[path.name])


def _in_use(folders: Sequence[Path]) -> Path:
    """Where new files go: the first of these folders that exists, or else the last."""
    return next((folder for folder in folders if folder.is_dir()), folders[-1])
