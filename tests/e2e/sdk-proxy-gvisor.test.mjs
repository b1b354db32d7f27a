// The SDK's proxy: the same tests, under gVisor.

process.env.E2E_ENGINE = "gvisor";
await import("./sdk-proxy.test.mjs");
