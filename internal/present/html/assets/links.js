// The address names the chosen finding, as in report.html#finding-12, so that it can be passed on.
'use strict';

const LINK_PREFIX = '#finding-';
/** In milliseconds. A browser refuses to change the address as fast as a held key repeats. */
const ADDRESS_DELAY = 150;

function startLinks() {
  for (const link of document.querySelectorAll('[data-finding]')) {
    link.addEventListener('click', e => {
      e.preventDefault();
      goToFinding(Number(link.getAttribute('data-finding')));
    });
  }
  byId('copy').addEventListener('click', copyLink);
  let pending = 0;
  view.onChoice.push(() => {
    byId('notice').textContent = '';
    clearTimeout(pending);
    pending = setTimeout(() => history.replaceState(null, '', linkToFinding()), ADDRESS_DELAY);
  });
  addEventListener('hashchange', e => followLink(new URL(e.newURL).hash));
  followLink(location.hash);
}

function linkToFinding() {
  return location.href.split('#')[0] + (view.finding ? LINK_PREFIX + view.finding.id : '');
}

/** @param {string} hash */
function followLink(hash) {
  if (!hash.startsWith(LINK_PREFIX)) return;
  // A reload would otherwise go back to where the window was.
  history.scrollRestoration = 'manual';
  const id = hash.slice(LINK_PREFIX.length);
  goToFinding(/^\d+$/.test(id) ? Number(id) : NaN);
}

/** @param {number} id */
function goToFinding(id) {
  const finding = findingNumbered(id);
  if (finding) chooseFinding(finding);
  else byId('notice').textContent = whyNotHere(id) + (view.finding ? ` This is finding ${view.finding.id}.` : '');
  revealTimeline();
}

/** @param {number} id */
function whyNotHere(id) {
  if (id >= 1 && id <= model.allFindings) {
    return `Finding ${id} is not among the worst ${model.findings.length}, which this page keeps: rdmatrace timeline --finding ${id} shows it.`;
  }
  return `There is no ${Number.isNaN(id) ? 'such finding' : `finding ${id}`}: this report has ${formatCount(model.allFindings, 'finding')}. ` +
    'An id holds only for the same traces and options.';
}

async function copyLink() {
  const link = linkToFinding();
  try {
    await navigator.clipboard.writeText(link);
    byId('notice').textContent = `Copied. In another copy of this file, add ${new URL(link).hash} to the address.`;
  } catch {
    byId('notice').textContent = `The browser would not copy it. The link is ${link}`;
  }
}
