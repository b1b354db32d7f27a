// An emulated virtual machine is an ordinary Linux machine.

import { testMachineOf } from "../e2e/machine/suite.mjs";

await testMachineOf("microvm", {
  "the system's inode numbers fit in JavaScript's numbers": /^false/,
});
