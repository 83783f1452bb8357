// Where the timeline's rows and marks go, in CSS pixels.
'use strict';

const AXIS_HEIGHT = 24;
const MACHINE_HEIGHT = 26;
const LANE_HEIGHT = 21;

/**
 * A lane, or the heading of a machine, which holds its findings.
 * @typedef {object} Row
 * @property {number} top From the top of all rows.
 * @property {number} height
 * @property {number} machine
 * @property {Lane} [lane]
 * @property {boolean} [opensSection]
 * @property {Shape[]} shapes What was last drawn in it.
 */

/**
 * @typedef {object} Shape
 * @property {number} left
 * @property {number} right
 * @property {number} start
 * @property {number} length
 * @property {Label} label
 * @property {Mark | Block | Finding} [source] What it was made from.
 * @property {number} [record]
 * @property {Finding} [finding]
 * @property {number} [summarised] The events in it, if it is a block.
 */

const layout = {
  /** @type {Row[]} */
  rows: [],
  /** @type {Map<number, Row>} */
  rowOfLane: new Map(),
  /** @type {Finding[][]} Each machine's findings, with those that are drawn on top last. */
  findings: [],
  /** The height of all rows, and the size of the canvas. */
  contentHeight: 0,
  width: 0,
  height: 0,
  /** The width of the lanes' names. */
  gutter: 0,
};

function layOutRows() {
  const wanted = view.only && view.finding?.lanes.length ? new Set(lanesAround(view.finding)) : undefined;
  /** @type {number[][]} */
  const lanesOf = model.machines.map(() => []);
  model.lanes.forEach((lane, index) => (wanted?.has(index) ?? true) && lanesOf[lane.machine].push(index));
  layout.findings = model.machines.map(() => []);
  const prominence = (/** @type {Finding} */ f) => (f === view.finding ? 2 : Number(f.tone === 'fault'));
  for (const f of model.findings.toSorted((a, b) => prominence(a) - prominence(b))) layout.findings[f.machine].push(f);

  layout.rows = [];
  layout.rowOfLane.clear();
  layout.contentHeight = 0;
  lanesOf.forEach((lanes, machine) => {
    if (wanted && lanes.length === 0 && machine !== view.finding?.machine) return;
    addRow({machine, height: MACHINE_HEIGHT});
    for (const index of view.folded.has(machine) ? [] : lanes) {
      const lane = model.lanes[index];
      const opensSection = layout.rows.at(-1)?.lane?.section !== lane.section;
      layout.rowOfLane.set(index, addRow({machine, lane, opensSection, height: LANE_HEIGHT}));
    }
  });
}

/**
 * Gives a finding's lanes, without the counters that stepped only at other times.
 * Where it has depths, they say more than lanes of events that are empty near it.
 * @param {Finding} finding
 */
function lanesAround({lanes, own, start, duration}) {
  const hasDepths = lanes.some(index => model.lanes[index].depths);
  const reach = Math.max(hasDepths ? duration / 4 : duration, 1e9) / 4;
  const near = (/** @type {number} */ from, /** @type {number} */ to) => from <= start + duration + reach && to >= start - reach;
  return lanes.filter(index => {
    const {section, marks, blocks} = model.lanes[index];
    const staysEmpty = index === own || section !== 'Counters' && !hasDepths;
    return staysEmpty || marks.some(([from, length]) => near(from, from + length)) || blocks.some(([from, to]) => near(from, to));
  });
}

/** @param {Omit<Row, 'top' | 'shapes'>} fields */
function addRow(fields) {
  const row = {...fields, top: layout.contentHeight, shapes: []};
  layout.rows.push(row);
  layout.contentHeight += row.height;
  return row;
}

/** @param {number} time */
function xOf(time) {
  return layout.gutter + (time - view.from) / (view.to - view.from) * (layout.width - layout.gutter);
}

/** @param {number} x */
function timeAt(x) {
  return view.from + (x - layout.gutter) / (layout.width - layout.gutter) * (view.to - view.from);
}

/**
 * Visits all that a row holds, in the order that it is drawn.
 * @param {Row} row
 * @param {(start: number, length: number, label: Label, more: Partial<Shape>) => void} visit
 */
function visitShapes(row, visit) {
  if (!row.lane) {
    for (const finding of layout.findings[row.machine]) {
      const label = {text: `#${finding.id} ${finding.cause}`, tone: finding.tone, pale: finding !== view.finding};
      visit(finding.start, finding.duration, label, {finding, source: finding});
    }
    return;
  }
  for (const block of row.lane.blocks) visit(block[0], block[1] - block[0], SUMMARISED, {summarised: block[2], source: block});
  for (const mark of row.lane.marks) visit(mark[0], mark[1], model.labels[mark[2]], {record: mark[3], source: mark});
}

/**
 * Lists what is in view in a row.
 * @param {Row} row
 */
function shapesOf(row) {
  /** @type {Shape[]} */
  const shapes = [];
  visitShapes(row, (start, length, label, more) => {
    if (start > view.to || start + length < view.from) return;
    const left = Math.max(xOf(start), layout.gutter - 4);
    const right = Math.max(Math.min(xOf(start + length), layout.width + 4), left + 1.5);
    // Zoomed out, thousands of marks share a pixel. A fault must show among them.
    const last = shapes.at(-1);
    const hidden = last && !last.summarised && left >= last.left && right < last.right + 0.5 && last.right - last.left < 3;
    if (!hidden || more.finding || label.tone === 'fault' && last.label.tone !== 'fault') shapes.push({left, right, start, length, label, ...more});
  });
  return shapes;
}

/** @param {Row} row */
function everyShapeOf(row) {
  /** @type {Shape[]} */
  const shapes = [];
  visitShapes(row, (start, length, label, more) => shapes.push({left: xOf(start), right: xOf(start + length), start, length, label, ...more}));
  return shapes;
}

/** @type {Label} */
const SUMMARISED = {text: 'summarised', tone: 'plain', pale: true};

/** Times count from the chosen finding while that is near, and else from the start of the run. */
function timeOrigin() {
  const f = view.finding;
  const reach = Math.max(f?.duration ?? 0, 1e6);
  if (f && view.from > f.start - reach && view.to < f.start + f.duration + reach) return {time: f.start, name: `finding ${f.id}`};
  return {time: 0, name: 'the start of the run'};
}
