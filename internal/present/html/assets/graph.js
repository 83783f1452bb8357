// Who waits for whom. Each node is a button, over a picture of the arrows. Those who wait are on the left.
'use strict';

const NODE = {width: 204, height: 92};
/** From one node to the next, and around them all. The margin has room for a loop. */
const NODE_PITCH = {x: NODE.width + 52, y: NODE.height + 44};
const GRAPH_MARGIN = {x: 14, y: 34};

/** @typedef {{x: number, y: number}} Point */

function startGraph() {
  /** @type {Graph | undefined} */
  let shown;
  view.onChoice.push(() => {
    const [index, node] = view.finding?.seat ?? [];
    const graph = model.graphs[index ?? -1];
    byId('graph').hidden = byId('to-graph').hidden = !graph;
    // Drawing it again would take the focus from its buttons.
    if (graph && graph !== shown) drawGraph(graph);
    shown = graph;
    byId('nodes').querySelectorAll('button').forEach((button, i) => button.setAttribute('aria-current', String(i === node)));
  });
}

/** @param {Graph} graph */
function drawGraph(graph) {
  const places = placeNodes(graph);
  const picture = svgElement('svg', {'aria-hidden': 'true'});
  picture.append(...graph.edges.flatMap(edge => drawEdge(places[edge.from], places[edge.to], edge.cycle ? graph.nodes[edge.from].tone : 'faint', edge.cycle)));
  const box = byId('nodes');
  box.replaceChildren(picture, ...places.map((place, i) => nodeButton(graph, i, place)));
  box.style.width = `${Math.max(...places.map(p => p.x)) + NODE.width / 2 + GRAPH_MARGIN.x}px`;
  box.style.height = `${Math.max(...places.map(p => p.y)) + NODE.height / 2 + GRAPH_MARGIN.x}px`;
  byId('graph-note').textContent = [
    'An arrow leads to whom a process waits for. Where several leave one, it may need any of them.',
    graph.edges.some(edge => edge.cycle) && 'The thick ones form a cycle.',
    graph.nodes.some(node => node.count > 1) && 'Processes with one stack share a node, which opens the worst of their findings. A loop is their waiting for one another.',
  ].filter(Boolean).join(' ');
}

/**
 * Gives the middle of each node: columns by the distance to a root or a cycle, then the cycle as a ring, and then the roots.
 * @param {Graph} graph
 * @returns {Point[]}
 */
function placeNodes({nodes, edges}) {
  const all = [...nodes.keys()];
  /** @type {number[]} */
  const ring = [];
  for (let next = all.find(i => nodes[i].cycle); next !== undefined;) {
    const last = next;
    ring.push(last);
    const left = all.filter(i => nodes[i].cycle && !ring.includes(i));
    next = left.find(i => edges.some(edge => edge.from === last && edge.to === i)) ?? left[0];
  }
  const roots = all.filter(i => nodes[i].root && !nodes[i].cycle);
  /** @type {number[][]} The farthest first. */
  const columns = [];
  for (let placed = [...roots, ...ring]; placed.length < nodes.length; placed = [...placed, ...columns[0]]) {
    const left = all.filter(i => !placed.includes(i));
    const nearest = left.filter(i => edges.some(edge => edge.from === i && placed.includes(edge.to)));
    columns.unshift(nearest.length > 0 ? nearest : left);
  }

  /** @type {Point[]} */
  const places = [];
  let x = 0;
  const stand = (/** @type {number[]} */ column) => {
    column.forEach((node, row) => { places[node] = {x, y: (row - (column.length - 1) / 2) * NODE_PITCH.y}; });
    x += NODE_PITCH.x + 24 * (column.length - 1);
  };
  columns.forEach(stand);
  if (ring.length > 0) {
    const radius = ring.length > 1 ? 0.62 / Math.sin(Math.PI / ring.length) : 0;
    ring.forEach((node, i) => {
      const angle = 2 * Math.PI * i / ring.length;
      places[node] = {x: x + radius * NODE_PITCH.x * (1 - Math.cos(angle)), y: -radius * NODE_PITCH.y * Math.sin(angle)};
    });
    x = Math.max(...ring.map(node => places[node].x)) + NODE_PITCH.x;
  }
  stand(roots);
  const top = Math.min(...places.map(p => p.y));
  return places.map(p => ({x: p.x + NODE.width / 2 + GRAPH_MARGIN.x, y: p.y - top + NODE.height / 2 + GRAPH_MARGIN.y}));
}

