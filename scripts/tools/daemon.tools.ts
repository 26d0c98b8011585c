// The programs with which the daemon's tests read back what it has done.
import { type Additions, debian } from "./catalogue.ts";

const ethtool = debian(["ethtool"], ["ethtool"]);

export const additions: Additions = { test: [ethtool], daemon: [ethtool] };
