// The network: the same tests, under gVisor, whose guests' address the gateway translates.

process.env.E2E_ENGINE = "gvisor";
await import("./network.test.mjs");
