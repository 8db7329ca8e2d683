// The documents that the scripts read, for the type checker. Nothing here is served.

export type Status = "missing" | "in-use" | "idle" | "unused" | "unknown";

export interface Allocation {
  Namespace: string;
  NodeID: string;
  ClientStatus: string;
  CreateIndex: number;
  ResolvedVolumes?: Record<string, { Type: string; VolumeName: string; UIPath: string | null }> | null;
}

export interface VolumeRequest {
  Name: string;
  Type: string;
  Source: string;
  PerAlloc: boolean;
}

export interface Job {
  Type: string;
  Stop: boolean;
  TaskGroups: { Name: string; Volumes: Record<string, VolumeRequest> | null }[];
}

export interface Group {
  JobID: string;
  Namespace: string;
  TaskGroup: string;
}

export interface User {
  ID: string;
  Name: string;
  JobID: string;
  Namespace: string;
  NodeID: string;
  NodeName: string | null;
  ClientStatus: string;
  Alias: string;
  Mounts: { Task: string; Destination: string; ReadOnly: boolean }[];
}

export interface Problem {
  Code: string;
  Message: string;
  Group: Group | null;
}

export interface Row {
  Type: string;
  VolumeName: string;
  Source: string;
  Index: number | null;
  Namespace: string | null;
  VolumeID: string | null;
  NodeID: string | null;
  NodeName: string | null;
  HostPath: string | null;
  Name: string | null;
  ExternalID: string | null;
  CapacityBytes: number | null;
  Status: Status;
  Hint: string | null;
  Problems: Problem[];
  Allocations: User[];
  WantedBy: (Group & { Index: number | null })[];
  LastUser: { ID: string; Name: string; JobID: string; EndedAt: string } | null;
  LeftBy: Group | null;
  DrainStrands: boolean | null;
  Command: string | null;
  KeptBecause: string | null;
  NodeUIPath: string | null;
  CreatedAt: string | null;
  UIPath: string | null;
  CSI: { PluginID: string; ExternalID: string; Schedulable: boolean; Context: Record<string, string> } | null;
}

export interface VolumeMap {
  Volumes: Row[];
  Warnings: { Code: string; Namespace: string | null; Message: string }[];
  NamespacesMayBeHidden: boolean;
  Drain: {
    Planned: boolean;
    Stranded: (Group & { NodeID: string; Message: string })[];
    Nodes: { ID: string; Name: string }[];
  } | null;
}
