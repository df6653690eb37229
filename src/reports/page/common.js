"use strict";
// What the pages share. A name from a model only ever becomes a text node.

const whole = JSON.parse(document.getElementById("report").textContent, (key, value) =>
  /^-?Infinity$/.test(value) && !/name|node|tensor|op|sample|path|^\d/.test(key) ? Number(value) : value);

// Of a generation, the page shows the phase that its address names.
const report = whole.phases?.find(phase => `#${phase.name}` === location.hash) ?? whole.phases?.at(-1) ?? whole;
if (whole.phases) addEventListener("hashchange", () => location.reload());

function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else element.setAttribute(key, value);
  }
  for (const child of children.flat()) if (child != null && child !== false) element.append(child);
  return element;
}
const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const most = (list, of) => list.reduce((top, item) => Math.max(top, of(item)), -Infinity);
const least = (list, of) => -most(list, item => -of(item));

function scaled(value, base, units) {
  if (value == null) return "–";
  let unit = 0;
  for (; Math.abs(value) >= base - 0.5 && unit < units.length - 1; ++unit) value /= base;
  return `${Math.abs(value) >= 100 ? value.toFixed(0) : Number(value.toPrecision(3))} ${units[unit]}`;
}
const time = us => scaled(us == null ? null : us * 1000, 1000, ["ns", "µs", "ms", "s"]);
const size = bytes => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
const amount = (value, unit = "") => scaled(value, 1000, ["", "k", "M", "G", "T"].map(prefix => prefix + unit)).trim();
const percent = (share, digits = 1) => (Number.isFinite(share) ? `${(100 * share).toFixed(digits)}%` : "");
const countOf = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const fileName = path => (path || "model").split("/").pop();

const card = (title, figure, detail, kind = "") =>
  el("div", { class: "card" }, el("span", {}, title), el("b", { class: kind }, figure), el("span", {}, detail));
const legend = entries => el("p", { class: "legend" },
  entries.map(([label, colour]) => el("span", {}, el("i", { style: `background: ${colour}` }), label)));

function beginPage(title, subtitle, cards) {
  document.title = `${title} – opscope`;
  fill(document.body, {}, [el("h1", {}, title), el("p", { class: "soft" }, subtitle),
    el("div", { class: "cards" }, cards),
    report.data && el("p", { class: "soft", id: "data" },
      `${countOf(report.data.samples, "sample")} in ${report.data.path}; the worst is ${report.data.worst_sample}.`,
      report.data.masks.length > 0 && ` Positions hidden by ${report.data.masks.join(", ")} are left out.`),
    report.warnings.map(warning => el("p", { class: "warning" }, `Warning: ${warning}`))]);
}

// An axis maps values to 0..1, and has round values to label.
function linearAxis(top, format, unit = 1) {
  top ||= 1;
  const decade = 10 ** Math.floor(Math.log10(top / unit / 5)) * unit;
  const step = [1, 2, 5, 10].map(factor => factor * decade).find(each => top / each <= 7);
  const ticks = Array.from({ length: Math.floor(top / step) + 1 }, (_, i) => i * step);
  return { at: value => value / top, ticks, format };
}

function logAxis(low, high, format) {
  const first = Math.floor(Math.log10(low));
  const last = Math.max(Math.ceil(Math.log10(high)), first + 1);
  const ticks = [];
  for (let power = first; power <= last; power += Math.ceil((last - first) / 7)) ticks.push(Number(`1e${power}`));
  const at = value => Math.min(Math.max((Math.log10(value) - first) / (last - first), 0), 1);
  return { at, ticks, format, low: 10 ** first, high: 10 ** last };
}

// A grid with labels. `draw(x, y)` gives the marks, from functions that turn values into pixels.
function chart(id, width, height, across, up, draw, left = 72) {
  const x = value => left + across.at(value) * (width - left - 40);
  const y = value => height - 22 - up.at(value) * (height - 32);
  return svg("svg", { id, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": id },
    across.ticks.flatMap(tick => [
      svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: 10, y2: height - 22 }),
      svg("text", { x: x(tick), y: height - 7, "text-anchor": "middle" }, across.format(tick))]),
    up.ticks.flatMap(tick => [
      svg("line", { class: "grid", x1: left, x2: width - 40, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, up.format(tick))]),
    draw(x, y));
}

