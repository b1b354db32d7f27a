// `make test-installed` must build the last commit, and not pass with what the checkout has built.
// A tiny workspace stands in for ours.

import assert from "node:assert/strict";
import fs from "node:fs";
import { dirname, join } from "node:path";
import test from "node:test";

import { E2E_ROOT, REPOSITORY, execute, succeed } from "./support/programs.mjs";

const cwd = fs.mkdtempSync(join(E2E_ROOT, "workspace-"));
test.after(() => fs.rmSync(cwd, { recursive: true }));
const env = { CARGO_HOME: join(cwd, "target/home") };

function write(path, text) {
  fs.mkdirSync(dirname(join(cwd, path)), { recursive: true });
  fs.writeFileSync(join(cwd, path), text);
}

const manifest = (name) => `[package]\nname = "${name}"\nversion = "1.0.0"\nedition = "2024"\n`;
const say = (expression) => write("crates/word/src/lib.rs", `pub const WORD: &str = ${expression};\n`);
const git = (...args) =>
  succeed(["git", "-c", "user.name=test", "-c", "user.email=test@example.com", ...args], { cwd });
const build = () => succeed(["cargo", "build", "--release"], { cwd, env });
const install = () => execute([join(REPOSITORY, "scripts/install-commit"), cwd], { env });

/** Commits one value, and leaves the checkout with another that it has built. */
async function commit(expression) {
  say(expression);
  await git("add", "Cargo.toml", "Cargo.lock", "crates");
  await git("commit", "--message", "next");
  say('"checkout"');
  await build();
}

write("Cargo.toml", '[workspace]\nmembers = ["crates/*"]\nresolver = "3"\n');
write("crates/word/Cargo.toml", manifest("forkyard-word"));
write(
  "crates/forkyard/Cargo.toml",
  `${manifest("forkyard")}[dependencies]\nforkyard-word.path = "../word"\n`,
);
write("crates/forkyard/src/main.rs", 'fn main() { print!("{}", forkyard_word::WORD) }\n');
say('"checkout"');
await build();
fs.mkdirSync(join(cwd, "target/guest"));
await git("init");

test("each commit is what gets installed", async () => {
  for (const word of ["first", "second"]) {
    await commit(`"${word}"`);
    const { status, stderr } = await install();
    assert.equal(status, 0, stderr);
    assert.equal(await succeed([join(cwd, "target/install/bin/forkyard")]), word);
  }
});

test("a commit that does not compile fails, although the checkout does", async () => {
  await commit("MISSING");
  const { status, stderr } = await install();
  assert.notEqual(status, 0);
  assert.match(stderr, /cannot find value `MISSING`/);
});
