const { run, steps, memory, machine, timeline, runtime } = report;
const total = steps.reduce((sum, step) => sum + step.median_us, 0);
const longest = most(steps, step => step.median_us);
const typeOf = tensor => `${tensor.dtype}[${tensor.shape ?? "..."}]`;
const stepNamed = new Map(steps.map(step => [step.name, step]));

const PALETTE = ["#2f6fde", "#d9822b", "#2a9d6f", "#a45cc9", "#d1495b", "#1b9aaa"];
const OTHER = "#8a929c";
const timeByOp = new Map();
for (const span of timeline.slice(1)) timeByOp.set(span.category, (timeByOp.get(span.category) ?? 0) + span.duration_us);
const leadingOps = [...timeByOp].sort((a, b) => b[1] - a[1]).slice(0, PALETTE.length).map(([op]) => op);
const colourOf = op => PALETTE[leadingOps.indexOf(op)] ?? OTHER;

// A lane for each track and depth of nesting.
function timelineChart() {
  const lanes = [];
  const ends = new Map();
  const placed = timeline.map(span => {
    const open = (ends.get(span.track) ?? []).filter(end => end > span.start_us + 0.001);
    ends.set(span.track, [...open, span.start_us + span.duration_us]);
    const lane = `${span.track}/${open.length}`;
    if (!lanes.includes(lane)) lanes.push(lane);
    return { span, lane };
  });
  lanes.sort();
  const end = most(timeline, span => span.start_us + span.duration_us);
  const top = lane => 10 + 24 * lanes.indexOf(lane);
  return chart("timeline", 1230, 34 + 24 * lanes.length, linearAxis(end, time), { at: () => 0, ticks: [] }, x => [
    ...lanes.filter(lane => lane.endsWith("/0")).map(lane => svg("text", { x: 0, y: top(lane) + 15 }, lane.slice(0, -2))),
    ...placed.flatMap(({ span, lane }) => {
      const width = x(span.duration_us) - x(0);
      const letters = Math.floor(width / 6.5) - 1;
      return [
        mark("rect", { x: x(span.start_us), y: top(lane), width: Math.max(width - 0.6, 0.4), height: 22, fill: colourOf(span.category) },
          span.name, `${span.category}, ${time(span.duration_us)}`),
        letters > 5 && svg("text", { class: "label", x: x(span.start_us) + 4, y: top(lane) + 15 },
          span.name.length > letters ? `…${span.name.slice(1 - letters)}` : span.name)];
    })]);
}

function rooflineChart() {
  const points = steps.filter(step => step.flops_per_s > 0 && step.bytes_per_s > 0);
  const ceiling = report.ceilings.find(each => each.device !== "cpu") ?? report.ceilings[0];
  if (runtime && !ceiling) return el("p", { class: "soft" }, "Ceilings are measured only for a run on this machine's CPU.");
  if (!points.length || !ceiling?.flops_per_s || !ceiling.bandwidths.length) {
    return el("p", { class: "soft" }, "No step does arithmetic that can be counted.");
  }
  // The roof is that of the precision with the most arithmetic.
  const roofOf = step => ceiling.flops_per_s_in?.[step.precision] ?? ceiling.flops_per_s;
  const work = roof => points.reduce((sum, step) => sum + (roofOf(step) === roof ? step.flops : 0), 0);
  const [peak] = [...new Set(points.map(roofOf))].sort((a, b) => work(b) - work(a));
  const levels = [...new Set([ceiling.bandwidths[0], ceiling.bandwidths.at(-1)])];
  const intensity = step => step.flops_per_s / step.bytes_per_s;
  const across = logAxis(Math.min(least(points, intensity), peak / levels[0].bytes_per_s),
    Math.max(most(points, intensity), peak / levels.at(-1).bytes_per_s), value => `${value} FLOP/B`);
  const up = logAxis(Math.min(least(points, step => step.flops_per_s), peak / 10), 1.3 * Math.max(peak, most(points, step => step.flops_per_s)), value => amount(value, "FLOP/s"));
  return chart("roofline", 600, 250, across, up, (x, y) => [
    ...levels.flatMap((level, i) => {
      const start = Math.max(across.low, up.low / level.bytes_per_s);
      const corners = [[start, start * level.bytes_per_s], [peak / level.bytes_per_s, peak], [across.high, peak]];
      return [
        svg("polyline", { points: corners.map(([a, b]) => `${x(a)},${y(b)}`).join(" "), fill: "none", stroke: "currentColor", "stroke-dasharray": i ? "4 3" : "none" }),
        svg("text", { x: x(across.high) - 4, y: 206 + 14 * i, "text-anchor": "end" },
          `${i ? "dashed" : "solid"}: ${amount(level.bytes_per_s, "B/s")} within ${size(level.working_set_bytes)}`)];
    }),
    svg("text", { x: x(across.high) - 4, y: y(peak) - 5, "text-anchor": "end" }, amount(peak, "FLOP/s")),
    ...points.map(step => mark("circle",
      { cx: x(intensity(step)), cy: y(step.flops_per_s), r: 2 + 5 * Math.sqrt(step.median_us / longest), fill: colourOf(step.op), "fill-opacity": 0.7 },
      step.name, `${amount(step.flops_per_s, "FLOP/s")}, ${amount(step.bytes_per_s, "B/s")}, ${time(step.median_us)}`))], 80);
}