/** @type {(graph: Graph, index: number, place: Point) => HTMLElement} */
function nodeButton({nodes, edges}, index, place) {
  const node = nodes[index];
  const badge = node.root ? 'root' : node.cycle && 'cycle';
  const button = element(`button.node.${node.tone}`, element('b', badge && element('i', badge), node.name),
    element('span.aside', node.members), element('span', node.cause), ...node.stack.map(frame => element('code', frame)));
  button.classList.toggle('root', node.root);
  button.classList.toggle('folded', node.count > 1);
  const awaited = edges.filter(edge => edge.from === index).map(edge => (edge.to === index ? 'one another' : nodes[edge.to].name));
  button.title = [badge ? `${node.name} (${badge})` : node.name, node.members, node.cause, ...node.stack,
    ...awaited.length > 0 ? [`waits for ${awaited.join(', ')}`] : []].join('\n');
  const sizes = {left: place.x - NODE.width / 2, top: place.y - NODE.height / 2, ...NODE};
  for (const [name, pixels] of Object.entries(sizes)) button.style.setProperty(name, `${pixels}px`);
  const finding = /** @type {Finding} */ (findingNumbered(node.finding));
  button.addEventListener('click', () => keepInPlace(button, () => chooseFinding(finding)));
  return button;
}

/**
 * Gives an arrow's tail, the point that it bends towards, and its tip.
 * @type {(from: Point, to: Point, inCycle: boolean) => Point[]}
 */
function routeOf(from, to, inCycle) {
  if (from === to) {
    const via = {x: from.x, y: from.y - NODE.height - 8};
    const {x, y} = rimOf(from, via);
    return [{x: x - 26, y}, via, {x: x + 26, y}];
  }
  if (!inCycle && to.x - from.x > NODE.width) {
    // It keeps to the gap between two columns, and so passes behind no node.
    const tail = rimOf(from, {x: to.x, y: from.y});
    return [tail, tail, {x: rimOf(to, {x: from.x, y: to.y}).x, y: to.y + (from.y - to.y) / 16}];
  }
  // The arrow back bends the other way.
  const bend = 0.09;
  const via = {x: (from.x + to.x) / 2 + (to.y - from.y) * bend, y: (from.y + to.y) / 2 - (to.x - from.x) * bend};
  return [rimOf(from, via), via, rimOf(to, via)];
}

/** @type {(from: Point, to: Point, tone: string, inCycle: boolean) => SVGElement[]} Gives an arrow's line and its head. */
function drawEdge(from, to, tone, inCycle) {
  const [tail, via, tip] = routeOf(from, to, inCycle);
  const angle = Math.atan2(tip.y - via.y, tip.x - via.x);
  const barbs = [-0.42, 0.42].map(side => `${tip.x - 11 * Math.cos(angle + side)} ${tip.y - 11 * Math.sin(angle + side)}`);
  return [
    svgElement('path', {class: inCycle ? 'line cycle' : 'line', d: `M${tail.x} ${tail.y}Q${via.x} ${via.y} ${tip.x} ${tip.y}`}),
    svgElement('path', {d: `M${tip.x} ${tip.y}L${barbs.join('L')}Z`}),
  ].map(path => tinted(path, tone));
}

/**
 * Finds where the way from a node's middle to a point leaves the node.
 * @type {(middle: Point, towards: Point) => Point}
 */
function rimOf(middle, towards) {
  const clearance = 4;
  const [dx, dy] = [towards.x - middle.x, towards.y - middle.y];
  const share = Math.min((NODE.width / 2 + clearance) / Math.abs(dx), (NODE.height / 2 + clearance) / Math.abs(dy));
  return {x: middle.x + dx * share, y: middle.y + dy * share};
}

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function svgElement(tag, attributes) {
  const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
