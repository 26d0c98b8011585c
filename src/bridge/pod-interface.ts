// The pod's end of the veth.
import { CniError, IO_FAILURE, quoted, TRY_AGAIN_LATER } from "../cni/errors.ts";
import type { Route } from "../cni/route.ts";
import type { Address } from "../ip/address.ts";
import { listAddressesOf, newAddress } from "../netlink/address.ts";
import { setMac, setUp, setUpWithArpNotify } from "../netlink/link-requests.ts";
import { type Link, linkByIndex } from "../netlink/link.ts";
import { newRoute } from "../netlink/route.ts";
import { RTMGRP_IPV6_IFADDR, RTMGRP_LINK } from "../netlink/rtnetlink-abi.ts";
import { type Change, type Netlink, NETLINK_ROUTE, openNetlink, watchRouting } from "../netlink/socket.ts";
import { EEXIST } from "../sys/errno.ts";
import type { Namespace } from "../sys/namespace.ts";
import { ensureSysctl, trySysctl } from "../sys/sysctl.ts";
import { type Addressing, hasFamily, nextHopOf } from "./addressing.ts";
import { requireLink } from "./bridge-device.ts";
import type { BridgeConfig } from "./config.ts";

/** The kernel acts on a carrier within a second. */
const CARRIER_TIMEOUT_MS = 2500;
const DAD_TIMEOUT_MS = 5000;

/** Must run inside the pod's namespace. */
function setPodSysctls(name: string, config: BridgeConfig, addressing: Addressing): void {
  if (addressing.ips.length === 0) return;
  trySysctl(`ipv6/conf/${name}/accept_dad`, config.enableDad ? "1" : "0");
  if (config.enableDad) trySysctl(`ipv6/conf/${name}/enhanced_dad`, "1");
  if (!hasFamily(addressing.ips, 6)) return;
  ensureSysctl("ipv6/conf/lo/disable_ipv6", "0");
  ensureSysctl(`ipv6/conf/${name}/disable_ipv6`, "0");
  trySysctl(`ipv6/conf/${name}/keep_addr_on_down`, "1");
  trySysctl(`ipv6/conf/${name}/ndisc_notify`, "1");
}

/** Usually the link is running by the time that we look, and no second socket is needed. */
function awaitRunning(socket: Netlink, index: number, watchLinks: () => Netlink): boolean {
  const isRunning = (): boolean => linkByIndex(socket, index)?.isRunning === true;
  if (isRunning()) return true;
  using watch = watchLinks();
  return watch.waitUntil(CARRIER_TIMEOUT_MS, isRunning);
}

export function awaitHostLink(host: Netlink, link: Link): boolean {
  return awaitRunning(host, link.index, () => watchRouting(RTMGRP_LINK));
}

function describeRoute(route: Route, nextHop: Address | undefined, name: string): string {
  const via = nextHop === undefined ? "" : ` via ${nextHop.text}`;
  const attributes = `metric ${route.priority} (Scope: ${route.scope ?? 0}, Table: ${route.table ?? 0})`;
  return `${route.dst.text}${via} dev ${name} ${attributes}`;
}

export class PodInterface {
  readonly link: Link;
  readonly #socket: Netlink;
  readonly #namespace: Namespace;
  readonly #config: BridgeConfig;
  readonly #addressing: Addressing;

  /** Enters the namespace once, for the sysctls and a socket that stays there. */
  constructor(namespace: Namespace, name: string, config: BridgeConfig, addressing: Addressing) {
    const socket = namespace.enter(() => {
      setPodSysctls(name, config, addressing);
      return openNetlink(NETLINK_ROUTE);
    });
    this.#socket = socket;
    this.#namespace = namespace;
    this.#config = config;
    this.#addressing = addressing;
    this.link = requireLink(socket, name);
  }

  [Symbol.dispose](): void {
    this.#socket.close();
  }

  #watch(groups: number): Netlink {
    return this.#namespace.enter(() => watchRouting(groups));
  }

  #awaitDuplicateDetection(): void {
    const { index, name } = this.link;
    const problem = `failed to settle addresses for ${quoted(name)}`;
    using watch = this.#watch(RTMGRP_IPV6_IFADDR);
    const isSettled = watch.waitUntil(DAD_TIMEOUT_MS, () => {
      const addresses = listAddressesOf(this.#socket, index, 6);
      const duplicate = addresses.find((address) => address.isDuplicate);
      if (duplicate === undefined) return addresses.every((address) => !address.isTentative);
      const cause = `link ${name} has address ${duplicate.prefix.address.text} in DADFAILED state`;
      throw new CniError(TRY_AGAIN_LATER, `${problem}: ${cause}`, "something else on the bridge uses that address");
    });
    if (!isSettled) throw new CniError(TRY_AGAIN_LATER, `${problem}: they are still tentative`, "");
  }

  /**
   * Brings the interface up, with its addresses and routes. The requests go together: soon after the first, the kernel
   * floods the bridge with IPv6 announcements, and holds the lock that the others need while it does.
   */
  configure(): void {
    const { index, name } = this.link;
    const { ips, routes } = this.#addressing;
    const up = ips.length === 0 ? setUp(index) : setUpWithArpNotify(index);
    const changes: Change[] = [{ operation: `bring ${name} up`, request: up, harmless: 0 }];
    for (const { address } of ips) {
      const operation = `failed to add IP addr ${address.text} to ${quoted(name)}`;
      changes.push({ operation, request: newAddress(index, address, this.#config.enableDad), harmless: 0 });
    }
    for (const route of routes) {
      const nextHop = nextHopOf(route, ips);
      const operation = `failed to add route '${describeRoute(route, nextHop, name)}'`;
      // The interface is new, so a route that exists is one that the list has twice.
      changes.push({ operation, request: newRoute(index, route, nextHop), harmless: EEXIST });
    }
    this.#socket.changeAll(changes);

    if (!hasFamily(ips, 6)) return;
    // Until then, IPv6 does not listen for its neighbours' questions.
    if (!awaitRunning(this.#socket, index, () => this.#watch(RTMGRP_LINK))) {
      throw new CniError(IO_FAILURE, `${name} has no carrier`, "something has taken its host end down");
    }
    if (this.#config.enableDad) this.#awaitDuplicateDetection();
  }

  /**
   * Tells the host and the neighbours, who may remember the last holder of these addresses. Setting a MAC, even the
   * same one, makes the kernel send gratuitous ARP and neighbour advertisements. A packet socket would take tens of
   * milliseconds to close. The bridge port must be forwarding by now.
   */
  announce(): void {
    if (this.#addressing.ips.length > 0)
      this.#socket.change("announce the pod", setMac(this.link.index, this.link.mac));
  }
}
