// Recording. The microphone is on only while its panel shows.

import { clock, write, ui } from "./elements.js";

// A browser's filters for speech would remove the very sounds that are to be captioned.
const RAW = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const REFUSALS = {
  NotAllowedError: "The microphone is blocked. Allow it in this site's settings, beside the address bar.",
  NotFoundError: "No microphone was found. Connect one, or choose a file.",
  NotReadableError: "The microphone cannot be opened. Another program may be using it.",
};

// The recording as a file, or null if the signal aborts first.
export async function record(longestSeconds, signal) {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers give the microphone only to localhost and HTTPS. Choose a file instead.");
  }
  write(ui.microphoneState, "Waiting for the microphone…");
  write(ui.elapsed, "");
  ui.finish.disabled = true;
  const stream = await navigator.mediaDevices.getUserMedia({ audio: RAW }).catch((error) => {
    throw new Error(REFUSALS[error.name] ?? `The microphone cannot be used (${error.message}).`);
  });
  const context = new AudioContext();
  let timer;
  try {
    if (signal.aborted) return null;
    const recorder = new MediaRecorder(stream, { audioBitsPerSecond: 128_000 });
    const analyser = context.createAnalyser();
    const samples = new Float32Array(analyser.fftSize);
    const started = performance.now();
    context.createMediaStreamSource(stream).connect(analyser);
    timer = setInterval(() => {
      const seconds = (performance.now() - started) / 1000;
      analyser.getFloatTimeDomainData(samples);
      ui.level.value = 20 * Math.log10(Math.max(1e-5, ...samples));
      write(ui.elapsed, clock(seconds));
      if (seconds > longestSeconds - 2) recorder.stop(); // a background tab's timers are slow
    }, 50);
    write(ui.microphoneState, "Recording");
    ui.finish.disabled = false;
    ui.finish.focus();
    ui.finish.onclick = signal.onabort = () => recorder.stop();
    recorder.start();
    const { data } = await new Promise((resolve) => (recorder.ondataavailable = resolve));
    const suffix = data.type.match(/ogg|mp4/)?.[0] ?? "webm";
    return signal.aborted ? null : new File([data], `recording.${suffix}`, { type: data.type });
  } finally {
    clearInterval(timer);
    context.close();
    for (const track of stream.getTracks()) track.stop();
  }
}
