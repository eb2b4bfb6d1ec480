// Making and finding elements. Names and captions only ever become text nodes, never markup.

export const ui = Object.fromEntries(
  [...document.querySelectorAll("[id]")].map((node) => [
    node.id.replace(/-(.)/g, (_, letter) => letter.toUpperCase()),
    node,
  ]),
);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Screen readers announce every change, so the same text is not written twice.
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// 75.25 -> "1:15", or "1:15.3" with tenths.
export function clock(seconds, tenths = false) {
  const total = tenths ? Math.round(seconds * 10) : Math.floor(seconds + 1e-3) * 10;
  const [hours, minutes] = [Math.floor(total / 36000), Math.floor(total / 600) % 60];
  const rest = ((total % 600) / 10).toFixed(tenths ? 1 : 0).padStart(tenths ? 4 : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

export const timeSpan = ({ start, end }) => `${clock(start, true)} – ${clock(end, true)}`;

export const percent = (share) => (share === null ? "" : `${Math.min(100, Math.floor(share * 100))}%`);

export const signed = (score) => score.toFixed(2).replace("-", "−");

// An address for a blob, which lasts until the signal aborts.
export function address(blob, signal) {
  const url = URL.createObjectURL(blob);
  signal.addEventListener("abort", () => URL.revokeObjectURL(url));
  return url;
}
