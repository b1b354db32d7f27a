// Leaves the service and its sandboxes running for the reboot.

import { prepareReboot } from "./reboots.mjs";

await prepareReboot();
