// Paints the timeline. The canvas is only as tall as its box, and shows the rows that are scrolled into it.
'use strict';

/** The styles of arrow, as in arrows.go. */
const WITHIN_HOST = 0;
const WITHIN_CLOCK_ERROR = 2;
/** More arrows than this hide the lanes, and are left out until the reader zooms in. */
const MOST_ARROWS = 150;
const SECTION_WIDTH = 116;

const canvas = /** @type {HTMLCanvasElement} */ (byId('lanes').firstElementChild);
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));

/** @type {{band: number[] | undefined, arrows: Arrow[], pending: boolean}} band is the range being dragged out. */
const painted = {band: undefined, arrows: [], pending: false};

function resizeTimeline() {
  const box = byId('lanes');
  const spacer = /** @type {HTMLElement} */ (box.lastElementChild);
  const scrolled = box.scrollTop;
  const full = AXIS_HEIGHT + layout.contentHeight;
  // The box takes its size from its content first, and then the canvas from the box.
  canvas.style.height = '0';
  spacer.style.height = `${full}px`;
  const tallestPrinted = 1000;
  layout.height = Math.min(box.clientHeight, isPrinting() ? tallestPrinted : full);
  layout.width = box.clientWidth;
  layout.gutter = layout.width < 700 ? 130 : 300;
  canvas.style.height = `${layout.height}px`;
  spacer.style.height = `${full - layout.height}px`;
  box.scrollTop = scrolled;
  const scale = isPrinting() ? 2 : devicePixelRatio;
  canvas.width = Math.round(layout.width * scale);
  canvas.height = Math.round(layout.height * scale);
  pen.scale(scale, scale);
  drawTimeline();
}

function requestTimeline() {
  if (!painted.pending) requestAnimationFrame(drawTimeline);
  painted.pending = true;
}

function drawTimeline() {
  painted.pending = false;
  const offset = AXIS_HEIGHT - byId('lanes').scrollTop;
  const rows = layout.rows.filter(row => row.top + offset < layout.height && row.top + row.height + offset > AXIS_HEIGHT);
  pen.font = FONT;
  pen.textBaseline = 'middle';
  fillBox(0, 0, layout.width, layout.height, 'card');
  for (const row of rows) drawRowName(row, row.top + offset);

  pen.save();
  pen.beginPath();
  pen.rect(layout.gutter, 0, layout.width, layout.height);
  pen.clip();
  const ticks = axisTicks();
  for (const {x} of ticks) fillBox(Math.round(x), 0, 1, layout.height, 'line', 0.6);
  if (view.finding) drawBand(xOf(view.finding.start), xOf(view.finding.start + view.finding.duration), view.finding.tone, 0.05);
  for (const row of rows) drawShapes(row, row.top + offset);
  drawArrows(offset);
  if (painted.band) drawBand(Math.min(...painted.band), Math.max(...painted.band), 'accent', 0.18);
  pen.restore();
  drawCursor(offset);
  drawAxis(ticks);
}

/** @type {(x: number, y: number, width: number, height: number, tone: string, alpha?: number) => void} */
function fillBox(x, y, width, height, tone, alpha = 1) {
  pen.globalAlpha = alpha;
  pen.fillStyle = colour(tone);
  pen.fillRect(x, y, width, height);
  pen.globalAlpha = 1;
}

/**
 * Writes text, cut short if it is wider than room.
 * @type {(text: string, x: number, y: number, tone: string, room?: number) => void}
 */
function write(text, x, y, tone, room = Infinity) {
  let shown = text;
  for (let length = Math.min(text.length, 80); length > 1 && pen.measureText(shown).width > room; length--) {
    shown = `${text.slice(0, length - 1)}…`;
  }
  pen.fillStyle = colour(tone);
  pen.fillText(shown, x, y);
}

/** @type {(left: number, right: number, tone: string, alpha: number) => void} */
function drawBand(left, right, tone, alpha) {
  [left, right] = [left, right].map(x => Math.round(clamp(x, -2, layout.width + 2)));
  fillBox(left, 0, right - left, layout.height, tone, alpha);
  for (const x of [left, right]) fillBox(x, 0, 1, layout.height, tone, 0.5);
}

