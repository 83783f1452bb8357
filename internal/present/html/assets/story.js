// The story of the chosen finding, below its lanes. page.html tells each group's longest in the same way.
'use strict';

function startStory() {
  /** @type {Finding | undefined} */
  let told;
  view.onChoice.push(() => {
    if (view.finding === told) return;
    told = view.finding;
    byId('finding').replaceChildren(...told ? [tellStory(told)] : []);
  });
}

/** @param {Finding} f */
function tellStory(f) {
  const labelled = (/** @type {string} */ name, /** @type {string} */ label, /** @type {string} */ text) =>
    text && element(name, element('b', label), ` ${text} `);
  const toRoot = element('button', `Caused by finding ${f.causedBy}`);
  toRoot.addEventListener('click', () => goToFinding(f.causedBy));
  const steps = f.steps.flatMap(step => [
    ...step.gap ? [gapRow(step.gap)] : [],
    element('tr', element('td', step.time), element('td', step.actor), element('td', step.text)),
  ]);
  const {process, thread, qp, peer} = f.who;
  return element(`div.story.${f.tone}`,
    element('div',
      element('p', f.summary),
      element('p.who', labelled('span', 'Process', process), labelled('span', 'Thread', thread), labelled('span', 'QP', qp), labelled('span', 'Peer', peer)),
      f.evidence.length > 0 && element('h3', 'Evidence'),
      element('ul', ...f.evidence.map(text => element('li', text))),
      labelled('p.aside', 'Ruled out:', f.ruledOut && `${f.ruledOut}.`),
      labelled('p.aside', 'Not excluded:', f.notExcluded && `${f.notExcluded}.`),
      labelled('p.fix', 'Fix', f.advice)),
    element('div',
      element('h3.name', describeFinding(f), f.causedBy > 0 && toRoot),
      element('table.steps', ...steps),
      f.clockNote && element('p.aside', f.clockNote),
      f.stack.length > 0 && element('details', element('summary', 'Stack of the thread'),
        element('ol.stack', ...f.stack.map(frame => element('li', frame)))),
      f.qps.length > 0 && element('details.qps', element('summary', qp ? 'QP attributes, as last seen' : "Attributes of some of its process's QPs, as last seen"),
        element('div.wide', attributeTable(f.qps.map(index => model.qps[index]))))));
}

/** @param {string} gap */
function gapRow(gap) {
  const words = element('td', `${gap} pass`);
  words.setAttribute('colspan', '2');
  return element('tr.gap', element('td'), words);
}

/**
 * Sets QPs side by side, since what matters is often where two ends differ.
 * @param {FactSection[]} qps
 */
function attributeTable(qps) {
  const values = qps.map(({rows}) => new Map(rows.map(({label, value}) => (label ? [label, value] : [value, 'yes']))));
  const labels = new Set(values.toSorted((a, b) => b.size - a.size).flatMap(known => [...known.keys()]));
  return element('table.attributes', element('tr', element('th'), ...qps.map(qp => element('th', qp.title))),
    ...[...labels].map(label => element('tr', element('td', label), ...values.map(known => element('td', known.get(label) ?? '–')))));
}
