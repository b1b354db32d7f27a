/** The package's interface. `client.js` implements it. */

import type { Readable } from "node:stream";

import type {
  AuditEntry,
  AuditFilter,
  Ceiling,
  CeilingRecord,
  ClusterNode,
  CommandRecord,
  ConnectionPage,
  Delivery,
  Diff,
  EventRecord,
  EventType,
  Explanation,
  Image,
  Key,
  KeySettings,
  ListeningPort,
  Listing,
  LogLine,
  Login,
  OutputItem,
  Pool,
  PreviewLink,
  ProcessList,
  Project,
  ProjectSettings,
  Pull,
  Recipe,
  RegistryLogin,
  SandboxRecord,
  SandboxSettings,
  Secret,
  SecretValue,
  Service,
  ServiceSpec,
  SetAsideVolume,
  SnapshotRecord,
  Team,
  Template,
  UsageSample,
  Webhook,
} from "./records.js";

export type * from "./records.js";

/** A name, a record, or a `Sandbox` of any version of the SDK. */
export type SandboxLike = string | { name: string } | { sandboxId: string };
/** An id, a record, a template, or the SDK's `Snapshot`. */
export type SnapshotLike = string | { id: string } | { snapshotId: string };
/** Text that starts with `snap_` is a snapshot, and other text a sandbox. */
export type Subject = SandboxLike | SnapshotLike;
/** An id, which starts with `sbx_`, the SDK's `Session`, or a sandbox, which stands for its latest session. */
export type SessionLike = SandboxLike | { sessionId: string };
/** The SDK's `Command`, the two ids, a record, or a service, which stands for the run that it names. */
export type CommandLike = { cmdId: string } | { sessionId: string; cmdId: string } | CommandRecord | Service;

type RecordOf<S> = S extends `snap_${string}` | { id: string } | { snapshotId: string }
  ? SnapshotRecord
  : string extends S
    ? SandboxRecord | SnapshotRecord
    : SandboxRecord;

export interface Options {
  /** By default `FORKYARD_URL`, or else `http://127.0.0.1:7440`. */
  url?: string;
  /** By default `FORKYARD_TOKEN`. */
  token?: string;
}

export interface Abortable {
  /** Stops the waiting. What the server has begun may still happen. */
  signal?: AbortSignal;
}

/** Settings that are left out are inherited from the source. */
export interface ForkOptions extends SandboxSettings, Abortable {
  /** Fork a running sandbox's files as they are now, rather than its current snapshot. */
  live?: boolean;
  /**
   * True takes the source's processes along, which implies `live` and needs `gvisor`. False takes the files alone
   * from a snapshot that has memory. Such forks repeat their source's random state until they seed it anew;
   * `/dev/forkyard-instance` changes in each before it runs.
   */
  memory?: boolean;
  /** A repeat of the call with the same key gives the same forks. */
  idempotencyKey?: string;
}

export interface CheckpointOptions {
  /** 0 means never. */
  expiration?: number;
  /**
   * Keep the processes and their memory too, which needs `gvisor`. Sandboxes that start from it repeat its random
   * state until they seed it anew; `/dev/forkyard-instance` changes in each before it runs.
   */
  memory?: boolean;
}

export interface RestoreOptions {
  /** False starts from the snapshot's files alone. By default its memory is restored, if it has any. */
  memory?: boolean;
}

export interface StopOptions {
  /** Keep the processes and their memory for the next session, which needs `gvisor`. */
  memory?: boolean;
}

export interface BuildOptions extends Abortable {
  /**
   * After the steps, start the services and keep every process, which needs `gvisor`. Sandboxes that start from
   * it repeat its random state until they seed it anew; `/dev/forkyard-instance` changes in each before it runs.
   */
  memory?: boolean;
}

export interface DiffOptions extends Abortable {
  /** By default the image of `to`. */
  from?: Subject;
  to: Subject;
  /** Whether text files get unified patches; true by default. */
  patch?: boolean;
  /** Only changes at or beneath this path. */
  path?: string;
}

export interface OutputOptions extends Abortable {
  /** Leave out this many bytes, counted over both streams together. */
  offset?: number;
  /** Go on until the command ends, rather than stop at what it has written so far. */
  follow?: boolean;
}

export interface ExplainOptions {
  /** A command of any of the sandbox's sessions. By default, the last thing that went wrong. */
  commandId?: string;
}

export interface BundleOptions extends ExplainOptions {
  /** Add the command's program, arguments and directory. */
  arguments?: boolean;
  /** Add the end of its output. */
  output?: boolean;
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

export interface ConnectionFilter {
  verdict?: "allowed" | "denied";
  /** Up to 1,000. */
  limit?: number;
  cursor?: string;
}

/** The server's refusal. A failure to reach it is Node's own error, such as `ECONNREFUSED`. */
export class ForkyardError extends Error {
  /** The HTTP status. */
  status: number;
  /** Such as `not_found`, `held` or `template_failed`. */
  code: string;
  /** How long to wait before trying again, after a 429 or a 503. */
  retryAfter?: number;
}

export class Forkyard {
  constructor(options?: Options);

