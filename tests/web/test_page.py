import io
import shutil

import numpy as np
import pytest

from simtl.audio import write_audio
from simtl.captioning import Caption, Cue
from simtl.web.view import show_timeline
from tests import toy
from tests.recordings import dialogue, kind_of, recording

QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MICROPHONE = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
MARKUP = '<img src=x onerror=document.title=1>"><b>${6*7}{{6}}&amp;'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM + MICROPHONE)


@pytest.fixture
def page(browser, served):
    """The page, which must ask for nothing elsewhere and be refused nothing."""
    page, faults = browser.new_page(), []
    own = (served.url, "data:", "blob:")
    page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
    page.on("response", lambda answer: answer.status < 400 or faults.append(answer.url))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.set_default_timeout(90_000)
    page.goto(served.url)
    yield page
    page.close()
    assert faults == []


def give(page, name, content):
    file = {"name": name, "mimeType": "audio/wav", "buffer": content}
    page.locator("input[type=file]").set_input_files(file)


def test_an_upload_plays_and_gets_a_timeline_and_subtitles(page, tmp_path):
    write_audio(tmp_path / "story.wav", recording(), toy.RATE)
    give(page, f"{MARKUP}.wav", (tmp_path / "story.wav").read_bytes())
    page.locator("#result table").wait_for()
    rows = [row.locator("td").all_inner_texts() for row in page.locator("#result tbody tr").all()]
    assert [(time, kind_of(best), others.count("\n")) for time, best, others in rows] == [
        ("00:02.0 – 00:04.0", "low", 1),
        ("00:07.0 – 00:08.0", "high", 1),
    ]
    picture, cue = (
        page.locator(f"#result {part}").first.bounding_box() for part in ("img", ".cues span")
    )
    assert (cue["x"] - picture["x"]) / picture["width"] == pytest.approx(0.2, abs=0.01)
    assert (page.title(), page.locator("img[src=x]").count()) == ("simtl", 0)

    page.get_by_label("Play", exact=True).click()
    page.wait_for_function("document.querySelector('#time').textContent != '0:00'")
    for label, name in [("SRT", "a.srt"), ("WebVTT", "a.vtt")]:
        with page.expect_download() as download:
            page.get_by_text(f"Download {label}").click()
        download.value.save_as(tmp_path / name)
        assert [kind_of(row[2]) for row in dialogue(tmp_path / name)] == ["low", "high"]


def test_a_large_file_is_refused_and_the_microphone_still_records(page):
    give(page, f"{MARKUP}.wav", bytes(2_000_000))
    page.get_by_text("maximum allowed size").wait_for()
    assert page.locator("img[src=x]").count() == 0
    page.reload()
    page.get_by_label("Record audio").click()
    page.get_by_role("button", name="Record", exact=True).click()
    page.wait_for_timeout(2000)
    page.get_by_role("button", name="Stop").first.click()
    page.get_by_alt_text("Spectrogram").wait_for()


def test_names_and_captions_stay_text(browser):
    page, caption = browser.new_page(), Caption.best_of([(MARKUP, -1), (f"{MARKUP}!", -2)])
    shown = show_timeline(f"{MARKUP}.wav", b"", 2, [Cue(0, 1, caption)])
    page.set_content(shown)
    assert page.locator("h2, td span").all_inner_texts() == [f"{MARKUP}.wav", MARKUP, f"{MARKUP}!"]
    assert page.locator(".cues span").get_attribute("title") == MARKUP
    assert page.locator("a").first.get_attribute("download") == f"{MARKUP}.srt"
    assert page.locator("img, b").count() == 1
    assert not set(shown) & set("${}")


def test_the_spectrogram_shows_a_tone_at_its_time_and_pitch():
    image = pytest.importorskip("PIL.Image")
    from simtl.web.spectrogram import draw_spectrogram

    picture, seconds = draw_spectrogram(np.array_split(recording().astype(np.float32), 777))
    light = np.asarray(image.open(io.BytesIO(picture)).convert("L"))
    quiet, low, high = (light[:, round(time / seconds * light.shape[1])] for time in (1, 3, 7.5))
    assert seconds == 10
    assert quiet.max() < 100 < 200 < min(low.max(), high.max())
    assert high.argmax() < len(light) / 2 < low.argmax()
