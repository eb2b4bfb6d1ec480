// The one time axis. The ticks, spectrogram, captions, matches and playhead are shares of its width.

import { clock, element, ui, write } from "./elements.js";
import * as player from "./player.js";

const COLOURS = [[12, 10, 34], [84, 28, 116], [196, 62, 100], [250, 148, 60], [252, 248, 190]];
const STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
const TICK_PIXELS = 72; // between labels, at least
const MOST_ZOOM = 32;
const PALETTE = Array.from({ length: 256 }, (_, level) => {
  const place = (level / 256) * (COLOURS.length - 1);
  const [from, to] = COLOURS.slice(Math.floor(place));
  return [...from.map((value, channel) => value + (to[channel] - value) * (place % 1)), 255];
});

let seconds = 0;
let spectrogram = null; // levels of (columns, bands), lowest band first
let zoom = 1;
let shown = 0; // the playhead's last time

export function show(recording) {
  seconds = recording?.seconds ?? 0;
  spectrogram = recording && {
    bands: recording.bands,
    levels: Uint8Array.from(atob(recording.levels), (byte) => byte.charCodeAt(0)),
  };
  ui.viewport.ariaValueMax = seconds;
  setZoom(1);
}

// A bar over a stretch of time, which plays from its start.
export function bar({ start, end }, title, ...children) {
  const node = element("span", { title }, ...children);
  node.dataset.start = start;
  node.style.left = share(start);
  node.style.width = share(end - start);
  return node;
}

const share = (time) => `${seconds ? (100 * Math.min(time, seconds)) / seconds : 0}%`;

function setZoom(wanted) {
  const most = Math.min(MOST_ZOOM, 2 ** Math.floor(Math.log2(Math.max(1, seconds / 4))));
  zoom = Math.max(1, Math.min(most, wanted));
  ui.zoomOut.disabled = zoom === 1;
  ui.zoomIn.disabled = zoom === most;
  ui.axis.style.width = `${100 * zoom}%`;
  draw();
  reveal(player.position(), 0.5);
  movePlayhead(player.position(), false);
}

function draw() {
  const width = ui.axis.clientWidth;
  const step = STEPS.find((each) => (each / seconds) * width >= TICK_PIXELS) ?? seconds;
  const count = seconds && width ? Math.floor((seconds * (1 - 40 / width)) / step) + 1 : 0;
  ui.ticks.replaceChildren(
    ...Array.from({ length: count }, (_, number) => {
      const tick = element("span", {}, clock(number * step, step < 1));
      tick.style.left = share(number * step);
      return tick;
    }),
  );
  ui.spectrogram.width = 1; // which clears it
  if (spectrogram && width) paint(spectrogram, Math.round(width * devicePixelRatio));
}

// A pixel is the loudest of its columns, so that a click stays visible.
function paint({ levels, bands }, pixels) {
  const columns = levels.length / bands;
  const image = new ImageData(Math.min(columns, pixels), bands);
  for (let x = 0; x < image.width; x++) {
    const [first, last] = [x, x + 1].map((edge) => Math.floor((edge * columns) / image.width));
    for (let band = 0; band < bands; band++) {
      let level = 0;
      for (let column = first; column < last; column++) level = Math.max(level, levels[column * bands + band]);
      image.data.set(PALETTE[level], 4 * ((bands - 1 - band) * image.width + x));
    }
  }
  Object.assign(ui.spectrogram, { width: image.width, height: bands });
  ui.spectrogram.getContext("2d").putImageData(image, 0, 0);
}

// Where a time lies in the viewport: 0 at its left edge and 1 at its right.
const inView = (time) => (time / seconds) * zoom - ui.viewport.scrollLeft / ui.viewport.clientWidth;

function reveal(time, place) {
  ui.viewport.scrollLeft += (inView(time) - place) * ui.viewport.clientWidth;
}

function movePlayhead(time, playing) {
  ui.playhead.style.left = share(time);
  write(ui.time, seconds ? `${clock(time)} / ${clock(seconds)}` : clock(time));
  // Follow a jump, or a playhead that runs off the edge, but not if the user has scrolled away.
  const jumped = Math.abs(time - shown) > 0.5;
  if (zoom > 1 && (jumped || inView(shown) <= 1) && (inView(time) > 1 || (jumped && inView(time) < 0))) {
    reveal(time, 0.1);
  }
  if (jumped || !playing) {
    ui.viewport.ariaValueNow = time.toFixed(1);
    ui.viewport.ariaValueText = ui.time.textContent;
  }
  shown = time;
}

function timeAt({ clientX }) {
  const { left, width } = ui.axis.getBoundingClientRect();
  return seconds * Math.max(0, Math.min(1, (clientX - left) / width));
}

ui.axis.onclick = (event) => {
  const start = event.target.closest("[data-start]")?.dataset.start;
  if (seconds) player.playFrom(start ? Number(start) : timeAt(event));
};
ui.spectrogram.onmousemove = (event) => {
  if (event.buttons === 1) player.seek(timeAt(event));
};
ui.viewport.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const step = Math.min(5, seconds / 10);
  const moves = {
    ArrowLeft: -step, ArrowDown: -step, ArrowRight: step, ArrowUp: step,
    PageDown: -seconds / 10, PageUp: seconds / 10, Home: -seconds, End: seconds,
  };
  const zooms = { "+": 2, "=": 2, "-": 0.5 };
  if (event.key in moves) player.seek(Math.max(0, Math.min(seconds, player.position() + moves[event.key])));
  else if (event.key in zooms) setZoom(zoom * zooms[event.key]);
  else if (event.key === " ") player.toggle();
  else return;
  event.preventDefault();
};
ui.zoomIn.onclick = () => setZoom(zoom * 2);
ui.zoomOut.onclick = () => setZoom(zoom / 2);
player.onTime(movePlayhead);
addEventListener("resize", draw);
