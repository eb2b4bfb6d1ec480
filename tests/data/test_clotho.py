import io
import random
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import py7zr
import pytest

from simtl.data import clotho, prepare_clotho, prepare_dcase_test
from simtl.data.archives import unpack
from simtl.errors import SimtlError
from simtl.manifest import groups_across_splits, missing_audio, read_manifest
from tests.data.mirrors import CLOTHO, audio_of, captions_of, clotho_files, serve_clotho, seven_zip

FILES = clotho_files()
EVALUATION = "clotho_audio_evaluation.7z"


@pytest.fixture
def server(monkeypatch):
    with serve_clotho(monkeypatch, FILES) as server:
        yield server


def lay_out(root, tables=".", audio="{subset}", archives=None):
    """A folder that the user made with other tools."""
    files = {f"{tables}/{name}": data for name, data in FILES.items() if name.endswith(".csv")}
    for subset, names in CLOTHO.items():
        if archives:
            files[f"{archives}/clotho_audio_{subset}.7z"] = FILES[f"clotho_audio_{subset}.7z"]
        else:
            folder = audio.format(subset=subset)
            files |= {f"{folder}/{name}": audio_of(f"{subset}/{name}") for name in names}
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def assert_complete(clips):
    assert [(clip.split, clip.captions, clip.path.read_bytes()) for clip in clips] == [
        (split, captions_of(f"{subset}/{name}"), audio_of(f"{subset}/{name}"))
        for subset, split in clotho.SPLITS.items()
        for name in CLOTHO[subset]
    ]


def asked_for(server):
    return [name for name, _ in server.requests]


def test_from_nothing_to_a_manifest_with_odd_names_unchanged(server, cli, tmp_path):
    result = cli("data", "clotho", tmp_path / "new")
    assert result.status == 0 and "test: 3 of 3 clips have audio" in result.out
    clips = read_manifest(tmp_path / "new/clotho.csv")
    assert_complete(clips)
    assert [clip.path.name for clip in clips[:4]] == CLOTHO["development"]
    assert clips[0].group == "development/café 0"
    assert not groups_across_splits(clips)
    assert not list(tmp_path.rglob("*.7z"))
    server.requests.clear()
    assert cli("data", "clotho", tmp_path / "new").status == 0
    assert server.requests == []


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"audio": "clotho_audio_{subset}/{subset}"},
        {
            "tables": "CLOTHO_v2.1/clotho_csv_files",
            "audio": "CLOTHO_v2.1/clotho_audio_files/{subset}",
        },
        {"archives": "."},
        {"tables": "clotho_csv_files", "archives": "archives"},
    ],
)
@pytest.mark.parametrize("offline", [True, False])
def test_what_a_folder_already_holds_is_not_downloaded(server, tmp_path, layout, offline):
    lay_out(tmp_path, **layout)
    before = set(tmp_path.rglob("*"))
    assert_complete(prepare_clotho(tmp_path, offline))
    assert len(prepare_dcase_test(tmp_path, offline)) == 2
    assert server.requests == []
    after = set(tmp_path.rglob("*"))
    assert before < after if "archives" in layout else before == after


def test_clips_converted_to_flac_count_and_stray_files_do_not(server, tmp_path):
    lay_out(tmp_path)
    (tmp_path / "development/take.01.final.wav").rename(tmp_path / "development/take.01.final.flac")
    for stray in (".DS_Store", "._door.wav", "door.txt", "unlisted.wav"):
        (tmp_path / "development" / stray).write_text("stray")
    assert_complete(prepare_clotho(tmp_path))
    assert server.requests == []


def test_a_name_that_lost_its_leading_space_is_found_unless_it_is_another_clips(tmp_path):
    lay_out(tmp_path)
    (tmp_path / "development/ leading space.wav").rename(tmp_path / "development/leading space.wav")
    assert_complete(prepare_clotho(tmp_path, offline=True))
    with (tmp_path / "clotho_captions_development.csv").open("a") as table:
        table.write("leading space.wav,a,b,c,d,e\n")
    missing = missing_audio(prepare_clotho(tmp_path, offline=True))
    assert [clip.name for clip in missing] == [" leading space.wav"]


