const { tensors, outputs, amplifier, generation, worst_layers: layers = [], first_divergence: first } = report;
const columns = [
  ...tensorColumns(),
  { title: "verdict", value: row => row.verdict, text: row => el("span", { class: { differs: "bad", unknown: "bad", inherited: "warning" }[row.verdict] ?? "" }, row.verdict) },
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

const names = (what, list, separator = ", ") => list.length > 0 && el("details", {}, el("summary", {}, `${what} (${list.length})`), el("p", { class: "soft" }, list.join(separator)));
const isOver = output => !["", "ok", "excused"].includes(output.verdict);
const outputLine = output => el("p", { class: isOver(output) ? "bad" : "" }, `Output '${output.name}': `,
  !output.error ? "not compared" : output.error.max_abs === 0 ? "the same"
    : `max abs ${brief(output.error.max_abs)}, max rel ${brief(output.error.max_rel)}, SQNR ${decibels(output.error.sqnr_db)}; ${
      isOver(output) ? "over tolerance" : output.verdict === "ok" ? "within tolerance" : "excused"}`);
const worstOutputs = [...outputs].sort((a, b) => isOver(b) - isOver(a) || (b.error?.max_rel ?? -1) - (a.error?.max_rel ?? -1));
const noted = tensors.filter(row => row.note && ["ok", "excused"].includes(row.verdict));

beginPage(`Diff of ${fileName(report.model)}`, `against ${report.against}`, [
  first ? card("First divergence", tensors[first.row].verdict === "unknown" ? `source unknown, seen in ${first.tensor}` : first.node + inCall(first), [where(tensors[first.row]), first.reason].filter(Boolean).join("; "), "bad")
    : card("First divergence", "none", `every matched tensor is within tolerance${noted.some(row => row.verdict === "excused") ? ", or excused" : ""}`, "good"),
  amplifier && card("Amplifies most", amplifier.node, `${amplifier.op}: from ${decibels(amplifier.input_sqnr_db)} to ${decibels(amplifier.sqnr_db)}`),
  layers.length > 0 && card("Hurt most by quantized weights", layers[0].node, `its own error leaves ${decibels(layers[0].sqnr_db)}`),
  generation && card("KL divergence of the logits", brief(generation.kl_divergence), `${percent(generation.equal_top_tokens)} of top tokens are equal${
    generation.first_different_token == null ? "" : `; token ${generation.first_different_token} is the first that differs`}`),
  card("Tensors compared", String(tensors.length), `${report.unmatched.length} of ours and ${report.only_reference.length} of theirs are unmatched`),
  card("Largest own error", brief(Math.max(most(tensors, row => row.own?.max_rel ?? 0), 0)), "relative, on the reference's inputs")]);
document.querySelector(".cards").before(el("div", { id: "outputs" }, worstOutputs.slice(0, 5).map(outputLine),
  outputs.length > 5 && el("details", {}, el("summary", {}, `${outputs.length - 5} more outputs`), worstOutputs.slice(5).map(outputLine))));
fill(document.body, {}, [
  names("Nodes that may be the source", first?.suspects ?? []),
  names("Nodes that hold the fault together", first?.nodes?.length > 1 && !first.suspects.length ? first.nodes : []),
  names("Notes", noted.map(row => `${labelOf(row)}: ${row.note}`), "; "),
  names("Layers that quantized weights hurt most", layers.map(layer => `${layer.node} ${decibels(layer.sqnr_db)}`)),
  names("Not in the reference", report.unmatched), names("Only in the reference", report.only_reference),
  el("h2", {}, "Relative error along the graph"), errorChart(),
  legend([["whole error", "var(--accent)"], ["the node's own", "#d9822b"], ["infinite, drawn at the top", "var(--bad)"], ["tolerance", "var(--soft)"]]),
  el("h2", {}, "Tensors"), sortableTable(tensors, columns, first ? "own" : "max rel", row => [describeTensor(row), where(row), row.note,
    row.pooled && `worst in ${row.pooled.worst_sample}; ${decibels(row.pooled.min_sqnr_db)} to ${decibels(row.pooled.max_sqnr_db)} by sample; values from ${brief(row.pooled.min)} to ${brief(row.pooled.max)}`])]);
