const { restored, curve, min_sqnr_db: goal } = report;

function curveChart() {
  const finite = [goal, ...curve.map(point => point.sqnr_db)].filter(Number.isFinite);
  const floor = 5 * Math.floor((least(finite, value => value) - 1) / 5);
  const span = linearAxis(most(finite, value => value) + 2 - floor, String);
  const up = { at: value => Math.min(Math.max(span.at(value - floor), 0), 1), ticks: span.ticks.map(tick => tick + floor), format: value => `${value} dB` };
  const across = linearAxis(1.05 * Math.max(report.original_us, curve.at(-1).latency_us), time);
  return chart("curve", 1230, 320, across, up, (x, y) => [
    guide(x(0), y(goal), 1190, y(goal), "var(--bad)"),
    guide(x(report.original_us), 10, x(report.original_us), 298, "var(--soft)"),
    svg("polyline", { fill: "none", stroke: "var(--accent)", points: curve.map(point => `${x(point.latency_us)},${y(point.sqnr_db)}`).join(" ") }),
    ...curve.map(point => mark("circle", { cx: x(point.latency_us), cy: y(point.sqnr_db), r: 5, fill: "var(--accent)" }, point.node,
      `${countOf(point.restored, "node")} restored: ${decibels(point.sqnr_db)}, about ${time(point.latency_us)}`))]);
}

beginPage(`Mix of ${fileName(report.model)}`, `to ${report.to}, judged on ${report.judge}`, [
  report.reached ? card("SQNR", decibels(report.sqnr_db), `from ${decibels(report.low_sqnr_db)}, for a goal of ${decibels(goal)}`, "good")
    : card("Goal", decibels(goal), "out of reach with any arithmetic in the low precision", "bad"),
  report.reached && report.held_out_samples > 0 && card("On unused samples", decibels(report.held_out_sqnr_db),
    `${countOf(report.held_out_samples, "sample")}; ${decibels(report.search_sqnr_db)} on the search's`),
  card("Restored", countOf(restored.length, "node"), `${percent(report.low_share)} of the arithmetic stays low`),
  report.reached && card("A run", time(report.mixed_us), `${time(report.low_us)} with nothing restored, ${time(report.original_us)} in float32`)]);
fill(document.body, {}, [
  el("h2", {}, "Accuracy against latency"), curveChart(),
  legend([["each group restored, at its estimated latency", "var(--accent)"], ["the goal", "var(--bad)"], ["the original's latency", "var(--soft)"]]),
  el("h2", {}, "Restored nodes"),
  sortableTable(restored, [{ title: "node", value: row => row.node }, figure("group", row => row.group, String),
    { title: "op", value: row => row.op }, { title: "reason", value: row => row.reason },
    figure("gain dB", row => row.gain_db, value => (value ? value.toFixed(2) : "")), figure("cost", row => row.cost_us, time)],
  null, row => [`With its group, the SQNR is ${decibels(curve[row.group].sqnr_db)}`])]);
