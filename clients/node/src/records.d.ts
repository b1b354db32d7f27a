// Generated from docs/openapi.json by `make client-types`. Do not edit.

/** What the server takes and gives. Times and durations are in milliseconds. */

export type EventType =
  | "sandbox.created"
  | "sandbox.held"
  | "sandbox.released"
  | "sandbox.deleted"
  | "session.started"
  | "session.paused"
  | "session.woken"
  | "session.stopped"
  | "command.ended"
  | "snapshot.created"
  | "snapshot.deleted";
export type AuditOutcome = "succeeded" | "denied" | "failed" | "interrupted";
/** From the weakest boundary to the strongest. */
export type Engine = "container" | "gvisor" | "microvm";
/**
 * Each role may do all that those before it may. Whatever the role, a key reaches the sandboxes of its
 * own environment alone.
 */
export type Role = "read" | "run" | "admin" | "owner" | "operator";
/** Some bytes of output or, last of all, the command's record. */
export type OutputItem =
  | {
      data: Buffer;
      stream: "stdout" | "stderr";
    }
  | {
      command: CommandRecord;
    };
/** The most that any sandbox of a project may reach. */
export type Ceiling =
  /** The domains and subnets that a ceiling allows. */
  | {
      allow?: string[];
      subnets?: {
        allow?: string[];
        deny?: string[];
      };
    }
  | CeilingRecord;
export type Source =
  | {
      type: "git";
      depth?: number;
      password?: string;
      /** A branch, a tag or a commit. */
      revision?: string;
      url: string;
      username?: string;
    }
  | {
      type: "tarball";
      url: string;
    }
  | {
      snapshotId: string;
      type: "snapshot";
    };
export type Environment = "development" | "preview" | "production";

