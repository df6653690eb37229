const { tensors } = report;
const FLOAT16_MAX = 65504;
const count = value => (value ? String(value) : "");
const columns = [
  ...tensorColumns(),
  { title: "origin", value: row => row.origin, text: row => el("span", { class: row.origin === "created" ? "bad" : "" }, row.origin) },
  ...["min", "max", "mean", "deviation"].map(key => figure(key, row => row.stats[key], brief)),
  ...Object.entries({ zeros: "zeros", subnormals: "subnormals", infs: "Infs", nans: "NaNs", float16_overflows: "over float16" })
    .map(([key, title]) => figure(title, row => row.stats[key], count)),
];

// A mask's lowest float is not part of a tensor's range.
const largest = ({ stats }) => Math.max(Math.abs(stats.max > -1e30 ? stats.max : 0), Math.abs(stats.min > -1e30 ? stats.min : 0));

function rangeChart() {
  const rows = tensors.filter(row => row.dtype.includes("float") && largest(row) > 0);
  const up = logAxis(Math.max(Math.min(least(rows, largest), 0.1), 1e-12), Math.max(most(rows, largest), FLOAT16_MAX), value => value.toExponential(0));
  return chart("ranges", 1230, 280, alongGraph(), up, (x, y) => [
    guide(72, y(FLOAT16_MAX), 1190, y(FLOAT16_MAX), "var(--warn)"),
    ...rows.map(row => mark("circle", { cx: x(row.place), cy: y(largest(row)), r: 2.5, fill: "var(--accent)" }, row.node, brief(largest(row)))),
    ...tensors.filter(row => ["created", "inherited"].includes(row.origin)).map(row =>
      mark("rect", { x: x(row.place) - 1.5, y: 10, width: 3, height: row.origin === "created" ? 248 : 8, fill: "var(--bad)" },
        row.node, `${row.stats.infs} Infs, ${row.stats.nans} NaNs, ${row.origin}`))]);
}

const discarded = tensors.filter(row => row.origin === "discarded");
const FATES = { hidden: "later nodes hide it in finite values", discarded: "an overflow, though no output depends on it" };

function findingCard(kind, finding) {
  if (!finding) return card(`First ${kind}`, "none", `no node creates one${discarded.some(row => row.stats[kind === "Inf" ? "infs" : "nans"]) ? " that an output depends on" : ""}`, "good");
  const inputs = finding.inputs.map(input => `${input.name} ${input.value != null ? `= ${brief(input.value)}` : `from ${brief(input.stats.min)} to ${brief(input.stats.max)}`}`);
  return card(`First ${kind}`, finding.node + inCall(finding), [`${finding.op} at [${finding.position}]`, ...inputs, FATES[finding.fate], finding.note].filter(Boolean).join("; "), "bad");
}

beginPage(`Check of ${fileName(report.model)}`, countOf(tensors.length, "tensor"), [
  findingCard("Inf", report.first_inf), findingCard("NaN", report.first_nan),
  ...(report.first_bad_scale ? [findingCard("bad scale", report.first_bad_scale)] : []),
  discarded.length > 0 && card("Discarded before any output", String(discarded.length), discarded.slice(0, 3).map(labelOf).join(", ")),
  card("Would overflow float16", String(tensors.filter(row => row.stats.float16_overflows).length), "tensors")]);
fill(document.body, {}, [
  el("h2", {}, "Largest magnitude along the graph"), rangeChart(),
  legend([["largest finite value", "var(--accent)"], ["the limit of float16", "var(--warn)"], ["Inf or NaN: a bar where it is created, a tick where it is inherited", "var(--bad)"]]),
  el("h2", {}, "Tensors"), sortableTable(tensors, columns, null, row => [describeTensor(row), row.worst_sample && `worst in ${row.worst_sample}`])]);
