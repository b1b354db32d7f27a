// A unified patch as rows with two sides.

/** @typedef {{ number: number, text: string }} Line */
/** @typedef {{ kind: "same" | "changed" | "gap", left?: Line, right?: Line }} Row */

const HUNK = /^@@ -(\d+)\S* \+(\d+)/;

/**
 * Lines that were removed stand beside those that were added in their place.
 *
 * @param {string} patch
 */
export function sideBySide(patch) {
  /** @type {Row[]} */
  const rows = [];
  const numbers = { left: 0, right: 0 };
  /** The row that each side's next line goes in. */
  const next = { left: 0, right: 0 };
  /** @type {Line[]} What the patch's last line gave. */
  let last = [];

  const put = (
    /** @type {"left" | "right"} */ side,
    /** @type {string} */ text,
    /** @type {Row["kind"]} */ kind,
  ) => ((rows[next[side]++] ??= { kind })[side] = { number: numbers[side]++, text });
  const align = () => (next.left = next.right = rows.length);

  const lines = patch.split("\n");
  for (const line of lines.slice(lines.findIndex((line) => HUNK.test(line)))) {
    const [mark, text, hunk] = [line[0], line.slice(1), HUNK.exec(line)];
    if (hunk) {
      if (rows.length > 0) rows.push({ kind: "gap" });
      [numbers.left, numbers.right] = [Number(hunk[1]), Number(hunk[2])];
      align();
    } else if (mark === " ") {
      align();
      last = [put("left", text, "same"), put("right", text, "same")];
    } else if (mark === "-" || mark === "+") {
      last = [put(mark === "-" ? "left" : "right", text, "changed")];
    } else if (mark === "\\") {
      for (const unended of last) unended.text += " (no newline at the end)";
    }
  }
  return rows;
}
