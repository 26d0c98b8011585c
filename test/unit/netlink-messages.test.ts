// The `netlink` package as a second opinion: it reads what we write, and writes what we read.
import { AttrStream, ifla, parseMessages, rt } from "netlink";
import { describe, expect, test } from "vitest";
import { plainRoute } from "../../src/ip/route.ts";
import { parseAddress } from "../../src/ip/address.ts";
import { parsePrefix } from "../../src/ip/prefix.ts";
import { decodeAddress, deleteAddress, newAddress } from "../../src/netlink/route/address.ts";
import type { Request } from "../../src/netlink/codec.ts";
import * as requests from "../../src/netlink/route/link-requests.ts";
import { decodeLink } from "../../src/netlink/route/link.ts";
import { decodeRoute, newRoute } from "../../src/netlink/route/route.ts";
import { int32 } from "./support/scripted-kernel.ts";

const [REQUEST, ACK, ECHO, EXCL, CREATE] = [0x1, 0x4, 0x8, 0x200, 0x400];
const MAC = "fe:01:02:03:04:05";
const MAC_BYTES = Buffer.of(0xfe, 1, 2, 3, 4, 5);

function decoded(request: Request, type: string, flags: number): any {
  const messages = parseMessages(request.encode(7));
  expect(messages).toMatchObject([{ type: rt.MessageType[type], flags: REQUEST | ACK | flags, seq: 7 }]);
  return rt.parseMessage(messages[0].type, messages[0].data as Buffer);
}

function encoded(format, message) {
  const stream = new AttrStream();
  format(message, stream);
  return Buffer.concat(stream.bufs);
}

describe("the package reads our request for", () => {
  test("a bridge", () => {
    const { attrs } = decoded(
      requests.newBridge({ name: "cni0", mac: MAC, mtu: 1450 }, true),
      "NEWLINK",
      CREATE | EXCL,
    );
    expect(attrs).toMatchObject({ ifname: "cni0", address: MAC_BYTES, mtu: 1450 });
    const info = ifla.parseInfo(attrs.linkinfo);
    expect(info.kind).toBe("bridge");
    expect(ifla.parseBridge(info.data!)).toEqual({ vlanFiltering: Buffer.of(1) });
  });

  test("a veth pair", () => {
    const [port, peer] = [
      { name: "veth01234567", mac: MAC, mtu: 1450 },
      { name: "eth0", mac: "", mtu: 1450 },
    ];
    const { data, attrs } = decoded(requests.newVeth(port, 3, peer, 9), "NEWLINK", CREATE | EXCL | ECHO);
    expect(data).toMatchObject({ index: 0, flags: { up: true }, change: { up: true } });
    expect(attrs).toMatchObject({ ifname: port.name, address: MAC_BYTES, mtu: 1450, master: 3, txqlen: 0 });
    const info = ifla.parseInfo(attrs.linkinfo);
    expect(info.kind).toBe("veth");
    // The package does not know veth's one attribute, which holds a whole link message.
    const far = rt.parseLinkMessage(info.data!.subarray(4));
    expect(far.attrs).toEqual({ ifname: "eth0", mtu: 1450, numTxQueues: 1, numRxQueues: 1, netNsFd: 9 });
  });

  test("a port's alias and flags", () => {
    // The package insists on a final NUL, which the kernel does not need.
    const { attrs } = decoded(requests.configurePort(4, "alias\0", true, true), "NEWLINK", 0);
    expect(attrs.ifalias).toBe("alias");
    const info = ifla.parseInfo(attrs.linkinfo);
    expect(info.slaveKind).toBe("bridge");
    expect(ifla.parseBridgePort(info.slaveData!)).toEqual({ mode: 1, isolated: Buffer.of(1) });
  });

  test("a change of one flag, and a deletion", () => {
    const { data } = decoded(requests.setPromiscuous(4), "NEWLINK", 0);
    expect([data.index, data.flags, data.change]).toEqual([4, { promisc: true }, { promisc: true }]);
    expect(decoded(requests.deleteLink(4), "DELLINK", 0).data.index).toBe(4);
  });

  test("an address", () => {
    const v4 = decoded(newAddress(2, parsePrefix("10.1.0.2/24")!, false), "NEWADDR", CREATE | EXCL);
    expect(v4.data).toMatchObject({ family: 2, prefixlen: 24, index: 2 });
    const local = Buffer.of(10, 1, 0, 2);
    expect(v4.attrs).toEqual({ local, address: local, broadcast: Buffer.of(10, 1, 0, 255) });

    const prefix = parsePrefix("fd00::2/64")!;
    const v6 = decoded(newAddress(2, prefix, false), "NEWADDR", CREATE | EXCL);
    expect(v6.data).toMatchObject({ family: 10, prefixlen: 64, flags: { nodad: true } });
    expect(decoded(deleteAddress(2, prefix), "DELADDR", 0).attrs).toEqual(v6.attrs);
  });

  test("a route with every option", () => {
    const options = { mtu: 1400, advmss: 1360, priority: 0xffffffff, table: 1000 };
    const route = { ...plainRoute(parsePrefix("10.2.0.0/16")!, undefined), ...options };
    const { data, attrs } = decoded(newRoute(2, route, parseAddress("10.1.0.1")), "NEWROUTE", CREATE);
    expect(data).toMatchObject({ family: 2, dstLen: 16, type: "UNICAST", protocol: "BOOT", scope: "UNIVERSE" });
    expect(attrs).toEqual({
      dst: Buffer.of(10, 2, 0, 0),
      gateway: Buffer.of(10, 1, 0, 1),
      oif: 2,
      table: 1000,
      priority: 0xffffffff,
      metrics: { mtu: int32(1400), advmss: int32(1360) },
    });
  });
});

describe("we read the package's message for", () => {
  test("a link", () => {
    const linkinfo = ifla.formatInfo({ kind: "veth" });
    const attrs = {
      ifname: "veth0",
      address: MAC_BYTES,
      mtu: 1450,
      master: 3,
      link: int32(2),
      ifalias: "pod",
      linkinfo,
    };
    const link = decodeLink(encoded(rt.formatLinkMessage, { data: { index: 5, flags: { up: true } }, attrs }));
    expect(link).toMatchObject({ index: 5, name: "veth0", kind: "veth", mac: MAC, mtu: 1450, alias: "pod" });
    expect(link).toMatchObject({ isUp: true, isPromiscuous: false, master: 3, peerIndex: 2, peerNamespace: undefined });
  });

  test("an address with a peer", () => {
    const data = { family: 2, prefixlen: 32, index: 2, flags: { tentative: true } };
    const attrs = { address: Buffer.of(10, 1, 0, 1), local: Buffer.of(10, 1, 0, 2) };
    expect(decodeAddress(encoded(rt.formatAddressMessage, { data, attrs }))).toMatchObject({
      linkIndex: 2,
      prefix: { text: "10.1.0.2/32" },
      isGlobal: true,
      isTentative: true,
      isDuplicate: false,
    });
  });

  test("a default route", () => {
    const data = { family: 2, table: 254, type: "UNICAST" };
    const attrs = { gateway: Buffer.of(10, 1, 0, 1), oif: 2 };
    expect(decodeRoute(encoded(rt.formatRouteMessage, { data, attrs }))).toMatchObject([
      { dst: { text: "0.0.0.0/0" }, gateway: { text: "10.1.0.1" }, linkIndex: 2, table: 254 },
    ]);
  });
});
