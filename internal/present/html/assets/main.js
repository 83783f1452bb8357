// Starts the page, and draws it again for a new width, another theme or paper.
'use strict';

const root = document.documentElement;
const prefersDark = matchMedia('(prefers-color-scheme: dark)');
const THEME_KEY = 'rdmatrace-theme';
/** The reader's choice, which overrides the system's. */
let chosenTheme = withStorage(storage => storage.getItem(THEME_KEY));

/**
 * A browser may refuse a page its storage, as in a sandboxed preview. A choice then lasts until the page is closed.
 * @template T
 * @param {(storage: Storage) => T} use
 */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}

function applyTheme() {
  root.dataset.theme = !isPrinting() && (chosenTheme ? chosenTheme === 'dark' : prefersDark.matches) ? 'dark' : 'light';
  colours.clear();
}

function drawAll() {
  applyTheme();
  allowForHeader();
  drawLatency();
  distributionPlots.forEach(draw => draw());
  resizeTimeline();
}

function listenToTheBrowser() {
  byId('theme').addEventListener('click', () => {
    const theme = chosenTheme = root.dataset.theme === 'dark' ? 'light' : 'dark';
    withStorage(storage => storage.setItem(THEME_KEY, theme));
    drawAll();
  });
  prefersDark.addEventListener('change', drawAll);
  let width = root.clientWidth;
  addEventListener('resize', () => {
    if (root.clientWidth === width) return resizeTimeline();
    width = root.clientWidth;
    drawAll();
  });
  addEventListener('scroll', moveTip, {capture: true});

  /** @type {Element[]} What was unfolded for paper. */
  let unfolded = [];
  const setPrinting = (/** @type {boolean} */ printing) => {
    if (printing === isPrinting()) return;
    root.classList.toggle('printing', printing);
    showFacts();
    if (printing) unfolded = [...document.querySelectorAll('section details:not([open])')];
    for (const details of unfolded) details.toggleAttribute('open', printing);
    drawAll();
  };
  addEventListener('beforeprint', () => setPrinting(true));
  addEventListener('afterprint', () => setPrinting(false));
}

async function start() {
  applyTheme();
  await loadModel(byId('data').textContent ?? '');
  root.dataset.scripted = '';
  for (const part of [startTimeline, startLatency, startGraph, startFindings, startStory, startConnections, startDistributions, startHosts]) part();
  if (model.findings.length > 0) {
    chooseFinding(model.findings[0]);
  } else {
    choiceChanged();
    setRange(0, model.span);
  }
  showFacts();
  drawAll();
  scrollToFinding();
  listenToTheBrowser();
  startLinks();
}

/** Settles when everything is drawn. */
const started = start();
