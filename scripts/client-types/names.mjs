// The clients' names for the schemas of docs/openapi.json, grouped by Python module.

/**
 * @typedef {Record<string, any>} Schema A JSON Schema.
 *
 * @typedef {object} Type
 * @property {string} [name] By default its key.
 * @property {string | string[]} [from] A schema's name, by default the type's own, or a path into a schema.
 *   The fields of several are merged. A route's path stands for its query.
 * @property {string} [base] A type that it extends.
 * @property {string[]} [pick] The only fields that it has.
 * @property {string[]} [omit]
 * @property {string[]} [required] The server always sends these, though the document does not say so.
 * @property {string[]} [nullable] The document allows null in every optional field. Only these keep it.
 * @property {Record<string, Schema>} [types] Fields whose type is not the document's.
 * @property {string} [description] Replaces the document's.
 * @property {Record<string, string>} [descriptions] The same, for fields.
 * @property {boolean} [request] Python then takes any sequence or mapping in it.
 * @property {Schema} [schema] For a type that the document lacks.
 * @property {Type | false} [node] What differs in that client, or false if the type has no name there.
 * @property {Type | false} [python]
 */

/** @param {string} name One of the types below. */
const type = (name) => ({ $ref: name });

const QUOTAS = ["runningSandboxes", "vcpus", "startsPerMinute", "storageBytes"];
const QUOTA_DESCRIPTIONS = {
  vcpus: "Of the running sandboxes together.",
  startsPerMinute: "Creates, forks and resumes in any 60 seconds.",
  storageBytes: "Disks, snapshots, drives, pulled images, output and records together.",
};
const OUTPUT_LINES = ["LogLine/oneOf/0", "LogLine/oneOf/1"];

/** @type {Record<string, string>} */
export const DOCSTRINGS = {
  activity: "What a session is doing, and what it has used.",
  cluster: "The nodes of a cluster.",
  explanation: "The server's account of a failure. Its sentences are for people, and may change.",
  history: "Events, the audit log and webhooks.",
  inspecting: "Commands, their output, and files.",
  network: "A sandbox's traffic, out and in.",
  services: "Commands that a sandbox keeps running.",
  state: "Sandboxes, snapshots and templates.",
  storage: "Images and disk space.",
  teams: "Teams, projects and keys.",
};

