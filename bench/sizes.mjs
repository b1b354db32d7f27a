/** How much work the rows do. The targets are set for `FULL`. */

export const FULL = {
  maxRounds: 1000,
  maxWarmUps: 1000,
  maxRowSeconds: 900,
  atOnce: 100,
  cycles: 2000,
  running: 1000,
  onRecord: 100_000,
  treeFiles: 100_000,
  smallTreeFiles: 100,
  archiveFiles: 10_000,
  sourceFiles: 10,
  outputBytes: 1e9,
  downloadBytes: 256 << 20,
  floodMebibytes: 512,
  memoryBytes: 500e6,
  idleSeconds: 30,
};

/** @typedef {typeof FULL} Sizes */

/** @type {Sizes} */
export const SHORT = {
  maxRounds: 1,
  maxWarmUps: 0,
  maxRowSeconds: 600,
  atOnce: 3,
  cycles: 10,
  running: 5,
  onRecord: 100,
  treeFiles: 200,
  smallTreeFiles: 10,
  archiveFiles: 100,
  sourceFiles: 2,
  outputBytes: 1e6,
  downloadBytes: 4 << 20,
  floodMebibytes: 4,
  memoryBytes: 5e6,
  idleSeconds: 1,
};
