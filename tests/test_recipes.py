import pytest
import torch

from recipes import phrases, rules, sounds
from simtl.encoders.labels import audioset_classes


@pytest.mark.parametrize(
    ("caption", "stages"),
    [
        ("A man speaks as a dog barks, followed by a beep", [0, 0, 1]),
        ("A crowd cheers after a horn blows", [1, 0]),
        ("Rain falls and then thunder roars before wind blows", [0, 1, 2]),
        ("Then a sandal squeaks", [0]),
    ],
)
def test_phrases_are_put_in_order_of_time(caption, stages):
    assert [phrase.stage for phrase in phrases.split_phrases(caption)] == stages


@pytest.mark.parametrize(
    ("phrase", "neutral"),
    [
        ("an adult male clears his throat", "a person clears their throat"),
        ("two women laugh", "two people laugh"),
        ("a female voice on a manual phone", "a voice on a manual phone"),
    ],
)
def test_a_sex_can_be_left_out(phrase, neutral):
    assert phrases.sex(phrase)
    assert phrases.without_sex(phrase) == neutral


def test_a_label_goes_to_the_phrase_that_explains_it():
    clips = [["a dog barks", "rain falls"], ["a dog barks"], ["rain falls"], ["a bell"]] * 200
    labels = torch.tensor([[1.0, 1], [1, 0], [0, 1], [0, 0]] * 200)
    assert phrases.implied_classes(clips, labels)[:2].round().tolist() == [[1, 0], [0, 1]]


def test_rules_give_english():
    names = list(audioset_classes().values())
    assert rules.rules()[names.index("Accordion")] == ["an accordion *plays"]
    verbs = "*runs *buzzes *is *snores *plays *flies"
    assert rules.as_gerund(verbs) == "running buzzing being snoring playing flying"
    assert names.index("Music") in phrases.named_classes("loud music is playing")
    assert not phrases.named_classes("an engine runs")


def test_no_training_sound_is_in_fold_5_or_audiocaps_val_or_test(shared):
    data = shared / "data"
    train = {sound.path for sound in sounds.read_sounds(data) if sound.split == "train"}
    assert not any(path.name.startswith("5-") and path.parent.name == "esc50" for path in train)
    tables = (data / f"AUDIOCAPS/csv_files_v1/{split}.csv" for split in ("val", "test"))
    videos = {f"yt:{row['youtube_id']}" for table in tables for row in sounds.rows(table)}
    assert not videos & {row["group"] for row in sounds.rows(data / "sounds/sounds.csv")}
