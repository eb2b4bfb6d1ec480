import pytest

from simtl.errors import SimtlError
from simtl.probe.nets import NetSettings, read_experiment


def test_the_shipped_protocol_is_the_papers():
    paper = read_experiment("urbansound8k")
    assert (paper.front_end, paper.back_end) == ("orthsinc", "aasist")
    assert (paper.sample_rate, paper.kernel, paper.hop) == (44_100, 2048, 128)
    assert (paper.optimiser, paper.batch_size) == ("sgd", 16)
    assert paper.noise > 0 and not paper.spec_augment


def test_a_file_saved_on_windows_and_overrides_change_only_what_they_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.yaml").write_bytes(b"\xef\xbb\xbflr: 1e-3\r\n\r\nepochs: 5\r\n")
    assert read_experiment("~/mine.yaml", ["epochs=7"]) == NetSettings(lr=0.001, epochs=7)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"epoch: 3", "mine.yaml.*'epoch'"),
        (b"epochs: many", "mine.yaml.*epochs=many"),
        (b"- epochs", "not a file of settings"),
        (b"epochs: [", "not a file of settings"),
        (b"epochs: ${", "not a file of settings"),
        (b"~: 1", "not a file of settings"),
        ("epochs: 3 # é".encode("cp1252"), "UTF-8"),
        (b"back_end: resnet", "choose among cnn, lenet"),
        (b"lr: .nan", "lr=nan is out of range"),
        (b"batch_size: 1", "give 2 to"),
        (b"window: 0.05", "has 2 steps"),
        (b"hop: 1000", "skips samples"),
        (b"{hop: 1, kernel: 16384}", "would take 16 GB"),
    ],
)
def test_a_mistake_in_a_file_gets_one_line(content, message, tmp_path):
    (tmp_path / "mine.yaml").write_bytes(content)
    with pytest.raises(SimtlError, match=message) as caught:
        read_experiment(tmp_path / "mine.yaml")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("override", ["epochs", "epochs=[", "speed=3", "lr=${nothing}"])
def test_a_mistaken_override_is_named(override):
    with pytest.raises(SimtlError) as caught:
        read_experiment(None, [override])
    assert override in str(caught.value)


def test_an_unknown_name_lists_the_shipped_ones():
    with pytest.raises(SimtlError, match="small or urbansound8k"):
        read_experiment("~esc")
