// What one trace at a time says of its host, and on paper several.
'use strict';

const MOST_PRINTED_TRACES = 4;

function startHosts() {
  const select = /** @type {HTMLSelectElement} */ (byId('host'));
  select.append(...model.recordings.map((recording, i) => new Option(recording.name, String(i))));
  select.hidden = model.recordings.length === 1;
  select.addEventListener('change', showFacts);
  /** @type {Finding | undefined} */
  let followed;
  view.onChoice.push(() => {
    if (!view.finding || view.finding === followed) return;
    followed = view.finding;
    if (select.selectedIndex === followed.recording) return;
    select.selectedIndex = followed.recording;
    showFacts();
  });
}

function showFacts() {
  const chosen = model.recordings[/** @type {HTMLSelectElement} */ (byId('host')).selectedIndex];
  const shown = isPrinting() && model.recordings.length <= MOST_PRINTED_TRACES ? model.recordings : [chosen];
  byId('facts').replaceChildren(...shown.map(({name, about, facts, qps}) => element('div',
    element('p', element('b', name), ' ', element('span.aside', `as recorded in ${about}`)),
    element('div.sections', ...facts?.map(factTable) ?? []),
    qps ? element('div.qps', factTable(qps)) : element('p.aside', 'The page has no room for the facts of this trace. They are in facts.txt of rdmatrace bundle.'))));
}

/** @param {FactSection} section */
function factTable({title, rows}) {
  const mostUnfolded = 14;
  const table = (/** @type {FactSection['rows']} */ part) =>
    element('table', ...part.map(({label, value}) => element('tr', label && element('td', label), element('td', value))));
  // A rest of one or two rows takes no more room than its heading would.
  const shown = rows.length > mostUnfolded + 2 ? mostUnfolded : rows.length;
  return element('div', element('h3', title), table(rows.slice(0, shown)),
    shown < rows.length && element('details', element('summary.aside', `${rows.length - shown} more`), table(rows.slice(shown))));
}
