import assert from "node:assert/strict";
import test from "node:test";

import { slug } from "./slug.mjs";

test("words are joined", () => assert.equal(slug("Hello World"), "hello-world"));
test("punctuation is dropped", () => assert.equal(slug("Wait, what?"), "wait-what"));
test("accents are removed", () => assert.equal(slug("Crème brûlée"), "creme-brulee"));
test("digits are kept", () => assert.equal(slug("Top 10"), "top-10"));
