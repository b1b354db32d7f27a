/** What the dashboard reads, beyond what the Node client describes. Times are in milliseconds. */

import type { CeilingRecord, Role, SandboxRecord } from "../../clients/node/src/records.js";

export type * from "../../clients/node/src/records.js";

export interface User {
  username: string;
  role: Role;
}

export interface Session {
  id: string;
  status: "running" | "stopping" | "snapshotting" | "stopped";
  vcpus: number;
  /** In MiB. */
  memory: number;
  networkPolicy?: CeilingRecord;
  pausedAt?: number;
  /** Present, and true, if it began with the processes in its source snapshot's memory. */
  restored?: boolean;
  sourceSnapshotId?: string;
  startedAt: number;
  updatedAt: number;
  stoppedAt?: number;
  stopReason?: "requested" | "snapshot" | "timeout" | "exited" | "memory";
}

export interface SandboxReply {
  sandbox: SandboxRecord;
  session: Session;
  routes: { port: number; url: string; private?: boolean }[];
}

export interface SandboxPage {
  sandboxes: SandboxRecord[];
  pagination: { next: string | null };
}

/** The query after `#` in the address. */
export type Place = Record<string, string | undefined>;

export interface View {
  place: Place;
  user: User;
  /** Aborted when the view is left. */
  signal: AbortSignal;
}

/** A view of one sandbox, as it was when the view opened. */
export interface Tab extends View {
  sandbox: SandboxRecord;
  /** The one that the user chose, or else the latest. */
  session: Session;
}

export type Child = Node | string | false | null | undefined | Child[];
