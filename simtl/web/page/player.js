// Playback. The sound keeps the time and a silent picture follows it, so either can be a copy.

import { address, percent, ui, write } from "./elements.js";

const { sound, picture } = ui;
const DRIFT_SECONDS = 0.2;
const listeners = [];
let wanted = null; // a place to play from, once there is a sound that plays
let frame;

export const onTime = (listener) => listeners.push(listener);
export const position = () => wanted ?? sound.currentTime;

export function seek(seconds) {
  wanted = ready() ? null : seconds;
  if (ready()) sound.currentTime = seconds;
  tick();
}

export function playFrom(seconds) {
  seek(seconds);
  play();
}

export function toggle() {
  if (ui.play.ariaLabel === "Play") return play();
  sound.pause();
  ui.play.ariaLabel = "Play";
}

export function pause() {
  if (ui.play.ariaLabel === "Pause") toggle();
}

// Play the file as it is, until the server has said what it holds. With no upload, play nothing.
export function open(upload) {
  pause();
  wanted = null;
  picture.hidden = true;
  write(ui.playbackNote, "");
  for (const media of [sound, picture]) {
    media.removeAttribute("src");
    media.load();
  }
  if (upload) sound.src = address(upload.file, upload.signal);
  tick();
}

// Replace what this browser cannot play, or would play on another clock than the captions'.
export async function makePlayable(upload, { seconds, video, exact }) {
  const copy = async (part) => {
    const blob = await upload.convert(part, ({ share }) => {
      if (share !== undefined) write(ui.playbackNote, `Converting the ${part} for this browser… ${percent(share)}`);
    });
    upload.signal.throwIfAborted();
    write(ui.playbackNote, "");
    return address(new Blob([blob], { type: part === "sound" ? "audio/wav" : "video/webm" }), upload.signal);
  };
  const copySound = async () => {
    const source = await copy("sound");
    wanted ??= sound.played.length ? sound.currentTime : 0; // an excerpt's clock may not start at 0
    sound.src = source;
    sound.addEventListener("error", () => fail(sound.error), { signal: upload.signal });
  };
  const original = address(upload.file, upload.signal);
  const plays = exact && (await loaded(sound, upload.signal));
  if (plays && Math.abs(sound.duration - seconds) < 0.5) {
    // The browser may still fail part-way through.
    const recover = () => copySound().catch((error) => upload.signal.aborted || fail(error));
    sound.addEventListener("error", recover, { once: true, signal: upload.signal });
  } else {
    await copySound();
  }
  if (!video) return;
  picture.src = original;
  if (!(await loaded(picture, upload.signal)) || !picture.videoWidth) picture.src = await copy("picture");
  picture.hidden = false;
  tick();
}

const ready = () => sound.readyState > 0 && !sound.error;

function fail({ message }) {
  pause();
  write(ui.playbackNote, `This browser cannot play the sound (${message}).`);
}

function play() {
  ui.play.ariaLabel = "Pause";
  if (ready()) sound.play().catch(() => {}); // a pause or a new source interrupts it
}

async function loaded(media, signal) {
  if (!media.error && media.readyState < media.HAVE_METADATA) {
    await new Promise((resolve) => {
      for (const type of ["loadedmetadata", "error"]) media.addEventListener(type, resolve, { once: true, signal });
    });
  }
  signal.throwIfAborted();
  return !media.error;
}

function tick() {
  const time = position();
  if (picture.readyState > 0) {
    const still = sound.paused || time >= picture.duration;
    const drift = Math.abs(picture.currentTime - Math.min(time, picture.duration));
    if (!picture.seeking && drift > (still ? 0.01 : DRIFT_SECONDS)) picture.currentTime = time;
    // Small drifts are steered out, as each seek stalls the picture.
    const behind = time - picture.currentTime;
    picture.playbackRate = sound.playbackRate * (Math.abs(behind) > 0.04 ? 1 + Math.sign(behind) / 10 : 1);
    if (still) picture.pause();
    else if (picture.paused && !picture.ended) picture.play().catch(() => {});
  }
  for (const listener of listeners) listener(time, !sound.paused);
  cancelAnimationFrame(frame);
  if (!sound.paused) frame = requestAnimationFrame(tick);
}

sound.onloadedmetadata = () => {
  if (wanted !== null) seek(wanted);
  if (ui.play.ariaLabel === "Pause") play();
};
sound.onplay = sound.onpause = () => {
  if (ready()) ui.play.ariaLabel = sound.paused ? "Play" : "Pause"; // media keys also get here
  tick();
};
sound.ontimeupdate = picture.onloadedmetadata = picture.onseeked = tick;
ui.play.onclick = picture.onclick = toggle;
ui.volume.oninput = () => (sound.volume = ui.volume.value);
ui.speed.onchange = () => (sound.playbackRate = sound.defaultPlaybackRate = ui.speed.value);
