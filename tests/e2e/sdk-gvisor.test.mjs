// The JavaScript SDK: the same tests, under gVisor.

process.env.E2E_ENGINE = "gvisor";
await import("./sdk.test.mjs");
