// A program that knows only Vercel's SDK, whose package name is its argument. It prints what it saw.

import { PassThrough } from "node:stream";

const { Sandbox } = await import(process.argv[2]);
const seen = {};

const sandbox = await Sandbox.create({ timeout: 600_000, env: { GREETING: "héllo" } });
await sandbox.mkDir("app");
const source =
  'require("fs").writeFileSync("result", "42"); console.log(process.env.GREETING); process.exit(3)';
await sandbox.writeFiles([{ path: "app/main.cjs", content: Buffer.from(source) }]);

const streamed = new PassThrough({ encoding: "utf8" });
const waited = await sandbox.runCommand({ cmd: "node", args: ["main.cjs"], cwd: "app", stdout: streamed });
seen.waited = [waited.exitCode, await waited.stdout()];
seen.streamed = await new Promise((resolve) => streamed.once("data", resolve));
seen.file = String(await sandbox.readFileToBuffer({ path: "app/result" }));
seen.missingFile = await sandbox.readFileToBuffer({ path: "missing" });
seen.identity = await (await sandbox.runCommand("sh", ["-c", "echo $(id -un) $PWD"])).stdout();
seen.root = await (await sandbox.runCommand({ cmd: "id", args: ["-u"], sudo: true })).stdout();

const detached = await sandbox.runCommand({ cmd: "sleep", args: ["infinity"], detached: true });
await (await sandbox.getCommand(detached.cmdId)).kill("SIGTERM");
seen.killed = (await detached.wait()).exitCode;

await sandbox.extendTimeout(60_000);
// The first version knows a sandbox by its session's id, and later ones by name.
const find = () => Sandbox.get(sandbox.name ? { name: sandbox.name } : { sandboxId: sandbox.sandboxId });
seen.found = (await find()).status;
const list = await Sandbox.list();
seen.listed = (list.sandboxes ?? list.json.sandboxes).length;

await sandbox.stop({ blocking: true });
seen.stopped = (await find()).status;
seen.afterStop = await sandbox.runCommand("cat", ["app/result"]).then(
  (command) => command.stdout(),
  (error) => error.json.error.code,
);

console.log(JSON.stringify(seen));
