/** Writes COUNT files beneath DIRECTORY, on the host or in a sandbox: `node --eval SOURCE DIRECTORY COUNT`. */

const { randomBytes } = require("node:crypto");
const fs = require("node:fs");

const FILE_BYTES = 10_000;
const FILES_PER_DIRECTORY = 100;

const [root, count] = process.argv.slice(-2);
for (let index = 0; index < Number(count); index++) {
  const directory = `${root}/${Math.floor(index / FILES_PER_DIRECTORY)}`;
  if (index % FILES_PER_DIRECTORY === 0) fs.mkdirSync(directory, { recursive: true });
  // Random, so that no file system can compress it.
  fs.writeFileSync(`${directory}/${index}`, randomBytes(FILE_BYTES));
}
