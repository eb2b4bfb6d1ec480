import gzip
import hashlib
import json
import zipfile
from pathlib import Path

import pytest
import torch

import simtl
from simtl.audio.clips import clip_digests, open_source
from simtl.manifest import read_column, read_manifest, read_predictions, write_manifest
from simtl.training import train
from tests import toy
from tests.shards import write_parquet, write_tar

pytest.importorskip("pyarrow")


def held(clips):
    return [(clip.name, open_source(clip).read(), clip.captions) for clip in clips]


@pytest.fixture(scope="module")
def shipped(toy_manifest, tmp_path_factory):
    """The toy task as files, as Parquet with a row for each caption, and as tars."""
    folder, clips = tmp_path_factory.mktemp("shipped"), read_manifest(toy_manifest)
    for split, name in ("train", "train"), ("val", "validation"), ("test", "test"):
        rows, members = [], []
        for clip in (clip for clip in clips if clip.split == split):
            audio = {"bytes": clip.path.read_bytes(), "path": clip.path.name}
            rows += [{"audio": audio, "caption": caption} for caption in clip.captions]
            members += [(f"{clip.path.stem}.json", {"text": clip.captions})]
            members += [(clip.path.name, audio["bytes"])]
        write_parquet(folder / f"parquet/data/{name}-00000-of-00002.parquet", rows[:3], None, 2)
        write_parquet(folder / f"parquet/data/{name}-00001-of-00002.parquet", rows[3:], None, 2)
        write_tar(folder / f"tars/{split}/0.tar", members)
    return toy_manifest, folder / "parquet", folder / "tars"


def test_files_parquet_and_tars_train_to_the_same_weights(shipped, tmp_path, monkeypatch):
    results = []
    for number, manifest in enumerate(shipped):
        monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / f"cache{number}"))  # each is decoded
        quick = "train.epochs=1", "model.text_branch=false", "score_test=false"
        results.append(train(toy.settings(manifest, tmp_path / str(number), *quick)).captioner)
    for other in results[1:]:
        ours, theirs = other.model.state_dict(), results[0].model.state_dict()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        assert other.checkpoint.seen.digests == results[0].checkpoint.seen.digests


@pytest.mark.parametrize("form", [1, 2], ids=["parquet", "tars"])
def test_the_commands_take_shards(cli, shipped, toy_model, tmp_path, form, monkeypatch):
    def scores(*args):
        return json.loads(cli(*args, "--metrics", "cider_d", "--json").out)["scores"]

    monkeypatch.chdir(tmp_path)
    shards, out = shipped[form], tmp_path / "all.csv"
    expected = scores("test", shipped[0], "--model", toy_model)
    assert scores("test", shards, "--model", toy_model, "--report", tmp_path / "r.html") == expected
    assert cli("caption", shards, "--model", toy_model, "-o", out).status == 0
    assert len(read_predictions(out)) == 21
    assert scores("evaluate", out, shards, "--split", "test") == expected
    assert cli("check", shards).status == cli("audit", shards).status == 0
    [match] = simtl.load(toy_model).search(shards, "static hisses", top=1)
    assert match.path.name.startswith("noise")
    clips = read_manifest(shards)
    assert cli("caption", shards, "--model", toy_model, "-o", clips[0].path, "--overwrite").status


@pytest.mark.parametrize("form", [1, 2], ids=["parquet", "tars"])
def test_a_csv_file_may_list_clips_inside_shards(shipped, tmp_path, form):
    clips = read_manifest(shipped[form])
    write_manifest(clips[::2], tmp_path / "some.csv")
    again = read_manifest(tmp_path / "some.csv")
    assert [each[1:] for each in held(again)] == [each[1:] for each in held(clips[::2])]
    assert list(read_column(tmp_path / "some.csv", "split")) == [clip.key for clip in clips[::2]]


def test_a_tars_samples_are_found_as_webdataset_and_plain_tar_name_them(tmp_path):
    members = [
        *(("./a/1.cls", b"7"), ("./a/1.flac", b"one"), ("./a/1.txt", b"a dog\n")),
        *(("Y_3.0_4.0.wav", b"two"), ("Y_3.0_4.0.json", {"caption": "rain", "path": "/gone.wav"})),
        *(("3.left.mp3", b"three"), ("3.txt", b"wind"), ("a/._1.flac", b""), ("x.jpg", b"")),
    ]
    clips = read_manifest(write_tar(tmp_path / "s.tar", members))
    assert held(clips) == [
        ("s.tar/a/1.flac", b"one", ("a dog",)),
        ("s.tar/Y_3.0_4.0.wav", b"two", ("rain",)),
        ("s.tar/3.left.mp3", b"three", ("wind",)),
    ]
    assert clips[0].labels == ("7",)
    assert clip_digests(clips)[1] == hashlib.sha256(b"two").hexdigest()


