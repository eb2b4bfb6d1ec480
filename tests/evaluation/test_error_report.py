"""The page, opened from disk in Chromium."""

import csv
import shutil

import pytest

from simtl.audio import write_audio
from tests import toy

MARKUP = '</script><img src=x onerror=document.title=1>"><b>${6*7}{{6}}&amp;'
CLIPS = {  # the reference, then each system's caption
    "dog #1 100%?é.wav": ("a dog barks", "a dog barks", "a cat meows"),
    "rain.wav": ("rain falls on a roof", "rain falls", "rain falls on rain"),
    "markup.wav": (MARKUP, "wind", MARKUP[:-5]),
    **{f"{n}.wav": (f"bell b{n} rings", *[f"bell b{n} rings"] * 2) for n in range(1042)},
}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser, cli, tmp_path):
    write_audio(tmp_path / next(iter(CLIPS)), toy.sound("low", seconds=2), toy.RATE)
    files = [tmp_path / name for name in ("references.csv", "a.csv", "b.csv")]
    for column, file in enumerate(files):
        with file.open("w", newline="", encoding="utf-8") as stream:
            rows = ((name, texts[column]) for name, texts in CLIPS.items())
            csv.writer(stream).writerows([("file_name", "caption"), *rows])
    report = tmp_path / "pages" / "report.html"
    systems = files[1], f"<i>b</i>={files[2]}"
    result = cli("compare", *systems, files[0], "--metrics=rouge_l", "--report", report)
    assert result.status == 0, result.err
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert not problems


def names(page):
    return page.locator("article h3").all_text_contents()


def test_clips_are_sorted_and_filtered(page):
    dog, rain, markup, *_ = CLIPS
    assert names(page)[:2] == [dog, rain]
    page.select_option("#sort", "changed")
    assert names(page)[:3] == [markup, dog, rain]
    page.fill("#word", "Roof")
    assert (names(page), page.text_content("#count")) == ([rain], "1 of 1,045 clips")
    page.select_option("#where", "caption")
    assert names(page) == []
    page.locator(".card").nth(1).locator("button.invented", has_text="cat").click()
    assert names(page) == [dog]
    assert "missed: dog, barks" in page.text_content("article")


def test_the_audio_plays_from_where_it_lies(page):
    assert page.evaluate("""async () => {
        const audio = document.querySelector("audio");
        audio.muted = true;
        await audio.play();
        return audio.duration;
    }""") == pytest.approx(2)
    assert "No audio file" in page.locator("article").nth(1).text_content()


def test_users_text_stays_text(page):
    page.fill("#word", "markup")
    assert page.text_content("article li") == MARKUP
    assert page.locator(".card h2").all_text_contents() == ["a", "<i>b</i>"]
    assert (page.locator("img, b, i").count(), page.title()) == (0, "Error analysis")


def test_clips_are_drawn_as_the_reader_scrolls(page):
    assert len(names(page)) == 25
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    page.locator("article").nth(49).wait_for()
