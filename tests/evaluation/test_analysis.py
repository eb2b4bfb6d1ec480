import pytest

from simtl.evaluation.analysis import Analyser, Faults


def test_words_are_missed_invented_and_repeated():
    analyse = Analyser(
        [
            ["A dog barks at cars", "Dogs are barking loudly", "A dog barks as a car passes"],
            ["Rain falls."],
        ]
    )
    analysis = analyse(["A dog and a dog, barking at a cat", ""])
    assert analysis.clips == [Faults(["cars"], ["cat"], ["dog"]), Faults(["rain", "falls"], [], [])]
    assert (analysis.lengths, analyse.mean_length) == ([9, 0], 4.5)


@pytest.mark.parametrize(
    "forms",
    [
        "hum hums humming hummed",
        "cry cries crying cried",
        "hiss hisses hissing",
        "ring rings ringing",
        "whistle whistles whistling whistled",
        "use uses using used",
        "speed speeds speeding",
        "bus buses",
        "man men",
    ],
)
def test_the_forms_of_a_word_are_one_word(forms):
    first, *others = forms.split()
    analysis = Analyser([[first]] * len(others))(others)
    assert analysis.clips == [Faults([], [], [])] * len(others)
