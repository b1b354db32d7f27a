// Python's redirection: the same tests, under gVisor.

process.env.E2E_ENGINE = "gvisor";
await import("./python-register.test.mjs");