function memoryChart() {
  const calls = timeline.filter(span => span.category !== "run" && stepNamed.has(span.name));
  if (!calls.length) return el("p", { class: "soft" }, "A profile of groups has no memory over time.");
  const unit = 1024 ** Math.floor(Math.log2(Math.max(memory.peak_bytes / 4, 1)) / 10);
  const end = most(timeline, span => span.start_us + span.duration_us);
  return chart("memory", 600, 250, linearAxis(end, time), linearAxis(1.05 * memory.peak_bytes, size, unit), (x, y) =>
    calls.map(span => {
      const bytes = stepNamed.get(span.name).live_bytes;
      return mark("rect", { x: x(span.start_us), y: y(bytes), width: Math.max(x(span.duration_us) - x(0), 0.5), height: y(0) - y(bytes),
        fill: span.name === memory.peak_step ? "var(--bad)" : "var(--accent)", "fill-opacity": 0.75 }, span.name, size(bytes));
    }));
}

function tokenChart(tokens) {
  const first = tokens[0].context;
  const span = Math.max(tokens.at(-1).context - first, 1);
  const ticks = linearAxis(Math.max(span, 5), String).ticks.filter(tick => tick <= span).map(tick => first + tick);
  const typical = tokens.map(token => token.us).sort((a, b) => a - b)[Math.floor(0.95 * (tokens.length - 1))];
  const top = Math.min(1.1 * most(tokens, token => token.us), 1.6 * typical);
  const dots = (x, y, key, colour) => tokens.map(token => svg("circle", { cx: x(token.context), cy: y(Math.min(token[key], top)), r: 2.5, fill: colour },
    svg("title", {}, `context ${token.context}: ${time(token[key])}`)));
  return chart("tokens", 1230, 220, { at: context => (context - first) / span, ticks, format: String }, linearAxis(top, time),
    (x, y) => [...dots(x, y, "us", "var(--accent)"), ...dots(x, y, "attention_us", "#d9822b")]);
}

const spread = step => (step.median_us ? (step.ci95_us[1] - step.ci95_us[0]) / 2 / step.median_us : null);
const metricNames = [...new Set(steps.flatMap(step => Object.keys(step.metrics ?? {})))];
const columns = [
  { title: report.grouped_by ?? "step", value: step => step.name },
  ...(report.grouped_by === "op" ? []
    : [{ title: "op", value: step => (step.ops.length > 1 && step.ops.length < 4 ? step.ops.join("+") : step.op) }]),
  { title: "kernel", value: step => step.kernel },
  ...(runtime ? [{ title: "runs as", value: step => `${(step.provider ?? "").replace("ExecutionProvider", "")} ${step.precision ?? ""}` }] : []),
  figure("time", step => step.median_us, time),
  figure("±", spread, share => percent(share, 0)),
  figure("share", step => step.median_us, us => [`${percent(us / total)} `, el("span", { style: "display: inline-block; width: 50px; text-align: left" },
    el("span", { class: "bar", style: `width: ${(50 * us) / longest || 0}px` }))]),
  figure("FLOP/s", step => step.flops_per_s, amount),
  figure("bytes/s", step => step.bytes_per_s, amount),
  { title: "bound", value: step => step.bound },
  figure("to win", step => step.winnable_us, time),
  ...metricNames.map(name => figure(name, step => step.metrics?.[name], value => (value == null ? "unavailable" : amount(value)))),
];
const detail = step => [
  step.note,
  `median ${time(step.median_us)} (95%: ${step.ci95_us.map(time).join(" to ")}), mean ${time(step.mean_us)}, min ${time(step.min_us)}, ` +
    `p90 ${time(step.p90_us)}, max ${time(step.max_us)}, ${countOf(step.outliers, "outlier")} of ${step.count}; first run ${time(step.first_us)}`,
  step.outputs.length && `${step.inputs.map(typeOf).join(", ")} → ${step.outputs.map(each => `${typeOf(each)} ${each.layout}`).join(", ")}`,
  Object.entries(step.attributes ?? {}).map(pair => pair.join(" ")).join(", "),
  step.module && `module ${step.module}`,
  step.nodes.length && `nodes: ${step.nodes.join(", ")}`,
  ...step.declined.map(reason => `declined, ${reason}`),
  ...(step.device_kernels ?? []).map(kernel => `${time(kernel.us)} ${kernel.name}`),
];

