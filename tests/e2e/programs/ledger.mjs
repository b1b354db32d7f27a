// Moves money between accounts in a SQLite database without pause, or checks such a database.
//
//   node ledger.mjs write JOURNAL_MODE
//   node ledger.mjs check

import { DatabaseSync } from "node:sqlite";

const ACCOUNTS = 200;
const [action, journalMode] = process.argv.slice(2);
const database = new DatabaseSync("ledger.db");

function write() {
  // A small cache spills pages in the middle of a transaction.
  database.exec(`PRAGMA journal_mode = ${journalMode}; PRAGMA cache_size = 5;
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER, filler BLOB);
    CREATE INDEX by_balance ON accounts (balance)`);
  const open = database.prepare("INSERT INTO accounts VALUES (?, 0, randomblob(3000))");
  for (let id = 0; id < ACCOUNTS; id++) open.run(id);
  const pay = database.prepare(
    "UPDATE accounts SET balance = balance + ?, filler = randomblob(3000) WHERE id = ?",
  );
  for (let transfer = 1; ; transfer++) {
    database.exec("BEGIN");
    for (let payee = 1; payee <= 20; payee++) pay.run(1, (transfer * payee) % ACCOUNTS);
    pay.run(-20, transfer % ACCOUNTS);
    database.exec(`PRAGMA user_version = ${transfer}; COMMIT`);
    if (transfer === 10) console.log("busy");
  }
}

function check() {
  const value = (sql) => Object.values(database.prepare(sql).get())[0];
  const [integrity, total] = [value("PRAGMA integrity_check"), value("SELECT sum(balance) FROM accounts")];
  console.log(JSON.stringify({ integrity, total, transfers: value("PRAGMA user_version") }));
}

({ write, check })[action]();
