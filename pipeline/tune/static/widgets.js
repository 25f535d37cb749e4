// The inputs for each kind of control. A widget calls `set({key: value})`, and `show(value)` updates it.

import { el } from "./dom.js";

const TRACKS = {
  H: "#f00, #ff0, #0f0, #0ff, #00f, #f0f, #f00",
  S: "#d5d8dd, var(--hue)",
  V: "#000, var(--hue)",
  B: "#000, #36f",
  G: "#000, #2d4",
  R: "#000, #f33",
};
const SLIDER_ENDS = [0.1, 1, 10, 50, 255, 1000, 5000, 20000, 100000];

/** A field that is left alone from the first key until Enter or leaving it. */
function field(tag, properties, commit) {
  const input = el(tag, { spellcheck: false, ...properties });
  input.oninput = () => (input.dataset.typing = "");
  input.onblur = () => delete input.dataset.typing;
  input.onchange = () => {
    delete input.dataset.typing;
    commit();
  };
  return input;
}

const numberField = (ariaLabel, step, commit) => field("input", { type: "number", ariaLabel, step }, commit);
const numberIn = (input) => (input.value === "" ? null : input.valueAsNumber);

/** A schema's limits can be far wider than any useful value, so a slider ends near the value in use. */
function fitSlider(slider, { min, max, step }, value) {
  const least = Math.max(2 * Math.abs(value), step ? 50 : value ? 0 : 10);
  const end = SLIDER_ENDS.find((candidate) => candidate >= least) ?? least;
  const first = Math.max(min ?? -Infinity, value < 0 ? -end : min < 0 && min > -end ? min : 0);
  slider.min = step === 2 ? first | 1 : first;
  slider.max = Math.min(max ?? Infinity, Math.max(end, value));
  slider.step = step ?? (end >= 255 ? 1 : end / 100);
}

/** One number, or one for each of `parts`. Where the schema takes either, a button splits and joins them. */
function numbers(control, set) {
  const { key, parts, single, step } = control;
  const list = el("div", { className: "lines" });
  let lines = [];
  const values = () => lines.map((line) => numberIn(line.input));
  const commit = () => set({ [key]: lines.length > 1 ? values() : values()[0] });

  function line(part) {
    const label = `${key} ${part}`.trim();
    const input = numberField(label, step ?? "any", commit);
    const slider = el("input", { type: "range", ariaLabel: `${label} slider` });
    slider.oninput = () => {
      input.value = slider.value;
      commit();
    };
    return { input, slider, root: el("div", { className: "line" }, ...(part ? [el("span", {}, part)] : []), slider, input) };
  }

  function show(value) {
    const given = Array.isArray(value) ? value : single ? [value] : parts.map(() => null);
    if (given.length !== lines.length) {
      lines = given.map((_, index) => line(given.length > 1 ? parts[index] ?? index : ""));
      list.replaceChildren(...lines.map(({ root }) => root));
      split.ariaPressed = given.length > 1;
    }
    lines.forEach(({ input, slider }, index) => {
      const fits = slider.valueAsNumber === given[index] && given[index] < Number(slider.max);
      if (!fits) fitSlider(slider, control, given[index] ?? 0);
      input.value = given[index] ?? "";
      slider.value = given[index] ?? slider.min;
    });
  }

  const split = el("button", { className: "small split", title: `Set ${parts.join(" and ")} apart` }, "x|y");
  split.onclick = () => {
    const first = values()[0] ?? lines[0].slider.valueAsNumber;
    show(lines.length > 1 ? first : parts.map(() => first));
    commit();
  };
  return { elements: single && parts.length ? [split, list] : [list], show };
}

/** `low` and `high` together: a track with two thumbs for each channel. */
function range({ channels }, set) {
  const ends = ["low", "high"];
  const commit = () => {
    paint();
    set(Object.fromEntries(ends.map((end, side) => [end, rows.map((row) => numberIn(row.inputs[side]))])));
  };
  const rows = channels.map((name) => {
    const max = name === "H" ? 179 : 255;
    const inputs = ends.map((end) => numberField(`${name} ${end}`.trim(), "any", commit));
    const thumbs = ends.map((end, side) => {
      const thumb = el("input", { type: "range", min: 0, max, ariaLabel: `${name} ${end} slider` });
      thumb.oninput = () => {
        const other = thumbs[1 - side].valueAsNumber;
        if (name !== "H") thumb.value = (side ? Math.max : Math.min)(thumb.valueAsNumber, other);
        inputs[side].value = thumb.value;
        commit();
      };
      return thumb;
    });
    const track = el("div", { className: "track" }, ...thumbs);
    track.style.setProperty("--colours", TRACKS[name] ?? "#000, #fff");
    return { name, max, inputs, thumbs, track, root: el("div", { className: "line" }, el("span", {}, name), inputs[0], track, inputs[1]) };
  });
  const list = el("div", { className: "lines" }, ...rows.map((row) => row.root));

  function paint() {
    for (const { name, max, inputs, thumbs, track } of rows) {
      const [low, high] = inputs.map(numberIn);
      const wraps = name === "H" && low > high;
      thumbs.forEach((thumb, side) => (thumb.value = side ? high : low));
      thumbs[0].style.zIndex = low > max / 2 ? 2 : 1; // of two thumbs in one place, the free one is on top
      track.classList.toggle("wraps", wraps);
      track.style.setProperty("--from", `${100 * Math.min(low, high) / max}%`);
      track.style.setProperty("--to", `${100 * Math.max(low, high) / max}%`);
      if (name === "H") list.style.setProperty("--hue", `hsl(${low + high + (wraps ? 180 : 0)} 100% 50%)`);
    }
  }

  function show(bounds) {
    rows.forEach((row, channel) => row.inputs.forEach((input, side) => (input.value = bounds[side][channel])));
    paint();
  }
  return { elements: [list], show };
}

function choice({ key, choices }, set) {
  const select = el("select", { ariaLabel: key }, ...choices.map((value) => new Option(value ?? "default")));
  select.onchange = () => set({ [key]: choices[select.selectedIndex] });
  return { elements: [select], show: (value) => {
    if (select.selectedIndex !== choices.indexOf(value)) select.selectedIndex = choices.indexOf(value);
  } };
}

function flag({ key }, set) {
  const box = el("input", { type: "checkbox", ariaLabel: key, onchange: () => set({ [key]: box.checked }) });
  return { elements: [box], show: (value) => (box.checked = value) };
}

/** Anything else, such as a kernel's rows, is typed as JSON. */
function json({ key, help }, set, refuse) {
  const area = field("textarea", { ariaLabel: key, placeholder: help }, () => {
    try {
      set({ [key]: JSON.parse(area.value.trim() || "null") });
    } catch {
      refuse("This is not JSON. A list of rows looks like [[0, 1], [1, 0]].");
    }
  });
  return { elements: [area], show: (value) => {
    const text = value === null ? "" : JSON.stringify(value).replaceAll(",", ", ").replaceAll("], ", "],\n ");
    if (area.value !== text) area.value = text;
    area.rows = Math.min(7, Math.max(2, text.split("\n").length));
  } };
}

export const WIDGETS = { numbers, range, choice, flag, json };
