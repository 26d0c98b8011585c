// The pure rules of the daemon: what a node announces, which peers are believed, and which subnet a node takes.
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseConfigJson, parseNetworkConfig } from "../../src/daemon/net-conf.ts";
import { encodeLeaseValue } from "../../src/daemon/stores/etcd/lease-format.ts";
import { parseSubnetPools, pickSubnets } from "../../src/daemon/stores/etcd/subnet-pool.ts";
import { NodeFormat } from "../../src/cluster/node-object.ts";
import { parseAddress } from "../../src/ip/address.ts";
import { parsePrefix } from "../../src/ip/prefix.ts";
import { jsonObject } from "../../src/json/value.ts";
import { announcementOf, NO_IDENTITY } from "../../src/overlay/announcement.ts";
import { choosePeers } from "../../src/overlay/choose-peers.ts";
import { parseCandidate } from "../../src/overlay/peer.ts";
import { forAll } from "./support/property.ts";

const jsonOf = (value: object) => parseConfigJson(Buffer.from(JSON.stringify(value)));
const configOf = (Backend: object, more = {}) =>
  parseNetworkConfig(jsonOf({ Network: "10.244.0.0/16", Backend, ...more }));
const keyOf = (number: number) => Buffer.alloc(32, number).toString("base64");
const identityOf = (number: number) => ({
  mac: `02:00:00:00:00:0${number}`,
  v6Mac: `02:00:00:00:06:0${number}`,
  publicKey: keyOf(number),
});
const IPV6 = { EnableIPv6: true, IPv6Network: "fd00:10:244::/48" };
const VXLAN = configOf({ Type: "vxlan" });
const WIREGUARD = configOf({ Type: "wireguard" });

/** Node N, with what it may have borrowed from other nodes. */
function candidate(
  config,
  number: number,
  { subnet = `10.244.${number}.0/24`, address = number, identity = number, isReported = false } = {},
) {
  const text = `172.30.0.${address}`;
  const announcement = announcementOf(config, [parseAddress(text)!], identityOf(identity));
  return parseCandidate(config, {
    name: `n${number}`,
    createdAt: number,
    subnets: [subnet],
    announcement,
    reportedAddresses: isReported ? [text] : [],
  });
}

const OWN = {
  subnets: [parsePrefix("10.244.9.0/24")!],
  addresses: [parseAddress("172.30.0.9")!],
  identity: identityOf(9),
};

function chosen(config, newcomers, incumbents = []) {
  return choosePeers(config.backend.type, OWN, incumbents, newcomers)
    .peers.map((peer) => peer.name)
    .sort();
}

test("every backend's options are read, with upstream's defaults", () => {
  expect(VXLAN.backend).toMatchObject({ vni: 1, port: 0, mtu: 0, gbp: false, learning: false, directRouting: false });
  const vxlan = { Type: "vxlan", vni: 4096, Port: 4789, MTU: 9000, GBP: true, Learning: true, directRouting: true };
  expect(configOf(vxlan).backend).toMatchObject({
    vni: 4096,
    port: 4789,
    mtu: 9000,
    gbp: true,
    learning: true,
    directRouting: true,
  });
  expect(WIREGUARD.backend).toMatchObject({
    listenPort: 51820,
    listenPortV6: 51821,
    presharedKey: "",
    keepaliveSeconds: 0,
    wireguardMode: "separate",
  });
  const wireguard = {
    Type: "wireguard",
    ListenPort: 1,
    ListenPortV6: 2,
    PSK: keyOf(1),
    PersistentKeepaliveInterval: 25,
    Mode: "auto",
  };
  expect(configOf(wireguard).backend).toMatchObject({
    listenPort: 1,
    listenPortV6: 2,
    presharedKey: keyOf(1),
    keepaliveSeconds: 25,
    wireguardMode: "auto",
  });
  expect(configOf({ Type: "ipip", DirectRouting: true }, { EnableNFTables: true })).toMatchObject({
    usesNftables: true,
    backend: { directRouting: true },
  });
});

test("announcements are spelt as upstream spells them", () => {
  const addresses = ["172.30.0.1", "fd00:30::1"].map((text) => parseAddress(text)!);
  const announce = (type: string, more = {}) =>
    announcementOf(configOf({ Type: type }, more), addresses, identityOf(1));
  expect(encodeLeaseValue(announce("vxlan"))).toBe(
    '{"PublicIP":"172.30.0.1","PublicIPv6":null,"BackendType":"vxlan","BackendData":{"VNI":1,"VtepMAC":"02:00:00:00:00:01"}}',
  );
  expect(encodeLeaseValue(announce("wireguard", IPV6))).toBe(
    '{"PublicIP":"172.30.0.1","PublicIPv6":"fd00:30::1","BackendType":"wireguard",' +
      `"BackendData":{"PublicKey":"${keyOf(1)}","Port":51820},"BackendV6Data":{"PublicKey":"${keyOf(1)}","Port":51821}}`,
  );
  const withoutIpv4 = (type: string) =>
    JSON.parse(new NodeFormat("f.test").patchFor(jsonObject(), announce(type, { ...IPV6, EnableIPv4: false }))).metadata
      .annotations;
  expect(Object.keys(withoutIpv4("vxlan")).join()).toBe(
    "f.test/backend-type,f.test/backend-v6-data,f.test/kube-subnet-manager,f.test/public-ipv6",
  );
  expect(withoutIpv4("host-gw")).toMatchObject({
    "f.test/public-ip": "0.0.0.0",
    "f.test/backend-data": "null",
    "f.test/backend-v6-data": "null",
  });
});

