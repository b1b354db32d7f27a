// A container is an ordinary Linux machine.

import { testMachineOf } from "./machine/suite.mjs";

await testMachineOf("container", {
  "the system's inode numbers fit in JavaScript's numbers": /^false/,
});