/** As the guest reports it. In `user` and `command`, `\xNN` stands for a byte that is unsafe to show. */
export interface Process {
  /** The first 256 bytes of its arguments. */
  command: string;
  cpuMs: number;
  memoryBytes: number;
  parentPid: number;
  pid: number;
  state: "running" | "sleeping" | "stopped" | "zombie";
  user: string;
}
export interface ProcessList {
  /** Those with the most memory first. */
  processes: Process[];
  /** There are more than fit in 64 KiB. */
  truncated: boolean;
}
/** Measured by the host. `cpuMs` and the network's bytes are totals so far. */
export interface UsageSample {
  at: number;
  cpuMs: number;
  /** What this session has added to its disk. */
  diskBytes: number;
  egressBytes: number;
  ingressBytes: number;
  memoryBytes: number;
}
export interface ClusterNode {
  /** Where the other nodes reach it. */
  address: string;
  /** The `nodeId` of the sessions that it runs. */
  id: string;
  /** How much of its capacity is used. */
  loadPercent: number;
  /** Its host's name. */
  name: string;
  runningSandboxes: number;
  /** Only a `ready` node is given new sandboxes. */
  state: "starting" | "ready" | "draining";
}
/** It quotes no program, argument, variable or output. Its sentences are for people, and may change. */
export interface Explanation {
  cause:
    | "none"
    | "exit"
    | "signal"
    | "killed"
    | "command_timeout"
    | "session_timeout"
    | "session_stopped"
    | "snapshot_missing"
    | "memory"
    | "process_limit"
    | "disk_full"
    | "storage_quota"
    | "storage_shortage"
    | "output_limit"
    | "cpu_throttled"
    | "host_shortage"
    | "namespace_denied"
    | "connection_denied"
    | "lookup_denied"
    | "server_restart"
    | "sandbox_died"
    | "node_lost";
  class:
    | "none"
    | "program_exit"
    | "lifecycle"
    | "persistence_or_retry"
    | "resource_limit"
    | "isolation_or_network"
    | "platform";
  /** Absent if it is about the sandbox as a whole. */
  commandId?: string;
  confidence: "certain" | "likely" | "possible";
  facts: {
    /** The sandbox's root could have forged those from the guest. */
    source: "host" | "guest";
    text: string;
  }[];
  /** What the facts are taken to mean. */
  inference: string;
  /** Evidence that would bear on the inference, and that is not on record. */
  missing: string[];
  nextStep: string;
  sandbox: string;
  sessionId: string;
}
export interface EventRecord {
  at: number;
  commandId?: string;
  /** Each field belongs to the types that it names. */
  data: {
    /** `command.ended` and `session.stopped`. */
    durationMs?: number;
    /** `command.ended`. */
    endReason?:
      "exit" | "signal" | "command_timeout" | "session_timeout" | "session_stopped" | "memory" | "lost";
    /** `session.started`. */
    engine?: Engine;
    /** `command.ended`. */
    exitCode?: number;
    /** `sandbox.created`: the name of the sandbox that it is a fork of. */
    forkedFrom?: string;
    /** `snapshot.created`. */
    origin?: "stop" | "checkpoint" | "fork";
    /** `session.stopped`. */
    reason?: "requested" | "snapshot" | "timeout" | "exited" | "memory";
    /** `sandbox.created`, `session.started` and `snapshot.created`: the snapshot that its files began as. */
    sourceSnapshotId?: string;
  };
  /** A project's events are numbered from 1 without a gap, in the order in which they took effect. */
  id: number;
  /** The sandbox's name. Only a snapshot that has outlived its sandbox has none. */
  sandbox?: string;
  sessionId?: string;
  snapshotId?: string;
  type: EventType;
}
export interface AuditEntry {
  /** Such as `sandbox.create`, whichever version of the API was used. */
  action: string;
  /** Absent if the request had no key that this server knows. */
  actor?: {
    /** Absent for an OIDC token. */
    keyId?: string;
    /** The key's name, or the token's subject. */
    name: string;
    projectId: string;
    role: Role;
    teamId: string;
  };
  /** Where the connection came from. */
  address?: string;
  /** When the request was answered. */
  at: number;
  /** The code of the error, if the reply was one. */
  code?: string;
  /** With `audit.skip` and `audit.overflow`: how many requests have no entry of their own. */
  count?: number;
  id: string;
  /** Each as `KIND:NAME` or `KIND:ID`: first those that the request named, then those that it led to. */
  objects: string[];
  outcome: AuditOutcome;
  requestId?: string;
  /** The method, and the path as the OpenAPI document writes it. */
  route?: string;
}
export interface AuditFilter {
  /** A key's id or name, or an OIDC subject. */
  actor?: string;
  /** An action such as `file.read`, or the first word of several, such as `file`. */
  action?: string;
  /** A name or an id, with or without its kind: `sandbox:web` or `web`. */
  object?: string;
  outcome?: "succeeded" | "denied" | "failed" | "interrupted";
  /** Only those at or after this time. */
  since?: number;
  /** Only those before this time. */
  until?: number;
}
export interface Webhook {
  createdAt: number;
  /** When its receiver answered 410, after which it is sent nothing. */
  disabledAt?: number;
  id: string;
  /** Absent if it is sent all. */
  types?: EventType[];
  url: string;
}
/** One event on its way to one webhook, from its first attempt on. */
export interface Delivery {
  attempts: number;
  /** Why the receiver did not answer, if it did not. */
  error?: string;
  event: EventRecord;
  /** The header `webhook-id`, which is the same in every attempt. */
  id: string;
  lastAttemptAt: number;
  nextAttemptAt?: number;
  state: "delivered" | "retrying" | "failed";
  /** What the receiver answered last, if it did. */
  status?: number;
}
export interface CommandRecord {
  args: string[];
  /** If it carries on from saved memory, the id under which it was first started. */
  continues?: string;
  cwd: string;
  durationMs?: number;
  /** How it ended. */
  endReason?:
    "exit" | "signal" | "command_timeout" | "session_timeout" | "session_stopped" | "memory" | "lost";
  /** Null while it runs. Death by signal `n` gives 128 + `n`. */
  exitCode: number | null;
  id: string;
  /** The program, as it was given. */
  name: string;
  /** Present, and true, if output past the limit was dropped. */
  outputTruncated?: boolean;
  /** The service that it is a run of. */
  service?: string;
  sessionId: string;
  /** The signal that killed it. */
  signal?: number;
  startedAt: number;
}
export interface LogLine {
  data: string;
  stream: "stdout" | "stderr";
}
export interface Entry {
  gid: number;
  /** The permission, setuid, setgid and sticky bits. */
  mode: number;
  /** Zero but for files and links. */
  size: number;
  /** A link's target. */
  target?: string;
  type: "file" | "directory" | "symlink" | "other";
  uid: number;
}
export interface Listing {
  /** Sorted by name. */
  entries: (Entry & {
    modifiedAt: number;
    name: string;
  })[];
  /** The directory, as an absolute path. */
  path: string;
  /** Some entries were left out. */
  truncated: boolean;
}
export interface Change {
  after?: Entry;
  before?: Entry;
  change: "added" | "changed" | "removed";
  /** A unified patch, if a file's text differs. */
  patch?: string;
  /** Why a file whose content differs has no patch. */
  patchOmitted?: "binary" | "too_large";
  path: string;
}
export interface Diff {
  /** Sorted by path. */
  changes: Change[];
  /** Some changes were left out. */
  truncated: boolean;
}
export interface CeilingRecord {
  mode: "allow-all" | "deny-all" | "custom";
  allowedDomains?: string[];
  allowedCIDRs?: string[];
  deniedCIDRs?: string[];
}
export interface SecretValue {
  /** Set on every request to those hosts. */
  headers: {
    [k: string]: string;
  };
  /** Domains as in a policy, but not `*` alone. */
  hosts: string[];
}
/** Its values can never be read back. */
export interface Secret {
  createdAt: number;
  headerNames: string[];
  hosts: string[];
  name: string;
  updatedAt: number;
}
/** A connection, an exchange of datagrams with one address, or a lookup. */
export interface ConnectionRecord {
  /** The address that was dialled, or else the one that the sandbox asked for. */
  address?: string;
  /** When it began. */
  at: number;
  durationMs: number;
  /** Why it failed or was cut, where the rule does not say. */
  error?: string;
  /** The name that the sandbox gave, or that it had looked up for this address. */
  host?: string;
  /** Whether the gateway opened its TLS. */
  intercepted: boolean;
  port?: number;
  protocol: "tcp" | "udp" | "dns";
  receivedBytes: number;
  /** What decided the verdict, such as `domain *.example.com` or `ceiling`. */
  rule: string;
  sentBytes: number;
  verdict: "allowed" | "denied";
}
export interface ConnectionPage {
  /** Those that have ended, in the order in which they did. */
  connections: ConnectionRecord[];
  /** Those that are open now. Every page has them all. */
  open: ConnectionRecord[];
  pagination: {
    /** The items on this page. */
    count: number;
    /** The `cursor` of the next page, or null on the last. */
    next: string | null;
  };
  /** The record has grown too long, or could not be written, so some may be missing. */
  truncated: boolean;
}
/** A TCP socket that is listening in a sandbox. */
export interface ListeningPort {
  /** What it is bound to, such as `127.0.0.1` or `::`. */
  address: string;
  /** Whether the port has a preview. */
  declared: boolean;
  port: number;
}
export interface PreviewLink {
  expiresAt: number;
  /** Whoever has it can use the preview until it expires. */
  url: string;
}
/** A service as it stands. Its variables are not shown. */
export interface Service {
  args: string[];
  command: string;
  /** Its latest run in that session, which has logs and an explanation like any command. */
  commandId?: string;
  cwd?: string;
  name: string;
  port?: number;
  /** How often it has been started again in that session. */
  restarts: number;
  /** The sandbox's latest session. */
  sessionId: string;
  state: "starting" | "running" | "restarting" | "stopped";
}
/** A command that starts with every session of a sandbox. */
export interface ServiceSpec {
  args?: string[];
  /** Looked up on `PATH`. It must stay in the foreground, since it is started again whenever it ends. */
  command: string;
  cwd?: string;
  /** Laid over the sandbox's variables. */
  env?: {
    [k: string]: string;
  };
  name: string;
  /** Visitors of this port's preview wait until it is open. Only `ports` gives a port a preview. */
  port?: number;
  sudo?: boolean;
}
export interface SandboxRecord {
  createdAt: number;
  /** The latest session, even once it has stopped. */
  currentSessionId: string;
  currentSnapshotId?: string;
  cwd: string;
  engine: Engine;
  /** The running session's deadline. */
  expiresAt?: number;
  /** The name of the sandbox that it is a fork of. If that was deleted, a newer one may have the name. */
  forkedFrom?: string;
  /** Present, and true, while it can only be read and forked. */
  held?: boolean;
  /** Present if it is paused once nothing has used it for this long. */
  idlePause?: number;
  image?: string;
  /** In MiB. */
  memory: number;
  name: string;
  /** Present while it is paused. Its status stays `running`. */
  pausedAt?: number;
  persistent: boolean;
  runtime?: string;
  /** The names of the project's secrets that it uses. */
  secrets?: string[];
  /** The names of its services. */
  services?: string[];
  status: "running" | "stopping" | "stopped";
  tags?: {
    [k: string]: string;
  };
  timeout: number;
  updatedAt: number;
  vcpus: number;
  /** Present, and true, if a visitor of one of its previews resumes it. */
  wake?: boolean;
}
export interface SnapshotRecord {
  createdAt: number;
  /** Absent if it never expires. */
  expiresAt?: number;
  /** Present, and true, while it can only be read and forked. */
  held?: boolean;
  id: string;
  /** Present if it keeps processes and memory, which take this much more. */
  memoryBytes?: number;
  /** What it was taken for. */
  origin: "stop" | "checkpoint" | "fork";
  /** The snapshot that its session started from. */
  parentId?: string;
  /** Present, and true, if its disk was found after the host went down. Its last writes may be missing. */
  recovered?: boolean;
  /** In a cluster, whether it is in the bucket and so would outlast its node. */
  safe?: boolean;
  /** An upper estimate of what it adds to its image. */
  sizeBytes: number;
  sourceSessionId: string;
  status: "created" | "deleted";
}
/** A sandbox's settings, as Vercel's HTTP API names them. */
export interface SandboxSettings {
  persistent?: boolean;
  timeout?: number;
  resources?: {
    vcpus?: number;
  };
  env?: {
    [k: string]: string;
  };
  tags?: {
    [k: string]: string;
  };
  /** Each gets a preview that anyone with its address can open. */
  ports?: number[];
  networkPolicy?: object;
  snapshotExpiration?: number;
  /** Null lifts the limit. */
  keepLastSnapshots?: {
    /** From 1 to 10. */
    count: number;
    /** If false, the others return to the sandbox's `snapshotExpiration` instead. */
    deleteEvicted?: boolean;
    /** The lifetime of those kept. */
    expiration?: number;
  } | null;
  /** By default the project's, or a fork's source's. After an update it applies from the next session. */
  __engine?: Engine;
  /** Each gets a preview that only a link opens, whether or not it is also in `ports`. */
  __privatePorts?: number[];
  /** The names of the project's secrets that the gateway adds to this sandbox's requests. */
  __secrets?: string[];
  /** Pause it once nothing has used it for this long. 0 for never; by default the project's. */
  __idlePause?: number;
  /** Commands that start with every session, and again whenever they end. */
  __services?: ServiceSpec[];
  /** Let a visitor of one of its previews resume it. */
  __wake?: boolean;
}
export interface CommandStep {
  args?: string[];
  /** Looked up on `PATH`. No shell is involved. */
  command: string;
  cwd?: string;
  env?: {
    [k: string]: string;
  };
  sudo?: boolean;
  /** After this long the command's process group is killed. */
  timeout?: number;
}
export interface FilesStep {
  files: {
    content: string;
    /** 420, which is 0644, by default. */
    mode?: number;
    path: string;
  }[];
}
/** The steps that build a template. */
export interface Recipe {
  /** The sandbox that the steps run in. */
  sandbox?: SandboxSettings & {
    runtime?: string;
    image?: string;
    source?: Source;
  };
  steps: (FilesStep | CommandStep)[];
}
export interface Template {
  createdAt: number;
  /** Of the recipe and the image that it was built from. */
  hash?: string;
  name: string;
  /** Give this as a sandbox's `source`. */
  snapshotId: string;
}
export interface Image {
  createdAt: number;
  /** Of its OCI manifest. */
  digest: string;
  name: string;
  /** Whether the project pulled it, and has it to itself. The others are the operator's, for all projects. */
  pulled: boolean;
  /** Of its layers, as they were imported or pulled. */
  sizeBytes: number;
}
/** A pull that is under way. */
export interface Pull {
  /** Once that is all of them, they are being unpacked. */
  downloadedBytes: number;
  reference: string;
  /** Of its layers; 0 until the registry has said. */
  sizeBytes: number;
}
export interface Login {
  password: string;
  /** `<token>` if the password is one of Docker's identity tokens. */
  username: string;
}
/** A stored login, without its password. */
export interface RegistryLogin {
  /** Given if the password is of a kind that stops working, such as Amazon ECR's. */
  expiresAt?: number;
  registry: string;
  updatedAt: number;
  username: string;
}
export interface Space {
  freeBytes: number;
  sizeBytes: number;
}
export interface Pool {
  /** Sandboxes' disks, snapshots and drives. */
  disks: Space;
  /** The filesystem of the data directory. */
  host: Space;
  /** The pools do not grow into this much of the host's free space. */
  hostReserveBytes: number;
  images: Space;
}
/** A volume that start-up found in a pool, and that no record names and no crash explains. */
export interface SetAsideVolume {
  id: string;
  /** `image`, `disk`, `snapshot`, `drive` or `version`. */
  kind: "image" | "disk" | "snapshot" | "drive" | "version";
  /** Some of this may be shared with other volumes. */
  sizeBytes: number;
}
export interface Team {
  id: string;
  name: string;
}
/** What counts against each quota just now. */
export interface Usage {
  runningSandboxes: number;
  /** Creates, forks and resumes in any 60 seconds. */
  startsPerMinute: number;
  /** Disks, snapshots, drives, pulled images, output and records together. */
  storageBytes: number;
  /** Of the running sandboxes together. */
  vcpus: number;
}
/** One environment of a project. The three share a name, and nothing else. */
export interface Project {
  /** For sandboxes that name no engine. */
  defaultEngine: Engine;
  /** The `__idlePause` of new sandboxes that give none. 0 for never. */
  defaultIdlePause: number;
  environment: Environment;
  id: string;
  /** How long commands' output stays readable after its session has ended. */
  logRetention: number;
  /** No session starts behind a weaker one. */
  minimumEngine: Engine;
  name: string;
  /** An absent quota is no limit. */
  quotas: {
    runningSandboxes?: number;
    /** Creates, forks and resumes in any 60 seconds. */
    startsPerMinute?: number;
    /** Disks, snapshots, drives, pulled images, output and records together. */
    storageBytes?: number;
    /** Of the running sandboxes together. Memory follows from it. */
    vcpus?: number;
  };
  teamId: string;
  teamName: string;
  usage: Usage;
}
export interface ProjectSettings {
  defaultEngine?: Engine;
  /** For new sandboxes. 0 for never. */
  defaultIdlePause?: number;
  /** Up to a year. With 0, output goes when its session ends. */
  logRetention?: number;
  /** Raising it raises the default too. Sessions that are running carry on as they are. */
  minimumEngine?: Engine;
  /** A number sets a quota, `null` lifts it, and one that is left out stays. */
  quotas?: {
    runningSandboxes?: number | null;
    startsPerMinute?: number | null;
    storageBytes?: number | null;
    vcpus?: number | null;
  };
}
/** Each of `team`, `project` and `environment` is by default the caller's own. */
export interface KeySettings {
  environment?: Environment;
  /** From a second to ten years. By default the key expires when its maker does, if ever. */
  lifetime?: number;
  /** A name, or the id of one environment. */
  project?: string;
  role: Role;
  /** A name or an id. */
  team?: string;
}
export interface Key {
  createdAt: number;
  /** The id of the key that made it, or the subject of the OIDC token. */
  createdBy?: string;
  environment: Environment;
  expiresAt?: number;
  id: string;
  name: string;
  projectId: string;
  projectName: string;
  revokedAt?: number;
  role: Role;
  teamId: string;
  teamName: string;
}
