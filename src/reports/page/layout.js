// Lays out a tree of boxes from the top down. A box has `children` if it is a group, and `links`
// between those. Each open group is ranked by its longest paths, so the work is linear.
const GAP_ACROSS = 14;
const GAP_DOWN = 22;
const MARGIN = 10;
const HEADER = 22;

function rankChildren(group) {
  for (const child of group.children) Object.assign(child, { rank: 0, lane: 0, above: [], below: [] });
  // Modules may feed one another, so only links that follow the children's order count.
  for (const [from, to] of group.links) if (from.place < to.place) {
    to.above.push(from);
    from.below.push(to);
  }
  for (const child of group.children) child.rank = Math.max(most(child.above, each => each.rank + 1), 0);
  for (const child of [...group.children].reverse()) {
    if (!child.above.length && child.below.length) child.rank = least(child.below, each => each.rank) - 1;
  }
  const rows = [];
  for (const child of group.children) (rows[child.rank] ??= []).push(child);
  return rows.filter(Boolean);
}

// Sets the sizes of a box and of all that shows in it, and each child's place within its parent.
function measure(box) {
  if (!box.open) return Object.assign(box, { width: Math.max(7.4 * most(box.lines(), line => line.length * (/[a-z]/.test(line) ? 1 : 1.15)) + 20, 70), height: 8 + 15 * box.lines().length });
  const rows = rankChildren(box);
  const top = box.parent && box.title ? HEADER + 4 : MARGIN;
  let y = top;
  for (const row of rows) {
    row.forEach(measure);
    for (const child of row) {
      const parents = child.above.filter(each => each.rank === child.rank - 1);
      child.wish = parents.reduce((sum, each) => sum + each.middle, 0) / parents.length || 0;
    }
    row.sort((a, b) => a.wish - b.wish);
    let x = 0;
    for (const child of row) {
      child.middle = x + child.width / 2;
      x += child.width + GAP_ACROSS;
    }
    for (const child of row) Object.assign(child, { y, middle: child.middle - (x - GAP_ACROSS) / 2 });
    row.reach = (x - GAP_ACROSS) / 2;
    y += most(row, child => child.height) + GAP_DOWN;
  }
  // A link that skips rows passes to the right of them, in its source's lane: a longer one further out.
  const byRank = new Map(rows.map(row => [row[0].rank, row]));
  let right = most(rows, row => row.reach);
  const left = right;
  box.detours = new Set();
  for (const link of box.links) {
    const [low, high] = link.map(end => end.rank).sort((a, b) => a - b);
    if (link[1].rank === link[0].rank + 1) continue;
    let reach = high - low > 50 ? left : 0;
    for (let rank = low + 1; rank < high && high - low <= 50; ++rank) reach = Math.max(reach, byRank.get(rank)?.reach ?? 0);
    box.detours.add(link);
    link[0].lane = Math.max(link[0].lane, reach + 6 + 3 * Math.log2(high - low + 1));
    right = Math.max(right, link[0].lane);
  }
  box.width = Math.max(left + right + 2 * MARGIN, box.title ? 7.4 * box.lines().join(" · ").length + 24 : 0);
  box.height = y - GAP_DOWN + MARGIN;
  box.axis = (box.width - left - right) / 2 + left;
  for (const child of box.children) child.x = box.axis + child.middle - child.width / 2;
  return box;
}

function linkPath(box, link) {
  const [from, to] = link;
  const [x1, y1, x2, y2] = [from.x + from.width / 2, from.y + from.height, to.x + to.width / 2, to.y];
  const bend = (a, b, c, d) => `C${a},${(b + d) / 2} ${c},${(b + d) / 2} ${c},${d}`;
  if (!box.detours.has(link)) return `M${x1},${y1} V${y2 - GAP_DOWN} ${bend(x1, y2 - GAP_DOWN, x2, y2)}`;
  const side = box.axis + from.lane;
  return `M${x1},${y1} ${bend(x1, y1, side, y1 + GAP_DOWN)} V${y2 - GAP_DOWN} ${bend(side, y2 - GAP_DOWN, x2, y2)}`;
}
