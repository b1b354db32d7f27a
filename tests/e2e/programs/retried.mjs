// Makes each call that must happen once, through the SDK that the arguments name, and prints what it saw.

import { createRequire } from "node:module";

const [name, loading, style] = process.argv.slice(2);
const { Sandbox } = loading === "require" ? createRequire(import.meta.url)(name) : await import(name);

const sandbox = await Sandbox.create({ timeout: 600_000 });

async function run(cmd, args, detached = style === "detached") {
  const command = await sandbox.runCommand({ cmd, args, detached });
  return (detached ? await command.wait() : command).exitCode;
}

const append = (detached) => run("sh", ["-c", "echo ran >> /tmp/runs"], detached);
await append();
await append();
await Promise.all([append(), append()]);
await append(true);

// The same call again, after one that failed.
const late = [await run("/tmp/late").catch((error) => error.json.error.code)];
await run("cp", ["/bin/true", "/tmp/late"]);
late.push(await run("/tmp/late"));

await sandbox.extendTimeout(60_000);
await sandbox.extendTimeout(60_000);
if (Sandbox.fork) await Sandbox.fork({ sourceSandbox: sandbox.name, __live: true });

const runs = String(await sandbox.readFileToBuffer({ path: "/tmp/runs" }));
console.log(JSON.stringify({ runs, late, session: sandbox.sandboxId ?? sandbox.currentSession().sessionId }));
