// The data of the page, as data.go writes it. Times are nanoseconds from the start of the job.
'use strict';

/** @typedef {[start: number, length: number, label: number, record: number]} Mark */
/** @typedef {[start: number, end: number, count: number]} Block Events that were summarised. */
/** @typedef {[fromLane: number, from: number, toLane: number, to: number, style: number]} Arrow */
/** @typedef {{machine: number, section: string, name: string, depths?: boolean, marks: Mark[], blocks: Block[]}} Lane */
/** @typedef {'depth' | 'moving' | 'unknown' | 'doing' | 'omitted'} Look How a state that readings found is drawn. */
/** @typedef {{text: string, tone: string, pale?: boolean, look?: Look, brief?: string, depth?: number, leftward?: boolean}} Label */
/** @typedef {{title: string, rows: {label: string, value: string}[]}} FactSection */
/** @typedef {{name: string, clock: string}} Machine */
/** @typedef {{name: string, about: string, facts: FactSection[] | null, qps: FactSection | null}} Recording What one trace says of its host. */
/** @typedef {{stage: string, driver: string, percentiles: number[], bins?: number[]}} Distribution */
/** @typedef {[middle: number, count: number, median: number, p99: number, max: number]} LatencyPoint */

/**
 * @typedef {object} Connection
 * @property {string} name
 * @property {string} outcome
 * @property {number} start
 * @property {number} end
 * @property {[start: number, length: number, label: number][]} phases
 * @property {number} lane -1 if it has none of its own.
 */

/**
 * @typedef {object} GraphNode A process, or several with one stack.
 * @property {string} name
 * @property {number} count
 * @property {string} members
 * @property {string} cause
 * @property {string} tone
 * @property {string[]} stack
 * @property {boolean} root
 * @property {boolean} cycle
 * @property {number} finding The id of the one that stands for it.
 */
/** @typedef {{nodes: GraphNode[], edges: {from: number, to: number, cycle: boolean}[]}} Graph */

/**
 * @typedef {object} Finding
 * @property {number} id
 * @property {string} cause
 * @property {string} confidence
 * @property {string} tone
 * @property {number} causedBy An id, or 0.
 * @property {number} machine
 * @property {number} recording
 * @property {string} where
 * @property {{process: string, thread: string, qp: string, peer: string}} who What is not known is empty.
 * @property {string} call
 * @property {number[]} qps
 * @property {boolean} estimated
 * @property {boolean} unfinished
 * @property {number} start
 * @property {number} duration
 * @property {string} length The duration in words, or empty if it has none.
 * @property {number[]} lanes Those that have a part in it.
 * @property {number} own The first lane of its own thread, QP or connection, or -1.
 * @property {[graph: number, node: number]} [seat]
 * @property {string} summary
 * @property {string[]} evidence
 * @property {string} ruledOut
 * @property {string} notExcluded
 * @property {string} advice
 * @property {{at: number, time: string, actor: string, text: string, gap?: string}[]} steps
 * @property {string} clockNote
 * @property {string[]} stack
 */

/**
 * @typedef {object} Model
 * @property {number} span
 * @property {Machine[]} machines
 * @property {Recording[]} recordings
 * @property {FactSection[]} qps
 * @property {Lane[]} lanes
 * @property {Label[]} labels
 * @property {{name: string, fields: string[]}[]} kinds
 * @property {[kind: number, ...values: (number | string | null)[]][]} records A value that was not set is null.
 * @property {Arrow[]} arrows
 * @property {number} summarised
 * @property {number} omittedTracks
 * @property {Finding[]} findings The worst first.
 * @property {number} allFindings
 * @property {Graph[]} graphs
 * @property {{of: string, interval: number, points: LatencyPoint[]}} overTime
 * @property {Distribution[]} distributions
 * @property {Connection[]} connections
 * @property {number} allConnections
 */

/** @type {Model} */
let model;

/** @param {string} encoded JSON, gzipped, in the URL form of base64. */
async function loadModel(encoded) {
  const text = atob(encoded.replaceAll('-', '+').replaceAll('_', '/'));
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const loaded = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream('gzip'))).json();
  // Go writes an empty list as null.
  for (const key of Object.keys(loaded)) loaded[key] ??= [];
  model = loaded;
}
