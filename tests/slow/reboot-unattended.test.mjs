// The boot after before-reboot-unattended.mjs.

import { testAfterReboot } from "./reboots.mjs";

await testAfterReboot("stop-forkyard");
