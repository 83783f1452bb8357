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

function hideTip() {
  byId('tooltip').hidden = true;
}

/** @param {Finding} finding */
function findingTip(finding) {
  return {title: describeFinding(finding), note: finding.summary, rows: []};
}

/** @param {Finding} finding */
function describeFinding(finding) {
  const confidence = finding.confidence === 'none' ? '' : ` (${finding.confidence})`;
  return `Finding ${finding.id} · ${finding.cause}${confidence} · ${finding.length}`;
}

/**
 * Makes a row act on a click, and on Enter.
 * @param {HTMLElement} row
 * @param {() => void} act
 */
function onActivate(row, act) {
  row.tabIndex = 0;
  row.addEventListener('click', act);
  row.addEventListener('keydown', e => e.key === 'Enter' && act());
}

function isPrinting() {
  return document.documentElement.classList.contains('printing');
}