/** @type {(row: Row, top: number) => void} */
function drawRowName(row, top) {
  const middle = top + row.height / 2;
  if (!row.lane) {
    const {name, clock} = model.machines[row.machine];
    fillBox(0, top, layout.width, row.height, 'stripe');
    fillBox(0, top, layout.width, 1, 'line');
    const heading = `${view.folded.has(row.machine) ? '▸' : '▾'} ${name}`;
    pen.font = `600 ${FONT}`;
    const used = pen.measureText(heading).width + 16;
    write(heading, 8, middle, 'text', layout.gutter - 16);
    pen.font = FONT;
    if (clock && used < layout.gutter - 60) write(`clock ±${clock.split('within ').at(-1)}`, used, middle, 'faint', layout.gutter - used - 8);
    return;
  }
  const nameLeft = layout.gutter > 2 * SECTION_WIDTH ? SECTION_WIDTH : 8;
  if (row.opensSection) fillBox(0, top, layout.width, 1, 'line');
  if (row.opensSection && nameLeft === SECTION_WIDTH) write(row.lane.section, 8, middle, 'faint', SECTION_WIDTH - 10);
  write(row.lane.name, nameLeft, middle, 'text', layout.gutter - nameLeft - 8);
}

/** @type {(row: Row, top: number) => void} */
function drawShapes(row, top) {
  row.shapes = shapesOf(row);
  const peak = row.shapes.reduce((most, {label}) => Math.max(most, label.depth ?? 0), 1);
  for (const shape of row.shapes) {
    const {left, right, label, summarised} = shape;
    if (label.look) {
      drawState(shape, top + 3, row.height - 5, peak);
      continue;
    }
    const inset = summarised ? 7 : row.lane ? 3 : 4;
    const narrow = right - left < 4;
    const alpha = summarised ? 0.45 : label.pale && !narrow ? 0.28 : 1;
    // A hair between neighbours keeps them from reading as one.
    fillBox(left, top + inset + 0.5, right - left - (narrow || summarised ? 0 : 0.5), row.height - 2 * inset, label.tone, alpha);
  }
  // The chosen finding may cover others, whose words would then lie on top of it.
  const chosen = row.shapes.find(shape => shape.finding && shape.finding === view.finding);
  const marks = row.shapes.filter(shape => !shape.summarised).sort((a, b) => a.left - b.left);
  let busyUntil = 0;
  marks.forEach((shape, i) => {
    const middle = top + row.height / 2 + 1;
    const hidden = chosen && shape !== chosen && shape.left < chosen.right && shape.right > chosen.left;
    const fitted = hidden || captionInside(shape, shape === chosen ? [] : marks, i, middle);
    // Words beside a clump of marks would seem to be about all of them.
    const alone = shape.right >= busyUntil && (shape.right - (marks[i - 1]?.left ?? 0) > 8 || shape.label.tone === 'fault');
    // An error entry ends its finding, so the room is on its left.
    const before = shape.label.leftward ? shape.left - pen.measureText(shape.label.text).width - 4 : 0;
    if (!fitted && before > Math.max(busyUntil, layout.gutter)) write(shape.label.text, before, middle, 'fault');
    else if (!fitted && alone && !shape.label.look) captionBeside(shape, row, marks[i + 1]?.left ?? layout.width, middle);
    busyUntil = Math.max(busyUntil, shape.right);
  });
}

/**
 * Draws a state that readings found. Only a depth stands on the lane's floor, so that nothing else reads as 0.
 * @type {(shape: Shape, top: number, height: number, peak: number) => void} peak is the greatest depth in view.
 */
function drawState({left, right, label}, top, height, peak) {
  const width = right - left;
  const pitch = 5;
  if (label.look === 'depth') {
    const filled = label.depth ? Math.max(height * label.depth / peak, 3) : 0;
    fillBox(left, top + height - filled, width - 0.5, filled, label.tone, 0.35);
    fillBox(left, top + height - 1, width - 0.5, 1.5, label.tone);
  } else if (label.look === 'doing') {
    fillBox(left, top, width - 0.5, height, label.tone, 0.35);
  } else if (label.look === 'omitted') {
    fillBox(left, top + 4.5, width, height - 9, label.tone, 0.45);
  } else {
    pen.save();
    pen.beginPath();
    pen.rect(left, top, width, height);
    pen.clip();
    pen.beginPath();
    for (let x = left - height, i = 0; x < right + pitch; x += pitch, i++) {
      if (label.look === 'unknown') pen.moveTo(x - height, top + height);
      pen.lineTo(x, label.look === 'unknown' ? top : top + height / 2 + (i % 2 ? 3 : -3));
    }
    pen.strokeStyle = colour(label.tone);
    pen.globalAlpha = 0.6;
    pen.stroke();
    pen.restore();
  }
}

/**
 * Writes a shape's words in its widest part that no later shape covers, if they fit.
 * @type {(shape: Shape, marks: Shape[], index: number, y: number) => boolean}
 */
