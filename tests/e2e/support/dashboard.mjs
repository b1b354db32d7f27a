// The dashboard in a real browser.

import assert from "node:assert/strict";
import test from "node:test";

import { chromium } from "playwright-core";

const TIMEOUT_MS = 180_000;

/** Call it once, at the top of a file. Every name under `site.test` leads to this machine. */
export async function startBrowser(server) {
  const browser = await chromium.launch({
    executablePath: "/usr/bin/chromium",
    args: ["--host-resolver-rules=MAP *.site.test 127.0.0.1"],
    timeout: TIMEOUT_MS,
  });
  test.after(() => browser.close());

  /**
   * Gives a new browser profile's page, signed in and at `place`. The test fails if a script throws or the
   * content policy blocks anything, unless it takes that out of `page.complaints`.
   */
  return async function visit(context, place = {}, { token = server.token, url = server.url } = {}) {
    const page = await (await browser.newContext()).newPage();
    page.context().setDefaultTimeout(TIMEOUT_MS);
    page.complaints = [];
    page.on("pageerror", (error) => page.complaints.push(error.stack));
    page.on(
      "console",
      (line) => /Content Security Policy/.test(line.text()) && page.complaints.push(line.text()),
    );
    context.after(async () => {
      await page.context().close();
      assert.deepEqual(page.complaints, []);
    });
    await page.goto(`${url}/#${new URLSearchParams(place)}`);
    if (token !== null) await signIn(page, token);
    return page;
  };
}

export async function signIn(page, token) {
  await page.getByLabel("Key").fill(token);
  await page.keyboard.press("Enter");
}

export const follow = (page, name) => page.getByRole("link", { name, exact: true }).click();

export const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();

/** Presses one of a sandbox's buttons, fills in its dialog, and confirms. A boolean is for a checkbox. */
export async function act(page, verb, fields = {}) {
  await press(page, verb);
  const dialog = page.getByRole("dialog");
  for (const [label, value] of Object.entries(fields)) {
    const field = dialog.getByLabel(label);
    await (typeof value === "boolean" ? field.setChecked(value) : field.fill(value));
  }
  await press(dialog, verb);
}

/** Waits until the page, or a part of it, shows some text. */
export const see = (scope, text) => scope.getByText(text).first().waitFor();

/** The text of each cell of each row in the page's tables. */
export function rowsOf(page) {
  const cells = (rows) => rows.map((row) => Array.from(row.cells, (cell) => cell.textContent));
  return page.locator("tbody tr").evaluateAll(cells);
}

/** Opens a shell in the terminal's tab, and gives its frame once that shows a prompt. */
export async function openShell(page) {
  await press(page, "Open a shell");
  const screen = page.frameLocator("iframe");
  await see(screen.locator(".xterm-rows"), "$");
  return screen;
}
