// The graph: nodes within their fused steps and their modules, which fold and open.
function graphSection({ measure: kind, finding, hidden, nodes }) {
  const MOST_SHOWN_OPEN = 60;
  const isTime = kind === "time_us";
  const valueText = value => (value == null ? "" : isTime ? time(value) : brief(value >= 1e300 ? Infinity : value));
  const shortened = text => (text.length > 32 ? `…${text.slice(-31)}` : text);
  const common = paths => paths.reduce((a, b) => {
    const differs = a.findIndex((part, i) => part !== b[i]);
    return differs < 0 ? a : a.slice(0, differs);
  });

  // A number goes with the name before it: "layer.0". A step lies in the module of all its nodes,
  // and an input in that of its readers.
  const steps = new Map();
  nodes.forEach((node, order) => {
    Object.assign(node, { order, readers: [], from: (node.from ?? []).map(index => nodes[index]), path: node.module ? node.module.split(/\.(?!\d+(?:\.|$))/) : [],
      lines: () => [node.op ?? shortened(node.name), valueText(node.value)].filter(Boolean) });
    node.from.forEach(source => source.readers.push(node));
    if (node.step >= 0) (steps.get(node.step) ?? steps.set(node.step, []).get(node.step)).push(node);
  });
  for (const members of steps.values()) {
    const path = common(members.map(node => node.path));
    members.forEach(node => Object.assign(node, { path, fused: members.length > 1 }));
  }
  for (const node of nodes) if (!node.op && node.readers.length) node.path = common(node.readers.map(each => each.path));

  const group = title => ({ title, children: [], links: [], named: new Map(), open: !title, count: 0, alert: 0, value: null,
    lines() { return [`${this.open ? "▾" : "▸"} ${shortened(this.title)}`, [countOf(this.count, "node"), valueText(this.value)].filter(Boolean).join(", ")]; } });
  const root = group("");
  const inside = (parent, key, title) => {
    if (!parent.named.has(key)) parent.children.push(parent.named.set(key, group(title)).get(key));
    return parent.named.get(key);
  };
  for (const node of nodes) {
    const module = node.path.reduce((parent, part) => inside(parent, part, part), root);
    (node.fused ? inside(module, node.step, "") : module).children.push(node);
  }

  // A module with one child gives way to it. Children go in the order of their last nodes.
  function tidy(box) {
    if (!box.children) return box;
    box.children = box.children.map(tidy).sort((a, b) => a.order - b.order);
    const [first] = box.children;
    if (box !== root && box.children.length === 1) return first.title ? Object.assign(first, { title: `${box.title}.${first.title}` }) : first;
    box.children.forEach((child, place) => {
      Object.assign(child, { parent: box, place });
      box.count += child.count ?? 1;
      box.order = child.order;
      box.alert = Math.max(box.alert, child.alert ?? 0);
      if (child.value != null) box.value = isTime ? box.value + child.value : Math.max(box.value, child.value);
    });
    return box;
  }
  tidy(root);
  const lineage = box => (box ? [...lineage(box.parent), box] : []);
  for (const node of nodes) for (const source of node.from) {
    const [a, b] = [lineage(source), lineage(node)];
    const split = a.findIndex((box, i) => box !== b[i]);
    if (!(a[split].feeds ??= new Set()).has(b[split])) a[split].parent.links.push([a[split], b[split]]);
    a[split].feeds.add(b[split]);
  }
  const modules = [];
  (function collect(box) {
    if (box.title) modules.push(box);
    box.children?.forEach(collect);
  })(root);

  const values = nodes.map(node => node.value).filter(value => value > 0 && value < 1e300);
  const [low, high] = [Math.max(least(values, value => value), most(values, value => value) / 1e6), most(values, value => value)];
  const largestShown = box => (box.open ? most(box.children, largestShown) : box.value ?? 0);
  let slowest = high;
  const heat = ({ value }) => (!(value > 0) ? 0 : Math.min(isTime ? value / slowest : Math.max(Math.log(value / low) / Math.log(high / low) || 0, 0), 1));
  const tint = (colour, share) => `color-mix(in srgb, var(--${colour}) ${Math.round(share)}%, var(--back))`;
  const colourOf = box => (box.alert ? tint(box.alert > 1 ? "bad" : "warn", box.alert > 1 ? 55 : 30) : tint("accent", 60 * heat(box)));

  const picture = svg("svg", { id: "graph", role: "img", "aria-label": "graph" });
  const frame = el("div", { class: "frame" }, picture);
  const details = el("div", { id: "details" });
  const tally = el("span", { class: "soft" });
  let chosen = null;
  let found = [];
  let zoom = 1;

  function shapes(box, lit) {
    const frameOf = kind => svg("rect", { class: `${kind}${box === chosen ? " chosen" : lit.has(box) && !box.open ? " found" : ""}`, width: box.width, height: box.height, rx: 5,
      ...(box.open ? {} : { style: `fill: ${colourOf(box)}` }) });
    const own = !box.open ? [frameOf(box.children ? "folded" : box.op ? "node" : "input"), svg("title", {}, box.name ?? box.title),
      ...box.lines().map((line, i) => svg("text", { class: i ? "" : "name", x: box.width / 2, y: 15 + 15 * i, "text-anchor": "middle" }, line))]
      : box === root ? [] : box.title ? [frameOf("module"), svg("text", { class: "name", x: 8, y: 16 }, box.lines().join(" · "))] : [frameOf("fused")];
    const act = box.title ? { "data-module": box.title, click: () => keepingInPlace(box, () => { box.open = !box.open; }) }
      : box.children ? {} : { "data-node": box.name, click: () => { chosen = box; draw(); } };
    return svg("g", { transform: `translate(${box.x ?? 0},${box.y ?? 0})` }, svg("g", act, own),
      box.open ? [svg("path", { class: "link", d: box.links.map(link => linkPath(box, link)).join(" ") }), ...box.children.map(child => shapes(child, lit))] : []);
  }

  function draw() {
    if (!nodes.length) return;
    measure(root);
    slowest = largestShown(root);
    fill(picture, { viewBox: `0 0 ${root.width} ${root.height}`, style: `width: ${zoom * root.width}px` }, []);
    picture.replaceChildren(shapes(root, new Set(found.flatMap(lineage))));
    details.replaceChildren(...(!chosen ? [el("p", { class: "soft" }, "Click a node for its details, and a module to open or fold it.")]
      : [el("b", {}, chosen.name), el("dl", {}, [["op", chosen.op ?? "an input"], ["module", chosen.module], ...chosen.facts]
        .filter(([, text]) => text).flatMap(([key, text]) => [el("dt", {}, key), el("dd", {}, text)]))]));
  }

  const placeOf = box => {
    const [outer, inner] = [frame.getBoundingClientRect(), picture.getBoundingClientRect()];
    const sum = axis => zoom * lineage(box).reduce((total, each) => total + (each[axis] ?? 0), 0);
    return [inner.left - outer.left + sum("x") + (zoom * box.width) / 2, inner.top - outer.top + sum("y")];
  };
  function keepingInPlace(box, change) {
    const before = placeOf(box);
    change();
    draw();
    frame.scrollBy(...placeOf(box).map((at, axis) => at - before[axis]));
  }
  function show(node) {
    chosen = node;
    lineage(node.parent).forEach(box => { box.open = true; });
    draw();
    const [x, y] = placeOf(node);
    frame.scrollBy(x - frame.clientWidth / 2, y - frame.clientHeight / 2);
  }

  function next(step) {
    const index = (Math.max(found.indexOf(chosen), step > 0 ? -1 : 0) + step + found.length) % found.length;
    tally.textContent = !search.value ? "" : found.length ? `${index + 1} of ${found.length}; Enter for the next` : "no node";
    found.length ? show(found[index]) : draw();
  }
  const search = el("input", { id: "search", type: "search", placeholder: "Find a node, op or module", "aria-label": "Find in the graph",
    input() {
      const wanted = search.value.toLowerCase();
      found = wanted ? nodes.filter(node => [node.name, node.op, node.module].some(text => text?.toLowerCase().includes(wanted))) : [];
      chosen = null;
      next(1);
    },
    keydown: event => event.key === "Enter" && next(event.shiftKey ? -1 : 1) });
  const setAll = open => modules.forEach(box => { box.open = open; });
  const button = (label, click) => el("button", { click }, label);
  const zoomBy = factor => {
    const [x, y] = [frame.scrollLeft + frame.clientWidth / 2, frame.scrollTop + frame.clientHeight / 2];
    zoom = Math.min(Math.max(zoom * factor, 0.1), 2);
    draw();
    frame.scrollTo(x * factor - frame.clientWidth / 2, y * factor - frame.clientHeight / 2);
  };

  const section = el("section", {}, el("h2", {}, whole.phases ? `Graph, with the times of ${whole.phases.at(-1).name}` : "Graph"),
    el("div", { class: "controls" }, search,
      modules.length > 0 && [button("Open all", () => { setAll(true); chosen ? show(chosen) : draw(); }), button("Fold all", () => { setAll(false); draw(); })],
      button("−", () => zoomBy(0.8)), button("+", () => zoomBy(1.25)), tally),
    el("div", { class: kind ? "viewer" : "viewer tall" }, frame, details),
    legend([...(kind ? [[{ time_us: "slower; a dashed outline is one fused step", relative_error: "larger relative error", magnitude: "larger values" }[kind], tint("accent", 60)]] : []),
      ...(kind && !isTime ? [["at fault", tint("bad", 55)], ["inherits a fault", tint("warn", 30)]] : [])]),
    hidden > 0 && el("p", { class: "soft" }, `Not drawn: ${countOf(hidden, "node")} on weights or shapes alone.`));
  const heading = document.querySelector("body > h2, body > .pair");
  heading ? heading.before(section) : document.body.append(section);
  setAll(nodes.length <= MOST_SHOWN_OPEN);
  for (let box = root; box?.children; box = box.children.find(child => child.count > 0.8 * nodes.length)) box.open = true;
  const start = nodes.find(node => node.op && node.name === finding);
  start ? show(start) : draw();
}

graphSection(JSON.parse(document.getElementById("drawing").textContent));
