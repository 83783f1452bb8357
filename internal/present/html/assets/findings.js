// The list of findings, and its filter.
'use strict';

const FINDINGS_AT_ONCE = 50;

function startFindings() {
  if (model.findings.length === 0) return;
  const [cause, order] = ['cause', 'order'].map(id => /** @type {HTMLSelectElement} */ (byId(id)));
  cause.append(...[...new Set(model.findings.map(f => f.cause))].sort().map(name => new Option(name)));
  const body = /** @type {HTMLTableElement} */ (byId('finding-list')).tBodies[0];
  const matching = () => filteredFindings().sort((a, b) => (order.value === 'time' ? a.id - b.id : b.duration - a.duration));
  const chosenRow = () => [...body.rows].find(row => row.dataset.id === String(view.finding?.id));
  const markChosen = () => {
    const chosen = chosenRow();
    for (const row of body.rows) row.classList.toggle('chosen', row === chosen);
    makeTabStop(chosen ?? body.rows[0]);
  };
  /** Lists at least so many, and as far as the chosen one. */
  const list = (least = FINDINGS_AT_ONCE) => {
    const all = matching();
    const shown = Math.max(least, Math.ceil((all.findIndex(f => f === view.finding) + 1) / FINDINGS_AT_ONCE) * FINDINGS_AT_ONCE);
    body.replaceChildren(...all.slice(0, shown).map(findingRow));
    byId('more').hidden = all.length <= shown;
    markChosen();
  };
  cause.addEventListener('change', () => keepInPlace(cause, () => {
    view.cause = cause.value;
    list();
    if (!chosenRow()) chooseFinding(matching()[0]);
  }));
  order.addEventListener('change', () => list());
  byId('more').addEventListener('click', () => list(body.rows.length * 4));
  list();
  if (model.allFindings > model.findings.length) {
    byId('findings-note').textContent =
      `The page has the worst ${model.findings.length} of ${formatCount(model.allFindings, 'finding')}. report --json lists more.`;
  }
  view.onChoice.push(() => {
    const hadFocus = body.contains(document.activeElement);
    const stale = cause.value !== view.cause || view.finding && !chosenRow();
    cause.value = view.cause;
    if (stale) list();
    else markChosen();
    const row = chosenRow();
    if (!row) return;
    if (hadFocus) row.focus({preventScroll: true});
    // scrollIntoView would move the window too.
    const box = /** @type {HTMLElement} */ (row.closest('.list'));
    const top = row.getBoundingClientRect().top - box.getBoundingClientRect().top;
    if (top < row.offsetHeight || top + row.offsetHeight > box.clientHeight) box.scrollTop += top - box.clientHeight / 2;
  });
}

/** @param {Finding} f */
function findingRow(f) {
  const {process, thread, qp, peer} = f.who;
  const length = f.duration > 0 ? `${f.estimated ? 'about ' : ''}${formatDuration(f.duration)}` : '–';
  const row = element('tr', element('td.number', String(f.id)), element('td.number', formatInstant(f.start, 1e6, 1e9)),
    element('td.number', length), element('td', legendEntry(f.tone, f.cause), f.unfinished && ' ', f.unfinished && element('span.unfinished', 'unfinished')),
    element('td', process || model.machines[f.machine].name), element('td', thread, thread && f.call && ` in ${f.call}`),
    element('td', qp), element('td', peer));
  row.dataset.id = String(f.id);
  onActivate(row, () => goToFinding(f.id));
  return row;
}
