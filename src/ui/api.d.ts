// The documents that the scripts read, for the type checker. Nothing here is served.

export type Status = "missing" | "in-use" | "idle" | "unused" | "unknown";

export interface Allocation {
  Namespace: string;
  NodeID: string;
  ResolvedVolumes?: Record<string, { Type: string; VolumeName: string; UIPath: string | null }> | null;
}

export interface Job {
  TaskGroups: { Name: string; Volumes: Record<string, { Name: string; PerAlloc: boolean }> | null }[];
}

export interface User {
  ID: string;
  Name: string;
  JobID: string;
  ClientStatus: string;
  Alias: string;
  Namespace: string;
  Mounts: { Task: string; Destination: string; ReadOnly: boolean }[];
}

export interface Row {
  Type: string;
  VolumeName: string;
  Source: string;
  Index: number | null;
  Namespace: string | null;
  VolumeID: string | null;
  NodeID: string | null;
  Status: Status;
  Hint: string | null;
  Allocations: User[];
  WantedBy: { JobID: string; TaskGroup: string; Index: number | null; Namespace: string }[];
  Problems: { Code: string; Message: string }[];
  UIPath: string | null;
  CSI: { PluginID: string; ExternalID: string; Schedulable: boolean; Context: Record<string, string> } | null;
}

export interface VolumeMap {
  Volumes: Row[];
  NamespacesMayBeHidden: boolean;
  Warnings: { Code: string; Namespace: string | null; Message: string }[];
}