def test_a_missing_clip_is_named_offline_and_fetched_online(server, cli, tmp_path):
    lay_out(tmp_path)
    (tmp_path / "evaluation/door.wav").unlink()
    result = cli("data", "clotho", tmp_path, "--offline")
    assert "test: 2 of 3 clips have audio; 1 missing: door.wav" in result.out
    [gone] = missing_audio(read_manifest(tmp_path / "clotho.csv"))
    assert gone.captions == captions_of("evaluation/door.wav")

    kept = (tmp_path / "evaluation/pages.wav").stat().st_ctime_ns
    assert_complete(prepare_clotho(tmp_path))
    assert asked_for(server) == [EVALUATION]
    assert (tmp_path / "evaluation/pages.wav").stat().st_ctime_ns == kept


def test_a_download_cut_short_continues_on_the_next_run(server, cli, tmp_path):
    server.cut_at = {EVALUATION: 2000}
    result = cli("data", "clotho", tmp_path)
    assert result.status == 1 and "run again" in result.err.splitlines()[-1]
    server.cut_at, server.requests = {}, []
    assert_complete(prepare_clotho(tmp_path))
    assert server.requests == [(EVALUATION, 2000)]


def test_a_wrong_checksum_unpacks_nothing(server, tmp_path):
    server.files[EVALUATION] = seven_zip({"evaluation/door.wav": b"other"})
    with pytest.raises(SimtlError, match="checksum"):
        prepare_clotho(tmp_path)
    assert not list(tmp_path.glob("evaluation/*"))
    server.files[EVALUATION] = FILES[EVALUATION]
    assert_complete(prepare_clotho(tmp_path))


def test_a_disk_too_full_to_unpack_keeps_the_download(server, tmp_path, monkeypatch):
    def disk_usage(folder):
        return SimpleNamespace(free=0 if "evaluation" in folder.parts else 10**9)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", disk_usage)
        with pytest.raises(SimtlError, match="free some space"):
            prepare_clotho(tmp_path)
    server.requests.clear()
    assert_complete(prepare_clotho(tmp_path))
    assert server.requests == []


def test_half_a_clip_from_a_killed_run_is_not_taken(server, tmp_path):
    (tmp_path / "evaluation/.unpacking/evaluation").mkdir(parents=True)
    (tmp_path / "evaluation/.unpacking/evaluation/door.wav").write_bytes(b"RIFF")
    assert_complete(prepare_clotho(tmp_path))


def test_the_users_half_downloaded_archive_is_named_and_left_alone(server, tmp_path):
    lay_out(tmp_path, archives=".")
    (tmp_path / EVALUATION).write_bytes(FILES[EVALUATION][:2000])
    with pytest.raises(SimtlError, match=r"evaluation\.7z is damaged or cut short"):
        prepare_clotho(tmp_path, offline=True)
    assert_complete(prepare_clotho(tmp_path))
    assert (tmp_path / EVALUATION).read_bytes() == FILES[EVALUATION][:2000]


def test_a_clip_that_no_archive_holds_does_not_repeat_the_download(server, tmp_path, capsys):
    table = tmp_path / "clotho_captions_evaluation.csv"
    table.write_bytes(FILES[table.name] + b"mine.wav,a,b,c,d,e\r\n")
    for _ in range(2):
        assert [clip.name for clip in missing_audio(prepare_clotho(tmp_path))] == ["mine.wav"]
    assert asked_for(server).count(EVALUATION) == 1
    assert "differs from Clotho v2.1's" in capsys.readouterr().err


