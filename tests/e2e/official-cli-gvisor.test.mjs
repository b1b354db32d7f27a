// Vercel's `sandbox` command: the same tests, under gVisor.

process.env.E2E_ENGINE = "gvisor";
await import("./official-cli.test.mjs");
