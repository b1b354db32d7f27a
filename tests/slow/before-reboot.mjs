// Leaves the service and its sandboxes running for the reboot, one of them paused, and a third stopped with its memory.

import { apiOf } from "../e2e/support/api.mjs";
import { MEMORY, createThinking } from "../e2e/support/memory.mjs";
import { prepareReboot } from "./reboots.mjs";

await prepareReboot(async (server) => {
  const api = apiOf(server);
  await api.pause("persistent");
  await api.stop((await createThinking(server, "sleeper", "before the reboot")).session.id, MEMORY);
});
