// Makes each call that must happen once, through the SDK that the arguments name, and prints what it saw.

import { createRequire } from "node:module";

const [name, loading] = process.argv.slice(2);
const { Sandbox } = loading === "require" ? createRequire(import.meta.url)(name) : await import(name);

const sandbox = await Sandbox.create({ timeout: 600_000 });
const append = (params) =>
  sandbox.runCommand({ cmd: "sh", args: ["-c", "echo ran >> /tmp/runs"], ...params });
await append();
await append();
await Promise.all([append(), append()]);
await (await append({ detached: true })).wait();

// The same call again, after one that failed.
const runLate = () =>
  sandbox.runCommand("/tmp/late").then(
    ({ exitCode }) => exitCode,
    () => "refused",
  );
const late = [await runLate()];
await sandbox.runCommand("cp", ["/bin/true", "/tmp/late"]);
late.push(await runLate());

await sandbox.extendTimeout(60_000);
await sandbox.extendTimeout(60_000);
if (Sandbox.fork) await Sandbox.fork({ sourceSandbox: sandbox.name, __live: true });

const runs = String(await sandbox.readFileToBuffer({ path: "/tmp/runs" }));
console.log(JSON.stringify({ runs, late, session: sandbox.sandboxId ?? sandbox.currentSession().sessionId }));
