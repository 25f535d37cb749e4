// One live picture, with its blobs, the pixel under the pointer and the box being dragged.

import { $, el } from "./dom.js";

const CLICK_SLOP_PX = 5;
const MAX_LABELS = 24;
const MAX_CANVAS_HEIGHT = 2000;
const ACCENT = "#5eead4";

export class Pane {
  dragging = null;
  #picture = null;
  #image = null;
  #pointer = null;
  #marked = null;
  #offered = [];

  constructor(parent, { hover, pick }) {
    this.root = $("#pane").content.firstElementChild.cloneNode(true);
    this.canvas = $("canvas", this.root);
    this.select = $("select", this.root);
    this.hover = hover;
    parent.append(this.root);

    this.canvas.onpointerdown = (event) => {
      if (!this.#picture || event.button) return;
      hover(this, (this.#pointer = this.#locate(event)));
      if (!this.root.classList.contains("pickable")) return;
      this.canvas.setPointerCapture(event.pointerId);
      this.dragging = { start: event, from: this.#pointer, to: this.#pointer };
    };
    this.canvas.onpointermove = (event) => {
      if (!this.#picture) return;
      hover(this, (this.#pointer = this.#locate(event)));
      const start = this.dragging?.start;
      if (start && Math.hypot(event.x - start.x, event.y - start.y) > CLICK_SLOP_PX) {
        this.dragging.to = this.#pointer;
      }
    };
    this.canvas.onpointerup = async (event) => {
      if (this.dragging) await pick(this, this.#box(), event.shiftKey);
      this.dragging = null;
    };
    this.canvas.onpointercancel = () => (this.dragging = null);
    this.canvas.onpointerleave = (event) => {
      if (event.pointerType !== "touch") hover(this, (this.#pointer = null));
    };
  }

  get chosen() { return this.select.value; }
  get shown() { return this.#picture?.stage; }
  get grid() { return this.#picture?.grid; }
  get width() { return Math.round(this.canvas.clientWidth * Math.min(devicePixelRatio, 2)) || 1; }

  choose(name) { this.select.value = name; }

  /** Lists what can be shown, keeping the choice if it is still there. */
  offer(pictures, fallback, picks) {
    const names = pictures.map((picture) => picture.name);
    if (String(names) !== String(this.#offered)) {
      const chosen = names.includes(this.chosen) ? this.chosen : fallback;
      this.select.replaceChildren(...names.map((name) => new Option(name, name)));
      this.choose(chosen);
      this.#offered = names;
    }
    const { format, space } = pictures[names.indexOf(this.chosen)];
    const pickable = Boolean(picks) && ["bgr", "hsv", picks].includes(space);
    $(".format", this.root).textContent = format;
    $(".hint", this.root).textContent = pickable ? "Click or drag to set the range. Shift adds to it." : "";
    this.root.classList.toggle("pickable", pickable);
  }

  show(picture, image) {
    this.root.classList.toggle("waiting", !picture);
    if (!picture) return;
    this.#picture = picture;
    this.#image = image;
    this.#draw();
    if (this.#pointer) this.hover(this, this.#pointer);
  }

  showPixel(point, values) {
    this.#marked = point;
    const parts = Object.entries(values ?? {}).map(([space, levels]) =>
      el("span", { className: space }, el("b", {}, space.toUpperCase()), " ", levels.join(" ")));
    if (values?.hsv) {
      const swatch = el("i", { className: "swatch" });
      swatch.style.background = `rgb(${values.bgr.slice(0, 3).reverse()})`;
      parts.unshift(swatch);
    }
    if (point) parts.push(el("span", { className: "at quiet" }, `${point.x}, ${point.y}`));
    $(".readout", this.root).replaceChildren(...parts);
    if (this.#picture) this.#draw();
  }

  /** The frame's pixel under the pointer. The canvas is centred in its box, with bars if it is tall. */
  #locate(event) {
    const { width, height } = this.#picture;
    const box = this.canvas.getBoundingClientRect();
    const scale = Math.min(box.width / width, box.height / height);
    const along = (offset, room, size) =>
      Math.max(0, Math.min(size - 1, Math.floor((offset - room / 2) / scale + size / 2)));
    return { x: along(event.x - box.x, box.width, width), y: along(event.y - box.y, box.height, height) };
  }

  #box() {
    const { from, to } = this.dragging;
    return [Math.min(from.x, to.x), Math.min(from.y, to.y), Math.abs(from.x - to.x) + 1, Math.abs(from.y - to.y) + 1];
  }

  #draw() {
    const { width, height, blobs } = this.#picture;
    const canvas = this.canvas;
    canvas.width = Math.max(1, Math.round(Math.min(this.width, MAX_CANVAS_HEIGHT * width / height)));
    canvas.height = Math.max(1, Math.round(canvas.width * height / width));
    const scale = canvas.width / width;
    const unit = Math.max(canvas.width / canvas.clientWidth, canvas.height / canvas.clientHeight);
    const pen = canvas.getContext("2d");
    pen.imageSmoothingEnabled = scale < 2;
    pen.drawImage(this.#image, 0, 0, canvas.width, canvas.height);

    const outline = (box, colour) => {
      for (const [style, thickness] of [["#000a", 3.5], [colour, 1.5]]) {
        Object.assign(pen, { strokeStyle: style, lineWidth: thickness * unit });
        pen.strokeRect(...box.map((length) => length * scale));
      }
    };
    pen.font = `600 ${11 * unit}px system-ui, sans-serif`;
    blobs.forEach((blob, rank) => {
      outline([blob.x, blob.y, blob.width, blob.height], ACCENT);
      const dot = 3 * unit / scale;
      outline([blob.cx + 0.5 - dot / 2, blob.cy + 0.5 - dot / 2, dot, dot], ACCENT);
      if (rank >= MAX_LABELS) return;
      const [x, y] = [blob.x * scale - unit, Math.max(0, blob.y * scale - 15 * unit)];
      pen.fillStyle = ACCENT;
      pen.fillRect(x, y, pen.measureText(blob.area).width + 8 * unit, 15 * unit);
      pen.fillStyle = "#04211d";
      pen.fillText(blob.area, x + 4 * unit, y + 11.5 * unit);
    });
    if (this.dragging) outline(this.#box(), "#fff");
    else if (this.#marked) {
      const side = Math.max(1, 9 * unit / scale);
      outline([this.#marked.x + 0.5 - side / 2, this.#marked.y + 0.5 - side / 2, side, side], "#fff");
    }
  }
}
