// The link that tuning works on: the pod's interface, and the host's end of it if it is a veth.
import { compareLink, readLinkSettings } from "../../attachments/tuning/link-settings.ts";
import { hostEndOf, routeSocketIn } from "../../attachments/veths/pod-namespace.ts";
import type { LinkSettings } from "../../config/tuning.ts";
import { setMtu } from "../../netlink/route/link-requests.ts";
import { type Link, linkByName } from "../../netlink/route/link.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import type { Namespace } from "../../sys/namespace.ts";

export class PodLink {
  readonly host: Netlink;
  /** The index of the pod's interface, or 0 if it has none of that name. */
  readonly index: number;
  readonly hostEnd: Link | undefined;
  readonly #pod: Netlink;

  constructor(namespace: Namespace, ifName: string) {
    const pod = routeSocketIn(namespace);
    const host = openNetlink(NETLINK_ROUTE);
    const podEnd = linkByName(pod, ifName);
    this.#pod = pod;
    this.host = host;
    this.index = podEnd?.index ?? 0;
    this.hostEnd = podEnd === undefined ? undefined : hostEndOf(host, namespace, podEnd);
  }

  [Symbol.dispose](): void {
    this.#pod.close();
    this.host.close();
  }

  settings(): LinkSettings | undefined {
    return readLinkSettings(this.#pod, this.index);
  }

  /** Changes the settings that differ, and the MTU of the host's end unless `hostMtu` is 0. One refusal does not stop the rest. */
  change(wanted: LinkSettings, hostMtu: number): void {
    const current = this.settings();
    const hostEnd = this.hostEnd;
    if (hostEnd !== undefined && hostMtu !== 0)
      this.host.change(`set the MTU of ${hostEnd.name}`, setMtu(hostEnd.index, hostMtu));
    if (current !== undefined)
      this.#pod.changeAll(compareLink(this.index, current, wanted).map((difference) => difference.change));
  }
}
