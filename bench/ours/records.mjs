/** Puts many stopped sandboxes on record, far sooner than making each would. */

import { DatabaseSync } from "node:sqlite";

/**
 * Copies a real one's rows, with those of its session and its command. The server must be down.
 *
 * @param {string} file
 * @param {import("./forkyard.mjs").Sandbox} sandbox It has stopped, after one command, and has no snapshot.
 * @param {number} copies
 * @returns {string} The name of the last.
 */
export function copyRecords(file, { name, currentSessionId }, copies) {
  // SQLite gives the log that root opens to the database's owner.
  const database = new DatabaseSync(file);
  const find = (/** @type {string} */ table, /** @type {string} */ column, /** @type {string} */ value) => {
    const row = database.prepare(`SELECT * FROM ${table} WHERE ${column} = ?`).get(value);
    if (!row) throw new Error(`${table} has no row for ${value}`);
    const places = Object.keys(row).map(() => "?");
    return { row, insert: database.prepare(`INSERT INTO ${table} VALUES (${places})`) };
  };
  const originals = [
    find("sandboxes", "name", name),
    find("sessions", "id", currentSessionId),
    find("commands", "session", currentSessionId),
  ];
  const identifiers = new RegExp([name, ...originals.map(({ row }) => row.id)].join("|"), "g");

  database.exec("PRAGMA cache_size = -262144; BEGIN");
  for (let copy = 0; copy < copies; copy++) {
    // Random, as real ones are, so that they are spread over the indexes.
    const mark = crypto.randomUUID().replaceAll("-", "").slice(0, 12);
    const vary = (/** @type {string} */ original) => original.replace(/^([a-z]+_)?/, `$1${mark}`);
    for (const { row, insert } of originals) {
      const values = Object.values(row);
      insert.run(
        ...values.map((value) => (typeof value === "string" ? value.replace(identifiers, vary) : value)),
      );
    }
  }
  database.exec("COMMIT");
  const last = database.prepare("SELECT name FROM sandboxes ORDER BY rowid DESC").get()?.name;
  database.close();
  return String(last);
}
