// The tests of `flannelette status` also run it as a plugin of the real kubectl.
import { type Additions, groups } from "./catalogue.ts";

const kubectl = groups.cluster.filter((tool) => tool.name === "kubernetes-client");

export const additions: Additions = { test: kubectl, daemon: kubectl };
