// A card of controls for each stage, kept in step with the daemon.

import { COMPILE_TIMEOUT_MS, explain, latestOnly, post } from "./api.js";
import { $, el, say } from "./dom.js";
import { WIDGETS } from "./widgets.js";

export class Stages {
  #cards = new Map();
  #layout = "";
  #target = null; // the range that a pick sets

  constructor(root, events) {
    this.root = root;
    this.events = events;
  }

  /** The colour space that a pick is made in, if there is a range to set. */
  get picks() { return this.#cards.get(this.#target)?.picks; }

  /** `asked` is when these values were asked for: a control changed since then keeps its own. */
  update(stages, asked) {
    const layout = JSON.stringify(stages.map(({ name, op, input, picks, controls }) =>
      [name, op, input, picks, controls.map(({ key, kind, channels }) => [key, kind, channels])]));
    if (layout !== this.#layout) this.#build(stages);
    this.#layout = layout;
    for (const stage of stages) {
      const { rows } = this.#cards.get(stage.name);
      stage.controls.forEach((control, index) => rows[index].update(control, asked));
    }
  }

  async pick(request) {
    const { rows } = this.#cards.get(this.#target);
    await rows.find((row) => row.kind === "range").send("pick", request);
  }

  forgetRefusals() {
    for (const { rows } of this.#cards.values()) rows.forEach((row) => say(row.refusal, ""));
  }

  #build(stages) {
    const ranges = stages.filter((stage) => stage.picks).map((stage) => stage.name);
    if (!ranges.includes(this.#target)) this.#target = ranges[0];
    this.#cards = new Map(stages.map((stage) => [stage.name, this.#card(stage, ranges)]));
    this.root.replaceChildren(...[...this.#cards.values()].map((card) => card.root));
  }

  #card(stage, ranges) {
    const rows = stage.controls.map((control) => new Row(stage.name, control, this.events.changed));
    const [main, more] = [false, true].map((minor) =>
      rows.filter((_, index) => stage.controls[index].minor === minor).map((row) => row.root));
    const heading = el("div", { className: "heading", title: stage.help },
      el("h2", {}, stage.name),
      el("span", { className: "quiet" }, `${stage.op === stage.name ? "" : `${stage.op} `}← ${stage.input}`),
      el("span", { className: "spinner", title: "Building; the old values run until it is ready" }),
      el("button", { className: "small", onclick: () => this.events.show(stage.name) }, "Show"));
    const root = el("section", { className: "card stage" }, heading, ...main);
    root.dataset.stage = stage.name;
    if (ranges.length > 1 && stage.picks) {
      const onchange = () => (this.#target = stage.name);
      const radio = el("input", { type: "radio", name: "target", checked: this.#target === stage.name, onchange });
      root.append(el("label", { className: "quiet" }, radio, " Picking sets this range"));
    }
    if (more.length) {
      const keys = stage.controls.filter((control) => control.minor).map((control) => control.key);
      root.append(el("details", {}, el("summary", {}, keys.join(", ")), ...more));
    }
    return { root, rows, picks: stage.picks };
  }
}

/** One control, and the daemon's refusal beside it. */
class Row {
  #settled = 0;

  constructor(stage, control, changed) {
    Object.assign(this, { stage, changed, kind: control.kind });
    this.set = latestOnly((values) => this.send("set", { values }));
    this.widget = WIDGETS[control.kind](control, this.set, (message) => say(this.refusal, message));
    this.refusal = el("p", { className: "refusal", role: "alert", hidden: true });
    this.root = el("div", { className: `control ${control.kind}`, title: control.help },
      el("span", { className: "key" }, control.key), ...this.widget.elements, this.refusal);
    this.root.dataset.key = control.key;
  }

  async send(route, request) {
    this.root.ariaBusy = true;
    const reply = post(route, { stage: this.stage, ...request }, COMPILE_TIMEOUT_MS);
    say(this.refusal, await reply.then(() => "", explain));
    this.root.ariaBusy = false;
    this.#settled = performance.now();
    this.changed();
  }

  update(control, asked) {
    this.root.classList.toggle("unsaved", control.unsaved);
    // A value being typed or dragged stays, and so does a refused one, to be mended.
    const inHand = $(":active, [data-typing]", this.root) || (!this.refusal.hidden && this.root.matches(":focus-within"));
    if (!inHand && !this.set.busy && asked > this.#settled) this.widget.show(control.value);
  }
}
