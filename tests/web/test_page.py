"""The page in real browsers."""

import base64
import re
import shutil

import pytest

from simtl.audio import write_audio
from simtl.captioning import Caption, Cue
from tests import toy
from tests.recordings import STORY, dialogue, ffmpeg, kind_of, recording
from tests.web.browsers import (
    CHROMIUM,
    box,
    click,
    give,
    kinds,
    plays_from,
    start_firefox,
    texts,
    time_at,
    until,
    wait_for,
)

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

MARKUP = '<img src=x onerror=document.title=1>"><b>R&B ${6*7}{{6}}&amp;'
THREE_MINUTES = [(None, 2), ("low", 2), (None, 138), ("high", 3), (None, 25), ("low", 2), (None, 8)]


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=90_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program("chromium"), args=CHROMIUM)


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with start_firefox(program("firefox-esr"), tmp_path_factory.mktemp("firefox")) as page:
        yield page


@pytest.fixture
def page(chromium, served):
    """The page, which must ask for nothing elsewhere and raise no error."""
    page, faults = chromium.new_page(), []
    own = (served.url, "blob:")
    page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.set_default_timeout(90_000)
    page.goto(served.url)
    expect(page.locator("#limits")).to_contain_text("Up to 8 MB and 4 min")
    yield page
    page.close()
    assert faults == []


@pytest.fixture(params=["page", "firefox"], ids=["chromium", "firefox"])
def either(request, served):
    page = request.getfixturevalue(request.param)
    page.goto(served.url)
    wait_for(page, "limits.textContent")
    page.evaluate("sound.muted = true")  # or Firefox needs a sound card
    return page


@pytest.fixture
def story(tmp_path):
    def story(name, parts=STORY):
        write_audio(tmp_path / name, recording(parts), toy.RATE)
        return tmp_path / name

    return story


def drop(page, path):
    """Drop a file on the player, and say whether the browser was kept from opening it."""
    return page.evaluate(f"""(() => {{
        const dataTransfer = new DataTransfer();
        const content = atob("{base64.b64encode(path.read_bytes()).decode()}");
        const bytes = Uint8Array.from(content, byte => byte.charCodeAt(0));
        dataTransfer.items.add(new File([bytes], "{path.name}"));
        const options = {{dataTransfer, bubbles: true, cancelable: true}};
        return ["dragover", "drop"].every(t => !player.dispatchEvent(new DragEvent(t, options)));
    }})()""")


def downloaded(page, label, folder):
    with page.expect_download() as download:
        page.get_by_label(f"Download {label}").click()
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def test_a_caption_its_bar_and_the_spectrogram_play_from_there(either, story):
    page = either
    give(page, story("three minutes.wav", THREE_MINUTES))
    assert kinds(page) == ["low", "high", "low"]
    assert time_at(page, "#bars :nth-child(2)") == pytest.approx(142, abs=0.2)
    minutes, seconds = texts(page, "#ticks :last-child")[0].split(":")
    labelled = 60 * int(minutes) + int(seconds)
    assert time_at(page, "#ticks :last-child") == pytest.approx(labelled, abs=0.2)
    assert plays_from(page, "#spectrogram", 100 / 180) == pytest.approx(100, abs=0.3)
    assert plays_from(page, "#bars :nth-child(3)") == pytest.approx(170)
    assert plays_from(page, "#rows tr:nth-child(2) button") == pytest.approx(142)


def test_replacing_or_clearing_drops_a_running_file_at_once(either, served, story):
    page, served.hold_from, slow = either, 5, story("slow.wav")
    give(page, slow)
    until(lambda: len(texts(page, "#rows tr")) == 1)
    assert texts(page, "#stage, #share") == ["Captioning", "40%"]
    assert drop(page, story("next.wav", [("high", 1)]))
    assert kinds(page) == ["high"]
    assert page.evaluate("downloads.querySelector('a').download") == "next.srt"
    until(lambda: "closed" in served.jobs[0] and len(served.uploads.held) == 1)

    give(page, slow)
    until(lambda: texts(page, "#stage, #share") == ["Captioning", "40%"])
    click(page, "#clear")
    until(lambda: "closed" in served.jobs[2] and not any(served.folder.iterdir()))
    assert page.evaluate("document.activeElement.textContent") == "Choose a file"


def test_any_format_is_captioned_and_plays(either, story, tmp_path):
    page, source = either, story("story.wav")
    film = ["-f", "lavfi", "-i", "testsrc=s=64x48:r=25:d=10"]
    for name, options in {
        "sound.webm": [],
        "sound.mp4": [],
        "alac.m4a": ["-c:a", "alac"],
        "sound.aiff": [],
        "film.webm": [*film, "-c:v", "libvpx"],
        "film.ts": [*film, "-c:v", "mpeg2video", "-c:a", "ac3", "-ar", 48_000],
    }.items():
        ffmpeg("-i", source, *options, tmp_path / name)
        give(page, tmp_path / name)
        wait_for(page, f"document.querySelector('#name').textContent == '{name}'")
        assert len(kinds(page)) == 2, name
        wait_for(
            page, "!picture.hidden && picture.videoWidth" if "film" in name else "picture.hidden"
        )
        assert plays_from(page, "#rows tr:last-child button") == pytest.approx(7, abs=0.3)
        wait_for(page, "picture.hidden || Math.abs(picture.currentTime - sound.currentTime) < 0.1")