/** @type {Record<string, Record<string, Type>>} */
export const MODULES = {
  activity: { Process: {}, ProcessList: {}, UsageSample: {} },

  cluster: {
    ClusterNode: {
      from: "Node",
      descriptions: {
        id: "The `nodeId` of the sessions that it runs.",
        state: "Only a `ready` node is given new sandboxes.",
      },
    },
  },

  explanation: {
    FailureClass: { node: false },
    Cause: { node: false, from: "FailureCause" },
    Fact: {
      node: false,
      descriptions: { source: "The sandbox's root could have forged those from the guest." },
    },
    Explanation: {},
  },

  history: {
    EventType: {},
    AuditOutcome: {},
    DeliveryState: { node: false },
    SortOrder: { node: false, from: "/forkyard/v1/audit#/properties/sortOrder" },
    EventData: { node: false },
    Event: { node: { name: "EventRecord" } },
    EventPage: { node: false, from: "EventList" },
    AuditActor: { node: false },
    AuditEntry: { descriptions: { route: "The method, and the path as the OpenAPI document writes it." } },
    AuditFilter: { from: "/forkyard/v1/audit", omit: ["limit", "cursor", "sortOrder"] },
    AuditPage: { node: false, from: "AuditList" },
    Webhook: {},
    NewWebhook: { node: false, base: "Webhook", from: "NewWebhookReply", pick: ["secret"] },
    Delivery: { descriptions: { error: "Why the receiver did not answer, if it did not." } },
    DeliveryPage: { node: false, from: "DeliveryList" },
  },

  inspecting: {
    EndReason: { node: false },
    CommandRecord: { from: "Command", omit: ["sandboxId"], required: ["exitCode"], nullable: ["exitCode"] },
    LogLine: { from: OUTPUT_LINES },
    OutputChunk: {
      node: false,
      from: OUTPUT_LINES,
      types: { data: { type: "string", format: "binary", tsType: "Buffer" } },
    },
    OutputEnd: { node: false, from: "CommandReply", pick: ["command"] },
    OutputItem: {
      python: false,
      schema: { anyOf: [type("OutputChunk"), type("OutputEnd")] },
      description: "Some bytes of output or, last of all, the command's record.",
    },
    Entry: {},
    ListedEntry: { node: false, base: "Entry", from: "NamedEntry/allOf/1" },
    Listing: { types: { entries: { type: "array", items: type("ListedEntry") } } },
    Change: {},
    Diff: {},
  },

  network: {
    Verdict: { node: false },
    Subnets: { node: false, from: "SubnetsRequest", request: true },
    CustomCeiling: {
      node: false,
      from: "PolicyRequest",
      request: true,
      pick: ["allow", "subnets"],
      types: { allow: { type: "array", items: { type: "string" } } },
      description: "The domains and subnets that a ceiling allows.",
    },
    CeilingRecord: {
      from: [
        "NetworkPolicy/oneOf/0",
        "NetworkPolicy/oneOf/1",
        "NetworkPolicy/oneOf/2/allOf/1",
        "CustomSummary",
      ],
      pick: ["mode", "allowedDomains", "allowedCIDRs", "deniedCIDRs"],
    },
    Ceiling: {
      schema: { anyOf: [type("CustomCeiling"), type("CeilingRecord")] },
      description: "The most that any sandbox of a project may reach.",
    },
    SecretValue: {
      from: "SecretRequest",
      python: false,
      descriptions: { headers: "Set on every request to those hosts." },
    },
    Secret: { description: "Its values can never be read back." },
    ConnectionRecord: { from: "Connection" },
    Pagination: { node: false, required: ["next"], nullable: ["next"] },
    ConnectionPage: { from: "ConnectionList" },
    ListeningPort: {},
    PreviewLink: {},
  },

  services: {
    ServiceState: { node: false },
    Service: {},
    ServiceSpec: { request: true, description: "A command that starts with every session of a sandbox." },
  },

  state: {
    SandboxRecord: {
      from: "Sandbox",
      omit: [
        ...["expiryNotificationLeadTime", "failoverRegions", "keepLastSnapshots", "mounts", "networkPolicy"],
        ...["region", "snapshotExpiration", "statusUpdatedAt"],
        ...["totalActiveCpuDurationMs", "totalDurationMs", "totalEgressBytes", "totalIngressBytes"],
      ],
    },
    SnapshotRecord: { from: "Snapshot", omit: ["creationMethod", "lastUsedAt", "region", "updatedAt"] },
    Resources: { node: false, pick: ["vcpus"] },
    Retention: { node: false, from: "KeepLastSnapshots" },
    SandboxSettings: {
      from: "SandboxRequest",
      request: true,
      pick: [
        ...["persistent", "timeout", "resources", "env", "tags", "ports", "networkPolicy"],
        ...["snapshotExpiration", "keepLastSnapshots", "__engine", "__privatePorts", "__secrets"],
        ...["__idlePause", "__services", "__wake"],
      ],
      nullable: ["keepLastSnapshots"],
      types: { networkPolicy: { type: "object", additionalProperties: {}, tsType: "object" } },
      description: "A sandbox's settings, as Vercel's HTTP API names them.",
    },
    GitSource: { node: false, from: ["Source/oneOf/0/allOf/1", "GitSource"] },
    TarballSource: { node: false, from: "Source/oneOf/1" },
    SnapshotSource: { node: false, from: "Source/oneOf/2" },
    Source: {
      schema: { anyOf: [type("GitSource"), type("TarballSource"), type("SnapshotSource")] },
      python: false,
    },
    BuildSettings: {
      node: false,
      base: "SandboxSettings",
      from: "SandboxRequest",
      pick: ["runtime", "image", "source"],
    },
    CommandStep: { from: "CommandRequest", request: true, omit: ["attachStdin", "logs", "wait"] },
    StepFile: { node: false },
    FilesStep: { from: "Files", request: true },
    Recipe: {
      from: "TemplateRequest",
      request: true,
      omit: ["snapshotId", "__memory"],
      required: ["steps"],
      types: { sandbox: type("BuildSettings") },
      description: "The steps that build a template.",
    },
    Template: {},
    BuiltTemplate: {
      node: false,
      base: "Template",
      from: "TemplateReply",
      pick: ["built"],
      required: ["built"],
    },
  },

  storage: {
    Image: { required: ["pulled"] },
    Pull: {},
    Login: {},
    RegistryLogin: {},
    Space: {},
    Pool: { from: "PoolStatus" },
    ShrunkPool: { node: false, base: "Pool", from: "ShrinkReply", pick: ["returnedBytes"] },
    SetAsideVolume: {
      node: { types: { kind: { enum: ["image", "disk", "snapshot", "drive", "version"] } } },
    },
  },

  teams: {
    Environment: {},
    Engine: {},
    Role: {},
    Team: {},
    Usage: { required: ["storageBytes"], descriptions: QUOTA_DESCRIPTIONS },
    Quotas: {
      node: false,
      python: {
        nullable: QUOTAS,
        description:
          "In a project an absent quota is no limit. In a change it stays as it was, and None lifts it.",
      },
    },
    QuotaSettings: { node: false, from: "QuotasRequest", nullable: QUOTAS, python: false },
    Project: {},
    ProjectSettings: { from: "ProjectRequest", python: false },
    KeySettings: { from: "KeyRequest", omit: ["name"], python: false },
    Key: {},
    NewKey: { node: false, base: "Key", from: "NewKeyReply", pick: ["token"] },
  },
};
