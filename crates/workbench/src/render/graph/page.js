const byId = (id) => document.getElementById(id);
const graph = JSON.parse(byId("data").textContent);
const nodes = new Map(graph.nodes.map((node) => [node.id, node]));
const namespaces = [...new Set(graph.nodes.map((node) => node.namespace).filter(Boolean))].sort();
/** Past this many edges a drawing is too slow to make, and of no use. */
const MOST_DRAWN = 3000;
/** One for each namespace in turn. Red and green would look like verdicts. */
const HUES = [270, 35, 210, 180, 310, 55, 240];

/**
 * All text reaches the page through here, and so stays text.
 * @param {Element} parent
 * @param {string} tag
 * @param {Object<string, string | number>} attributes
 * @param {string} text
 * @returns {Element}
 */
function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.textContent = text;
  return parent.appendChild(element);
}

const shorten = (text) => (text.length > 34 ? `${text.slice(0, 33)}…` : text);
const isBroken = (edge) => edge.status && edge.status !== "resolved";
const labelOf = (edge) => (isBroken(edge) ? `${edge.label}: ${edge.status.replace("-", " ")}` : edge.label);
const kindOf = (node) => (node.namespace && !graph.grouped ? `${node.namespace} · ${node.kind}` : node.kind);
const titleOf = (edge) => `${edge.from} → ${edge.to}`;

/**
 * @param {Element[]} chosen
 * @param {string} title
 * @param {string[]} lines
 */
function show(chosen, title, lines) {
  document.querySelectorAll(".chosen").forEach((element) => element.classList.remove("chosen"));
  chosen.forEach((element) => element.classList.add("chosen"));
  byId("details").replaceChildren();
  add(byId("details"), "h2", {}, title);
  lines.forEach((line) => add(byId("details"), "p", {}, line));
}

/**
 * @param {string} kind
 * @param {string} name
 * @param {() => void} choose
 * @returns {Element}
 */
function button(kind, name, choose) {
  const element = add(byId("shapes"), "g", { class: kind, tabindex: 0, role: "button", "aria-label": name });
  add(element, "title", {}, name);
  element.addEventListener("click", choose);
  element.addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && choose());
  return element;
}

const frame = ({ x, y, width, height }) => ({ x: x - width / 2, y: y - height / 2, width, height });

/** @param {Arc} arc */
function drawEdge(arc) {
  const { edge, route, label } = arc;
  const choose = () => show([arc.element], `${titleOf(edge)}: ${labelOf(edge)}`, edge.explanation);
  arc.element = button(isBroken(edge) ? "edge broken" : "edge", titleOf(edge), choose);
  let d = `M${route[0].x + route[0].width / 2} ${route[0].y}`;
  route.slice(1).forEach((box, index) => {
    const last = route[index];
    const [start, end] = [last.x + last.span / 2, box.x - box.span / 2];
    const middle = (start + end) / 2;
    d += `H${start}C${middle} ${last.y} ${middle} ${box.y} ${end} ${box.y}H${box.x - box.width / 2}`;
  });
  add(arc.element, "path", { d, class: "target" });
  add(arc.element, "path", { d, [arc.turned ? "marker-start" : "marker-end"]: "url(#arrow)" });
  add(arc.element, "rect", frame(label));
  add(arc.element, "text", { x: label.x, y: label.y + 4 }, shorten(labelOf(edge)));
}

/**
 * @param {Box} box
 * @param {Arc[]} arcs
 */
function drawNode(box, arcs) {
  const { node, x, y, loops } = box;
  const element = button(node.namespace ? "node housed" : "node", node.id, () => {
    const own = arcs.filter((arc) => arc.from === box || arc.to === box);
    const lines = [...own.map((arc) => arc.edge), ...loops].map((edge) => `${titleOf(edge)}: ${labelOf(edge)}`);
    show([element, ...own.map((arc) => arc.element)], node.id, lines);
  });
  element.style.setProperty("--hue", HUES[namespaces.indexOf(node.namespace) % HUES.length]);
  add(element, "rect", { ...frame(box), rx: 7 });
  add(element, "text", { x, y: y - 5, class: "kind" }, shorten(kindOf(node)));
  add(element, "text", { x, y: y + 12, class: "name" }, shorten(node.name));
  loops.forEach((edge, index) => {
    const loop = button("edge", titleOf(edge), () => show([loop], `${titleOf(edge)}: ${labelOf(edge)}`, edge.explanation));
    const d = `M${x + box.width / 2 - 30 - 26 * index} ${y - box.height / 2}c-2 -16 22 -16 20 0`;
    add(loop, "path", { d, class: "target" });
    add(loop, "path", { d, "marker-end": "url(#arrow)" });
  });
}

function draw() {
  const wanted = byId("namespace").value;
  const isWanted = (id) => !wanted || nodes.get(id).namespace === wanted;
  const edges = graph.edges.filter((edge) => isWanted(edge.from) || isWanted(edge.to));
  byId("count").textContent = `${edges.length} of ${graph.edges.length} edges`;
  byId("shapes").replaceChildren();
  if (edges.length > MOST_DRAWN) return show([], "There are too many edges to draw.", ["Choose a namespace."]);

  // Addresses stand twice: on the left as sources, and on the right as destinations.
  const boxes = new Map();
  const boxOf = (id, side) => {
    const node = nodes.get(id);
    const key = `${node.kind === "Addresses" ? side : ""} ${id}`;
    const width = 22 + Math.max(shorten(node.name).length * 7.8, shorten(kindOf(node)).length * 6);
    if (!boxes.has(key)) boxes.set(key, { node, width, height: 42, loops: [] });
    return boxes.get(key);
  };
  graph.nodes.filter((node) => node.namespace && isWanted(node.id)).forEach((node) => boxOf(node.id));
  const arcs = [];
  for (const edge of edges) {
    const [from, to] = [boxOf(edge.from, "from"), boxOf(edge.to, "to")];
    const label = { width: 6 + shorten(labelOf(edge)).length * 6.3, height: 14 };
    if (from === to) from.loops.push(edge);
    else arcs.push({ edge, from, to, label });
  }

  const { width, height } = layOut([...boxes.values()], arcs);
  Object.entries({ width, height, viewBox: `0 0 ${width} ${height}` }).forEach((entry) => byId("drawing").setAttribute(...entry));
  arcs.forEach(drawEdge);
  boxes.forEach((box) => drawNode(box, arcs));
  show([], boxes.size ? "Click an edge for its explanation." : "There is nothing to draw.", []);
}

const fit = () => byId("drawing").classList.toggle("fit", byId("fit").checked);

byId("view").textContent = graph.view;
graph.notes.forEach((note) => add(byId("notes"), "p", {}, note));
namespaces.forEach((name) => add(byId("namespace"), "option", { value: name }, name));
byId("namespace").addEventListener("change", draw);
byId("fit").addEventListener("change", fit);
fit();
draw();
