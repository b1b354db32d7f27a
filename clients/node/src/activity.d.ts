/** What a session is doing, and what it has used. Times are in milliseconds. */

/** As the guest reports it. */
export interface Process {
  pid: number;
  parentPid: number;
  user: string;
  state: "running" | "sleeping" | "stopped" | "zombie";
  cpuMs: number;
  memoryBytes: number;
  /** The first 256 bytes of its arguments. */
  command: string;
}

export interface ProcessList {
  processes: Process[];
  /** Smaller ones are left out. */
  truncated: boolean;
}

/** Measured by the host. `cpuMs` and the network's bytes are totals so far. */
export interface UsageSample {
  at: number;
  cpuMs: number;
  memoryBytes: number;
  diskBytes: number;
  ingressBytes: number;
  egressBytes: number;
}