def test_runs_that_start_together_download_once(server, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        for clips in pool.map(prepare_clotho, [tmp_path] * 3):
            assert_complete(clips)
    assert set(Counter(asked_for(server)).values()) == {1}


@pytest.mark.parametrize("member", ["../../door.wav", "a/../../../door.wav", "{outside}", "link"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, member):
    (tmp_path / "link").symlink_to(tmp_path / "file")
    (tmp_path / "file").write_text("text")
    buffer = io.BytesIO()
    with py7zr.SevenZipFile(buffer, "w") as archive:
        archive.write(tmp_path / ("link" if member == "link" else "file"), "door.wav")
        if member != "link":  # py7zr refuses to write such a name, so it is put in afterwards
            name = member.format(outside=tmp_path / "door.wav")
            archive.header.files_info.files[0]["filename"] = name
    (tmp_path / "bad.7z").write_bytes(buffer.getvalue())
    with pytest.raises(SimtlError, match="leaves its folder"):
        unpack(tmp_path / "bad.7z", {"door.wav"}, tmp_path / "inside")
    assert not list(tmp_path.rglob("door.wav"))


def test_a_damaged_archive_never_gives_damaged_audio(tmp_path):
    rng, refused = random.Random(0), 0
    for attempt in range(30):
        data = bytearray(FILES[EVALUATION])
        data[rng.choice([rng.randrange(len(data)), rng.randrange(-200, 40)])] ^= 0x55
        (tmp_path / "hurt.7z").write_bytes(data)
        try:
            unpack(tmp_path / "hurt.7z", CLOTHO["evaluation"], tmp_path / str(attempt))
        except SimtlError:
            refused += 1
        for path in (tmp_path / str(attempt)).iterdir():
            assert path.read_bytes() == audio_of(f"evaluation/{path.name}")
    assert refused > 20


def test_dcases_test_set_gets_a_manifest_of_its_own(server, cli, tmp_path):
    assert cli("data", "clotho", tmp_path, "--dcase-test").status == 0
    clips = read_manifest(tmp_path / "clotho-dcase-test.csv")
    assert [(clip.path.name, clip.captions) for clip in clips] == [(n, ()) for n in CLOTHO["test"]]
    assert clips[1].group == "test/café 1" and not missing_audio(clips)
    (tmp_path / "clotho_metadata_test.csv").unlink()
    assert [clip.name for clip in prepare_dcase_test(tmp_path, offline=True)] == CLOTHO["test"]


def test_a_tilde_is_expanded(server, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cli("data", "clotho", "~/clotho", "-o", "~/mine.csv").status == 0
    assert_complete(read_manifest(tmp_path / "mine.csv"))
    assert (tmp_path / "clotho/development").is_dir()


def test_mistakes_get_one_line_and_lose_nothing(server, cli, tmp_path):
    lay_out(tmp_path / "clotho")
    table = tmp_path / "clotho/clotho_captions_validation.csv"
    for arguments, cause in [
        ([tmp_path / "typo"], "is not a folder"),
        ([tmp_path], "holds no clotho_captions"),
        ([table.parent, "-o", table], "--overwrite"),
        ([table.parent, "-o", tmp_path], "is a folder"),
        ([table.parent, "-o", table / "below.csv"], "give another -o"),
    ]:
        result = cli("data", "clotho", *arguments, "--offline")
        assert result.status == 1 and cause in result.err and result.err.count("\n") == 1
    assert table.read_bytes() == FILES[table.name]


@pytest.mark.parametrize("options", [[], ["--offline"]])
def test_a_rerun_never_erases_corrections(server, cli, tmp_path, options):
    command, manifest = ["data", "clotho", tmp_path, *options], tmp_path / "clotho.csv"
    assert cli(*command[:3]).status == 0
    written = manifest.read_text("utf-8")
    assert cli(*command).status == 0  # nothing would change
    manifest.write_text(corrected := written.replace(",train", " loudly,train", 1), "utf-8")
    next((tmp_path / "development").iterdir()).unlink()
    server.requests.clear()
    refused = cli(*command)
    assert refused.status == 1 and "--overwrite" in refused.err and server.requests == []
    assert manifest.read_text("utf-8") == corrected != written
    assert cli(*command, "--overwrite").status == 0
    assert manifest.read_text("utf-8") == written


def test_the_real_partial_folder(shared, cli, tmp_path):
    result = cli("data", "clotho", shared / "data", "--offline", "-o", tmp_path / "clotho.csv")
    assert result.err == ""  # the caption files match the published checksums
    for counts in ("train: 0 of 3,839", "val: 4 of 1,045", "test: 6 of 1,045"):
        assert counts in result.out
    clips = read_manifest(tmp_path / "clotho.csv")
    assert len(clips) == 5929 and {len(clip.captions) for clip in clips} == {5}
    assert {clip.path for clip in clips if clip.path.exists()} == set(
        (shared / "data/CLOTHO_v2.1").resolve().rglob("*.wav")
    )
    freezers = [clip.split for clip in clips if clip.path.name == "FREEZER_DOOR_OPEN_CLOSE.wav"]
    assert freezers == ["train", "test"]
    assert next(c.group for c in clips if c.path.name == "Santa Motor.wav") == "evaluation/Zermonth"
