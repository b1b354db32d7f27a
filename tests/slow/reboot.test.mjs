// The boot after before-reboot.mjs.

import { testAfterReboot } from "./reboots.mjs";

await testAfterReboot("forkyard");
