// What the reader is looking at. The parts of the page change it here, and listen for changes.
'use strict';

/** The narrowest view, in nanoseconds. */
const NARROWEST = 200;

const view = {
  from: 0,
  to: 1,
  /** @type {Finding | undefined} */
  finding: undefined,
  /** The cause that the list and N and P keep to, or empty for all. The finding always has it. */
  cause: '',
  /** Whether to show only the lanes that have a part in the finding. */
  only: true,
  /** @type {Set<number>} The machines whose lanes are hidden. */
  folded: new Set(),
  /** @type {(() => void)[]} */
  onRange: [],
  /** @type {(() => void)[]} These are for a change of the finding, or of the lanes shown. */
  onChoice: [],
};

/**
 * Shows a stretch of time, moved and cut to lie near the run.
 * @param {number} from
 * @param {number} to
 */
function setRange(from, to) {
  // A finding may begin before the recording did.
  const first = Math.min(view.finding?.start ?? 0, 0);
  const margin = (model.span - first) / 10;
  const width = clamp(to - from, NARROWEST, Math.max(model.span - first + 2 * margin, NARROWEST));
  view.from = clamp((from + to - width) / 2, first - margin, model.span + margin - width);
  view.to = view.from + width;
  view.onRange.forEach(listener => listener());
}

/**
 * @param {number} factor Below 1 zooms in.
 * @param {number} [around] The time that stays in its place.
 */
function zoom(factor, around = (view.from + view.to) / 2) {
  factor = Math.max(factor, NARROWEST / (view.to - view.from));
  setRange(around - (around - view.from) * factor, around + (view.to - around) * factor);
}

/** @param {number} share Of the view's width. */
function pan(share) {
  const by = (view.to - view.from) * share;
  setRange(view.from + by, view.to + by);
}

/**
 * Shows a stretch with some room on either side.
 * @param {number} start
 * @param {number} length
 */
function fit(start, length) {
  const room = length > 0 ? length * 0.08 : 50e3;
  setRange(start - room, start + length + room);
}

function choiceChanged() {
  view.onChoice.forEach(listener => listener());
}

/** @param {Finding} finding */
function chooseFinding(finding) {
  view.finding = finding;
  if (view.cause !== finding.cause) view.cause = '';
  view.folded.delete(finding.machine);
  for (const lane of finding.lanes) view.folded.delete(model.lanes[lane].machine);
  choiceChanged();
  scrollToFinding();
  fit(finding.start, finding.duration);
}

/** @param {number} id */
function findingNumbered(id) {
  return model.findings.find(f => f.id === id);
}

/** Those that the reader's choice of a cause leaves. */
function filteredFindings() {
  return model.findings.filter(f => !view.cause || f.cause === view.cause);
}

/** Puts the timeline's controls at the top of the window, so that its lanes and the finding's evidence lie below them. */
function revealTimeline() {
  allowForHeader();
  byId('timeline-title').scrollIntoView({block: 'start'});
  byId('lanes').focus({preventScroll: true});
}

/** @param {number} by 1 for the next finding in time, and -1 for the one before. */
function stepFinding(by) {
  const beyond = (/** @type {Finding} */ f) => by * (view.finding ? f.id - view.finding.id : f.start - view.from) > 0;
  const next = filteredFindings().filter(beyond).sort((a, b) => by * (a.id - b.id)).at(0);
  if (next) chooseFinding(next);
}

/**
 * Zooms in on the steps before the finding's first gap, or after its last. They lie microseconds apart.
 * @param {'start' | 'end'} edge
 */
function zoomToEdge(edge) {
  const f = view.finding;
  if (!f) return;
  const time = edge === 'start' ? f.start : f.start + f.duration;
  const gap = edge === 'start' ? f.steps.findIndex(step => step.gap) : f.steps.findLastIndex(step => step.gap);
  const steps = gap < 0 ? [] : edge === 'start' ? f.steps.slice(0, gap) : f.steps.slice(gap);
  const neighbours = 10;
  const times = f.lanes.flatMap(lane => model.lanes[lane].marks.map(([start, length]) => start + length))
    .filter(other => Math.abs(other - time) <= Math.max(f.duration / 100, 100e3))
    .sort((a, b) => Math.abs(a - time) - Math.abs(b - time))
    .slice(0, neighbours)
    .concat(time, steps.map(step => f.start + step.at));
  fit(Math.min(...times), Math.max(...times) - Math.min(...times));
}
