/** What the server takes and gives about teams, projects and keys. Times and durations are in milliseconds. */

export type Environment = "development" | "preview" | "production";
/** Each may do all that those before it may. */
export type Role = "read" | "run" | "admin" | "owner" | "operator";

/** From the weakest boundary to the strongest. */
export type Engine = "container" | "gvisor" | "microvm";

export interface Team {
  id: string;
  name: string;
}

/** One environment of a project. The three share a name, and nothing else. */
export interface Project {
  id: string;
  name: string;
  environment: Environment;
  teamId: string;
  teamName: string;
  /** How long commands' output stays after their session ends. */
  logRetention: number;
  /** For sandboxes that name no engine. */
  defaultEngine: Engine;
  /** No session starts behind a weaker one. */
  minimumEngine: Engine;
  /** An absent quota is no limit. */
  quotas: Partial<Usage>;
  usage: Usage;
}

export interface Usage {
  runningSandboxes: number;
  /** Of the running sandboxes together. */
  vcpus: number;
  /** Creates, forks and resumes in any 60 seconds. */
  startsPerMinute: number;
  /** Disks, snapshots, drives, pulled images, output and records together. */
  storageBytes: number;
}

export interface ProjectSettings {
  logRetention?: number;
  defaultEngine?: Engine;
  /** Raising it raises the default too. */
  minimumEngine?: Engine;
  /** `null` lifts a quota, and one that is left out stays. */
  quotas?: { [Quota in keyof Usage]?: number | null };
}

/** `team`, `project` and `environment` are by default the caller's own. */
export interface KeySettings {
  role: Role;
  team?: string;
  project?: string;
  environment?: Environment;
  /** By default the key expires when its maker does, if ever. */
  lifetime?: number;
}

export interface Key {
  id: string;
  name: string;
  role: Role;
  teamId: string;
  teamName: string;
  projectId: string;
  projectName: string;
  environment: Environment;
  createdAt: number;
  /** The id of the key that made it, or the subject of the OIDC token. */
  createdBy?: string;
  expiresAt?: number;
  revokedAt?: number;
}
