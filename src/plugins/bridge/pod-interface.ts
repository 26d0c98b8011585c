// Configures the pod's end of the veth.
import { CniError, IO_FAILURE, TRY_AGAIN_LATER } from "../../cni/errors.ts";
import { quoted } from "../../cni/messages.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import type { Address } from "../../ip/address.ts";
import type { Route } from "../../ip/route.ts";
import { RTMGRP_IPV6_IFADDR, RTMGRP_LINK } from "../../netlink/route/abi.ts";
import { listAddressesOf, newAddress } from "../../netlink/route/address.ts";
import { awaitRunning } from "../../netlink/route/carrier.ts";
import { setMac, setUp, setUpWithArpNotify } from "../../netlink/route/link-requests.ts";
import { type Link, requireLink } from "../../netlink/route/link.ts";
import { newRoute } from "../../netlink/route/route.ts";
import { type BatchedChange, type Netlink, NETLINK_ROUTE, openNetlink, watchRouting } from "../../netlink/socket.ts";
import { EEXIST } from "../../sys/errno.ts";
import type { Namespace } from "../../sys/namespace.ts";
import { ensureSysctl, trySysctl } from "../../sys/sysctl.ts";
import { type Addressing, hasFamily, nextHopOf } from "./addressing.ts";

const DAD_TIMEOUT_MS = 5000;
/** Changes are sent in batches of this size, which bounds the memory that a very long list of routes takes. */
const MAX_PENDING_CHANGES = 256;

// The next two functions must run inside the pod's namespace.

function setDadSysctls(name: string, enableDad: boolean): void {
  trySysctl(`ipv6/conf/${name}/accept_dad`, enableDad ? "1" : "0");
  if (enableDad) trySysctl(`ipv6/conf/${name}/enhanced_dad`, "1");
}

function setIpv6Sysctls(name: string): void {
  ensureSysctl("ipv6/conf/lo/disable_ipv6", "0");
  ensureSysctl(`ipv6/conf/${name}/disable_ipv6`, "0");
  trySysctl(`ipv6/conf/${name}/keep_addr_on_down`, "1");
  trySysctl(`ipv6/conf/${name}/ndisc_notify`, "1");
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
  #isUp = false;

  /** The socket is opened in the namespace, and stays there. */
  constructor(namespace: Namespace, name: string, config: BridgeConfig) {
    const socket = namespace.enter(() => {
      if (config.ipamType !== "") setDadSysctls(name, config.enableDad);
      return openNetlink(NETLINK_ROUTE);
    });
    this.#socket = socket;
    this.#namespace = namespace;
    this.#config = config;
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

  bringUp(): void {
    if (this.#isUp) return;
    const { index, name } = this.link;
    this.#socket.change(`bring ${name} up`, this.#config.ipamType === "" ? setUp(index) : setUpWithArpNotify(index));
    this.#isUp = true;
  }

  configure(addressing: Addressing): void {
    const { index, name } = this.link;
    const { ips, routes } = addressing;
    if (hasFamily(ips, 6)) {
      this.#namespace.enter(() => setIpv6Sysctls(name));
    }
    let changes: BatchedChange[] = [];
    for (const { address } of ips) {
      const operation = `failed to add IP addr ${address.text} to ${quoted(name)}`;
      changes.push({ operation, request: newAddress(index, address, this.#config.enableDad), ignoredErrno: 0 });
    }
    for (const route of routes) {
      const nextHop = nextHopOf(route, ips);
      const operation = `failed to add route '${describeRoute(route, nextHop, name)}'`;
      // The interface is new, so a route that exists is one that the list has twice.
      changes.push({ operation, request: newRoute(index, route, nextHop), ignoredErrno: EEXIST });
      if (changes.length < MAX_PENDING_CHANGES) continue;
      this.#socket.changeAll(changes);
      changes = [];
    }
    this.#socket.changeAll(changes);

    if (!hasFamily(ips, 6)) return;
    // IPv6 does not answer neighbour solicitations until the link is running.
    if (!awaitRunning(this.#socket, index, () => this.#watch(RTMGRP_LINK))) {
      throw new CniError(IO_FAILURE, `${name} has no carrier`, "something has taken its host end down");
    }
    if (this.#config.enableDad) this.#awaitDuplicateDetection();
  }

  /**
   * Announces the addresses to the host and the neighbours, who may remember their last holder. Setting a MAC, even the
   * same one, makes the kernel send gratuitous ARP and neighbour advertisements. A packet socket would take tens of
   * milliseconds to close. The bridge port must be forwarding by now.
   */
  announce(): void {
    if (this.#config.ipamType !== "") this.#socket.change("announce the pod", setMac(this.link.index, this.link.mac));
  }
}
