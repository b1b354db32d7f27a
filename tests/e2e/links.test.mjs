// The links in the repository's Markdown resolve, and the manual's index leads to every page.
// This needs no server or root: node --test tests/e2e/links.test.mjs

import assert from "node:assert/strict";
import fs from "node:fs";
import { basename, dirname, join } from "node:path";
import test from "node:test";

const REPOSITORY = join(import.meta.dirname, "../..");
const INDEX = "docs/README.md";
const NOT_OURS = ["node_modules", "target"];

const pages = fs.globSync("**/*.md", {
  cwd: REPOSITORY,
  exclude: (path) => NOT_OURS.includes(basename(path)),
});

/** A page without its code blocks, in which nothing is a heading or a link. */
function prose(page) {
  return fs.readFileSync(join(REPOSITORY, page), "utf8").replaceAll(/^ *```.*?^ *```/gms, "");
}

/** A page's relative links and images, with paths from the repository's root. */
function linksOf(page) {
  const text = prose(page).replaceAll(/`[^`]*`/g, "");
  const targets = [...text.matchAll(/\]\(([^)\s]+)[^)]*\)/g)].map(([, target]) => target);
  return targets
    .filter((target) => !/^[a-z]+:/.test(target))
    .map((target) => {
      const [path, anchor] = target.split("#");
      return { target, file: path ? join(dirname(page), path) : page, anchor };
    });
}

/** The anchors that GitHub gives a page's headings. */
function anchorsOf(page) {
  return [...prose(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replaceAll(/[^\p{L}\p{N} _-]/gu, "")
      .replaceAll(" ", "-"),
  );
}

function resolves({ file, anchor }) {
  if (!fs.existsSync(join(REPOSITORY, file))) return false;
  return !anchor || !file.endsWith(".md") || anchorsOf(file).includes(anchor);
}

test("every relative link names a file and a heading that exist", () => {
  assert.ok(pages.includes(INDEX));
  const broken = pages.flatMap((page) =>
    linksOf(page)
      .filter((link) => !resolves(link))
      .map(({ target }) => `${page}: ${target}`),
  );
  assert.deepEqual(broken, []);
});

test("the index links to every page of the manual", () => {
  const listed = new Set([INDEX, ...linksOf(INDEX).map(({ file }) => file)]);
  const unlisted = pages.filter((page) => page.startsWith("docs/") && !listed.has(page));
  assert.deepEqual(unlisted, []);
});