// A mark that explains itself on hover, and filters the table on a click.
const mark = (tag, attributes, name, text) =>
  svg(tag, { ...attributes, "data-step": name, click: () => filterBy(name) }, svg("title", {}, `${name}\n${text}`));

function filterBy(text) {
  const input = document.getElementById("filter");
  input.value = text;
  input.dispatchEvent(new Event("input"));
  input.scrollIntoView({ behavior: "smooth", block: "center" });
}

// A column is {title, value(row), text(row), number}. A click on a row shows `detail(row)`.
function sortableTable(rows, columns, sortedBy, detail) {
  const MOST_SHOWN = 500;
  const body = el("tbody");
  const count = el("span", { class: "soft" });
  const input = el("input", { id: "filter", type: "search", placeholder: "Filter", "aria-label": "Filter", input: draw });
  let sign = -1;
  const heads = columns.map(column => el("th", { class: column.number ? "number" : "" },
    el("button", { click() {
      sign = sortedBy === column.title ? -sign : column.number ? -1 : 1;
      sortedBy = column.title;
      draw();
    } }, column.title)));

  function line(row) {
    let opened;
    return el("tr", { click() {
      opened = opened ? opened.remove() : el("tr", { class: "detail" },
        el("td", { colspan: columns.length }, detail(row).filter(Boolean).join("\n")));
      if (opened) this.after(opened);
    } }, columns.map(column =>
      el("td", { class: column.number ? "number" : "" }, (column.text ?? column.value)(row))));
  }

  function draw() {
    const wanted = input.value.toLowerCase();
    const texts = columns.filter(column => !column.number);
    const shown = rows.filter(row => texts.some(column => String(column.value(row)).toLowerCase().includes(wanted)));
    const key = columns.find(column => column.title === sortedBy)?.value;
    const rank = row => key(row) ?? -Infinity;
    if (key) shown.sort((a, b) => sign * (rank(a) > rank(b) ? 1 : rank(a) < rank(b) ? -1 : 0));
    heads.forEach((head, i) => head.setAttribute("aria-sort",
      columns[i].title !== sortedBy ? "none" : sign < 0 ? "descending" : "ascending"));
    body.replaceChildren(...shown.slice(0, MOST_SHOWN).map(line));
    count.textContent = `${Math.min(shown.length, MOST_SHOWN)} of ${rows.length}; click a row for more`;
  }

  draw();
  return [input, count, el("div", { class: "scroll" }, el("table", {}, el("thead", {}, el("tr", {}, heads)), body))];
}

const figure = (title, value, format) => ({ title, value, text: row => format(value(row)), number: true });

// For the reports whose rows are tensors.
const brief = value => (value == null ? "" : value === 0 || !Number.isFinite(value) ? String(value)
  : Math.abs(value) < 1e-3 || Math.abs(value) >= 1e5 ? value.toExponential(2) : String(Number(value.toPrecision(4))));
const labelOf = row => [row.node, row.call ?? [], row.trips ?? []].flat().join("@");
const inCall = finding => (finding.call == null ? "" : ` in call ${finding.call}`);
const describeTensor = row => `${row.name} ${row.dtype}[${row.shape}]${row.recomputed ? ", recomputed aside from its fused step" : ""}`;
const tensorColumns = () => {
  report.tensors.forEach((row, i) => { row.place = i; });
  return [{ title: "node", value: labelOf }, figure("#", row => row.place, String), { title: "op", value: row => row.op }];
};
const alongGraph = () => {
  const axis = linearAxis(Math.max(report.tensors.length, 5), String);
  return { ...axis, at: place => axis.at(place + 0.5) };
};
const decibels = value => `${(value ?? -Infinity).toFixed(1)} dB`;
const guide = (x1, y1, x2, y2, colour) => svg("line", { x1, y1, x2, y2, stroke: colour, "stroke-dasharray": "4 3" });
