// The parts of /api/v1 that the dashboard reads.

interface Cluster {
  name: string; version: string; now: string; nodes: number; readyNodes: number;
  joiners: string[]; caller: string; mayChange: boolean;
}
interface Roll {
  strategy: string; rollback: boolean; old: number; new: number; soaking: boolean; soakEndsAt: string | null;
}
interface Pool {
  name: string; role: string; size: number; ready: number; leaving: number;
  minSize: number | null; maxSize: number | null; autoscale: boolean; autoRepair: boolean;
  status: string; reason: string; paused: boolean; roll: Roll | null; rolledBack: object | null;
  version: string | null; flavor: string | null; image: string | null; provider: string | null;
  labels: Record<string, string>; taints: string[]; conditions: { reason: string }[];
}
interface Share { requested: number; allocatable: number }
interface Usage { pools: Record<string, Record<string, Share>>; pods: number; pendingPods: number }
interface PoolNode {
  name: string; phase: string; external: boolean; version: string | null; flavor: string | null;
  address: string | null; createdAt: string | null;
}
interface NodePage { total: number; nodes: PoolNode[] }
interface Tile {
  name: string; phase: string; podCount: number; pods: { name: string; owner: string | null; ready: boolean }[];
}
interface Side { revisions: string[]; nodeCount: number; podCount: number; nodes: Tile[] }
interface Picture { old: Side; new: Side }
interface Loss { kind: string; object: string; volumes?: string[] }
interface PlannedLoss extends Loss { acceptedBy: string | null }
interface RememberedLoss extends Loss { by: string; at: string | null }
interface Finding { severity: string; kind: string; object: string; message: string; loss?: Loss }
interface Run {
  id: string; phase: string; atGate: boolean; command: string; caller: string; pools: string[];
  startedAt: string; finishedAt: string | null;
}
interface LogEntry { number: number; at: string; machine?: string; stage?: string; text: string }
interface RunDetail extends Run { findings: Finding[]; log: LogEntry[] }
interface Plan {
  changes: { pool: string; action: string; fields: { field: string; from: unknown; to: unknown }[] }[];
  steps: { action: string; machine: string }[];
  findings: Finding[];
  losses?: PlannedLoss[];
  gates?: string[];
  rolls: { summary: string }[];
  prices: { monthlyChange: number }[];
  runs: { playbook: string; hosts: string[]; reaches: string[] }[];
  edits: string[];
  carried?: string[];
  hosts?: Record<string, string>;
  express: ExpressJoin[];
  notes: string[];
}
interface Answer { outcome: string; run: string | null; approval: string; plan: Plan }
interface Flavor { name: string; cpuMillis: number; memoryBytes: number; gpus: number; monthlyPrice: number | null }
interface Offer { provider: string; flavors: Flavor[] | null; defaultFlavor: string | null; error: string | null }
interface ExpressJoin { pool: string; enabled: boolean; applies: boolean; detail: string }
interface Checkup { checked: string[]; findings: Finding[]; recovery: string[]; express: ExpressJoin[] }

/** A changing request, less its terms. */
interface Order { method: string; path: string; body?: object }
type Child = Node | string | number | false | null | undefined | Child[];
/** Built once, and then brought up to date again and again. */
interface Page { title: string; root: HTMLElement; refresh(cluster: Cluster): Promise<void> }
