// A prepared sandbox under gVisor.

import { testPrepared } from "./engines/prepared.mjs";

await testPrepared("gvisor");
