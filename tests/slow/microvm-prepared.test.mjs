// A prepared virtual machine.

import { testPrepared } from "../e2e/engines/prepared.mjs";

await testPrepared("microvm");
