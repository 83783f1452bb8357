// Building blocks. Text from a trace reaches the page only through element(), as text nodes, or on a canvas.
'use strict';

const FONT = '11.5px system-ui, sans-serif';

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} name A tag, with any classes after dots: "td.number".
 * @param {(Node | string | false)[]} children Those that are empty or false are left out.
 */
function element(name, ...children) {
  const [tag, ...classes] = name.split('.');
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const child of children) if (child) made.append(child);
  return made;
}

/** @type {Map<string, string>} It is emptied when the theme changes. */
const colours = new Map();

/** @param {string} name A variable of page.css. */
function colour(name) {
  if (!colours.has(name)) colours.set(name, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim());
  return colours.get(name) ?? '';
}

/**
 * @template {HTMLElement | SVGElement} T
 * @param {T} target
 * @param {string} tone
 */
function tinted(target, tone) {
  target.style.setProperty('--tone', `var(--${tone})`);
  return target;
}

/**
 * @param {string} tone
 * @param {string} text
 */
function legendEntry(tone, text) {
  return element('span', tinted(element('i.swatch'), tone), text);
}

/** @typedef {{title: string, rows: string[][], note?: string}} Tip */

/**
 * @param {{clientX: number, clientY: number}} at
 * @param {Tip | undefined} tip
 */
function showTip(at, tip) {
  const box = byId('tooltip');
  box.hidden = !tip;
  if (!tip) return;
  const rows = tip.rows.flatMap(([name, value]) => [element('dt', name), element('dd', value)]);
  box.replaceChildren(element('b', tip.title), element('div', tip.note ?? ''), element('dl', ...rows));
  box.style.left = '0';
  const margin = 14;
  const place = (/** @type {number} */ pointer, /** @type {number} */ size, /** @type {number} */ room) =>
    `${Math.max(pointer + margin + size < room ? pointer + margin : pointer - margin - size, 0)}px`;
  box.style.top = place(at.clientY, box.offsetHeight, document.documentElement.clientHeight);
  box.style.left = place(at.clientX, box.offsetWidth, document.documentElement.clientWidth);
}

/** @typedef {() => [at: {clientX: number, clientY: number}, tip: Tip]} Pin */

/** @type {Pin | undefined} The tip of what the keyboard has reached. Reaching it may scroll, so it follows and is not hidden. */
let pinnedTip;

/** @param {Pin} pin */
function pinTip(pin) {
  pinnedTip = pin;
  showTip(...pin());
  byId('spoken').textContent = byId('tooltip').innerText;
}

function hideTip() {
  pinnedTip = undefined;
  byId('tooltip').hidden = true;
}

function moveTip() {
  if (pinnedTip) showTip(...pinnedTip());
  else hideTip();
}

/** @param {Finding} finding */
function findingTip(finding) {
  return {title: describeFinding(finding), note: finding.summary, rows: []};
}

/** @param {Finding} finding */
function describeFinding(finding) {
  const confidence = finding.confidence === 'none' ? '' : ` (${finding.confidence})`;
  return `Finding ${finding.id} · ${finding.cause}${confidence}${finding.length && ` · ${finding.length}`}`;
}

/**
 * Makes a table's row act on a click, Enter or Space. A table is one stop for Tab, and the arrow keys move within it.
 * @param {HTMLElement} row
 * @param {() => void} act
 */
function onActivate(row, act) {
  row.tabIndex = -1;
  row.addEventListener('click', act);
  row.addEventListener('focus', () => makeTabStop(row));
  row.addEventListener('keydown', e => {
    const body = /** @type {HTMLElement} */ (row.parentElement);
    const next = {ArrowDown: row.nextSibling, ArrowUp: row.previousSibling, Home: body.firstChild, End: body.lastChild}[e.key];
    if (e.key === 'Enter' || e.key === ' ') act();
    else if (next instanceof HTMLElement) next.focus();
    else if (next === undefined) return;
    e.preventDefault();
  });
}

/** @param {HTMLElement} row */
function makeTabStop(row) {
  row.parentElement?.querySelector('[tabindex="0"]')?.setAttribute('tabindex', '-1');
  row.tabIndex = 0;
}

/**
 * Keeps an element at its place in the window, while what lies above it changes in height.
 * @param {Element} anchor
 * @param {() => void} change
 */
function keepInPlace(anchor, change) {
  const before = anchor.getBoundingClientRect().top;
  change();
  scrollBy(0, anchor.getBoundingClientRect().top - before);
}

/** Makes scrolling stop short of the header, whose height depends on how its words wrap. */
function allowForHeader() {
  const header = /** @type {HTMLElement} */ (document.querySelector('header'));
  const covers = getComputedStyle(header).position === 'sticky' ? header.offsetHeight : 0;
  document.documentElement.style.scrollPaddingTop = `${covers + 10}px`;
}

function isPrinting() {
  return document.documentElement.classList.contains('printing');
}
