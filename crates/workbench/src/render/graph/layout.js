"use strict";

/**
 * @typedef {{width: number, height: number, rank?: number, x?: number, y?: number}} Box
 * @typedef {{from: Box, to: Box, label: Box, route?: Box[], turned?: boolean}} Arc
 */

/**
 * Puts boxes in columns from left to right. Each arc has a place of its own in every column that
 * it crosses, and its label takes one of those, so nothing overlaps.
 * @param {Box[]} boxes
 * @param {Arc[]} arcs
 * @returns {{width: number, height: number}}
 */
function layOut(boxes, arcs) {
  rank(boxes, arcs);
  const columns = [];
  const neighbours = new Map();
  const place = (box) => {
    (columns[box.rank] ??= []).push(box);
    neighbours.set(box, [[], []]);
    return box;
  };
  boxes.forEach(place);
  for (const arc of arcs) {
    const [left, right] = arc.turned ? [arc.to, arc.from] : [arc.from, arc.to];
    arc.route = [left];
    for (let rank = left.rank + 1; rank < right.rank; rank++) {
      arc.route.push(place(Object.assign(rank === right.rank - 1 ? arc.label : { width: 0, height: 0 }, { rank })));
    }
    arc.route.push(right);
    arc.route.slice(1).forEach((box, index) => {
      neighbours.get(box)[0].push(arc.route[index]);
      neighbours.get(arc.route[index])[1].push(box);
    });
  }

  const filled = columns.filter(Boolean);
  filled.forEach((column) => stack(column, () => 0));
  for (let sweep = 0; sweep < 24; sweep++) {
    for (const column of sweep % 2 ? [...filled].reverse() : filled) {
      stack(column, (box) => {
        const others = sweep < 8 ? neighbours.get(box)[sweep % 2] : neighbours.get(box).flat();
        return others.length ? others.reduce((sum, other) => sum + other.y, 0) / others.length : box.y;
      });
    }
  }

  const margin = 20;
  const all = filled.flat();
  const top = all.reduce((least, box) => Math.min(least, box.y - box.height / 2), Infinity);
  // Steep lines are easier to follow with more room.
  const gap = Math.min(200, Math.max(34, 4 * filled.reduce((most, column) => Math.max(most, column.length), 0)));
  let width = margin;
  for (const column of filled) {
    const widest = column.reduce((most, box) => Math.max(most, box.width), 0);
    column.forEach((box) => Object.assign(box, { x: width + widest / 2, y: box.y - top + margin, span: widest }));
    width += widest + gap;
  }
  return { width: width - gap + margin, height: all.reduce((most, box) => Math.max(most, box.y + box.height / 2), 0) + margin };
}

/**
 * Gives boxes even ranks, and turns the arcs that would run backwards.
 * @param {Box[]} boxes
 * @param {Arc[]} arcs
 */
function rank(boxes, arcs) {
  const leaving = new Map(boxes.map((box) => [box, []]));
  const arriving = new Map(boxes.map((box) => [box, 0]));
  for (const arc of arcs) {
    leaving.get(arc.from).push(arc);
    arriving.set(arc.to, arriving.get(arc.to) + 1);
  }
  while (arriving.size) {
    const [next] = [...arriving].reduce((least, entry) => (entry[1] < least[1] ? entry : least));
    arriving.delete(next);
    next.rank ??= 0;
    for (const arc of leaving.get(next)) {
      arc.turned = !arriving.has(arc.to);
      if (arc.turned) next.rank = Math.max(next.rank, arc.to.rank + 2);
    }
    for (const { to } of leaving.get(next).filter((arc) => !arc.turned)) {
      arriving.set(to, arriving.get(to) - 1);
      to.rank = Math.max(to.rank ?? 0, next.rank + 2);
    }
  }
}

/**
 * Sorts a column, and puts each box as near its wish as those around it let.
 * @param {Box[]} column
 * @param {(box: Box) => number} wishOf
 */
function stack(column, wishOf) {
  const wishes = new Map(column.map((box) => [box, wishOf(box)]));
  column.sort((one, other) => wishes.get(one) - wishes.get(other));
  // Boxes that would overlap move as one run.
  const runs = [];
  const shift = (run) => run.sum / run.members.length;
  let offset = 0;
  for (const box of column) {
    box.y = offset + box.height / 2;
    offset += box.height + (box.width > 0 ? 18 : 12);
    runs.push({ members: [box], sum: wishes.get(box) - box.y });
    while (runs.length > 1 && shift(runs.at(-2)) >= shift(runs.at(-1))) {
      const { members, sum } = runs.pop();
      members.forEach((member) => runs.at(-1).members.push(member));
      runs.at(-1).sum += sum;
    }
  }
  runs.forEach((run) => run.members.forEach((box) => (box.y += shift(run))));
}