def test_parquet_rows_are_one_clip_only_if_name_and_audio_agree(tmp_path):
    files = [("a.wav", b"1"), ("a.wav", b"2"), ("a.wav", b"1"), (None, b"3"), ("b.wav", None)]
    rows = [
        {"audio": {"path": name, "bytes": data}, "text": f"w{row}", "label": row % 2, "v": [0.5]}
        for row, (name, data) in enumerate(files)
    ]
    features = {"label": {"_type": "ClassLabel", "names": ["dog", "rain"]}}
    *inside, outside = read_manifest(write_parquet(tmp_path / "s.parquet", rows, features))
    assert held(inside) == [
        ("s.parquet/a.wav", b"1", ("w0", "w2")),
        ("s.parquet/0-1/a.wav", b"2", ("w1",)),
        ("s.parquet/0-3", b"3", ("w3",)),
    ]
    assert [clip.labels for clip in inside] == [("dog",), ("rain",), ("rain",)]
    assert (outside.path, outside.member) == (tmp_path / "b.wav", None)


def test_parquet_may_have_bare_bytes_several_audio_columns_or_only_paths(tmp_path):
    shard = write_parquet(tmp_path / "s.parquet", [{"id": 7, "Dry": b"1", "wet": b"2"}])
    with pytest.raises(simtl.SimtlError, match=r"dry, wet.*--clip-column"):
        read_manifest(shard)
    for column, data in ("Dry", b"1"), ("wet", b"2"):
        assert held(clips := read_manifest(shard, column)) == [("s.parquet/7", data, ())]
        assert clip_digests(clips) == [hashlib.sha256(data).hexdigest()]
    rows = [{"file_name": "a.wav", "start": 1.0, "end": None, "captions": ["a dog", "barks"]}]
    [clip] = read_manifest(write_parquet(shard, rows))
    assert (clip.key, clip.captions) == (f"{tmp_path}/a.wav#t=1", ("a dog", "barks"))


def test_a_shard_that_is_cut_anywhere_is_refused(tmp_path):
    tar = write_tar(
        tmp_path / "s.tar", [(f"{n}.{x}", {"a": 1}) for n in "12" for x in ("wav", "json")]
    )
    parquet = write_parquet(tmp_path / "s.parquet", [{"audio": b"1" * 999}])
    for shard, sizes in (tar, range(0, 8192 + 1, 256)), (parquet, (0, 4, 200)):
        whole = shard.read_bytes()
        for size in sizes:
            shard.write_bytes(whole[:size])
            with pytest.raises(simtl.SimtlError, match=r"s\..*download it again"):
                read_manifest(shard)


def test_shards_of_no_split_do_not_join_those_of_a_split(tmp_path):
    for name in ("train-0.tar", "more.tar"):
        write_tar(tmp_path / name, [("1.wav", b"1")])
    with pytest.raises(simtl.SimtlError, match=r"but not more\.tar"):
        read_manifest(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv.gz", "path,caption\na.wav,a dog\n"),
        ("m.jsonl.gz", '{"path": "a.wav", "text": "a dog"}'),
    ],
)
def test_gzipped_tables_are_read(tmp_path, name, text):
    (tmp_path / name).write_bytes(data := gzip.compress(text.encode()))
    [clip] = read_manifest(tmp_path / name)
    assert (clip.path, clip.captions) == (tmp_path / "a.wav", ("a dog",))
    (tmp_path / name).write_bytes(data[:-9])
    with pytest.raises(simtl.SimtlError, match="cut short"):
        read_manifest(tmp_path / name)


def test_other_formats_are_named(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "m.xlsx", "w") as workbook:
        workbook.writestr("[Content_Types].xml", "<Types/>")
    tar = write_tar(tmp_path / "s.bin", [("1.wav", b"1")])
    (tmp_path / "s.tar.gz").write_bytes(gzip.compress(tar.read_bytes()))
    (tmp_path / "cuts.jsonl.gz").write_bytes(gzip.compress(b'{"id": "a", "supervisions": []}'))
    write_parquet(tmp_path / "s.parquet", [{"audio": {"array": [0.5], "sampling_rate": 8000}}])
    for name, kind in {
        "m.xlsx": "Excel workbook",
        "s.bin": "a tar under another name",
        "s.tar.gz": "compressed tar",
        "cuts.jsonl.gz": "Lhotse's cuts",
        "s.parquet": "decoded samples",
    }.items():
        result = cli("check", tmp_path / name)
        assert result.status == 1 and kind in result.err and result.err.count("\n") == 1


def test_the_manuals_script_lists_wavcaps_without_its_overlaps(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/pretraining.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    sources = {
        "AudioSet_SL": "as",
        "BBC_Sound_Effects": "bbc",
        "FreeSound": "fsd",
        "SoundBible": "sb",
    }
    files = {"blacklist/blacklist_exclude_all_ac": {"AudioSet": ["Y1.wav"], "FreeSound": ["2"]}}
    for source, short in sources.items():
        ids = ["Y1.wav", "Y2.wav"] if short == "as" else ["1", "2"]
        files[f"{source}/{short}_final"] = {"data": [{"id": i, "caption": "A dog."} for i in ids]}
        write_tar(Path(f"{source}.tar"), [(f"./{Path(i).stem}.flac", i.encode()) for i in ids])
    for name, content in files.items():
        (file := Path(f"json_files/{name}.json")).parent.mkdir(parents=True)
        file.write_text(json.dumps(content))
    exec(manual.partition("```python")[2].partition("```")[0], {})
    kept = [data for _, data, _ in held(read_manifest("wavcaps.csv"))]
    assert kept == [b"Y2.wav", b"1", b"2", b"1", b"1", b"2"]
