import re
from pathlib import Path

from simtl.encoders import audio_encoder_names, load_audio_encoder
from tests.encoders.standins import noise


def test_the_manuals_plug_in_works_once_installed(tmp_path, monkeypatch, cpu):
    manual = (Path(__file__).parents[2] / "docs/encoders.md").read_text("utf-8")
    (tmp_path / "my_package.py").write_text(
        re.search("```python\n([^`]*class MelEncoder.*?)```", manual, re.S)[1]
    )
    (record := tmp_path / "my_package-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[simtl.audio_encoders]\nmel = my_package:MelEncoder")
    monkeypatch.syspath_prepend(tmp_path)
    assert "mel" in audio_encoder_names()
    assert load_audio_encoder("mel", cpu).encode(noise(45, 32_000), 1).values.shape == (450, 64)


def test_a_plug_in_takes_the_place_of_ours(tmp_path, monkeypatch, cpu):
    (record := tmp_path / "other-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: other\nVersion: 1\n")
    entry = "[simtl.audio_encoders]\nhtsat = simtl.encoders.whisper:tiny"
    (record / "entry_points.txt").write_text(entry)
    monkeypatch.syspath_prepend(tmp_path)
    assert load_audio_encoder("htsat", cpu, "random").width == 384
