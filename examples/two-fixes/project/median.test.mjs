import assert from "node:assert/strict";
import { test } from "node:test";

import { median } from "./median.mjs";

test("the median of small numbers", () => {
  assert.equal(median([3, 1, 2]), 2);
});

test("the median of numbers of different lengths", () => {
  assert.equal(median([10, 9, 2]), 9);
});
