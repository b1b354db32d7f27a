/** What the server takes and gives. Times and durations are in milliseconds. */

import type { Engine } from "./teams.js";

export interface SandboxRecord {
  name: string;
  status: "running" | "stopping" | "stopped";
  /** The latest session, even once it has stopped. */
  currentSessionId: string;
  currentSnapshotId?: string;
  persistent: boolean;
  held?: boolean;
  /** The name of the sandbox that it is a fork of. */
  forkedFrom?: string;
  engine: Engine;
  vcpus: number;
  /** In MiB. */
  memory: number;
  runtime?: string;
  image?: string;
  cwd: string;
  timeout: number;
  tags?: Record<string, string>;
  /** The names of the secrets that it uses. */
  secrets?: string[];
  createdAt: number;
  updatedAt: number;
  /** The running session's deadline. */
  expiresAt?: number;
}

export interface SnapshotRecord {
  id: string;
  status: "created" | "deleted";
  origin: "stop" | "checkpoint" | "fork";
  sourceSessionId: string;
  parentId?: string;
  /** Its disk was found after the host went down, so the last writes may be missing. */
  recovered?: boolean;
  held?: boolean;
  /** In a cluster, whether it is in the bucket and so would outlast its node. */
  safe?: boolean;
  sizeBytes: number;
  createdAt: number;
  /** Absent if it never expires. */
  expiresAt?: number;
}

export interface CommandRecord {
  id: string;
  sessionId: string;
  /** The program, as it was given. */
  name: string;
  args: string[];
  cwd: string;
  startedAt: number;
  /** Null while it runs. */
  exitCode: number | null;
  durationMs?: number;
  endReason?:
    "exit" | "signal" | "command_timeout" | "session_timeout" | "session_stopped" | "memory" | "lost";
  signal?: number;
  outputTruncated?: boolean;
}

export interface LogLine {
  stream: "stdout" | "stderr";
  data: string;
}

/** Some bytes of output or, last of all, the command's record. */
export type OutputItem = { stream: "stdout" | "stderr"; data: Buffer } | { command: CommandRecord };

/** A sandbox's settings, as Vercel's HTTP API names them. */
export interface SandboxSettings {
  persistent?: boolean;
  timeout?: number;
  resources?: { vcpus?: number };
  /** The boundary that its next session runs behind. */
  __engine?: Engine;
  env?: Record<string, string>;
  tags?: Record<string, string>;
  ports?: number[];
  /** Those of `ports` whose previews open only by a link. */
  __privatePorts?: number[];
  networkPolicy?: object;
  /** The names of secrets to add to its requests. */
  __secrets?: string[];
  snapshotExpiration?: number;
  keepLastSnapshots?: { count: number; expiration?: number; deleteEvicted?: boolean } | null;
}

export interface Recipe {
  steps: (CommandStep | FilesStep)[];
  /** The sandbox that the steps run in. */
  sandbox?: SandboxSettings & { runtime?: string; image?: string; source?: Source };
}

export type Source =
  | { type: "git"; url: string; revision?: string; depth?: number; username?: string; password?: string }
  | { type: "tarball"; url: string }
  | { type: "snapshot"; snapshotId: string };

export interface CommandStep {
  command: string;
  args?: string[];
  cwd?: string;
  env?: Record<string, string>;
  sudo?: boolean;
  timeout?: number;
}

export interface FilesStep {
  files: { path: string; content: string; mode?: number }[];
}

export interface Template {
  name: string;
  snapshotId: string;
  /** Of its recipe, if it was built from one. */
  hash?: string;
  createdAt: number;
}

export interface Entry {
  type: "file" | "directory" | "symlink" | "other";
  mode: number;
  size: number;
  uid: number;
  gid: number;
  /** Where a symbolic link points. */
  target?: string;
}

export interface Listing {
  /** The directory, as an absolute path. */
  path: string;
  entries: (Entry & { name: string; modifiedAt: number })[];
  truncated: boolean;
}

export interface Change {
  path: string;
  change: "added" | "changed" | "removed";
  before?: Entry;
  after?: Entry;
  /** In the unified format. */
  patch?: string;
  patchOmitted?: "binary" | "too_large";
}

export interface Diff {
  changes: Change[];
  truncated: boolean;
}

export interface Image {
  name: string;
  digest: string;
  sizeBytes: number;
  createdAt: number;
  /** Whether the project pulled it, and has it to itself. */
  pulled: boolean;
}

export interface Pull {
  reference: string;
  /** Of its layers; 0 until the registry has said. */
  sizeBytes: number;
  downloadedBytes: number;
}

export interface Login {
  username: string;
  password: string;
}

export interface RegistryLogin {
  registry: string;
  username: string;
  updatedAt: number;
  /** Given if the password is of a kind that stops working. */
  expiresAt?: number;
}

export interface Space {
  sizeBytes: number;
  freeBytes: number;
}

/** A volume that start-up found in a pool, and that no record names and no crash explains. */
export interface SetAsideVolume {
  id: string;
  kind: "image" | "disk" | "snapshot" | "drive" | "version";
  sizeBytes: number;
}

export interface Pool {
  /** Sandboxes' disks, snapshots and drives. */
  disks: Space;
  images: Space;
  /** The filesystem of the data directory. */
  host: Space;
  /** The pools do not grow into this much of the host's free space. */
  hostReserveBytes: number;
}
