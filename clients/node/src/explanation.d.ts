/** The server's account of a failure. */

/** Its sentences are for people, and may change. */
export interface Explanation {
  sandbox: string;
  sessionId: string;
  /** Absent if it is about the sandbox as a whole. */
  commandId?: string;
  class:
    | "none"
    | "program_exit"
    | "lifecycle"
    | "persistence_or_retry"
    | "resource_limit"
    | "isolation_or_network"
    | "platform";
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
  confidence: "certain" | "likely" | "possible";
  /** What the facts are taken to mean. */
  inference: string;
  /** The sandbox's root could have forged those from the guest. */
  facts: { source: "host" | "guest"; text: string }[];
  /** Evidence that would bear on the inference, and that is not on record. */
  missing: string[];
  nextStep: string;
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
