// Script text that runs a program in another language.

export function python(source) {
  return `python3 - <<'PYTHON'\n${source.trim()}\nPYTHON\n`;
}

export function node(source) {
  return `node --input-type=module - <<'NODE'\n${source.trim()}\nNODE\n`;
}
