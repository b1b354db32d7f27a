// The engines' suite, under gVisor.

import { testEngine } from "./engines/suite.mjs";

await testEngine("gvisor", ["container"]);
