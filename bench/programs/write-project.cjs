/** Writes a C program of COUNT files, with its Makefile: `node --eval SOURCE DIRECTORY COUNT`. */

const fs = require("node:fs");

const HEADERS = [
  "errno",
  "fcntl",
  "math",
  "netdb",
  "pthread",
  "signal",
  "stdio",
  "stdlib",
  "string",
  "unistd",
];
const FUNCTIONS_PER_FILE = 20;

/**
 * @param {string} name
 * @param {number} seed Keeps the compiler from merging them.
 */
function definition(name, seed) {
  return `int ${name}(const char *text, char *out, size_t room) {
  unsigned hash = ${seed};
  for (size_t at = 0; at < strlen(text); at++) hash = hash * ${2 * seed + 31} + (text[at] ^ (hash >> 7));
  return snprintf(out, room, "%u %s", hash, strerror(errno));
}`;
}

const [directory, count] = process.argv.slice(-2);
fs.mkdirSync(directory);
const objects = Array.from({ length: Number(count) }, (_, file) => {
  const lines = [
    ...HEADERS.map((header) => `#include <${header}.h>`),
    ...Array.from({ length: FUNCTIONS_PER_FILE }, (_, index) => definition(`hash_${file}_${index}`, index)),
    file === 0 ? "int main(void) { return 0; }\n" : "",
  ];
  fs.writeFileSync(`${directory}/${file}.c`, lines.join("\n"));
  return `${file}.o`;
});
fs.writeFileSync(
  `${directory}/Makefile`,
  `CFLAGS = -O2 -g\nprogram: ${objects.join(" ")}\n\t$(CC) -o $@ $^\n`,
);
