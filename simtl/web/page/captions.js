// The cues and the search's matches, on the axis and in their lists.

import { bar } from "./axis.js";
import { element, signed, timeSpan, ui, write } from "./elements.js";
import * as player from "./player.js";

const MATCHES = 4;
let cues = [];
let current;

export const count = () => cues.length;

export function clear() {
  cues = [];
  for (const list of [ui.bars, ui.rows]) list.replaceChildren();
  ui.list.hidden = ui.legend.hidden = true;
  highlight(0);
}

// A cue that starts where the last one did is that cue, grown.
export function add(cue) {
  const [best, ...others] = cue.captions;
  const scored = ({ text, score }) => [element("bdi", {}, text), " ", element("small", { title: "Score" }, signed(score))];
  const row = element(
    "tr",
    {},
    element("td", {}, timeSpan(cue)),
    element("td", {}, element("button", { title: "Play from here" }, ...scored(best))),
    element("td", {}, ...others.map((other) => element("div", {}, ...scored(other)))),
  );
  row.onclick = ({ target }) => {
    if (target.closest("button") || getSelection().isCollapsed) player.playFrom(cue.start);
  };
  if (cues.at(-1)?.start === cue.start) for (const node of cues.pop().nodes) node.remove();
  const nodes = [row, bar(cue, best.text, element("b", {}, best.text))];
  cues.push({ ...cue, text: best.text, nodes });
  ui.rows.append(nodes[0]);
  ui.bars.append(nodes[1]);
  ui.list.hidden = ui.legend.hidden = false;
  highlight(player.position());
}

export function showMatches(ranked) {
  const best = ranked.slice(0, MATCHES);
  ui.marks.replaceChildren(...best.map((match, place) => bar(match, `Match ${place + 1}`, place + 1)));
  ui.matches.replaceChildren(
    ...best.map((match, place) => {
      const button = element(
        "button",
        { onclick: () => player.playFrom(match.start) },
        element("b", {}, place + 1),
        timeSpan(match),
        element("small", { title: "Cosine similarity" }, signed(match.score)),
        element("span", {}, cueAt((match.start + match.end) / 2)?.text ?? ""),
      );
      return element("li", {}, button);
    }),
  );
}

// A seek lands on a sample, which may lie just before the cue.
const cueAt = (time) => cues.findLast(({ start, end }) => start - 0.01 <= time && time < end);

function highlight(time) {
  const cue = cueAt(time);
  if (cue === current) return;
  for (const node of current?.nodes ?? []) node.classList.remove("current");
  for (const node of cue?.nodes ?? []) node.classList.add("current");
  current = cue;
  write(ui.subtitle, cue?.text ?? "");
  if (cue && !ui.list.matches(":hover, :has(:focus-visible)")) {
    const above = cue.nodes[0].offsetTop - ui.list.scrollTop;
    const visible = above > 30 && above + cue.nodes[0].offsetHeight < ui.list.clientHeight;
    if (!visible) ui.list.scrollTop += above - ui.list.clientHeight / 3;
  }
}

player.onTime(highlight);
