import unicodedata

import pytest

from simtl.metrics import evaluate, join_words, metric_name, normalise, tokenise

# As written, as words, and as a model writes them.
TEXTS = [
    ("狗在叫，（很快）停了。", "狗 在 叫 很 快 停 了", "狗在叫很快停了"),
    ("犬が「ワン」と吠える！", "犬 が ワ ン と 吠 え る", "犬がワンと吠える"),
    ("ﾄﾞｱ・ＴＶの音、𠮷", "ド ア tv の 音 𠮷", "ドアtvの音𠮷"),
    ("播放MP3文件 3.5秒.", "播 放 mp3 文 件 3.5 秒", "播放mp3文件3.5秒"),
    ("หมาเห่า", "ห ม า เ ห่ า", "หมาเห่า"),
    ("개가 짖는다.", "개가 짖는다", None),
    ("कुत्ता धीरे-धीरे भौंकता है।", "कुत्ता धीरे-धीरे भौंकता है", None),
    ("كلبٌ ينبح، ثم يصمت؟", "كلبٌ ينبح ثم يصمت", None),
    ("¡Un bebé llora! ¿Por qué?", "un bebé llora por qué", None),
    ("„Vögel“ zwit\xadschern – laut…", "vögel zwitschern laut", None),
    ("Собака «громко» лает", "собака громко лает", None),
]  # fmt: skip


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(("written", "words", "joined"), TEXTS)
def test_training_and_scoring_find_the_same_words(written, words, joined, form):
    written = unicodedata.normalize(form, written)
    assert tokenise(written) == normalise(written) == words
    assert join_words(words) == (joined or words)
    assert tokenise(join_words(words)) == tokenise(words) == normalise(words) == words


def test_english_training_text_keeps_its_clitics_and_joined_words():
    caption = "A dog’s clip-clop (in/out), 3.5 times; can't_stop & go!"
    assert normalise(caption) == "a dog's clip-clop in/out 3.5 times can't stop go"


def test_chinese_is_scored_by_its_characters_and_not_by_its_full_stop():
    def bleu(*candidates):
        references = [["一只狗在院子里大声地叫。"], ["雨水落在屋顶上。"]]
        return evaluate(candidates, references, ["bleu_1"]).corpus["bleu_1"]

    assert bleu("一只狗在院子里大声地叫", "雨水落在屋顶上") == pytest.approx(1)
    assert bleu("一只猫在院子里大声地叫", "雨水落在屋顶上") == pytest.approx(17 / 18)
    assert bleu("汽车驶过。", "婴儿哭泣。") == pytest.approx(0)


@pytest.mark.parametrize("name", ["cider", "CIDEr", " CIDEr-D", "ciderd", "cider_d"])
def test_cider_is_cider_d(name):
    assert metric_name(name) == "cider_d"
    assert list(evaluate(["a", "b"], [["a"], ["b"]], [name]).corpus) == ["cider_d"]
