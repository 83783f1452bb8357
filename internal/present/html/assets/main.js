// Starts the page, and draws it again for a new width, another theme or paper.
'use strict';

const root = document.documentElement;
const prefersDark = matchMedia('(prefers-color-scheme: dark)');
/** @type {boolean | undefined} The reader's choice, which overrides the system's. */
let choseDark;

function applyTheme() {
  root.dataset.theme = !isPrinting() && (choseDark ?? prefersDark.matches) ? 'dark' : 'light';
  colours.clear();
}

function drawAll() {
  applyTheme();
  drawLatency();
  distributionPlots.forEach(draw => draw());
  resizeTimeline();
}

function listenToTheBrowser() {
  byId('theme').addEventListener('click', () => {
    choseDark = root.dataset.theme !== 'dark';
    drawAll();
  });
  prefersDark.addEventListener('change', drawAll);
  let width = root.clientWidth;
  addEventListener('resize', () => {
    if (root.clientWidth === width) return resizeTimeline();
    width = root.clientWidth;
    drawAll();
  });
  addEventListener('scroll', hideTip);

  /** @type {Element[]} What was unfolded for paper. */
  let unfolded = [];
  const setPrinting = (/** @type {boolean} */ printing) => {
    root.classList.toggle('printing', printing);
    showFacts();
    if (printing) unfolded = [...document.querySelectorAll(':is(#verdict > .story details, #verdict > .quiet):not([open])')];
    for (const details of unfolded) details.toggleAttribute('open', printing);
    drawAll();
  };
  addEventListener('beforeprint', () => setPrinting(true));
  addEventListener('afterprint', () => setPrinting(false));
}

/** Follows a link such as report.html#finding-12. */
function followLink() {
  const id = location.hash.match(/^#finding-(\d+)$/)?.[1];
  if (id) goToFinding(Number(id));
}

async function start() {
  applyTheme();
  await loadModel(byId('data').textContent ?? '');
  root.dataset.scripted = '';
  for (const part of [startTimeline, startLatency, startGraph, startFindings, startConnections, startDistributions, startHosts]) part();
  showFacts();
  if (model.findings.length > 0) {
    chooseFinding(model.findings[0]);
  } else {
    choiceChanged();
    setRange(0, model.span);
  }
  drawAll();
  listenToTheBrowser();
  addEventListener('hashchange', followLink);
  followLink();
}

/** Settles when everything is drawn. */
const started = start();
