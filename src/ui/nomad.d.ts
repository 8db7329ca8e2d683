// The parts of Nomad's own documents that the scripts read, for the type checker.

import type { Allocation as Enriched } from "./api";

export interface Allocation extends Enriched {
  Namespace: string;
  NodeID: string;
  ClientStatus: string;
  CreateIndex: number;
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
