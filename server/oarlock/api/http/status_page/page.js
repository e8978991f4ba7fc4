"use strict";
// Names and results come from files and images, so they only ever become text nodes.

const REFRESH_MS = 2000;
const MAX_CANVAS_SIDE = 2000;
const METRICS = {
  requests: ["Requests", formatCount],
  gc_freed_bytes: ["Freed by GC", formatBytes],
  gc_freed_vars: ["Variables freed", formatCount],
  run_peak_bytes: ["Peak of a run", formatBytes],
  scopes_alive: ["Scopes alive", formatCount],
  compile_cache_bytes: ["Compiled variants", formatBytes],
};
const [statusLine, tokenField, modelList] = ["status", "token", "models"].map((id) => document.getElementById(id));
const cards = new Map();

function formatCount(value) {
  return value.toLocaleString("en");
}

function formatBytes(value) {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
  return `${(value / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function createElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function createTable(columns, rows) {
  const createRow = (tag, cells) => createElement("tr", ...cells.map((cell) => createElement(tag, cell)));
  return createElement("table", createRow("th", columns), ...rows.map((cells) => createRow("td", cells)));
}

function showMessage(line, text, isError = false) {
  line.textContent = text;
  line.classList.toggle("error", isError);
}

async function fetchJson(path, options = {}) {
  const headers = tokenField.value ? { authorization: `Bearer ${tokenField.value.trim()}` } : {};
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) tokenField.hidden = false;
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

async function refreshModels() {
  try {
    const { models } = await fetchJson("v1/models");
    const currentCards = models.map(updateCard);
    for (const [key, card] of cards) if (!currentCards.includes(card)) cards.delete(key);
    const isUnchanged = currentCards.length === modelList.children.length &&
      currentCards.every((card, i) => card === modelList.children[i]);
    if (!isUnchanged) modelList.replaceChildren(...currentCards);
    const readyCount = models.filter((model) => model.state === "READY").length;
    showMessage(statusLine, `${readyCount} of ${models.length} models ready`);
  } catch (error) {
    showMessage(statusLine, error.message, true);
  }
}

function updateCard({ figures, ...model }) {
  const key = `${model.name}/${model.version}`;
  if (!cards.has(key)) cards.set(key, createCard(model));
  const card = cards.get(key);
  const metrics = Object.entries(METRICS).map(([name, [title, format]]) =>
    createElement("div", createElement("dt", title), createElement("dd", format(figures[name]))));
  card.querySelector(".figures").replaceChildren(...metrics);
  if (card.renderedModel !== JSON.stringify(model)) renderDescription(card, model);
  card.renderedModel = JSON.stringify(model);
  return card;
}

function renderDescription(card, model) {
  const select = (selector) => card.querySelector(selector);
  const labels = model.kind
    ? [model.kind, model.format, model.engine, model.device, model.precision]
    : [model.state.toLowerCase()];
  select("h2").textContent = model.name;
  select(".labels").textContent = [`version ${model.version}`, ...labels].join(" · ");
  select(".reason").textContent = model.reason;
  select(".drop").hidden = !model.takes_images;
  select(".figures").hidden = select(".passes").hidden = !model.kind;
  select(".tensors").hidden = !model.outputs?.length;
  if (!model.kind) return;

  const formatTensor = (role) => ({ name, dtype, shape, lod_level }) =>
    [role, name, dtype, `[${shape.join(", ")}]${lod_level ? `, LoD level ${lod_level}` : ""}`];
  const tensors = [...model.inputs.map(formatTensor("input")), ...model.outputs.map(formatTensor("output"))];
  select(".tensors div").replaceChildren(createTable(["", "Name", "Type", "Shape"], tensors));
  const passes = model.passes.filter((pass) => pass.rewrites);
  const rows = passes.map((pass) => [pass.name, formatCount(pass.rewrites), `${(pass.seconds * 1000).toFixed(1)} ms`]);
  select(".passes summary").textContent = `Passes: from ${model.ops.loaded} ops to ${model.ops.optimised}`;
  select(".passes div").replaceChildren(createTable(["Pass", "Rewrites", "Time"], rows));
}

function createCard(model) {
  const card = document.getElementById("card").content.firstElementChild.cloneNode(true);
  const fileInput = card.querySelector("input");
  fileInput.addEventListener("change", () => {
    runPipeline(card, model, fileInput.files[0]);
    fileInput.value = "";
  });
  card.addEventListener("dragover", () => card.classList.add("dragging"));
  card.addEventListener("dragleave", () => card.classList.remove("dragging"));
  card.addEventListener("drop", (event) => {
    card.classList.remove("dragging");
    if (!card.querySelector(".drop").hidden) runPipeline(card, model, event.dataTransfer.files[0]);
  });
  return card;
}

async function runPipeline(card, model, file) {
  if (!file) return;
  const [outcome, view] = [".outcome", ".result"].map((selector) => card.querySelector(selector));
  const startedAt = performance.now();
  card.latestFile = file;
  view.hidden = true;
  showMessage(outcome, `Reading ${file.name}`);
  try {
    const path = `v1/pipelines/${encodeURIComponent(model.name)}/versions/${model.version}`;
    const result = await fetchJson(path, { method: "POST", body: file });
    const milliseconds = Math.round(performance.now() - startedAt);
    const image = await createImageBitmap(file).catch(() => null); // browsers do not show TIFF
    const mask = image && result.mask ? await decodeMask(result.mask) : null;
    if (card.latestFile !== file) return;
    const canvas = card.querySelector("canvas");
    canvas.hidden = !image;
    if (image) drawResult(canvas, image, result, mask);
    card.querySelector(".output").replaceChildren(createResultTable(result));
    view.hidden = false;
    showMessage(outcome, `${file.name}: ${milliseconds} ms${image ? "" : ". This browser cannot show the image."}`);
    refreshModels();
  } catch (error) {
    if (card.latestFile === file) showMessage(outcome, `${file.name}: ${error.message}`, true);
  }
}

function createResultTable(result) {
  if (result.html) {
    // A parsed document runs and fetches nothing, and only its cells' text and spans are taken.
    const { rows } = new DOMParser().parseFromString(result.html, "text/html").querySelector("table");
    const copyCell = ({ textContent, colSpan, rowSpan }) =>
      Object.assign(createElement("td", textContent), { colSpan, rowSpan });
    return createElement("table", ...[...rows].map((row) => createElement("tr", ...[...row.cells].map(copyCell))));
  }
  const items = result.lines ?? result.objects ?? result.classes ?? [result];
  if (!items.length) return createElement("p", "Nothing was found.");
  const rows = items.map((item, i) =>
    [item.text ?? item.label ?? `Line ${i + 1}`, (item.score ?? item.share).toFixed(3)]);
  return createTable([result.lines ? "Text" : "Result", result.mask ? "Share" : "Score"], rows);
}

function getClassColour(classId, opacity = 1) {
  return `hsl(${((0.58 + 0.382 * classId) % 1) * 360} 85% 42% / ${opacity})`;
}

function decodeMask(encoded) {
  const png = Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0));
  return createImageBitmap(new Blob([png]), { colorSpaceConversion: "none" });
}

function drawResult(canvas, image, result, mask) {
  const scale = Math.min(1, MAX_CANVAS_SIDE / Math.max(image.width, image.height));
  [canvas.width, canvas.height] = [image.width, image.height].map((side) => Math.ceil(side * scale));
  const context = canvas.getContext("2d");
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  if (mask) drawMask(context, mask, result.classes);
  context.scale(scale, scale);
  const unit = Math.max(image.width / 600, 1);
  context.lineWidth = 1.5 * unit;
  context.font = `${13 * unit}px system-ui, sans-serif`;
  context.textBaseline = "top";

  const drawOutline = (corners, classId) => {
    context.beginPath();
    for (const [x, y] of corners) context.lineTo(x, y);
    context.closePath();
    [context.strokeStyle, context.fillStyle] = [getClassColour(classId), getClassColour(classId, 0.1)];
    context.fill();
    context.stroke();
  };
  const getCorners = ([left, top, right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]];
  for (const cell of result.cells ?? []) drawOutline(getCorners(cell.box), 2);
  for (const line of result.lines ?? []) drawOutline(line.box, 0);
  for (const { box, class_id, label } of result.objects ?? []) {
    drawOutline(getCorners(box), class_id);
    context.fillStyle = getClassColour(class_id);
    context.fillRect(box[0], box[1], context.measureText(label).width + 6 * unit, 17 * unit);
    context.fillStyle = "white";
    context.fillText(label, box[0] + 3 * unit, box[1] + 2 * unit);
  }
}

function drawMask(context, mask, classes) {
  const { width, height } = context.canvas;
  const layer = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  const palette = [];
  for (const { class_id } of classes.filter((item) => item.class_id)) {
    layer.clearRect(0, 0, 1, 1);
    layer.fillStyle = getClassColour(class_id, 0.5);
    layer.fillRect(0, 0, 1, 1);
    palette[class_id] = new Uint32Array(layer.getImageData(0, 0, 1, 1).data.buffer)[0];
  }
  layer.imageSmoothingEnabled = false;
  layer.drawImage(mask, 0, 0, width, height);
  const imageData = layer.getImageData(0, 0, width, height);
  const pixels = new Uint32Array(imageData.data.buffer);
  for (let i = 0; i < pixels.length; i++) pixels[i] = palette[imageData.data[4 * i]] ?? 0;
  layer.putImageData(imageData, 0, 0);
  context.drawImage(layer.canvas, 0, 0);
}

async function pollModels() {
  if (!document.hidden) await refreshModels();
  setTimeout(pollModels, REFRESH_MS);
}

// A file dropped outside a card would otherwise replace this page.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());
tokenField.addEventListener("change", refreshModels);
pollModels();
