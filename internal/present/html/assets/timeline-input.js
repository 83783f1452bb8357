// The timeline's mouse, touch, keys and buttons.
'use strict';

/** A pointer that moves fewer pixels than this has clicked, and one that is this near a mark is on it. */
const SLOP = 4;
const ZOOM_STEP = 2;

/**
 * Finds what lies under the pointer: the narrowest shape, since that is the hardest to hit.
 * @param {MouseEvent} pointer
 */
function hitTest({offsetX: x, offsetY}) {
  const y = offsetY - AXIS_HEIGHT + byId('lanes').scrollTop;
  const row = offsetY > AXIS_HEIGHT ? layout.rows.find(r => y >= r.top && y < r.top + r.height) : undefined;
  const near = x < layout.gutter ? [] : row?.shapes.filter(s => x >= s.left - SLOP && x <= s.right + SLOP) ?? [];
  const score = (/** @type {Shape} */ s) => s.right - s.left + 2 * Math.max(s.left - x, x - s.right, 0) + (s.summarised ? 1e4 : 0);
  const chosen = near.find(s => s.finding && s.finding === view.finding);
  return {row, shape: chosen ?? near.toReversed().sort((a, b) => score(a) - score(b)).at(0)};
}

/**
 * @param {MouseEvent} pointer
 * @returns {Tip | undefined}
 */
function timelineTip(pointer) {
  const {row, shape} = hitTest(pointer);
  if (row && pointer.offsetX < layout.gutter) return rowTip(row);
  return row && shape && shapeTip(row, shape);
}

/** @type {(row: Row) => Tip} */
function rowTip(row) {
  const {name, clock} = model.machines[row.machine];
  return {title: row.lane?.name ?? name, note: row.lane ? name : clock, rows: []};
}

/** @type {(row: Row, shape: Shape) => Tip} */
function shapeTip(row, shape) {
  if (shape.finding) return findingTip(shape.finding);
  const origin = timeOrigin();
  const rows = [['at', `${formatInstant(shape.start - origin.time, 1)} from ${origin.name}`]];
  if (shape.length > 0) rows.push(['length', formatDuration(shape.length)]);
  if (shape.summarised) return {title: `${formatCount(shape.summarised, 'event')}, summarised`, note: 'rdmatrace export has them all.', rows};
  return {title: shape.label.text, note: row.lane?.name, rows: [...rows, ...fieldsOf(shape.record ?? -1)]};
}

/** @param {number} record */
function fieldsOf(record) {
  if (record < 0) return [];
  const [kind, ...values] = model.records[record];
  const {name, fields} = model.kinds[kind];
  return [['event', name], ...values.flatMap((value, i) => {
    if (value === null) return [];
    if (!fields[i].endsWith('_ns') || typeof value !== 'number') return [[fields[i], String(value)]];
    // An age of 0 means that the step was not seen.
    return value === 0 ? [] : [[fields[i].slice(0, -3), formatDuration(value)]];
  })];
}

function listenToPointers() {
  /** @type {Map<number, number>} Where each pointer that is down was last. */
  const down = new Map();
  let travelled = 0;
  canvas.addEventListener('pointerdown', e => {
    if (e.button !== 0) return;
    canvas.setPointerCapture(e.pointerId);
    down.set(e.pointerId, e.offsetX);
    travelled = 0;
    painted.band = e.shiftKey ? [e.offsetX, e.offsetX] : undefined;
  });
  canvas.addEventListener('pointermove', e => {
    const last = down.get(e.pointerId);
    if (last === undefined) return showTip(e, timelineTip(e));
    hideTip();
    const other = [...down].find(([id]) => id !== e.pointerId)?.[1];
    down.set(e.pointerId, e.offsetX);
    travelled += Math.abs(e.offsetX - last);
    if (painted.band) painted.band[1] = e.offsetX;
    else if (other === undefined) pan((last - e.offsetX) / (layout.width - layout.gutter));
    else zoom(Math.max(Math.abs(last - other), SLOP) / Math.max(Math.abs(e.offsetX - other), SLOP), timeAt(other));
    requestTimeline();
  });
  canvas.addEventListener('lostpointercapture', e => {
    down.delete(e.pointerId);
    if (painted.band && travelled > SLOP) setRange(timeAt(Math.min(...painted.band)), timeAt(Math.max(...painted.band)));
    painted.band = undefined;
    requestTimeline();
  });
  canvas.addEventListener('pointerleave', hideTip);
  canvas.addEventListener('click', e => travelled <= SLOP && clickTimeline(e));
  canvas.addEventListener('dblclick', e => {
    const {shape} = hitTest(e);
    if (shape?.length) fit(shape.start, shape.length);
    else if (e.offsetX >= layout.gutter) zoom(1 / ZOOM_STEP ** 2, shape?.start ?? timeAt(e.offsetX));
  });
  canvas.addEventListener('wheel', turnWheel, {passive: false});
}

/** @param {MouseEvent} e */
function clickTimeline(e) {
  const {row, shape} = hitTest(e);
  if (shape?.finding) return chooseFinding(shape.finding);
  if (row && !row.lane && e.offsetX < layout.gutter) return toggleFolded(row.machine);
  // A finger cannot hover.
  showTip(e, timelineTip(e));
}