  /** Starts a new sandbox with the files of this one. */
  fork(sandbox: SandboxLike, options?: ForkOptions & { name?: string }): Promise<SandboxRecord>;
  /** Starts a number of forks, or one for each name, all from the same instant: all of them or none. */
  forkMany(sandbox: SandboxLike, which: number | string[], options?: ForkOptions): Promise<SandboxRecord[]>;
  /** Snapshots a running sandbox without stopping it. */
  checkpoint(sandbox: SandboxLike, options?: CheckpointOptions): Promise<SnapshotRecord>;
  /** Makes a snapshot the sandbox's current one. A running sandbox is stopped, and started from it. */
  rollback(sandbox: SandboxLike, snapshot: SnapshotLike, options?: RestoreOptions): Promise<SandboxRecord>;
  /** Replaces the settings that are given, among them those that the SDK's `update` cannot send. */
  updateSandbox(sandbox: SandboxLike, settings: SandboxSettings): Promise<SandboxRecord>;

  /** Freezes its processes until `resume`, a command, a file call, a terminal or a preview request wakes it. */
  pause(sandbox: SandboxLike): Promise<SandboxRecord>;
  /** Wakes a paused sandbox, or starts a stopped one from its current snapshot. */
  resume(sandbox: SandboxLike, options?: RestoreOptions): Promise<SandboxRecord>;
  /** As the SDK's `stop`, which cannot keep memory. */
  stop(session: SessionLike, options?: StopOptions): Promise<SandboxRecord>;

  /** Adds a service, or replaces the one with its name. In a running sandbox it starts at once. */
  setService(sandbox: SandboxLike, service: ServiceSpec): Promise<Service>;
  /** This neither wakes nor resumes the sandbox. */
  listServices(sandbox: SandboxLike): Promise<Service[]>;
  /** Ends a service, and starts it no more. */
  deleteService(sandbox: SandboxLike, service: string | { name: string }): Promise<void>;

  /** Keeps it as it is: it can only be read and forked. A running sandbox is stopped first. */
  hold<S extends Subject>(subject: S): Promise<RecordOf<S>>;
  release<S extends Subject>(subject: S): Promise<RecordOf<S>>;

  /** Builds a template unless it already has this recipe, and waits for as long as that takes. */
  buildTemplate(name: string, recipe: Recipe, options?: BuildOptions): Promise<Template & { built: boolean }>;
  /** Names a snapshot, which then does not expire. */
  setTemplate(name: string, snapshot: SnapshotLike): Promise<Template>;
  getTemplate(name: string): Promise<Template>;
  listTemplates(): Promise<Template[]>;
  deleteTemplate(name: string): Promise<Template>;

  /** The project that the key belongs to. */
  getProject(): Promise<Project>;
  /** Changes the key's own project, or another environment that is within its reach. */
  updateProject(settings: ProjectSettings, project?: string | { id: string }): Promise<Project>;
  /** Gives the project's three environments. `team` is a name or an id, by default the key's own. */
  createProject(name: string, options?: { team?: string }): Promise<Project[]>;
  /** Every environment within the key's reach. */
  listProjects(): Promise<Project[]>;
  createTeam(name: string): Promise<Team>;
  listTeams(): Promise<Team[]>;

  /** `token` is the secret, which is never shown again. */
  createKey(name: string, settings: KeySettings): Promise<Key & { token: string }>;
  /** All the keys that this one manages, expired and revoked ones too. */
  listKeys(): Promise<Key[]>;
  revokeKey(key: string | { id: string }): Promise<Key>;

  /** Why a command or a sandbox failed. */
  explain(sandbox: SandboxLike, options?: ExplainOptions): Promise<Explanation>;
  /** An explanation with versions, states, limits and usage, as a report to share. */
  getExplanationBundle(sandbox: SandboxLike, options?: BundleOptions): Promise<Record<string, unknown>>;

  /** A command's record, also after its session has ended. */
  getCommand(command: CommandLike): Promise<CommandRecord>;
  /** A command's output from its start to its end, also after its session has ended. */
  logs(command: CommandLike, options?: Abortable): AsyncGenerator<LogLine, void, void>;
  /** Its output byte for byte, and then its record. */
  output(command: CommandLike, options?: OutputOptions): AsyncGenerator<OutputItem, void, void>;