def test_search_and_the_axis_work_from_the_keyboard(page, story):
    give(page, story("three minutes.wav", THREE_MINUTES))
    kinds(page)
    for key in ["End", "PageDown", "ArrowLeft", "+", "+"]:  # the axis has the focus
        page.keyboard.press(key)
    expect(page.locator("#time")).to_have_text("2:37 / 3:00")
    assert box(page, "#spectrogram")["width"] == pytest.approx(4 * box(page, "#viewport")["width"])
    assert plays_from(page, "#viewport", 0.5 - 1 / 9) == pytest.approx(152, abs=0.2)
    page.get_by_role("searchbox").fill("a high whistle is blown")
    page.keyboard.press("Enter")
    page.locator("#matches button").first.press("Enter")
    assert wait_for(page, "!sound.paused && began < 150 && began") == 142  # once the jump is made
    assert time_at(page, "#marks :first-child") == pytest.approx(142, abs=0.2)


def test_a_lost_server_is_reported_and_the_recording_is_kept(page, served, story, tmp_path):
    served.hold_from = 5
    give(page, story("slow.wav"))
    expect(page.locator("#rows tr")).to_have_count(1)
    served.stop()
    expect(page.get_by_role("alert")).to_contain_text("The connection to the server was lost")
    assert plays_from(page, "#rows button") == 2
    served.hold_from = None
    served.start()
    page.get_by_role("button", name="Try again").click()
    assert kinds(page) == ["low", "high"]
    for label in ("SRT", "WebVTT"):
        rows = dialogue(downloaded(page, label, tmp_path))
        assert [(row[0], kind_of(row[2])) for row in rows] == [
            ("0:00:02.00", "low"),
            ("0:00:07.00", "high"),
        ]


def test_another_sound_track_is_named_and_can_be_chosen(page, story, tmp_path):
    tracks = ["-map", 0, "-map", 0, "-filter:a:0", "volume=0", "-c:a", "flac"]
    ffmpeg("-i", story("story.wav"), *tracks, path := tmp_path / "two.mka")
    give(page, path)
    expect(page.locator("#notes")).to_have_text("Sound track 1 was read, and not 2.")
    page.get_by_label("Sound track").select_option("2")
    expect(page.get_by_label("Download SRT")).to_be_visible()
    assert kinds(page) == ["low", "high"]
    expect(page.locator("#notes")).to_be_hidden()
    give(page, story("story.wav"))
    expect(page.get_by_label("Sound track")).to_be_hidden()


def test_a_server_that_falls_silent_is_reported(page, story):
    page.clock.install()
    page.route("**/timeline", lambda route: None)  # never answered
    with page.expect_request("**/timeline"):
        give(page, story("story.wav"))
    page.clock.fast_forward(3_600_000)  # as when a laptop sleeps
    expect(page.get_by_role("alert")).to_be_hidden()
    page.clock.run_for(21_000)
    expect(page.get_by_role("alert")).to_contain_text("The connection to the server was lost")


def test_names_and_captions_stay_text_and_fit_a_phone(
    page, captioner, story, tmp_path, monkeypatch
):
    page.set_viewport_size({"width": 360, "height": 740})
    (large := tmp_path / f"{MARKUP}.flac").write_bytes(bytes(8_000_001))
    give(page, large)
    expect(page.get_by_role("alert")).to_contain_text(
        f"{large.name} is 8.1 MB, and the limit is 8 MB"
    )
    (text := tmp_path / f"{MARKUP}.mp3").write_text("not sound")
    give(page, text)
    expect(page.get_by_role("alert")).to_contain_text(f"{text.name} is not audio")
    captions = [MARKUP, "long" * 40]
    cue = Cue(0, 1, Caption.best_of(zip(captions, (-1, -2), strict=True)))
    monkeypatch.setattr(captioner, "caption_windows", lambda *_, **__: iter([cue]))
    give(page, story(f"{MARKUP}.wav"))
    assert page.get_by_label("Download CSV").get_attribute("download") == f"{MARKUP}.csv"
    page.get_by_role("searchbox").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#search-note")).to_contain_text(MARKUP)
    assert page.locator("#name, bdi").all_inner_texts() == [f"{MARKUP}.wav", *captions]
    assert (page.title(), page.locator("main img").count()) == ("simtl", 0)
    rights = "nodes => nodes.map(node => node.getBoundingClientRect().right)"
    assert max(page.locator("main *:not(#axis *)").evaluate_all(rights)) <= 360


def test_the_microphone_is_refused_plainly_and_never_left_on(page):
    page.evaluate("""() => {
        const ask = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        window.tracks = [];
        navigator.mediaDevices.getUserMedia = async (options) => {
            const stream = await ask(options);
            tracks.push(...stream.getTracks());
            return stream;
        };
    }""")
    record = page.get_by_role("button", name="Record", exact=True)
    page.context.grant_permissions([])
    record.click()
    expect(page.get_by_role("alert")).to_contain_text("The microphone is blocked")
    page.context.grant_permissions(["microphone"])
    for ending in ("Cancel", "Stop and caption"):
        record.click()
        expect(page.locator("#elapsed")).to_have_text(re.compile("0:(?!00)"))
        page.get_by_role("button", name=ending).click()
    page.locator("#results").wait_for()
    assert page.evaluate("tracks.map(track => track.readyState)") == ["ended", "ended"]
    assert 0 < plays_from(page, "#spectrogram") < page.evaluate("sound.duration")
