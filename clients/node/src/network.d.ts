/** What the server takes and gives about a sandbox's traffic. Times and durations are in milliseconds. */

/** The most that any sandbox of a project may reach. */
export type Ceiling =
  | { mode: "allow-all" | "deny-all" }
  | { allow?: string[]; subnets?: { allow?: string[]; deny?: string[] } }
  | CeilingRecord;

export interface CeilingRecord {
  mode: "allow-all" | "deny-all" | "custom";
  allowedDomains?: string[];
  allowedCIDRs?: string[];
  deniedCIDRs?: string[];
}

export interface SecretValue {
  /** Domains, which may have wildcards. */
  hosts: string[];
  /** Set on every request to those hosts. */
  headers: Record<string, string>;
}

/** Its values can never be read back. */
export interface Secret {
  name: string;
  hosts: string[];
  headerNames: string[];
  createdAt: number;
  updatedAt: number;
}

export interface ConnectionRecord {
  at: number;
  protocol: "tcp" | "udp" | "dns";
  host?: string;
  address?: string;
  port?: number;
  verdict: "allowed" | "denied";
  /** What decided, such as `domain *.example.com` or `ceiling`. */
  rule: string;
  /** Whether its TLS was opened to apply rules. */
  intercepted: boolean;
  sentBytes: number;
  receivedBytes: number;
  durationMs: number;
  error?: string;
}

export interface ConnectionPage {
  /** Those that have ended, oldest first. */
  connections: ConnectionRecord[];
  open: ConnectionRecord[];
  /** Whether the record reached its limit. */
  truncated: boolean;
  /** `next` is the `cursor` of the following page. */
  pagination: { count: number; next: string | null };
}

export interface ListeningPort {
  port: number;
  address: string;
  /** Whether it is among the sandbox's `ports`, and so has a preview. */
  declared: boolean;
}

export interface PreviewLink {
  url: string;
  expiresAt: number;
}