  /** The paths that differ between two sandboxes or snapshots. This and the reads below alter nothing. */
  diff(options: DiffOptions): Promise<Diff>;
  listFiles(subject: Subject, path?: string): Promise<Listing>;
  readFile(subject: Subject, path: string, options?: Abortable): Promise<Buffer>;
  downloadFile(subject: Subject, path: string, options?: Abortable): Promise<Readable>;
  /** A directory, as a tar.gz. */
  downloadArchive(subject: Subject, path: string, options?: Abortable): Promise<Readable>;

  /** A snapshot with its image, as an OCI archive. */
  exportSnapshot(snapshot: SnapshotLike, options?: Abortable): Promise<Readable>;
  /** Imports an OCI or Docker archive for every project, from a file's path, its bytes or a stream. */
  importImage(
    name: string,
    archive: string | Buffer | AsyncIterable<Uint8Array>,
    options?: Abortable,
  ): Promise<Image>;
  /** The operator's images, and those that the project has pulled. */
  listImages(): Promise<Image[]>;
  /** Removes one of the operator's names. The image goes once nothing else has it. */
  deleteImage(name: string): Promise<Image>;
  /** Points a name at an image that is on the server, for every project. */
  aliasImage(name: string, image: string): Promise<Image>;

  /** Pulls for this project alone. `login` is used instead of the project's, and is not stored. */
  pullImage(reference: string, options?: Abortable & { login?: Login }): Promise<Image>;
  /** The project's pulls that are under way. */
  listPulls(): Promise<Pull[]>;
  deletePulledImage(reference: string): Promise<Image>;
  /** Stores the login that all of the project's pulls from a registry use. */
  setRegistryLogin(registry: string, login: Login): Promise<RegistryLogin>;
  listRegistryLogins(): Promise<RegistryLogin[]>;
  deleteRegistryLogin(registry: string): Promise<RegistryLogin>;

  getPool(): Promise<Pool>;
  /** Returns the pools' unused space to the host. */
  shrinkPool(): Promise<Pool & { returnedBytes: number }>;
  listSetAsideVolumes(): Promise<SetAsideVolume[]>;
  deleteSetAsideVolume(id: string): Promise<SetAsideVolume>;
  /** The nodes that hold a lease. A single server has none. */
  listNodes(): Promise<ClusterNode[]>;

  /** Applies at once to all the project's sandboxes, whatever their own policies allow. */
  setNetworkCeiling(ceiling: Ceiling): Promise<CeilingRecord>;
  getNetworkCeiling(): Promise<CeilingRecord | undefined>;
  deleteNetworkCeiling(): Promise<void>;

  /** Stores or replaces headers for the sandboxes that name them in `__secrets`. */
  setSecret(name: string, secret: SecretValue): Promise<Secret>;
  listSecrets(): Promise<Secret[]>;
  deleteSecret(name: string): Promise<Secret>;

  /** A page of what a session reached or was denied, also after it has ended. */
  listConnections(session: SessionLike, filter?: ConnectionFilter): Promise<ConnectionPage>;

  /** A page of the project's events, by default the oldest first. */
  listEvents(options?: EventFilter & PageOptions): Promise<PageOf<"events", EventRecord>>;
  /** Events as they come. If the connection breaks, call it again with the last one's id as `after`. */
  followEvents(options?: EventFilter & Abortable): AsyncGenerator<EventRecord, void, void>;
  /** A page of the audit log, by default the newest first. */
  listAudit(options?: AuditFilter & PageOptions): Promise<PageOf<"entries", AuditEntry>>;
  /** Every entry, the oldest first. */
  exportAudit(options?: AuditFilter & Abortable): AsyncGenerator<AuditEntry, void, void>;

  /** The `secret` that signs its deliveries is never shown again. */
  createWebhook(url: string, options?: { types?: EventType[] }): Promise<Webhook & { secret: string }>;
  listWebhooks(): Promise<Webhook[]>;
  deleteWebhook(webhook: string | Webhook): Promise<Webhook>;
  /** A page of a webhook's deliveries, by default the newest first. */
  listDeliveries(
    webhook: string | Webhook,
    options?: { state?: Delivery["state"] } & PageOptions,
  ): Promise<PageOf<"deliveries", Delivery>>;

  /** The TCP ports on which something listens. */
  listPorts(session: SessionLike): Promise<ListeningPort[]>;
  /** A running session's processes, those with the most memory first. */
  listProcesses(session: SessionLike): Promise<ProcessList>;
  /** A session's use of CPU, memory, disk and network, oldest first. */
  getUsage(session: SessionLike): Promise<UsageSample[]>;
  /** Returns once something listens on the port. */
  waitForPort(
    session: SessionLike,
    port: number,
    options?: { timeout?: number } & Abortable,
  ): Promise<ListeningPort>;
  /** A link that opens a private port's preview until it expires. */
  createPreviewLink(
    sandbox: SandboxLike,
    port: number,
    options?: { lifetime?: number },
  ): Promise<PreviewLink>;
}
