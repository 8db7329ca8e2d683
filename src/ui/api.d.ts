// Made from the OpenAPI description by `UPDATE=1 scripts/test the_pages_types`. Don't edit it.

/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "Kind".
 */
export type Kind = "csi" | "host";
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "ProblemCode".
 */
export type ProblemCode = string;
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "Status".
 */
export type Status = "missing" | "in-use" | "idle" | "unused" | "unknown";
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "WarningCode".
 */
export type WarningCode = string;

export interface Schemas {
  [k: string]: unknown;
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "Allocation".
 */
export interface Allocation {
  ID: string;
  JobID?: string;
  Name: string;
  Namespace?: string;
  NodeID?: string;
  ResolvedVolumes: {
    [k: string]: ResolvedVolume;
  } | null;
  [k: string]: unknown;
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "ResolvedVolume".
 */
export interface ResolvedVolume {
  Namespace: string;
  PerAlloc: boolean;
  ReadOnly: boolean;
  Source: string;
  Type: string;
  UIPath: string | null;
  VolumeName: string;
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "CsiDetails".
 */
export interface CsiDetails {
  Context: {
    [k: string]: string;
  };
  ExternalID: string;
  PluginID: string;
  Schedulable: boolean;
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "Drain".
 */
export interface Drain {
  Nodes: DrainedNode[];
  Planned: boolean;
  Stranded: Stranded[];
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "DrainedNode".
 */
export interface DrainedNode {
  ID: string;
  Name: string;
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "Stranded".
 */
export interface Stranded {
  AllocationIDs: string[];
  JobID: string;
  Message: string;
  Namespace: string;
  NodeID: string;
  TaskGroup: string;
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "Group".
 */
export interface Group {
  JobID: string;
  Namespace: string;
  TaskGroup: string;
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "LastUser".
 */
export interface LastUser {
  ClientStatus: string;
  EndedAt: string;
  ID: string;
  JobID: string;
  Name: string;
  Namespace: string;
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "Mount".
 */
export interface Mount {
  Destination: string;
  ReadOnly: boolean;
  Task: string;
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "Problem".
 */
export interface Problem {
  Code: ProblemCode;
  Group: Group | null;
  Message: string;
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "Row".
 */
export interface Row {
  Allocations: User[];
  CSI: CsiDetails | null;
  CapacityBytes: number | null;
  Command: string | null;
  CreatedAt: string | null;
  Doubt: string | null;
  DrainStrands: boolean | null;
  ExternalID: string | null;
  Hint: string | null;
  HostPath: string | null;
  Index: number | null;
  KeptBecause: string | null;
  LastUser: LastUser | null;
  LeftBy: Group | null;
  Name: string | null;
  Namespace: string | null;
  NodeID: string | null;
  NodeName: string | null;
  NodeUIPath: string | null;
  Problems: Problem[];
  Source: string;
  Status: Status;
  Type: Kind;
  UIPath: string | null;
  VolumeID: string | null;
  VolumeName: string;
  WantedBy: Want[];
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "User".
 */
export interface User {
  Alias: string;
  ClientStatus: string;
  ID: string;
  JobID: string;
  Mounts: Mount[];
  Name: string;
  Namespace: string;
  NodeID: string;
  NodeName: string | null;
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "Want".
 */
export interface Want {
  Index: number | null;
  JobID: string;
  Namespace: string;
  TaskGroup: string;
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "VolumeMap".
 */
export interface VolumeMap {
  Drain: Drain | null;
  NamespacesMayBeHidden: boolean;
  Volumes: Row[];
  Warnings: Warning[];
}
/**
 * This interface was referenced by `Schemas`'s JSON-Schema
 * via the `definition` "Warning".
 */
export interface Warning {
  Code: WarningCode;
  Message: string;
  Namespace: string | null;
}
