/** The nodes of a cluster. */

export interface ClusterNode {
  /** The `nodeId` of the sessions that it runs. */
  id: string;
  /** Its host's name. */
  name: string;
  /** Where the other nodes reach it. */
  address: string;
  /** Only a `ready` node is given new sandboxes. */
  state: "starting" | "ready" | "draining";
  runningSandboxes: number;
  /** How much of its capacity is used. */
  loadPercent: number;
}