// A composite's parts count towards its own op.
function totalsByOp() {
  const totals = new Map();
  for (const step of steps) {
    const op = (stepNamed.get(step.part_of) ?? step).op;
    const sum = totals.get(op) ?? { op, count: 0, us: 0, winnable: 0 };
    totals.set(op, { op, count: sum.count + !step.part_of, us: sum.us + step.median_us, winnable: sum.winnable + step.winnable_us });
  }
  const sorted = [...totals.values()].sort((a, b) => b.us - a.us);
  return el("div", { id: "ops" }, ...sorted.map(each => el("div", { style: "display: flex; gap: 8px; align-items: center" },
    el("span", { style: "width: 200px; overflow: hidden" }, each.op),
    el("span", { class: "bar", style: `width: ${(500 * each.us) / sorted[0].us || 0}px; background: ${colourOf(each.op)}` }),
    el("span", {}, `${time(each.us)}, ${percent(each.us / total)}`),
    el("span", { class: "soft" }, `in ${countOf(each.count, "step")}${each.winnable ? `; ${time(each.winnable)} to win` : ""}`))));
}

const options = report.options ?? {};
const settings = [
  ...Object.entries(runtime?.options ?? {}).map(pair => pair.join("=")),
  options.kernels === "reference" && "reference kernels",
  options.fuse === false && "unfused",
  options.disabled_fusions?.length && `without the fusion ${options.disabled_fusions.join(", ")}`,
  options.precision !== "fp32" && options.precision,
  options.emulate && `emulating ${options.emulate}`,
  options.max_isa && `at most ${options.max_isa}`,
  options.tuning && `tuned by ${fileName(options.tuning)}`,
  Number.isSafeInteger(report.seed) && `seed ${report.seed}`,
  machine.flush_to_zero && "flush-to-zero"];

const MOST_INPUTS = 4;
const inputs = report.inputs.map(input => `${input.name} ${typeOf(input)}`);
if (inputs.length > MOST_INPUTS + 1) inputs.splice(MOST_INPUTS, Infinity, `${inputs.length - MOST_INPUTS} more`);

beginPage(`Profile of ${fileName(report.model)}${report.name ? `: ${report.name}` : ""}`,
  [inputs.join(", "), runtime && `${runtime.name} ${runtime.version}`.trim(),
    report.threads ? `${report.device}, ${countOf(report.threads, "thread")}` : report.device, ...settings,
    machine.cpu && `${machine.cpu} (${machine.simd})`, machine.accelerator, machine.opscope && `opscope ${machine.opscope}`].filter(Boolean).join(" · "),
  [card(report.tokens ? "One token" : "Plain run", time(run.plain_us), `95%: ${run.plain_ci95_us.map(time).join(" to ")}`),
    card(`Sum of ${countOf(steps.length, report.grouped_by ? "group" : "step")}`, time(run.steps_us), `±${percent(run.noise)} over ${countOf(run.runs, "run")}`),
    card("Remainder", time(run.other_us), `of a profiled run of ${time(run.profiled_us)}`),
    ...(runtime ? [
      card("Its profiler's cost", time(run.observer_us), "a profiled run less a plain one"),
      card("First run", time(run.first_us), "after loading"),
      card("Not traced to nodes", time(run.unmapped_us), "layout changes aside"),
    ] : [
      card("Timer's cost", time(run.timer_us), `observed less plain: ${time(run.observer_us)}`),
      card("First run", time(run.first_us), "with planning and packing"),
      card("Weights", size(memory.weight_bytes), `arena ${size(memory.arena_bytes)}, scratch ${size(memory.scratch_bytes)}`)])]);
if (whole.phases) {
  document.querySelector(".cards").before(el("nav", { id: "phases" }, whole.phases.map(phase =>
    el("a", { href: `#${phase.name}`, "aria-current": String(phase === report) }, `${phase.name}: ${amount(phase.tokens_per_s)} tokens/s`))));
}
fill(document.body, {}, [
  report.tokens && [el("h2", {}, "A token's cost, by the context's length"), tokenChart(report.tokens),
    legend([["the whole token", "var(--accent)"], ["its attention", "#d9822b"]])],
  timeline.length > 0 && [el("h2", {}, "Timeline of one run"), timelineChart(),
    legend([...leadingOps.map(op => [op, colourOf(op)]), ...(timeByOp.size > PALETTE.length ? [["other", OTHER]] : [])])],
  el("div", { class: "pair" },
    el("div", {}, el("h2", {}, "Roofline"), rooflineChart()),
    runtime ? el("div", {}) : el("div", {}, el("h2", {}, "Tensors alive"), memoryChart(),
      el("p", { class: "soft" }, `Peak ${size(memory.peak_bytes)} at ${memory.peak_step}: `,
        memory.peak_tensors.slice(0, 3).map(tensor => `${tensor.name} ${size(tensor.bytes)}`).join(", ")))),
  !report.grouped_by && [el("h2", {}, "Totals by op"), totalsByOp()],
  el("h2", {}, "Steps"), sortableTable(steps, columns, "time", detail)]);
