/** Events, the audit log and webhooks. Times are in milliseconds. */

import type { CommandRecord, SnapshotRecord } from "./records.js";
import type { Role } from "./teams.js";

export type EventType =
  | "sandbox.created"
  | "sandbox.held"
  | "sandbox.released"
  | "sandbox.deleted"
  | "session.started"
  | "session.stopped"
  | "command.ended"
  | "snapshot.created"
  | "snapshot.deleted";

export interface EventRecord {
  /** A project's events are numbered from 1 without a gap. */
  id: number;
  at: number;
  type: EventType;
  /** Its name. */
  sandbox?: string;
  sessionId?: string;
  commandId?: string;
  snapshotId?: string;
  data: {
    forkedFrom?: string;
    sourceSnapshotId?: string;
    engine?: "container" | "gvisor" | "microvm";
    reason?: "requested" | "snapshot" | "timeout" | "exited" | "memory";
    exitCode?: number;
    endReason?: CommandRecord["endReason"];
    durationMs?: number;
    origin?: SnapshotRecord["origin"];
  };
}

export interface EventFilter {
  /** A name. */
  sandbox?: string;
  types?: EventType[];
  /** An event's id, or 0 for all that are kept. */
  after?: number;
}

export interface PageOptions {
  limit?: number;
  /** The last page's `pagination.next`. */
  cursor?: string;
  sortOrder?: "asc" | "desc";
}

/** Its items are in the field `Name`. */
export type PageOf<Name extends string, Item> = Record<Name, Item[]> & {
  pagination: { count: number; next: string | null };
};

export type AuditOutcome = "succeeded" | "denied" | "failed" | "interrupted";

export interface AuditEntry {
  id: string;
  at: number;
  /** Without `keyId`, `name` is an OIDC token's subject. */
  actor?: { keyId?: string; name: string; role: Role; teamId: string; projectId: string };
  action: string;
  /** Such as `sandbox:web`. */
  objects: string[];
  outcome: AuditOutcome;
  code?: string;
  route?: string;
  requestId?: string;
  address?: string;
  /** How many requests have no entry of their own. */
  count?: number;
}

export interface AuditFilter {
  /** A key's id or name, or an OIDC subject. */
  actor?: string;
  /** Such as `file.read`, or `file` for all of that kind. */
  action?: string;
  /** A name or an id, with or without its kind. */
  object?: string;
  outcome?: AuditOutcome;
  since?: number;
  until?: number;
}

export interface Webhook {
  id: string;
  url: string;
  /** Absent if it is sent all. */
  types?: EventType[];
  createdAt: number;
  /** When its receiver answered 410, after which it is sent nothing. */
  disabledAt?: number;
}

export interface Delivery {
  /** The header `webhook-id`. */
  id: string;
  event: EventRecord;
  state: "delivered" | "retrying" | "failed";
  attempts: number;
  lastAttemptAt: number;
  nextAttemptAt?: number;
  /** What the receiver answered last, or else in `error` why it did not. */
  status?: number;
  error?: string;
}
