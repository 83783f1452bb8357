// The keyboard's way through the timeline: to each row, and to the fields of each event in it.
'use strict';

/** @type {{row?: Row, shape?: Shape}} With no shape, the cursor is on the row's name. */
const cursor = {};

function listenToCursorKeys() {
  /** @type {Record<string, () => void>} */
  const onAnyRow = {ArrowDown: () => stepRow(1), ArrowUp: () => stepRow(-1)};
  /** @type {Record<string, () => void>} Until a row is chosen, the sideways arrows pan. */
  const onRow = {ArrowRight: () => stepShape(1), ArrowLeft: () => stepShape(-1), Enter: actAtCursor, Escape: () => moveCursor()};
  byId('lanes').addEventListener('keydown', e => {
    const act = onAnyRow[e.key] ?? (cursor.row && onRow[e.key]);
    if (!act || e.ctrlKey || e.metaKey || e.altKey) return;
    e.preventDefault();
    act();
  });
  for (const leaving of ['blur', 'pointerdown']) byId('lanes').addEventListener(leaving, () => moveCursor());
  view.onChoice.push(() => moveCursor());
}

/** @param {number} by */
function stepRow(by) {
  const firstInView = layout.rows.findIndex(row => row.top >= byId('lanes').scrollTop);
  moveCursor(layout.rows[clamp(cursor.row ? layout.rows.indexOf(cursor.row) + by : firstInView, 0, layout.rows.length - 1)]);
}

/**
 * Goes to the next event of the row, in view or not. Events that share a pixel each have their turn.
 * @param {number} by
 */
function stepShape(by) {
  const row = /** @type {Row} */ (cursor.row);
  const shapes = everyShapeOf(row).sort((a, b) => a.start - b.start);
  const inView = (/** @type {Shape} */ s) => s.start <= view.to && s.start + s.length >= view.from;
  const isCursor = (/** @type {Shape} */ s) => s.source === cursor.shape?.source;
  const first = by > 0 ? shapes.findIndex(s => s.start + s.length >= view.from) : shapes.findLastIndex(s => s.start <= view.to);
  const shape = shapes[cursor.shape ? shapes.findIndex(isCursor) + by : first] ?? cursor.shape;
  if (shape && !inView(shape)) pan((shape.start - (view.from + view.to) / 2) / (view.to - view.from));
  moveCursor(row, shape);
}

/** Does what a click or a double click would. */
function actAtCursor() {
  const {row, shape} = cursor;
  if (!row) return;
  if (shape?.finding) chooseFinding(shape.finding);
  else if (shape) fit(shape.start, shape.length);
  else if (!row.lane) toggleFolded(row.machine);
  // The rows may have been laid out again.
  moveCursor(layout.rows.find(r => r.machine === row.machine && r.lane === row.lane), shape);
}

/** @type {(row?: Row, shape?: Shape) => void} */
function moveCursor(row, shape) {
  if (!row && !cursor.row) return;
  Object.assign(cursor, {row, shape});
  requestTimeline();
  if (!row) return hideTip();
  const box = byId('lanes');
  box.scrollTop = clamp(box.scrollTop, row.top + row.height + AXIS_HEIGHT - layout.height, row.top);
  box.scrollIntoView({block: 'nearest'});
  pinTip(() => {
    const {x, y} = canvas.getBoundingClientRect();
    const at = {clientX: x + (shape ? clamp(xOf(shape.start), layout.gutter, layout.width) : layout.gutter), clientY: y + AXIS_HEIGHT + row.top + row.height / 2 - box.scrollTop};
    return [at, shape ? shapeTip(row, shape) : rowTip(row)];
  });
}

/** @param {number} offset From a row's top to its place on the canvas. */
function drawCursor(offset) {
  const {row, shape} = cursor;
  if (!row || isPrinting()) return;
  const [left, right] = shape ? [shape.start, shape.start + shape.length].map(time => clamp(xOf(time), layout.gutter, layout.width)) : [4, layout.gutter - 5];
  pen.save();
  pen.strokeStyle = colour('accent');
  pen.lineWidth = 2;
  pen.strokeRect(left - 3, row.top + offset + 1.5, right - left + 6, row.height - 2);
  pen.restore();
}
