// Leaves sandboxes running for the reboot, with the service stopped.

import { succeed } from "../e2e/support/programs.mjs";
import { prepareReboot } from "./reboots.mjs";

await prepareReboot(() => succeed(["systemctl", "stop", "forkyard"]));
