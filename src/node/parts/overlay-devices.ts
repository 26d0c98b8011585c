// The part of the node that is the daemon's tunnel devices. A device is kept, with its MAC and its peers, unless it
// differs in something that the kernel cannot change.
import { formatMac } from "../../ip/mac.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { RT_TABLE_LOCAL, RTPROT_KERNEL } from "../../netlink/route/abi.ts";
import { deleteAddress, listAddresses, newAddress } from "../../netlink/route/address.ts";
import { deleteLink, setMac, setMaster, setMtu, setUp, setVxlanLearning } from "../../netlink/route/link-requests.ts";
import { type Link, linkByIndex, linkByName, requireLink } from "../../netlink/route/link.ts";
import { routeTo } from "../../netlink/route/route-lookup.ts";
import { deleteRoute, type KernelRoute } from "../../netlink/route/route.ts";
import { newTunnelDevice, readTunnelSettings, type TunnelSettings } from "../../netlink/route/tunnel.ts";
import type { Netlink } from "../../netlink/socket.ts";
import {
  openGenericNetlink,
  readWireguardSettings,
  setWireguardSettings,
  wireguardTarget,
} from "../../netlink/wireguard.ts";
import { usableMac } from "../../overlay/announcement.ts";
import type { WantedDevice } from "../../overlay/wanted.ts";
import { EADDRNOTAVAIL, EEXIST, EOPNOTSUPP } from "../../sys/errno.ts";
import { kernelRandomBytes } from "../../sys/kernel-random.ts";
import { trySysctl } from "../../sys/sysctl.ts";
import { Drift, type Drifts, MendStep, restoring } from "../findings/drift.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { DevicesSpec, KnownDevice } from "../spec/wanted-overlay.ts";

/** linux/rtnetlink.h */
const RTN_BROADCAST = 3;

function deviceDrift(name: string, aspect: string, state: string, change: () => void): Drift {
  const drift = new Drift("overlay", "tunnel-broken", `the tunnel ${name} is not as configured`, state, undefined);
  return drift
    .because(aspect)
    .about(name)
    .mendedBy(restoring("tunnel", name, state, new MendStep(change)));
}

/** Fills in the MAC and the port that this daemon has used so far, where the config leaves them open. */
function withKnown(wanted: WantedDevice, known: KnownDevice | undefined): WantedDevice {
  if (known === undefined || wanted.kind !== "vxlan") return wanted;
  const { name, kind, families, mtu, addresses } = wanted;
  const { local, uplinkIndex, vni, port, remote, hasGbp, learns } = wanted.settings;
  const settings: TunnelSettings = { local, uplinkIndex, vni, port: port ?? known.port, remote, hasGbp, learns };
  return { name, kind, families, mtu, mac: known.mac, settings, addresses };
}

/** Returns a unicast MAC that is locally administered. udev replaces a MAC that the kernel has picked, but not this. */
function randomMac(): string {
  const bytes = kernelRandomBytes(6);
  bytes.writeUInt8((bytes.readUInt8(0) & 0xfc) | 0x02, 0);
  return formatMac(bytes);
}

/** Says why the link cannot become the wanted device, or nothing. */
function incompatibility(wanted: WantedDevice, link: Link, found: TunnelSettings): string {
  const { local, uplinkIndex, vni, port, hasGbp } = wanted.settings;
  if (link.kind !== wanted.kind) return `was no ${wanted.kind} device`;
  if (wanted.kind === "wireguard") return "";
  if (found.local?.text !== local?.text) return `sent from ${found.local?.text ?? "any address"}`;
  if (wanted.kind === "ipip") return found.remote === undefined ? "" : "had a fixed far end";
  if (found.vni !== vni) return `had the VNI ${found.vni ?? 0}`;
  if (found.uplinkIndex !== 0 && found.uplinkIndex !== uplinkIndex) return "was on another uplink";
  if (port !== undefined && found.port !== port) return `had the port ${found.port ?? 0}`;
  return found.hasGbp === hasGbp ? "" : `had GBP ${found.hasGbp ? "on" : "off"}`;
}

/** The kernel clears and sets a few bits at either end of a private key, as Curve25519 demands, and reports the result. */
function isSamePrivateKey(a: string, b: string): boolean {
  const significant = (key: string): string => {
    const bytes = Buffer.from(key, "base64");
    bytes.writeUInt8(bytes.readUInt8(0) & 0xf8, 0);
    bytes.writeUInt8(bytes.readUInt8(31) & 0x3f, 31);
    return bytes.toString("base64");
  };
  return a !== "" && b !== "" && significant(a) === significant(b);
}

function configureWireguard(spec: DevicesSpec, wanted: WantedDevice, index: number): void {
  using socket = openGenericNetlink();
  const port = wanted.settings.port ?? 0;
  const request = setWireguardSettings(wireguardTarget(socket, index), spec.privateKey, port);
  socket.change(`give ${wanted.name} its key and the port ${port}`, request);
}

function addAddress(socket: Netlink, link: Link, address: Prefix): void {
  socket.changeUnless(EEXIST, `add ${address.text} to ${link.name}`, newAddress(link.index, address, false));
}

/** A peer's router advertisements must not configure this host. In a pod that may fail. */
function bringUp(socket: Netlink, link: Link): void {
  trySysctl(`ipv6/conf/${link.name}/accept_ra`, "0");
  socket.change(`bring ${link.name} up, which needs its UDP port to be free`, setUp(link.index));
}

