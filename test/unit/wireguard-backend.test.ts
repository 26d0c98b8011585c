// Where the wireguard backend sends a peer's packets, for addresses that a test LAN does not have.
import { expect, test } from "vitest";
import { parseNetworkConfig } from "../../src/daemon/net-conf.ts";
import { parseAddress } from "../../src/ip/address.ts";
import { parsePrefix } from "../../src/ip/prefix.ts";
import { parseJson } from "../../src/json/parse.ts";
import { NO_IDENTITY } from "../../src/overlay/announcement.ts";
import { driverOf } from "../../src/overlay/backends/drivers.ts";

/** The endpoint of one peer on each device. The peer announces `ports`, for IPv4 and IPv6. */
function endpoints(Mode: string, own: string, theirs: readonly string[], ports = [1000, 1001]) {
  const Backend = { Type: "wireguard", Mode };
  const text = JSON.stringify({ Network: "10.244.0.0/16", EnableIPv6: true, IPv6Network: "fd00:10::/48", Backend });
  const addresses = ["192.168.0.1", own].map((address) => parseAddress(address)!);
  const node = {
    config: parseNetworkConfig(parseJson(Buffer.from(text))),
    subnets: [],
    uplinkIndex: 2,
    uplinkMtu: 1500,
    localAddresses: addresses,
    publicAddresses: addresses,
    announced: NO_IDENTITY,
  };
  const paths = ["10.244.2.0/24", "fd00:10:0:2::/64"].map((subnet, position) => ({
    subnet: parsePrefix(subnet)!,
    address: parseAddress(theirs[position])!,
    mac: "",
    publicKey: "key",
    port: ports[position],
  }));
  const links = { indexOf: () => 3, directLinkTo: () => 0 };
  const { wireguard } = driverOf("wireguard").entries(node, [{ name: "peer", paths }], links);
  return wireguard.map(({ peers: [{ settings }] }) => `${settings.endpoint?.text} ${settings.port}`);
}

test.for([
  ["auto", "2001:db8::1", ["10.0.0.2", "2001:db8::2"], "2001:db8::2"],
  ["auto", "2001:db8::1", ["172.31.0.2", "2001:db8::2"], "2001:db8::2"],
  ["auto", "2001:db8::1", ["192.168.0.2", "2001:db8::2"], "2001:db8::2"],
  ["auto", "2001:db8::1", ["172.32.0.2", "2001:db8::2"], "172.32.0.2"],
  ["auto", "2001:db8::1", ["10.0.0.2", "fd00::2"], "10.0.0.2"],
  ["auto", "fc00::1", ["10.0.0.2", "2001:db8::2"], "10.0.0.2"],
  ["ipv4", "2001:db8::1", ["10.0.0.2", "2001:db8::2"], "10.0.0.2"],
  ["ipv6", "fd00::1", ["198.51.100.2", "fd00::2"], "fd00::2"],
] as const)("the mode %s, on a node with %s, reaches %j at %s and its one port", ([mode, own, theirs, address]) => {
  expect(endpoints(mode, own, theirs)).toEqual([`${address} 1000`]);
});

test("a peer that announces no ports listens on the same as this node", () => {
  const theirs = ["10.0.0.2", "fd00::2"];
  expect(endpoints("separate", "fd00::1", theirs)).toEqual(["10.0.0.2 1000", "fd00::2 1001"]);
  expect(endpoints("separate", "fd00::1", theirs, [0, 0])).toEqual(["10.0.0.2 51820", "fd00::2 51821"]);
});
