// What people type and save means what they meant, or is refused by its cause.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { commandLineOf } from "./support/command-line.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const cwd = fs.mkdtempSync(join(server.home, "typed-"));
const { fails, text } = commandLineOf(server, { cwd });
await text("create", "box", "--runtime", "node24", "--timeout", "1h");

const write = (name, content) => fs.writeFileSync(join(cwd, name), content);
const there = (script) => text("exec", "box", "bash", "-ec", script);
const inUtf16 = (content) => Buffer.from(`\ufeff${content}`, "utf16le");

test("an env file is read as `vercel env pull` writes it, with any line ends and byte order mark", async () => {
  const pulled = '# Created by Vercel CLI\nCONFIG="{"a":"é"}"\nKEY="one\\ntwo"\n';
  for (const content of [pulled, pulled.replaceAll("\n", "\r"), inUtf16(pulled.replaceAll("\n", "\r\n"))]) {
    write("pulled.env", content);
    const printed = await text("exec", "box", "--env-file", "pulled.env", "printenv", "CONFIG", "KEY");
    assert.equal(printed, '{"a":"é"}\none\ntwo');
  }
  write("latin.env", Buffer.from("A=é", "latin1"));
  await fails(["create", "--env-file", "latin.env"], 1, /latin\.env: it is not UTF-8/);
});

test("`~` is the home directory wherever the command line takes a path in a sandbox", async () => {
  const home = await there("echo ~");
  assert.notEqual(home, await there("pwd"));
  write("tool", "#!/bin/sh\npwd\n");
  fs.chmodSync(join(cwd, "tool"), 0o755);
  await text("cp", "tool", "box:~/bin/first");
  await text("cp", "tool", "box:~");
  await text("cp", "tool", "box:./~/literal");
  assert.equal(await there("ls ~/bin/first ~/tool ./~/literal | wc -l"), "3");
  assert.equal(await text("exec", "box", "-w", "~/bin", "~/tool"), `${home}/bin`);
  assert.equal(await text("exec", "box", "--sudo", "-w", "~root", "pwd"), "/root");
  assert.equal(await text("run", "--runtime", "node24", "-w", "~", "pwd"), home);
  await fails(["cp", "tool", "box:~typo/tool"], 1, /home directory ~typo; for a name, write \.\/~typo/);

  await text("stop", "box");
  await text("cp", "box:~/bin/first", "back");
  assert.equal(fs.readFileSync(join(cwd, "back"), "utf8"), "#!/bin/sh\npwd\n");
  assert.match(await text("files", "ls", "box", "~/bin"), /first/);
  assert.match(await text("files", "ls", "box", "\\x7e"), /literal/);
  assert.match(await text("diff", "box", "--stat", "--path", "~/bin"), new RegExp(`${home}/bin/first`));
});

test("JSON that has a key twice is refused, and a byte order mark is not", async () => {
  const policy = '{"mode": "deny-all", "mode": "allow-all"}';
  write("twice.json", policy);
  for (const command of ["network set box", "network ceiling", "template build twice"]) {
    await fails([...command.split(" "), "twice.json"], 1, /the key `mode` is given twice at line 1/);
  }
  const patch = (body) => server.request("PATCH", "/v2/sandboxes/box", { body });
  assertRefusal(await patch(`{"networkPolicy": ${policy}}`), 400, "bad_request", "`mode` is given twice");
  assert.equal((await patch('\ufeff{"networkPolicy": {"mode": "allow-all"}}')).status, 200);
  write("wide.json", inUtf16('{"mode": "deny-all"}\r\n'));
  assert.match(await text("network", "set", "box", "wide.json"), /deny-all/);
});

test("a program that exists and cannot start is refused for its line ends, interpreter or loader", async () => {
  await there(String.raw`mkdir programs; cd programs
    printf '#!/bin/sh\r\necho hi\r\n' >crlf; printf '#!/usr/bin/env bash\r\necho hi\r\n' >env
    printf '#!/usr/bin/env -S echo ran\r\n' >split; printf '#! /usr/bin/absent -e\n' >orphan
    sed 's/ld-linux/ld-other/' /bin/true >foreign; chmod +x *`);
  for (const [program, message] of [
    ["./crlf", /CRLF\) line ends/],
    ["crlf", /CRLF\) line ends/],
    ["./env", /CRLF\) line ends/],
    ["./orphan", /interpreter \/usr\/bin\/absent is missing/],
    ["./foreign", /loader \/lib\S*ld-other\S+ is missing/],
    ["./absent", /No such file or directory\n/],
  ]) {
    await fails(["exec", "box", "-w", "programs", "-e", "PATH=.:/usr/bin", program], 127, message);
  }
  assert.equal(await text("exec", "box", "programs/split"), "ran programs/split");
  for (const script of ["programs/env", "printf 'true\\r\\n' | bash"]) {
    await fails(["exec", "box", "bash", "-c", script], 127, /\\r/);
    assert.match(await text("explain", "box"), /CRLF\) line ends/);
  }
});
