// The engines' suite, in a container.

import { testEngine } from "./engines/suite.mjs";

await testEngine("container", ["gvisor"]);
