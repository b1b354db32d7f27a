// Reading a page of the manual as steps. Every fenced block must be one of these:
//
// - A `console` block. A line that starts with "$ " is a command, which a backslash continues, and the lines after it
//   are all that it prints. It must succeed, unless it ends with "# exits with STATUS".
// - A file. The paragraph before the block ends with its name, as in "Save it as `app.mjs`:". A later step must name it.
// - A `console` block whose previous line is "<!-- not run: REASON -->". It shows no output, since none is checked.

import assert from "node:assert/strict";
import { basename } from "node:path";

const BLOCK = /^```(\w*)\n(.*?)^```$/gms;
const NOT_RUN = /^<!-- not run: \S.* -->\n$(?![^])/m;
const FILE_NAME = /`([\w./-]+\.\w+)`:\n\n$/;

/** Gives `{line, command, output, status}`, `{line, file, content}` and `{line, notRun}`, in the page's order. */
export function stepsOf(markdown) {
  const prose = markdown.replace(BLOCK, "");
  assert.doesNotMatch(prose, /```|~~~|<pre|\n\n( {4}|\t)/, "a code block is not in the form that is run");

  const steps = [...markdown.matchAll(BLOCK)].flatMap(({ 1: language, 2: content, index }) => {
    const before = markdown.slice(0, index);
    const line = before.split("\n").length;
    if (language !== "console") {
      const file = FILE_NAME.exec(before)?.[1];
      assert.ok(file, `line ${line}: the block is neither a console block nor a named file`);
      return { line, file, content };
    }
    const commands = commandsOf(content, line + 1);
    if (!NOT_RUN.test(before)) return commands;
    return commands.map(({ line, command, output }) => {
      assert.equal(output, "", `line ${line}: a command that is not run shows output`);
      return { line, notRun: command };
    });
  });

  for (const [place, { line, file }] of steps.entries()) {
    if (!file) continue;
    const later = steps.slice(place + 1).some(({ command }) => command?.includes(basename(file)));
    assert.ok(later, `line ${line}: no later command uses ${file}`);
  }
  return steps;
}

function commandsOf(block, line) {
  assert.ok(block.startsWith("$ "), `line ${line}: a console block must start with a command`);
  return block.split(/^(?=\$ )/m).map((text) => {
    const [, command, output] = /^\$ ((?:.*\\\n)*.*)\n([^]*)/.exec(text);
    const step = { line, command, output, status: Number(/# exits with (\d+)$/.exec(command)?.[1] ?? 0) };
    line += text.split("\n").length - 1;
    return step;
  });
}

/**
 * Whether a page that shows `shown` is right about `printed`. "…" stands for any text within a line, and a line
 * "..." for any number of lines. The widths of columns, and blank lines at the end, do not count.
 */
export function shows(shown, printed) {
  const linesOf = (text) => (text.trim() ? text.trimEnd().split("\n") : []).map(squeeze);
  const patterns = linesOf(shown).map((line) =>
    line === "..." ? "(?:.*\n)*" : `${line.split("…").map(RegExp.escape).join(".*")}\n`,
  );
  const text = linesOf(printed).map((line) => `${line}\n`);
  return new RegExp(`^${patterns.join("")}$`).test(text.join(""));
}

const squeeze = (line) => line.trimEnd().replace(/ +/g, " ");
