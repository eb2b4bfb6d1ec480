// What happens to a recording, from being chosen to being cleared.

import * as axis from "./axis.js";
import * as captions from "./captions.js";
import { address, element, percent, ui, write } from "./elements.js";
import { record } from "./microphone.js";
import * as player from "./player.js";
import { Refusal, Upload } from "./upload.js";

const STAGES = { waiting: "Waiting for a turn", uploading: "Uploading", reading: "Reading", captioning: "Captioning" };
const DOWNLOADS = { srt: "SRT", vtt: "WebVTT", csv: "CSV" };

let settings = { megabytes: Infinity, minutes: Infinity, search: true }; // until the server says
let upload = null;
let playable = null; // the promise of a recording's sound and picture
let captioning, searching, recording; // the AbortController of each

function open(file, fromMicrophone = false, track = "") {
  if (file && file.size > settings.megabytes * 1e6) {
    const megabytes = Math.ceil(file.size / 1e5) / 10;
    return complain(`${file.name} is ${megabytes} MB, and the limit is ${settings.megabytes} MB. Compress it, or cut it in parts.`);
  }
  recording?.abort();
  upload?.close();
  upload = file && new Upload(file, track);
  if (!track) ui.track.hidden = true;
  ui.save.hidden = !fromMicrophone;
  if (fromMicrophone) Object.assign(ui.save, { download: file.name, href: address(file, upload.signal) });
  playable = null;
  layOut();
  complain("");
  write(ui.name, file?.name ?? "");
  ui.query.value = "";
  ui.results.hidden = true;
  search();
  player.open(upload);
  captions.clear();
  axis.show(null);
  (file ? ui.viewport : ui.choose).focus({ focusVisible: file ? false : undefined });
  if (file) caption();
}

function layOut() {
  ui.microphone.hidden = !recording || recording.signal.aborted;
  ui.recording.hidden = !upload;
  ui.start.hidden = Boolean(upload) || !ui.microphone.hidden;
}

function complain(message, retry) {
  ui.problem.hidden = !message;
  ui.problemText.textContent = message;
  ui.retry.hidden = !retry;
  ui.retry.onclick = retry;
  if (message) ui.problem.scrollIntoView({ block: "nearest" });
}

const report = (error) => complain(error.message, error instanceof Refusal ? null : caption);

async function caption() {
  const current = upload;
  captioning?.abort();
  captioning = new AbortController();
  const signal = AbortSignal.any([current.signal, captioning.signal]);
  complain("");
  write(ui.summary, "");
  offer({});
  showProgress({ stage: "uploading", share: null });
  try {
    const files = await current.run("timeline", onEvent, signal);
    ui.working.hidden = true;
    if (captions.count()) offer(files);
    else if (ui.notes.textContent) write(ui.summary, "What the model heard is silent, so there are no captions.");
    else write(ui.summary, "This recording is silent, so it has no captions.");
  } catch (error) {
    if (signal.aborted) return;
    ui.working.hidden = true;
    if (error instanceof Refusal && ui.results.hidden && ui.save.hidden) open(null);
    report(error);
  }
}

function onEvent(event) {
  if (event.stage) showProgress(event);
  if (event.cue) captions.add(event.cue);
  if (!event.recording) return;
  showProgress({ stage: "captioning", share: 0 });
  captions.clear();
  axis.show(event.recording);
  showLeftOut(event.recording);
  ui.results.hidden = false;
  ui.search.hidden = !settings.search;
  const current = upload;
  playable ??= player.makePlayable(current, event.recording).catch((error) => {
    if (current.signal.aborted) return;
    playable = null;
    write(ui.playbackNote, "");
    report(error);
  });
}

// What the model does not hear: other sound tracks, damage, ultrasound.
function showLeftOut({ tracks, track, notes }) {
  ui.track.replaceChildren(...tracks.map((name, index) => element("option", { value: index + 1 }, `Track ${name}`)));
  ui.track.value = track;
  ui.track.hidden = tracks.length < 2;
  write(ui.notes, notes.map((note) => `${note[0].toUpperCase()}${note.slice(1)}.`).join(" "));
}

