// A file, and the server's work on it. The file stays here, so it outlives the connection.

const SILENT_SECONDS = 20; // a working server sends a line every second
const LOST = "The connection to the server was lost. Your recording is still here.";

// What is wrong with a file or a query. Trying again would not help.
export class Refusal extends Error {}

export class Upload {
  #key = null;
  #lifetime = new AbortController();
  signal = this.#lifetime.signal;

  // With no track, the server takes the one that a player would.
  constructor(file, track = "") {
    this.file = file;
    this.track = track;
  }

  // Stop all of its work, and have the server delete it.
  close() {
    this.#lifetime.abort();
    this.forget();
  }

  forget() {
    if (this.#key) remove(this.#key);
    this.#key = null;
  }

  // A task's result. Its other events go to onEvent as they come, but never after an abort.
  async run(task, onEvent, signal = this.signal) {
    const silence = new AbortController();
    const stopped = AbortSignal.any([this.signal, signal, silence.signal]);
    let silent = 0; // counted in ticks, so that a machine that has slept does not give up on waking
    const timer = setInterval(() => ++silent > SILENT_SECONDS && silence.abort(new Error(LOST)), 1000);
    const alive = () => (silent = 0);
    const report = (event) => {
      stopped.throwIfAborted();
      onEvent(event);
    };
    const ask = () =>
      connected(fetch(`recordings/${this.#key}/${task}`, { method: "POST", signal: stopped }));
    try {
      let response = this.#key && (await ask());
      if (!response || response.status === 404) {
        // It was never sent, or the server has restarted or swept it away.
        this.#key = await send(this, stopped, (share) => {
          alive();
          report({ stage: "uploading", share });
        });
        response = await ask();
      }
      if (!response.ok) throw new Error(await response.text());
      for await (const line of lines(response)) {
        alive();
        stopped.throwIfAborted();
        const event = JSON.parse(line || "{}");
        if (event.refusal) throw new Refusal(event.refusal);
        if (event.error) throw new Error(event.error);
        if (event.result) return event.result;
        report(event);
      }
      throw new Error(LOST);
    } finally {
      clearInterval(timer);
    }
  }

  // A copy of the "sound" or the "picture" that any browser plays.
  async convert(part, onEvent) {
    const key = await this.run(part, onEvent);
    try {
      const response = await connected(fetch(`recordings/${key}`, { signal: this.signal }));
      if (!response.ok) throw new Error(LOST);
      return await connected(response.blob());
    } finally {
      remove(key);
    }
  }
}

function remove(key) {
  fetch(`recordings/${key}`, { method: "DELETE", keepalive: true }).catch(() => {});
}

function connected(promise) {
  return promise.catch(() => Promise.reject(new Error(LOST)));
}

// fetch cannot report an upload's progress.
function send({ file, track }, signal, onShare) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", `recordings?${new URLSearchParams({ name: file.name, track })}`);
    request.upload.onprogress = ({ loaded, total }) => signal.aborted || onShare(loaded / total);
    request.onloadend = () =>
      request.status === 201 ? resolve(request.response) : reject(new Error(request.response || LOST));
    signal.addEventListener("abort", () => request.abort());
    request.send(file);
  });
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { done, value } = await connected(reader.read());
    if (done) return;
    const whole = (rest + value).split("\n");
    rest = whole.pop();
    yield* whole;
  }
}
