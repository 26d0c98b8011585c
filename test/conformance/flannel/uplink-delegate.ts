import { expect } from "vitest";
import {
  addresses,
  expectNothingLeft,
  expectReachable,
  flannelConfig,
  link,
  outside,
  UPLINK,
} from "../../support/index.ts";

/** Takes two pods through a delegate that hangs them on the node's uplink, with our host-local as its IPAM. */
export function expectDelegateOnUplink(node, type: "macvlan" | "ipvlan") {
  node.installUpstream(type);
  node.installOurs("host-local");
  outside(node).ip("address add 10.244.1.1/24 dev eth0");
  const config = flannelConfig({}, { delegate: { type, master: UPLINK.ifname } });
  const pods = node.pods(2);
  for (const pod of pods) node.add(pod, config);

  expect(link(pods[0], "eth0")).toMatchObject({ mtu: 1450, linkinfo: { info_kind: type } });
  expect(addresses(pods[0])).toEqual(["10.244.1.2/24"]);
  expectReachable(pods[0], "10.244.1.3");
  expectReachable(pods[0], "10.244.1.1");

  for (const pod of pods) {
    node.del(pod, config);
    expectNothingLeft(node, pod);
  }
}
