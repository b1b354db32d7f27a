import assert from "node:assert/strict";
import { test } from "node:test";

import { total } from "./total.js";

test("durations in different units add up", () => {
  assert.equal(total(["1m", "30s", "500ms"]), 90_500);
});

test("no durations add up to nothing", () => {
  assert.equal(total([]), 0);
});