// A share of null is unknown, and the bar then only shows that work goes on.
function showProgress({ stage, share }) {
  ui.working.hidden = false;
  write(ui.stage, STAGES[stage]);
  write(ui.share, percent(share));
  if (share === null) ui.progress.removeAttribute("value");
  else ui.progress.value = share;
}

function offer(files) {
  const link = (name, blob, label) =>
    element("a", { download: name, href: address(blob, upload.signal), ariaLabel: `Download ${label}` }, label);
  const stem = upload.file.name.replace(/(?<=.)\.[^.]*$/, "");
  const links = Object.entries(files).map(([form, text]) =>
    link(`${stem}.${form}`, new Blob([text], { type: "application/octet-stream" }), DOWNLOADS[form]),
  );
  ui.downloads.replaceChildren(...(links.length ? [element("span", { className: "note" }, "Download"), ...links] : []));
}

async function search() {
  const query = ui.query.value.trim();
  searching?.abort();
  const { signal } = (searching = new AbortController());
  const say = (text) => signal.aborted || write(ui.searchNote, text);
  captions.showMatches([]);
  say(query && "Searching…");
  if (!query) return;
  try {
    const indexing = ({ stage, share }) => stage === "indexing" && say(`Searching… ${percent(share)}`);
    const matches = await upload.run(`search?${new URLSearchParams({ query })}`, indexing, signal);
    captions.showMatches(matches);
    say(matches.length ? `The moments most like “${query}”, with their cosine similarity. Some moment always comes first, even if the sound is not there.` : "There is no sound to search.");
  } catch (error) {
    say(error.message);
  }
}

async function useMicrophone() {
  recording?.abort();
  const session = (recording = new AbortController());
  session.signal.addEventListener("abort", layOut);
  player.pause();
  complain("");
  layOut();
  try {
    const file = await record(60 * settings.minutes, session.signal);
    if (file) open(file, true);
  } catch (error) {
    if (!session.signal.aborted) complain(error.message);
  } finally {
    session.abort();
  }
}

ui.choose.onclick = ui.replace.onclick = () => ui.file.click();
ui.file.onchange = () => {
  if (ui.file.files.length) open(ui.file.files[0]);
  ui.file.value = ""; // so that the same file can be chosen again
};
ui.track.onchange = () => open(upload.file, false, ui.track.value);
ui.clear.onclick = () => open(null);
ui.stop.onclick = () => {
  captioning.abort();
  ui.working.hidden = true;
  complain("Captioning was stopped before the end.", caption);
  ui.retry.focus();
};
ui.record.onclick = ui.recordAgain.onclick = useMicrophone;
ui.discard.onclick = () => {
  recording.abort();
  (upload ? ui.recordAgain : ui.record).focus();
};
ui.search.onsubmit = (event) => {
  event.preventDefault();
  search();
};
ui.query.oninput = () => {
  if (!ui.query.value) search();
};

// A file may be dropped anywhere. Left alone, the browser would leave the page to open it.
ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  ui.drop.hidden = false;
};
ondragleave = (event) => {
  if (!event.relatedTarget) ui.drop.hidden = true;
};
ondrop = (event) => {
  const { files, items } = event.dataTransfer;
  ui.drop.hidden = true;
  if (!files.length) return;
  event.preventDefault();
  if (files.length > 1 || items[0].webkitGetAsEntry()?.isDirectory) {
    complain("Drop one file at a time. For many files or a folder, use the command simtl caption.");
  } else open(files[0]);
};
onpagehide = () => upload?.forget();

settings = await (await fetch("settings")).json();
write(ui.limits, `Up to ${settings.megabytes} MB and ${settings.minutes} min. It goes only to the machine that serves this page.`);