/** Peers know the node by its MAC, so a new device takes the announced one, or else that of the device that it replaces. */
function createDevice(spec: DevicesSpec, wanted: WantedDevice, socket: Netlink, old: Link | undefined): void {
  const { name, kind, mtu } = wanted;
  const oldMac = old === undefined ? "" : usableMac(old.mac);
  const mac = kind === "vxlan" ? wanted.mac || oldMac || randomMac() : "";
  if (old !== undefined) socket.change(`delete ${name}`, deleteLink(old.index));
  if (!socket.changeUnless(EOPNOTSUPP, `create ${name}`, newTunnelDevice({ name, mac, mtu }, kind, wanted.settings))) {
    throw new Error(`create ${name}: the kernel has no ${kind} devices; run "modprobe ${kind}" on the host`);
  }
  const link = requireLink(socket, name);
  if (kind === "wireguard") configureWireguard(spec, wanted, link.index);
  for (const address of wanted.addresses) addAddress(socket, link, address);
  bringUp(socket, link);
}

/**
 * Before Linux 5.14, the first address of the bridge's subnet is a broadcast address too. Of the two meanings the older
 * wins, so a device that is made after the bridge would get no answers.
 */
function broadcastDrift(link: Link, dst: Prefix, socket: Netlink): Drift | undefined {
  if (dst.address.family === 6) return undefined;
  const { errno, isLocal, linkIndex } = routeTo(socket, dst.address);
  if (errno !== 0 || isLocal || linkIndex === link.index) return undefined;
  const route: KernelRoute = {
    dst,
    gateway: undefined,
    linkIndex,
    table: RT_TABLE_LOCAL,
    type: RTN_BROADCAST,
    protocol: RTPROT_KERNEL,
    metric: 0,
  };
  const remove = (): void => socket.change(`remove the broadcast route for ${dst.text}`, deleteRoute(route));
  return deviceDrift(link.name, "broadcast", `shared ${dst.address.text} with a broadcast route`, remove);
}

/** The new address goes on before the old one comes off, since a link without an IPv4 address loses its routes. */
function compareAddresses(spec: DevicesSpec, wanted: WantedDevice, link: Link, socket: Netlink, drifts: Drifts): void {
  if (wanted.addresses.length === 0) return;
  const held = listAddresses(socket, link.index).map((entry) => entry.prefix);
  for (const address of wanted.addresses) {
    if (held.some((prefix) => prefix.text === address.text)) drifts.add(broadcastDrift(link, address, socket));
    else
      drifts.add(deviceDrift(link.name, "address", `lacked ${address.text}`, () => addAddress(socket, link, address)));
  }
  for (const address of held) {
    const isOurs = spec.networks.some((network) => network.contains(address.address));
    if (!isOurs || wanted.addresses.some((prefix) => prefix.text === address.text)) continue;
    const remove = (): void => {
      socket.changeUnless(
        EADDRNOTAVAIL,
        `remove ${address.text} from ${link.name}`,
        deleteAddress(link.index, address),
      );
    };
    drifts.add(deviceDrift(link.name, "other address", `had ${address.text}`, remove));
  }
}

function compareDevice(spec: DevicesSpec, configured: WantedDevice, socket: Netlink, drifts: Drifts): void {
  const known = spec.knownDevices.find((device) => device.name === configured.name);
  const wanted = withKnown(configured, known);
  const { name, mtu } = wanted;
  const link = linkByName(socket, name);
  if (link === undefined) {
    // Under another name, the device would still hold the VNI or the port.
    const holder = known === undefined ? undefined : linkByIndex(socket, known.index);
    const renamed = holder?.kind === wanted.kind ? holder : undefined;
    const state = renamed === undefined ? "was missing" : `was renamed to ${renamed.name}`;
    return drifts.add(deviceDrift(name, "device", state, () => createDevice(spec, wanted, socket, renamed)));
  }
  const found = readTunnelSettings(socket, link);
  const fault = incompatibility(wanted, link, found);
  if (fault !== "")
    return drifts.add(deviceDrift(name, "device", fault, () => createDevice(spec, wanted, socket, link)));

  if (link.master !== 0) {
    const change = (): void => socket.change(`take ${name} out of its bridge`, setMaster(link.index, 0));
    drifts.add(deviceDrift(name, "master", "was a port of another link", change));
  }
  if (known !== undefined && wanted.kind === "vxlan" && link.mac !== wanted.mac) {
    const change = (): void => socket.change(`give ${name} its MAC`, setMac(link.index, wanted.mac));
    drifts.add(deviceDrift(name, "mac", `had the MAC ${link.mac}`, change));
  }
  if (link.mtu !== mtu) {
    const change = (): void => socket.change(`set the MTU of ${name} to ${mtu}`, setMtu(link.index, mtu));
    drifts.add(deviceDrift(name, "mtu", `had the MTU ${link.mtu}`, change));
  }
  if (found.learns !== wanted.settings.learns) {
    const change = (): void => socket.change(`switch learning on ${name}`, setVxlanLearning(link.index, !found.learns));
    drifts.add(deviceDrift(name, "learning", `had learning ${found.learns ? "on" : "off"}`, change));
  }
  if (wanted.kind === "wireguard") {
    const { port, privateKey } = readWireguardSettings(link.index);
    if (port !== wanted.settings.port || !isSamePrivateKey(privateKey, spec.privateKey)) {
      drifts.add(
        deviceDrift(name, "key", "had another key or port", () => configureWireguard(spec, wanted, link.index)),
      );
    }
  }
  compareAddresses(spec, wanted, link, socket, drifts);
  if (!link.isUp) drifts.add(deviceDrift(name, "down", "was down", () => bringUp(socket, link)));
}

export function compareOverlayDevices(spec: DevicesSpec, snapshot: Snapshot, drifts: Drifts): void {
  for (const wanted of spec.devices) compareDevice(spec, wanted, snapshot.socket, drifts);
}
