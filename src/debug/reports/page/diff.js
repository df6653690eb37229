const { tensors, first_divergence: first } = report;
const columns = [
  ...tensorColumns(),
  { title: "verdict", value: row => row.verdict, text: row => el("span", { class: { differs: "bad", inherited: "warning" }[row.verdict] ?? "" }, row.verdict) },
  figure("max abs", row => row.error.max_abs, brief),
  figure("max rel", row => row.error.max_rel, brief),
  figure("cosine", row => row.error.cosine, value => value?.toFixed(6) ?? ""),
  figure("SQNR dB", row => row.error.sqnr_db, value => value?.toFixed(1) ?? ""),
  figure("own", row => row.own?.max_abs, brief),
  figure("inherited", row => row.inherited, brief),
];
const where = ({ error }) => error.index >= 0 && `at element ${error.index}: ours ${error.ours ?? "NaN"}, the reference's ${error.theirs ?? "NaN"}`;

function errorChart() {
  const errors = tensors.flatMap(row => [row.error.max_rel, row.own?.max_rel, row.rtol]).filter(value => value > 0 && value < Infinity);
  const up = logAxis(Math.max(Math.min(least(errors, value => value), 1e-7), 1e-16), Math.max(most(errors, value => value), 1e-3), value => value.toExponential(0));
  const dots = (x, y, value, colour) => tensors.filter(row => value(row) > 0).map(row =>
    mark("circle", { cx: x(row.place), cy: y(value(row)), r: row.place === first?.row ? 5 : 2.5, fill: value(row) === Infinity ? "var(--bad)" : colour }, row.node, brief(value(row))));
  return chart("errors", 1230, 280, alongGraph(), up, (x, y) => [
    first && guide(x(first.row), 10, x(first.row), 258, "var(--bad)"),
    svg("polyline", { fill: "none", stroke: "var(--soft)", points: tensors.filter(row => row.rtol > 0).map(row => `${x(row.place)},${y(row.rtol)}`).join(" ") }),
    ...dots(x, y, row => row.error.max_rel, "var(--accent)"), ...dots(x, y, row => row.own?.max_rel, "#d9822b")]);
}

const names = (what, list) => list.length > 0 && el("details", {}, el("summary", {}, `${what} (${list.length})`), el("p", { class: "soft" }, list.join(", ")));
beginPage(`Diff of ${fileName(report.model)}`, `against ${report.against}`, [
  first ? card("First divergence", first.node, [where(tensors[first.row]), first.reason].filter(Boolean).join("; "), "bad")
    : card("First divergence", "none", "every matched tensor is within tolerance", "good"),
  card("Tensors compared", String(tensors.length), `${report.unmatched.length} of ours and ${report.only_reference.length} of theirs are unmatched`),
  card("Largest own error", brief(Math.max(most(tensors, row => row.own?.max_rel ?? 0), 0)), "relative, on the reference's inputs")]);
fill(document.body, {}, [
  names("Not in the reference", report.unmatched), names("Only in the reference", report.only_reference),
  el("h2", {}, "Relative error along the graph"), errorChart(),
  legend([["whole error", "var(--accent)"], ["the node's own", "#d9822b"], ["infinite, drawn at the top", "var(--bad)"], ["tolerance", "var(--soft)"]]),
  el("h2", {}, "Tensors"), sortableTable(tensors, columns, first ? "own" : "max rel", row => [describeTensor(row), where(row), row.note])]);
