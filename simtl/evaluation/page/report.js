"use strict";

const CLIPS_AT_ONCE = 25; // more are drawn as the reader scrolls, so a page of any size is quick
const FAULTS = ["missed", "invented", "repeated"];

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [sort, metric, system, word, where] = ["sort", "metric", "system", "word", "where"].map(byId);
const number = (value) => value.toLocaleString("en");
let matches = []; // the clips that pass the filter, in order

// Strings are appended as text nodes, never parsed.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function drawScores() {
  const row = (cells, place) =>
    element("tr", "", ...cells.map((cell) => element(place ? "td" : "th", "", cell)));
  byId("scores").append(...data.table.map(row));
  byId("notes").append(...data.notes.map((note) => element("p", "", note)));
}

function wordButton(text, count, kind, place) {
  const button = element("button", `word ${kind}`, text, element("small", "", number(count)));
  button.onclick = () => {
    [word.value, where.value, system.value] = [text, kind, place];
    update();
    byId("clips").scrollIntoView();
  };
  return button;
}

function summary(one, place) {
  const [mean, shortest, longest] = one.length;
  const [favourite, uses] = one.favourite;
  const repeating = one.faults.repeated.filter((words) => words.length).length;
  const facts = FAULTS.map((kind) => [
    kind,
    ...one.commonest[kind].map(([text, count]) => wordButton(text, count, kind, place)),
  ]);
  facts.push(
    ["length", `${mean.toFixed(1)} words (${shortest} to ${longest}); ` +
      `the references have ${data.referenceLength.toFixed(1)}`],
    ["repetition", `${number(repeating)} of ${number(data.clips.length)} captions repeat a word; ` +
      `${number(one.distinct)} are distinct` +
      (uses > 1 ? `; “${favourite}” is given to ${number(uses)} clips` : "")],
  );
  const terms = facts.flatMap(([term, ...parts]) => [
    element("dt", "", term),
    element("dd", "", ...(parts.length ? parts : ["none"])),
  ]);
  return element("div", "card", element("h2", "", one.name), element("dl", "", ...terms));
}

function player(link) {
  if (!link) return element("p", "aside", "No audio file was found.");
  const audio = Object.assign(element("audio"), { controls: true, preload: "none", src: link });
  audio.onerror = () =>
    audio.replaceWith(element("p", "aside", "The audio has moved, or this browser cannot play it."));
  audio.onplay = () => {
    for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
  };
  return audio;
}

function captionRow(one, clip) {
  const faults = FAULTS.filter((kind) => one.faults[kind][clip].length).map((kind) =>
    element("small", kind, `${kind}: ${one.faults[kind][clip].join(", ")}`));
  return element("tr", "",
    element("th", "", one.name),
    element("td", "score", one.scores[metric.value][clip].toFixed(3)),
    element("td", "", element("p", "caption", one.captions[clip]), ...faults));
}

function card(clip) {
  const { name, audio, references } = data.clips[clip];
  const list = element("ul", "", ...references.map((text) => element("li", "", text)));
  return element("article", "",
    element("div", "", element("h3", "", name), player(audio), list),
    element("table", "", ...data.systems.map((one) => captionRow(one, clip))));
}

// Lower case, with a space before each word, so that " dog" finds "dogs" and not "hotdog".
// A script that is written without spaces gets one before each character.
const searchable = (text) =>
  ` ${text}`.normalize("NFC").toLowerCase()
    .replace(/[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/gu, " $& ")
    .replace(/[^\p{L}\p{M}\p{N}]+/gu, " ").trimEnd();

const known = new Map();
const remembered = (text) => known.get(text) ?? known.set(text, searchable(text)).get(text);

function filter() {
  const chosen = data.systems[system.value];
  const typed = word.value.trim().toLowerCase();
  const faults = chosen.faults[where.value];
  if (faults) return (clip) => faults[clip].some((fault) => !typed || fault === typed);
  if (!typed) return () => true;
  const texts = {
    references: (clip) => data.clips[clip].references,
    caption: (clip) => [chosen.captions[clip]],
    anywhere: (clip) => [
      data.clips[clip].name,
      ...data.clips[clip].references,
      ...data.systems.map((one) => one.captions[clip]),
    ],
  }[where.value];
  const wanted = searchable(typed);
  return (clip) => texts(clip).some((text) => remembered(text).includes(wanted));
}

// Smaller keys come first. A change is from the first system; the first's own is from the last.
function sortKey() {
  const scores = data.systems[system.value].scores[metric.value];
  const other = data.systems.at(system.value === "0" ? -1 : 0).scores[metric.value];
  const sign = data.metrics[metric.value].lower ? -1 : 1;
  return {
    worst: (clip) => sign * scores[clip],
    best: (clip) => -sign * scores[clip],
    changed: (clip) => -Math.abs(scores[clip] - other[clip]),
    listed: (clip) => clip,
  }[sort.value];
}

function showMore() {
  const shown = byId("clips").childElementCount;
  byId("clips").append(...matches.slice(shown, shown + CLIPS_AT_ONCE).map(card));
  byId("more").hidden = shown + CLIPS_AT_ONCE >= matches.length;
}

function update() {
  const key = sortKey();
  matches = [...data.clips.keys()].filter(filter()).sort((a, b) => key(a) - key(b));
  byId("count").value = `${number(matches.length)} of ${number(data.clips.length)} clips`;
  const scrolled = byId("clips").getBoundingClientRect().top < 0;
  byId("clips").replaceChildren();
  showMore();
  if (scrolled) byId("clips").scrollIntoView();
}

drawScores();
byId("summaries").append(...data.systems.map(summary));
metric.append(...data.metrics.map(({ title }, place) => new Option(title, place)));
system.append(...data.systems.map(({ name }, place) => new Option(name, place)));
[metric.value, system.value] = [data.headline, data.systems.length - 1];
if (data.systems.length === 1) {
  sort.querySelector("[value=changed]").remove();
  system.parentElement.hidden = true;
}
byId("controls").oninput = update;
byId("controls").onsubmit = (event) => event.preventDefault();
byId("more").onclick = showMore;
new IntersectionObserver(([more]) => more.isIntersecting && showMore(), { rootMargin: "400px" })
  .observe(byId("more"));
update();
