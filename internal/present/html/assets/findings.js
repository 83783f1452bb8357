// The list of findings, and the story of the chosen one.
'use strict';

const FINDINGS_AT_ONCE = 50;

function startFindings() {
  for (const button of document.querySelectorAll('button[data-finding]')) {
    button.addEventListener('click', () => goToFinding(Number(button.getAttribute('data-finding'))));
  }
  if (model.findings.length === 0) return;
  const [cause, order] = ['cause', 'order'].map(id => /** @type {HTMLSelectElement} */ (byId(id)));
  cause.append(...[...new Set(model.findings.map(f => f.cause))].sort().map(name => new Option(name)));
  const body = /** @type {HTMLTableElement} */ (byId('finding-list')).tBodies[0];
  const markChosen = () => {
    for (const row of body.rows) row.classList.toggle('chosen', row.dataset.id === String(view.finding?.id));
  };
  const list = (/** @type {number} */ most) => {
    const matching = model.findings.filter(f => !cause.value || f.cause === cause.value)
      .sort((a, b) => (order.value === 'time' ? a.id - b.id : b.duration - a.duration));
    body.replaceChildren(...matching.slice(0, most).map(findingRow));
    byId('more').hidden = matching.length <= most;
    markChosen();
  };
  for (const select of [cause, order]) select.addEventListener('change', () => list(FINDINGS_AT_ONCE));
  byId('more').addEventListener('click', () => list(body.rows.length * 4));
  list(FINDINGS_AT_ONCE);
  if (model.allFindings > model.findings.length) {
    byId('findings-note').textContent =
      `The page has the worst ${model.findings.length} of ${formatCount(model.allFindings, 'finding')}. report --json lists them all.`;
  }
  view.onChoice.push(markChosen, () => view.finding && tellStory(view.finding));
}

/** @param {Finding} f */
function findingRow(f) {
  const row = element('tr', element('td.number', String(f.id)), element('td.number', formatInstant(f.start, 1e6, 1e9)),
    element('td.number', formatDuration(f.duration)), element('td', legendEntry(f.tone, f.cause)), element('td', f.where));
  row.dataset.id = String(f.id);
  onActivate(row, () => goToFinding(f.id));
  return row;
}

/** @param {Finding} f */
function tellStory(f) {
  const labelled = (/** @type {string} */ name, /** @type {string} */ label, /** @type {string} */ text) =>
    text && element(name, element('b', label), ` ${text}`);
  const toRoot = element('button', `Caused by finding ${f.causedBy}`);
  toRoot.addEventListener('click', () => goToFinding(f.causedBy));
  const steps = f.steps.flatMap(step => [
    ...step.gap ? [gapRow(step.gap)] : [],
    element('tr', element('td', step.time), element('td', step.actor), element('td', step.text)),
  ]);
  byId('finding').replaceChildren(element(`div.${f.tone}`,
    element('h3', describeFinding(f), f.causedBy > 0 && toRoot),
    element('p', f.summary),
    element('table.steps', ...steps),
    f.clockNote && element('p.aside', f.clockNote),
    element('ul', ...f.evidence.map(text => element('li', text))),
    labelled('p.aside', 'Ruled out:', f.ruledOut && `${f.ruledOut}.`),
    labelled('p.aside', 'Not excluded:', f.notExcluded && `${f.notExcluded}.`),
    labelled('p.fix', 'Fix', f.advice),
    f.stack.length > 0 && element('details', element('summary', 'Stack of the thread'),
      element('ol.stack', ...f.stack.map(frame => element('li', frame))))));
}

/** @param {string} gap */
function gapRow(gap) {
  const words = element('td', `${gap} pass`);
  words.setAttribute('colspan', '2');
  return element('tr.gap', element('td'), words);
}
