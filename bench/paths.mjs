/** Where the benchmark finds things in the repository. */

import { join } from "node:path";

const REPOSITORY = join(import.meta.dirname, "..");

export const IMAGE = join(REPOSITORY, "target/images/default.tar");
export const ENGINES = join(REPOSITORY, "target/engines");
export const RESULTS = join(REPOSITORY, "target/bench");
export const PLOT = join(REPOSITORY, "docs/performance.svg");
export const PROGRAMS = join(import.meta.dirname, "programs");
export const VITE_APP = join(REPOSITORY, "target/tools/vite-app");