test("whatever is announced, the peers are those that a plain search from the oldest would keep", () => {
  const number = fc.integer({ min: 1, max: 9 });
  const subnet = fc
    .tuple(fc.nat(15), fc.integer({ min: 21, max: 26 }))
    .map(([third, length]) => `10.244.${third}.64/${length}`);
  const nodes = fc.array(fc.record({ subnet, address: number, identity: number }), { maxLength: 12 });
  forAll(nodes, 300, (wishes) => {
    const kept = [{ subnet: "10.244.9.0/24", address: 9, identity: 9, name: "" }];
    wishes.forEach((wish, position) => {
      const collides = (other) =>
        parsePrefix(other.subnet)!.overlaps(parsePrefix(wish.subnet)!) ||
        other.address === wish.address ||
        other.identity === wish.identity;
      if (!kept.some(collides)) kept.push({ ...wish, name: `n${position}` });
    });
    const candidates = wishes.map((wish, position) => candidate(VXLAN, position, wish)).reverse();
    expect(chosen(VXLAN, candidates)).toEqual(
      kept
        .slice(1)
        .map(({ name }) => name)
        .sort(),
    );
  });
});

test("a peer in use, and an address that a kubelet reports, win over an older node", () => {
  expect(chosen(VXLAN, [candidate(VXLAN, 1, { identity: 2 })], [candidate(VXLAN, 2)])).toEqual(["n2"]);
  expect(chosen(VXLAN, [candidate(VXLAN, 1, { address: 2 }), candidate(VXLAN, 2, { isReported: true })])).toEqual([
    "n2",
  ]);
});

test("a machine that takes over a dead Node's address, or its device too, is not shut out", () => {
  const dead = candidate(VXLAN, 1, { isReported: true });
  expect(chosen(VXLAN, [candidate(VXLAN, 2, { address: 1, isReported: true })], [dead])).toEqual(["n1", "n2"]);
  expect(chosen(VXLAN, [candidate(VXLAN, 2, { address: 1, identity: 1, isReported: true })], [dead])).toEqual([
    "n1",
    "n2",
  ]);
  expect(chosen(VXLAN, [candidate(VXLAN, 2, { identity: 1, isReported: true })], [dead])).toEqual(["n1"]);
  expect(chosen(VXLAN, [candidate(VXLAN, 2, { address: 9, isReported: true })])).toEqual([]);
});

test("WireGuard peers may share an address, but no key", () => {
  const wishes = [{}, { address: 1 }, { address: 9 }, { identity: 1 }, { identity: 9 }];
  expect(
    chosen(
      WIREGUARD,
      wishes.map((wish, position) => candidate(WIREGUARD, position + 1, wish)),
    ),
  ).toEqual(["n1", "n2", "n3"]);
});

test.for([
  [`{"PublicKey":"${keyOf(1)}"}`, ""],
  [`{"PublicKey":"${keyOf(1)}","Port":65536}`, "is not a port"],
  [`{"PublicKey":"${keyOf(1).replace("=", "")}"}`, "no usable PublicKey"],
  [`{"PublicKey":"${keyOf(1).replace("E=", "F=")}"}`, "no usable PublicKey"],
  ["null", "no usable PublicKey"],
])("WireGuard's data %s", ([data, refusal]) => {
  const announcement = { ...announcementOf(WIREGUARD, [parseAddress("172.30.0.1")!], NO_IDENTITY), data };
  const entry = { name: "n", createdAt: 1, subnets: ["10.244.1.0/24"], announcement, reportedAddresses: [] };
  expect(parseCandidate(WIREGUARD, entry).refusal).toEqual(refusal && expect.stringContaining(refusal));
});

test("a subnet is picked from the free ones of the pool, and none is overlooked", () => {
  const json = jsonOf({ Network: "10.244.0.0/20", Backend: { Type: "alloc" } });
  const pools = parseSubnetPools(json, parseNetworkConfig(json));
  const subnet = fc
    .tuple(fc.nat(17), fc.integer({ min: 21, max: 26 }))
    .map(([third, length]) => parsePrefix(`10.244.${third}.64/${length}`)!.network());
  const all = Array.from({ length: 15 }, (_, position) => parsePrefix(`10.244.${position + 1}.0/24`)!);
  forAll(fc.array(subnet), 300, (others) => {
    const free = all.filter((candidate) => !others.some((other) => other.overlaps(candidate))).map(({ text }) => text);
    const taken = [...others];
    for (let count = 0; count < free.length; count++) taken.push(...pickSubnets(pools, taken, []));
    expect(
      taken
        .slice(others.length)
        .map(({ text }) => text)
        .sort(),
    ).toEqual(free.sort());
    expect(() => pickSubnets(pools, taken, [])).toThrow("out of subnets");
  });
});

test("a key that covers countless IPv6 subnets is passed in one step", () => {
  const json = jsonOf({
    Network: "10.244.0.0/16",
    EnableIPv6: true,
    IPv6Network: "fd00::/8",
    Backend: { Type: "alloc" },
  });
  const pools = parseSubnetPools(json, parseNetworkConfig(json));
  expect(pickSubnets(pools, [parsePrefix("fd00::/9")!], [])[1].text).toMatch(/^fd80:/);
});
