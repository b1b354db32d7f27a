// Runs the binary with the arguments, variables and secret files that a kubelet would give a pod's container.

import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";

import { E2E_ROOT, FORKYARD_BIN, succeed } from "../../e2e/support/programs.mjs";

/** Gives the process, and a promise of its exit code and its log. */
export function runAsProcess(context, { containers: [container], volumes }, secrets, podIp) {
  const home = fs.mkdtempSync(join(E2E_ROOT, "pod-"));
  const env = { FORKYARD_DATA_DIR: join(home, "data") };
  for (const { name, value, valueFrom: { secretKeyRef, fieldRef } = {} } of container.env) {
    const field = { "status.podIP": podIp }[fieldRef?.fieldPath];
    env[name] = value ?? field ?? secrets[secretKeyRef.name][secretKeyRef.key];
  }
  let args = container.args.map((argument) => argument.replace(/\$\((\w+)\)/, (_, name) => env[name]));
  for (const { name, mountPath } of container.volumeMounts) {
    const { secret } = volumes.find((volume) => volume.name === name);
    for (const { key, path } of secret?.items ?? []) {
      fs.writeFileSync(join(home, path), secrets[secret.secretName][key], { mode: secret.defaultMode });
      args = args.map((argument) => argument.replace(join(mountPath, path), join(home, path)));
    }
  }

  const child = spawn(FORKYARD_BIN, args, { env, stdio: ["ignore", "ignore", "pipe"] });
  const ended = Promise.all([once(child, "exit"), text(child.stderr)]).then(([[code], log]) => ({
    code,
    log,
  }));
  context.after(async () => {
    child.kill("SIGKILL");
    await ended;
    if (fs.existsSync(join(env.FORKYARD_DATA_DIR, "server/node"))) {
      await succeed([FORKYARD_BIN, "down", "--abandon", "--data-dir", env.FORKYARD_DATA_DIR]);
    }
    fs.rmSync(home, { recursive: true });
  });
  return { child, ended };
}