/** @param {number} machine */
function toggleFolded(machine) {
  if (!view.folded.delete(machine)) view.folded.add(machine);
  choiceChanged();
}

/**
 * A plain wheel is left to scroll. A pinch on a touchpad comes as Ctrl and the wheel.
 * @param {WheelEvent} e
 */
function turnWheel(e) {
  const pixels = e.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 16;
  if (e.ctrlKey || e.metaKey) zoom(Math.exp(clamp(e.deltaY * pixels, -60, 60) / 100), timeAt(Math.max(e.offsetX, layout.gutter)));
  else if (e.shiftKey || Math.abs(e.deltaX) > Math.abs(e.deltaY)) pan((e.deltaX || e.deltaY) * pixels / layout.width);
  else return;
  e.preventDefault();
  hideTip();
}

function listenToControls() {
  /** @type {number | undefined} The pointer's place, which keys zoom around. */
  let pointerX;
  canvas.addEventListener('pointermove', e => { pointerX = e.offsetX > layout.gutter ? e.offsetX : undefined; });
  canvas.addEventListener('pointerleave', () => { pointerX = undefined; });
  const around = () => (pointerX === undefined ? undefined : timeAt(pointerX));
  /** @type {[button: string, keys: string[], act: () => void][]} */
  const actions = [
    ['zoom-in', ['w', '+', '='], () => zoom(1 / ZOOM_STEP, around())],
    ['zoom-out', ['s', '-'], () => zoom(ZOOM_STEP, around())],
    ['', ['a', 'arrowleft'], () => pan(-0.2)],
    ['', ['d', 'arrowright'], () => pan(0.2)],
    ['whole', ['0'], () => setRange(0, model.span)],
    ['previous', ['p'], () => stepFinding(-1)],
    ['next', ['n'], () => stepFinding(1)],
    ['to-start', ['['], () => zoomToEdge('start')],
    ['to-end', [']'], () => zoomToEdge('end')],
  ];
  for (const [button, , act] of actions) if (button) byId(button).addEventListener('click', act);
  document.addEventListener('keydown', e => {
    const action = actions.find(([, keys]) => keys.includes(e.key.toLowerCase()));
    if (!action || e.defaultPrevented || e.ctrlKey || e.metaKey || e.altKey || e.target instanceof HTMLSelectElement) return;
    const inList = ['previous', 'next'].includes(action[0]) && byId('findings')?.matches(':hover, :focus-within');
    if (!inList && !byId('timeline').matches(':hover, :focus-within')) return;
    e.preventDefault();
    hideTip();
    if (inList) keepInPlace(byId('findings'), action[2]);
    else action[2]();
  });
  byId('only').addEventListener('change', () => showOnlyItsLanes(!view.only));
}

/** @param {boolean} only */
function showOnlyItsLanes(only) {
  view.only = /** @type {HTMLInputElement} */ (byId('only')).checked = only;
  choiceChanged();
  scrollToFinding();
}

/** A finding opens at its own lane, or else at the first that has a part in it on its host. */
function scrollToFinding() {
  if (!view.finding) return;
  const {own, lanes, machine} = view.finding;
  const row = [own, ...lanes].map(lane => layout.rowOfLane.get(lane)).find(r => r?.machine === machine);
  scrollToRow(row ?? layout.rows.find(r => r.machine === machine));
}

/**
 * Shows a row's host from its heading down, or the row in the middle if it would not show that way.
 * @param {Row | undefined} row
 */
function scrollToRow(row) {
  const heading = layout.rows.find(r => r.machine === row?.machine);
  if (!row || !heading) return;
  byId('lanes').scrollTop = Math.max(heading.top, row.top - layout.height / 2);
  drawTimeline();
}

function startTimeline() {
  listenToPointers();
  listenToControls();
  listenToCursorKeys();
  byId('lanes').addEventListener('scroll', requestTimeline);
  for (const id of ['only-label', 'to-start', 'to-end', 'previous', 'next', 'copy']) byId(id).hidden = model.findings.length === 0;
  const mostUnfolded = 4;
  if (model.machines.length > mostUnfolded) view.folded = new Set([...model.machines.keys()].slice(1));
  byId('timeline-note').textContent = [
    'Arrows appear as you zoom in: from interrupt to handler, wake-up and return, and in green between QPs.',
    model.machines.length > 1 && 'A dashed one is shorter than the error of the clocks, so its slope means nothing.',
    model.summarised > 0 && `Thin grey bars stand for ${formatCount(model.summarised, 'event')} away from the worst findings.`,
    model.labels.some(label => label.look) && 'A depth is known only while its queue stands still: a zigzag is a queue that moves, and hatching is not known.',
    model.omittedTracks > 0 && `${formatCount(model.omittedTracks, 'more lane')} of depths and activities did not fit.`,
  ].filter(Boolean).join(' ');
  view.onRange.push(requestTimeline);
  view.onChoice.push(() => {
    byId('selected').textContent = view.finding ? `${describeFinding(view.finding)} · ${view.finding.where}` : '';
    for (const id of ['only', 'to-start', 'to-end', 'copy']) byId(id).toggleAttribute('disabled', !view.finding);
    layOutRows();
    resizeTimeline();
  });
}