function captionInside(shape, marks, index, y) {
  const {text, brief, look, pale} = shape.label;
  if (shape.right - shape.left < (look ? 14 : 36)) return false;
  let [left, room, free] = [0, 0, Math.max(shape.left, layout.gutter)];
  for (let i = index + 1; free < shape.right; i++) {
    const next = Math.min(marks[i]?.left ?? Infinity, shape.right, layout.width);
    if (next - free > room) [left, room] = [free, next - free];
    free = Math.max(free, marks[i]?.right ?? Infinity);
  }
  const words = [`${text} · ${formatDuration(shape.length)}`, text, brief].find(w => w && pen.measureText(w).width < room - 8);
  if (!words) return false;
  const {width} = pen.measureText(words);
  const x = left + (room - width) / 2;
  const patterned = look && look !== 'depth' && look !== 'doing';
  if (patterned) fillBox(x - 4, y - 7, width + 8, 13, 'card');
  write(words, x, y, patterned ? 'faint' : pale || look ? 'text' : 'on-bar');
  return true;
}

/** @type {(shape: Shape, row: Row, limit: number, y: number) => void} */
function captionBeside(shape, row, limit, y) {
  if (limit - shape.right < 40) return;
  const end = shape.right + pen.measureText(shape.label.text).width + 10;
  const overBlock = row.shapes.some(other => other.summarised && other.left < end && other.right > shape.right);
  if (end < limit && !overBlock) write(shape.label.text, shape.right + 4, y, shape.label.tone === 'fault' ? 'fault' : 'faint');
}

/** @param {number} offset From a row's top to its place on the canvas. */
function drawArrows(offset) {
  const inView = model.arrows.filter(([fromLane, from, toLane, to]) =>
    Math.max(from, to) >= view.from && Math.min(from, to) <= view.to && layout.rowOfLane.has(fromLane) && layout.rowOfLane.has(toLane));
  // Arrows that end within a few pixels of one another show nothing.
  const column = (/** @type {Arrow} */ arrow) => Math.floor(xOf(arrow[3]) / 16) * model.lanes.length + arrow[2];
  const crowds = new Map();
  for (const arrow of inView) crowds.set(column(arrow), (crowds.get(column(arrow)) ?? 0) + 1);
  painted.arrows = inView.filter(arrow => crowds.get(column(arrow)) === 1);
  if (painted.arrows.length > MOST_ARROWS) painted.arrows = [];
  const yOf = (/** @type {number} */ lane) => (layout.rowOfLane.get(lane)?.top ?? 0) + offset + LANE_HEIGHT / 2;
  for (const [fromLane, from, toLane, to, style] of painted.arrows) {
    pen.strokeStyle = pen.fillStyle = colour(style === WITHIN_HOST ? 'text' : 'wire');
    pen.globalAlpha = style === WITHIN_HOST ? 0.6 : 0.9;
    pen.setLineDash(style === WITHIN_CLOCK_ERROR ? [4, 3] : []);
    drawArrow(xOf(from), yOf(fromLane), xOf(to), yOf(toLane));
  }
  pen.setLineDash([]);
  pen.globalAlpha = 1;
}

/** @type {(x0: number, y0: number, x1: number, y1: number) => void} */
function drawArrow(x0, y0, x1, y1) {
  // A canvas loses precision, and takes long over dashes, far outside itself.
  const far = 20_000;
  [x0, x1] = [clamp(x0, -far, far), clamp(x1, -far, far)];
  const angle = Math.atan2(y1 - y0, x1 - x0);
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.lineTo(x1, y1);
  pen.stroke();
  pen.beginPath();
  pen.moveTo(x1, y1);
  for (const side of [-0.42, 0.42]) pen.lineTo(x1 - 7 * Math.cos(angle + side), y1 - 7 * Math.sin(angle + side));
  pen.fill();
}

function axisTicks() {
  const origin = timeOrigin().time;
  const step = roundStep((view.to - view.from) * 110 / (layout.width - layout.gutter));
  const largest = Math.max(Math.abs(view.from - origin), Math.abs(view.to - origin));
  const first = Math.ceil((view.from - origin) / step);
  return Array.from({length: clamp(Math.floor((view.to - origin) / step) - first + 1, 0, 100)}, (_, i) =>
    ({x: xOf(origin + (first + i) * step), text: formatInstant((first + i) * step, step, largest)}));
}

/** @param {{x: number, text: string}[]} ticks */
function drawAxis(ticks) {
  const middle = AXIS_HEIGHT / 2 + 1;
  fillBox(0, 0, layout.width, AXIS_HEIGHT, 'card');
  fillBox(0, AXIS_HEIGHT, layout.width, 1, 'line');
  fillBox(layout.gutter - 1, 0, 1, layout.height, 'line');
  write(`${formatDuration(view.to - view.from)} shown; 0 is ${timeOrigin().name}`, 8, middle, 'faint', layout.gutter - 16);
  for (const {x, text} of ticks) {
    fillBox(Math.round(x), 6, 1, AXIS_HEIGHT - 6, 'line');
    if (x + pen.measureText(text).width + 4 < layout.width) write(text, x + 4, middle, 'faint');
  }
}
