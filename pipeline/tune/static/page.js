// The page: polls the daemon's state and its pictures, and hands them to the parts that draw them.

import { COMPILE_TIMEOUT_MS, explain, latestOnly, post, sleep } from "./api.js";
import { Chart } from "./chart.js";
import { $, say } from "./dom.js";
import { Pane } from "./pane.js";
import { Stages } from "./stages.js";

const STATE_PERIOD_MS = 500;
const PICTURE_PERIOD_MS = 33;
const viewer = Math.random().toString(36).slice(2);

let live = false;
let view = null; // names the frames on show, whose exact pixels the server keeps

const refresh = latestOnly(async () => {
  const asked = performance.now();
  showState(await post("state").catch((error) => ({ health: "offline", trouble: explain(error) })), asked);
});

const hover = latestOnly(async (over, at) => {
  await Promise.all(panes.map(async (pane) => {
    const point = at && pane.grid === over.grid ? at : null;
    const values = point && await post("pixel", { viewer, view, picture: pane.shown, ...point }).catch(() => null);
    pane.showPixel(values && point, values);
  }));
});

async function pick(pane, box, add) {
  await stages.pick({ viewer, view, picture: pane.shown, box, add });
}

const chart = new Chart($("#latency"));
const panes = [0, 1].map(() => new Pane($("#panes"), { hover, pick }));
const stages = new Stages($("#stages"), { changed: refresh, show: (name) => panes[1].choose(name) });

function showState(state, asked) {
  live = state.health === "live";
  document.body.dataset.health = state.health;
  $("#health").textContent = state.health;
  say($("#trouble"), state.trouble);
  $("#fps").textContent = state.fps?.toFixed(1) ?? "–";
  $("#dropped").textContent = state.dropped ?? "–";
  $("#backend").textContent = state.backend ?? "–";
  $("#stages").inert = !state.stages;
  $("#save").disabled = $("#revert").disabled = !state.unsaved;
  chart.add(live ? state.latency : {});
  if (state.camera) document.title = `${($("#camera").textContent = state.camera)} · vidmill`;
  if (!state.stages) return;
  $("#saved").textContent = `${state.file} · ${state.unsaved ? "unsaved changes" : "saved"}`;
  $("#saved").classList.toggle("unsaved", state.unsaved);
  $("#save").hidden = !state.writable;
  $("#download").hidden = state.writable;
  stages.update(state.stages, asked);
  panes[0].offer(state.pictures, "source", stages.picks);
  panes[1].offer(state.pictures, state.pictures.at(-1).name, stages.picks);
}

async function showPictures() {
  const width = Math.max(...panes.map((pane) => pane.width));
  const names = panes.map((pane) => pane.chosen);
  const next = await post("view", { viewer, stages: names, width });
  const images = await Promise.all(next.pictures.map(decode));
  if (panes.some((pane) => pane.dragging)) return; // hold still under the pointer
  view = next.view;
  panes.forEach((pane, index) => pane.show(next.pictures[index], images[index]));
}

async function decode(picture) {
  if (!picture) return null;
  const image = Object.assign(new Image(), { src: picture.preview });
  await image.decode();
  return image;
}

async function repeat(periodMs, work) {
  for (;;) {
    const pause = sleep(periodMs);
    if (!document.hidden) await work();
    await pause;
  }
}

for (const action of ["save", "revert"]) {
  $(`#${action}`).onclick = async () => {
    say($("#refusal"), await post(action, {}, COMPILE_TIMEOUT_MS).then(() => "", explain));
    stages.forgetRefusals();
    refresh();
  };
}

history.replaceState(null, "", location.pathname); // the token is in a cookie by now
repeat(STATE_PERIOD_MS, refresh);
repeat(PICTURE_PERIOD_MS, async () => {
  // A failure here is the daemon or the server going away, which the state reports.
  if (live && !panes.some((pane) => pane.dragging)) await showPictures().catch(() => sleep(STATE_PERIOD_MS));
});
