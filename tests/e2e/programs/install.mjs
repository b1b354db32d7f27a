// Runs the script that is its argument in a new sandbox of each layout, and fails if the script does.

import { Sandbox } from "@vercel/sandbox";

for (const machine of [{ runtime: "node24" }, { image: "vercel/sandbox/universal" }]) {
  const sandbox = await Sandbox.create({ ...machine, timeout: 1_800_000, persistent: false });
  const { stdout, stderr } = process;
  const { exitCode } = await sandbox.runCommand({
    cmd: "bash",
    args: ["-ec", process.argv[2]],
    stdout,
    stderr,
  });
  await sandbox.delete();
  if (exitCode !== 0) process.exitCode = exitCode;
}
