"use strict";
const $ = (id) => document.getElementById(id);
const content = JSON.parse($("content").textContent);
const { classes, images } = content;
const canvas = $("canvas");
const LEAST_DRAG = 4; // screen pixels: less is a click
// Each handle moves these of a box's edges: left, top, right, bottom.
const HANDLES = [[0, 1], [2, 1], [0, 3], [2, 3], [0], [1], [2], [3]];

// All the work, which is kept in the browser and can be undone. Boxes are in the image's own pixels.
let work = { at: 0, images: images.map(({ boxes }) => ({ boxes, accepted: false, edited: false })), rows: {} };
const past = [];
let selected = null; // a box of the current image
let drag = null;
let offers = []; // the other proposals at the last click

const current = () => work.images[work.at];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const area = ([left, top, right, bottom]) => (right - left) * (bottom - top);
const holds = ([left, top, right, bottom], [x, y]) => left <= x && x <= right && top <= y && y <= bottom;
const sorted = ([a, b, c, d]) => [Math.min(a, c), Math.min(b, d), Math.max(a, c), Math.max(b, d)];
const frame = ([x, y, right, bottom]) => ({ x, y, width: right - x, height: bottom - y });

function add(parent, tag, attributes = {}, text = "") {
  const inSvg = tag === "svg" || parent instanceof SVGElement;
  const node = inSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function storing(action) {
  try {
    action(`lcl_torch ${content.key}`);
  } catch {
    $("unkept").hidden = false;
  }
}

function keep() {
  storing((key) => localStorage.setItem(key, JSON.stringify(work)));
  show();
}

function change(action) {
  past.push(JSON.stringify(work));
  action();
  keep();
}

function edit(action) {
  change(() => {
    action(current().boxes);
    current().edited = true;
  });
}

function select(box) {
  selected = box;
  offers = [];
  if (box) $("label").value = box.label;
}

function turnTo(at) {
  work.at = clamp(at, 0, images.length - 1);
  drag = null;
  select(null);
  const { picture, width, height, tags } = images[work.at];
  $("label").value = tags[0];
  canvas.replaceChildren();
  canvas.setAttribute("viewBox", `0 0 ${width} ${height}`);
  add(canvas, "image", { href: picture, width, height, preserveAspectRatio: "none" });
  add(canvas, "g");
}

function go(at) {
  turnTo(at);
  keep();
}

function showBoxes() {
  const layer = canvas.lastChild;
  const pixel = 1 / canvas.getScreenCTM().a;
  const colour = (label) => `hsl(${50 + 137.5 * label} 100% 60%)`;
  const placed = (box) => (drag?.box === box && drag.xyxy) || box.xyxy;
  layer.replaceChildren();
  for (const box of new Set([...current().boxes, ...(drag?.xyxy ? [drag.box] : [])])) {
    const xyxy = placed(box);
    const kind = box === selected ? "selected" : "";
    add(layer, "rect", { ...frame(xyxy), class: kind }).style.stroke = colour(box.label);
    const place = { x: xyxy[0] + 2 * pixel, y: Math.max(xyxy[1] - 5 * pixel, 13 * pixel) };
    add(layer, "text", { ...place, "font-size": 13 * pixel, fill: colour(box.label) }, classes[box.label]);
  }
  if (!selected) return;
  const xyxy = placed(selected);
  HANDLES.forEach((edges, handle) => {
    const along = (low, high) => xyxy[edges.find((e) => e === low || e === high)] ?? (xyxy[low] + xyxy[high]) / 2;
    add(layer, "circle", { cx: along(0, 2), cy: along(1, 3), r: 5 * pixel, "data-handle": handle });
  });
}

function show() {
  showBoxes();
  const { file_name, tags, proposals } = images[work.at];
  $("about").textContent = `${file_name}, tagged ${tags.map((label) => classes[label]).join(", ")}`;
  work.images.forEach(({ accepted, edited }, at) => {
    $("strip").children[at].className = accepted ? "accepted" : edited ? "edited" : "";
    $("strip").children[at].ariaCurrent = at === work.at;
  });
  for (const row of document.querySelectorAll(".rows button")) {
    row.ariaPressed = work.rows[row.dataset.label] === Number(row.dataset.row);
  }
  const accepted = work.images.filter((image) => image.accepted).length;
  const pending = work.images.filter((image) => image.edited && !image.accepted).length;
  const answered = Object.keys(work.rows).length;
  $("progress").textContent = [
    `${accepted} of ${images.length} accepted`,
    pending && `${pending} edited but not accepted`,
    answered && `${answered} chosen`,
    content.drawn.length && `${content.drawn.length} from before`,
  ].filter(Boolean).join(", ");
  $("save").disabled = !accepted && !answered;
  $("withdraw").disabled = !current().accepted;
  $("remove").disabled = !selected;
  $("another").disabled = !offers.length;
  $("undo").disabled = !past.length;
  $("clicking").hidden = $("another").hidden = !proposals.length;
}

function pointOf(event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(canvas.getScreenCTM().inverse());
  return [clamp(x, 0, images[work.at].width), clamp(y, 0, images[work.at].height)];
}

canvas.onpointerdown = (event) => {
  if (event.button) return;
  const start = pointOf(event);
  const edges = HANDLES[event.target.dataset.handle];
  const held = selected && (edges || holds(selected.xyxy, start));
  const box = held ? selected : { label: Number($("label").value), xyxy: [...start, ...start] };
  drag = { box, start, edges: held ? edges : [2, 3], screen: [event.clientX, event.clientY], xyxy: null };
  canvas.setPointerCapture(event.pointerId);
};

canvas.onpointermove = (event) => {
  if (!drag) return;
  if (!drag.xyxy && Math.hypot(event.clientX - drag.screen[0], event.clientY - drag.screen[1]) < LEAST_DRAG) return;
  const point = pointOf(event);
  const { xyxy } = drag.box;
  const size = [images[work.at].width, images[work.at].height];
  const shift = size.map((side, axis) => clamp(point[axis] - drag.start[axis], -xyxy[axis], side - xyxy[axis + 2]));
  const resized = (value, edge) => (drag.edges.includes(edge) ? point[edge % 2] : value);
  drag.xyxy = sorted(xyxy.map(drag.edges ? resized : (value, edge) => value + shift[edge % 2]));
  showBoxes();
};

canvas.onpointerup = (event) => {
  if (!drag) return;
  const { box, xyxy, start } = drag;
  drag = null;
  if (!xyxy) return click(start, event.shiftKey);
  if (area(xyxy) < 1) return show();
  edit((boxes) => {
    box.xyxy = xyxy;
    if (!boxes.includes(box)) boxes.push(box);
    select(box);
  });
};

function click(point, proposing) {
  const under = current().boxes.filter((box) => holds(box.xyxy, point)).sort((a, b) => area(a.xyxy) - area(b.xyxy));
  const proposals = images[work.at].proposals.filter((xyxy) => holds(xyxy, point) && area(xyxy) >= 1);
  if ((under.length && !proposing) || !proposals.length) {
    select(under[(under.indexOf(selected) + 1) % under.length] ?? null); // a further click takes the next larger
    return show();
  }
  edit((boxes) => {
    select({ label: Number($("label").value), xyxy: proposals[0] });
    boxes.push(selected);
    offers = proposals.slice(1);
  });
}

function relabel(label) {
  $("label").value = label;
  if (selected) edit(() => (selected.label = label));
}

// A COCO file, with each image's digest, and with the examples of the rows that were chosen.
function corrections() {
  const accepted = images.map((image, at) => ({ ...image, ...work.images[at] })).filter((image) => image.accepted);
  const all = [...content.drawn, ...accepted];
  const round = (value) => Math.round(100 * value) / 100;
  const bbox = (xyxy) => Object.values(frame(xyxy)).map(round);
  const chosen = { ...content.chosen };
  for (const { label, rows } of content.questions) if (label in work.rows) chosen[label] = rows[work.rows[label]];
  return {
    info: { reviewed_in: `lcl_torch ${content.version}` },
    images: all.map(({ file_name, digest, width, height }, at) => ({ id: at + 1, file_name, digest, width, height })),
    categories: classes.map((name, label) => ({ id: label + 1, name })),
    annotations: all
      .flatMap(({ boxes }, at) => boxes.map((box) => ({ ...box, image: at + 1 })))
      .map(({ image, label, xyxy, crowd }, at) => ({
        id: at + 1, image_id: image, category_id: label + 1, bbox: bbox(xyxy), area: round(area(xyxy)), iscrowd: crowd ? 1 : 0,
      })),
    chosen: Object.entries(chosen).flatMap(([label, examples]) =>
      examples.map(({ digest, xyxy }) => ({ class: classes[label], digest, xyxy }))),
  };
}

const actions = {
  accept: () => change(() => {
    current().accepted = true;
    turnTo(work.at + 1);
  }),
  withdraw: () => change(() => (current().accepted = false)),
  previous: () => go(work.at - 1),
  next: () => go(work.at + 1),
  remove: () => selected && edit((boxes) => {
    boxes.splice(boxes.indexOf(selected), 1);
    select(null);
  }),
  another: () => offers.length && edit(() => (selected.xyxy = offers.shift())),
  undo: () => {
    if (!past.length) return;
    work = JSON.parse(past.pop());
    go(work.at);
  },
  zoom: () => {
    $("well").classList.toggle("zoomed");
    (canvas.querySelector(".selected") ?? canvas.firstChild).scrollIntoView({ block: "center", inline: "center" });
    show();
  },
  save: () => {
    const href = URL.createObjectURL(new Blob([JSON.stringify(corrections(), null, 1)], { type: "application/json" }));
    Object.assign(document.createElement("a"), { href, download: "corrections.json" }).click();
  },
};
const KEYS = {
  Enter: actions.accept, ArrowLeft: actions.previous, ArrowRight: actions.next, Delete: actions.remove,
  Backspace: actions.remove, n: actions.another, u: actions.undo, z: actions.zoom,
  Escape: () => {
    select(null);
    show();
  },
};

for (const [id, action] of Object.entries(actions)) $(id).onclick = action;
// After a click with the mouse, Enter must accept the image and not press that button again.
document.onclick = (event) => event.detail && event.target.closest("button, summary")?.blur();
document.onkeydown = (event) => {
  const { key, target } = event;
  if (drag || event.altKey || target.matches("select") || (key === "Enter" && target.matches("button, summary"))) return;
  let action = KEYS[key] ?? (/^[1-9]$/.test(key) && key <= classes.length && (() => relabel(key - 1)));
  if (event.ctrlKey || event.metaKey) action = { z: actions.undo, s: actions.save }[key];
  if (!action) return;
  event.preventDefault();
  // No image may be accepted unseen: by a held key, or while the editor is out of view.
  const unseen = event.repeat || $("well").getBoundingClientRect().top > innerHeight / 2;
  if (!(unseen && key === "Enter")) action();
  $("editor").scrollIntoView();
};
$("label").onchange = () => {
  relabel(Number($("label").value));
  $("label").blur();
};
canvas.onpointercancel = () => {
  drag = null;
  show();
};
window.onresize = showBoxes;
// Another tab of this page must not have its work overwritten by this one's.
window.onstorage = (event) => {
  if (!event.key?.endsWith(content.key) || !event.newValue) return;
  work = JSON.parse(event.newValue);
  past.length = 0;
  turnTo(work.at);
  show();
};

classes.forEach((name, label) => add($("label"), "option", { value: label }, label < 9 ? `${label + 1}: ${name}` : name));
images.forEach((_, at) => (add($("strip"), "button", {}, at + 1).onclick = () => go(at)));
$("questions").hidden = !content.questions.length;
for (const { label, rows } of content.questions) {
  add($("questions"), "h3", {}, classes[label]);
  const list = add($("questions"), "div", { class: "rows" });
  rows.forEach((examples, row) => {
    const name = `${classes[label]}, row ${row + 1}`;
    const button = add(list, "button", { "data-label": label, "data-row": row, "aria-label": name });
    button.onclick = () => change(() => (work.rows[label] === row ? delete work.rows[label] : (work.rows[label] = row)));
    for (const example of examples) {
      const svg = add(button, "svg", { viewBox: Object.values(frame(example.window)).join(" ") });
      add(svg, "image", { href: example.picture, ...frame(example.window), preserveAspectRatio: "none" });
      add(svg, "rect", frame(example.xyxy));
    }
  });
}
storing((key) => (work = JSON.parse(localStorage.getItem(key)) ?? work));
turnTo(work.at);
show();
