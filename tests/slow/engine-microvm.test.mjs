// The engines' suite, in an emulated virtual machine.

import { testEngine } from "../e2e/engines/suite.mjs";

await testEngine("microvm", ["container", "gvisor"]);
