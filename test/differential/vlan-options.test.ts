// Apart from the other options, since many kernels lack VLAN filtering and `npm run test:vm` brings one that has it.
import { test } from "vitest";
import { bridgeConfig, layer2Config, needsKernel } from "../support/index.ts";
import { openTwins } from "./support/twins.ts";
import { needsCurrentUpstream } from "./support/upstream.ts";

// 1.1.1 does not know preserveDefaultVlan, and always preserves it.
const KNOWN_TO_ALL = [
  layer2Config({ vlan: 100, preserveDefaultVlan: true }),
  bridgeConfig({ vlan: 100, preserveDefaultVlan: true, isDefaultGateway: true, mtu: 1400 }),
];

const NEWER = [
  bridgeConfig({ vlan: 100 }),
  layer2Config({ vlanTrunk: [{ id: 7 }, { minID: 20, maxID: 22 }] }),
  layer2Config({ vlan: 100, vlanTrunk: [{ id: 7 }] }),
];

test.for([...KNOWN_TO_ALL, ...NEWER])("%j", async (config, { skip }) => {
  if (NEWER.includes(config)) needsCurrentUpstream(skip);
  using twins = await openTwins();
  twins.each((node) => needsKernel(node, skip, "bridge VLAN filtering"));

  twins.succeed("ADD", config);
  twins.succeed("DEL", config);
});
