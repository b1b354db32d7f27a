/** What is measured, in order. To add a row, put it in a group; docs/performance.md describes each. */

import { clusterRows } from "./rows/cluster.mjs";
import { crowdRows } from "./rows/crowd.mjs";
import { egressRows } from "./rows/egress.mjs";
import { fileRows } from "./rows/files.mjs";
import { floodRows } from "./rows/flood.mjs";
import { loadRows } from "./rows/load.mjs";
import { outputRows } from "./rows/output.mjs";
import { resumeRows } from "./rows/resume.mjs";
import { sleepRows } from "./rows/sleep.mjs";
import { startRows } from "./rows/start.mjs";
import { treeRows } from "./rows/tree.mjs";

/**
 * @typedef {(bench: import("./bench.mjs").Bench) => Promise<import("./results.mjs").Figure[]>} Row
 * @typedef {Record<string, Row>} Group Rows by name. Their sandboxes and scratch files last until its end.
 */

/** @type {Group[]} */
export const GROUPS = [
  startRows,
  loadRows,
  crowdRows,
  floodRows,
  outputRows,
  fileRows,
  egressRows,
  treeRows,
  resumeRows,
  sleepRows,
  clusterRows,
];
