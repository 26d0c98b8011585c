// Saved state under WireGuard, which the machines that run the main suite may lack.
import { expect, test } from "vitest";
import { cutOff, reboot, savesPeers, STATE_FILE } from "../daemon/support/edge.ts";
import { configOf, connectPods, startFlanneld, startScriptedApi, useLan } from "../daemon/support/index.ts";
import { needsKernel } from "../support/kernel.ts";

const lan = useLan();

test("a node that reboots without the API has its key and its peers again, and has saved no pre-shared key", async ({
  skip,
}) => {
  const [node, other] = [await lan.addNode(), await lan.addNode()];
  needsKernel(lan.hub, skip, "wireguard");
  const PSK = btoa("s".repeat(32));
  const launch = { config: configOf("wireguard", { PSK }) };
  const [api, otherApi] = [await startScriptedApi(node), await startScriptedApi(other)];
  await startFlanneld(other, otherApi.store, launch).ready();
  api.nodes.push(otherApi.nodes[0]);
  const first = startFlanneld(node, api.store, launch);
  await savesPeers(node, 1);
  (await otherApi.call("watch")).response.write(otherApi.event("ADDED", api.nodes[0]));
  expect(node.read(STATE_FILE)).not.toContain(PSK);

  await reboot(first);
  cutOff(node, api.port, "reject");
  await startFlanneld(node, api.store, launch).ready();
  await connectPods(other, node);
});
