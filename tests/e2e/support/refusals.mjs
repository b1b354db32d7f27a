// Assertions on errors in Vercel's shape.

import assert from "node:assert/strict";

/** Asserts that a raw reply is this error. `message` is a pattern, or text that it must contain. */
export function assertRefusal(reply, status, code, message = /./) {
  const seen = `got ${reply.status} ${reply.text?.slice(0, 500)}`;
  assert.equal(reply.status, status, seen);
  assert.equal(reply.json?.error?.code, code, seen);
  const actual = reply.json.error.message;
  assert.ok(
    message instanceof RegExp ? message.test(actual) : actual.includes(message),
    `expected ${message}, ${seen}`,
  );
}

/** Asserts that a call through the SDK fails with this error. */
export function rejectsWith(call, status, code, message) {
  return assert.rejects(call, (error) => {
    if (!error.response) throw error;
    assertRefusal(
      { status: error.response.status, json: error.json, text: error.text },
      status,
      code,
      message,
    );
    return true;
  });
}
