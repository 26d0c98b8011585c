// Nomad, whose default chain ends in the firewall plugin.
import { type Additions, condaForge } from "./catalogue.ts";

export const additions: Additions = { test: [condaForge("nomad", "1.11", ["nomad"])] };
