// The set-up of each rdma_cm connection, as a bar of its phases.
'use strict';

function startConnections() {
  const list = /** @type {HTMLTableElement | null} */ (byId('connection-list'));
  if (!list) return;
  const first = Math.min(...model.connections.map(c => c.start));
  const width = Math.max(...model.connections.map(c => c.end - first), 1);
  const [from, to] = [first, first + width].map(time => element('span', formatInstant(time, width / 100, first + width)));
  list.tHead?.append(element('tr', element('th', 'End'), element('th', 'Outcome'), element('th.number', 'Took'), element('th.track', from, to)));
  list.tBodies[0].append(...model.connections.map(c => connectionRow(c, first, width)));
  if (model.connections.length > 0) makeTabStop(list.tBodies[0].rows[0]);
  const labels = [...new Set(model.connections.flatMap(c => c.phases.map(([, , label]) => model.labels[label])))];
  byId('phase-legend').append(...labels.map(label => legendEntry(label.tone, label.text)));
  if (model.allConnections > model.connections.length) {
    byId('connections-note').textContent = `These are the slowest ${model.connections.length} of ${formatCount(model.allConnections, 'end')}.`;
  }
}

/** @type {(connection: Connection, first: number, width: number) => HTMLElement} */
function connectionRow(connection, first, width) {
  const {name, outcome, start, end, phases} = connection;
  const bars = phases.map(([from, length, label]) => {
    const bar = tinted(element(model.labels[label].pale ? 'i.pale' : 'i'), model.labels[label].tone);
    bar.style.left = `${(from - first) / width * 99}%`;
    bar.style.width = `${length / width * 99}%`;
    return bar;
  });
  const row = element('tr', element('td', name), element(outcome === 'established' ? 'td' : 'td.flawed', outcome),
    element('td.number', formatDuration(end - start)), element('td.track', ...bars));
  const rows = phases.slice(0, 24).map(([, length, label]) => [model.labels[label].text, formatDuration(length)]);
  row.addEventListener('mousemove', e => showTip(e, {title: name, rows}));
  row.addEventListener('mouseleave', hideTip);
  row.addEventListener('focus', () => row.matches(':focus-visible') && pinTip(() => {
    const box = row.getBoundingClientRect();
    return [{clientX: box.left + box.width / 2, clientY: box.bottom}, {title: name, rows}];
  }));
  row.addEventListener('blur', hideTip);
  onActivate(row, () => goToConnection(connection));
  return row;
}

/** @param {Connection} connection */
function goToConnection({name, lane, start, end}) {
  const finding = model.findings.find(f => f.own === lane && lane >= 0) ?? model.findings.find(f => f.lanes.includes(lane));
  if (finding) {
    chooseFinding(finding);
  } else {
    // With no finding, all lanes show.
    view.finding = undefined;
    view.folded.delete(model.lanes[lane]?.machine);
    choiceChanged();
    byId('selected').textContent = name;
  }
  fit(start, end - start);
  revealTimeline();
  scrollToRow(layout.rowOfLane.get(lane));
}
