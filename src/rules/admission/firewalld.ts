// Admitting an address through firewalld, as a source of a zone. Nothing is made permanent, so a reload drops it.
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import type { Reply } from "../../dbus/message.ts";
import { openSystemBus, type SystemBus } from "../../dbus/system-bus.ts";
import type { Address } from "../../ip/address.ts";
import { NFPROTO_INET } from "../../netlink/nftables/abi.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { Table } from "../../netlink/nftables/table.ts";
import { SystemError } from "../../sys/errno.ts";
import { isOwnNamespace } from "../../sys/namespace.ts";

const SERVICE = "org.fedoraproject.FirewallD1";
const OBJECT = "/org/fedoraproject/FirewallD1";

/** firewalld refused a call, or could not be asked. */
export class FirewalldFailure extends CniError {}

/**
 * "absent" means that no firewalld filters this network namespace. "unreachable" means that its table is here, but the
 * bus does not answer, as in a container that does not have the host's.
 */
export type FirewalldState = "running" | "absent" | "unreachable";

export function hasFirewalldTable(nft: Nftables): boolean {
  return nft.hasTable(new Table(NFPROTO_INET, "firewalld"));
}

export function sourceText(address: Address): string {
  return `${address.text}/${address.bytes.length * 8}`;
}

/** One call's connection to firewalld, which opens on first use. */
export class Firewalld {
  readonly #nft: Nftables;
  #bus: SystemBus | undefined = undefined;
  #state: FirewalldState | undefined = undefined;

  constructor(nft: Nftables) {
    this.#nft = nft;
  }

  close(): void {
    this.#bus?.close();
    this.#bus = undefined;
  }

  #connect(): FirewalldState {
    const bus = openSystemBus();
    this.#bus = bus;
    try {
      if (bus !== undefined) {
        bus.join();
        const pid = bus.processOf(SERVICE);
        // A rootless runtime sees the host's bus, but the host's firewalld does not filter the runtime's namespace.
        const isOurs = pid !== undefined && (hasFirewalldTable(this.#nft) || isOwnNamespace(`/proc/${pid}/ns/net`));
        return isOurs ? "running" : "absent";
      }
    } catch (error) {
      if (!(error instanceof SystemError)) throw error;
      this.close();
    }
    return hasFirewalldTable(this.#nft) ? "unreachable" : "absent";
  }

  state(): FirewalldState {
    const state = this.#state ?? this.#connect();
    this.#state = state;
    return state;
  }

  /** Calls a method of the zones. A refusal counts as success if its code is in `tolerated`. */
  #call(operation: string, member: string, args: readonly string[], tolerated: readonly string[]): Reply {
    this.state();
    const bus = this.#bus;
    const remedy = "see that firewalld runs, and that the system's D-Bus can be reached from here";
    if (bus === undefined)
      throw new FirewalldFailure(IO_FAILURE, `${operation}: the system bus does not answer`, remedy);
    try {
      const reply = bus.call({ destination: SERVICE, path: OBJECT, interfaceName: `${SERVICE}.zone`, member, args });
      const refusal = reply.errorName === "" ? "" : reply.errorText();
      if (reply.errorName === "" || tolerated.some((code) => refusal.startsWith(code))) return reply;
      const advice = refusal.startsWith("INVALID_ZONE")
        ? "firewalldZone: name one that `firewall-cmd --get-zones` lists"
        : "`firewall-cmd --get-active-zones` shows firewalld's state";
      throw new FirewalldFailure(IO_FAILURE, `${operation}: ${refusal}`, advice);
    } catch (error) {
      if (!(error instanceof SystemError)) throw error;
      this.close();
      this.#state = "unreachable";
      throw new FirewalldFailure(IO_FAILURE, `${operation}: ${error.message}`, remedy);
    }
  }

  addSource(zone: string, address: Address): void {
    const source = sourceText(address);
    this.#call(
      `failed to add the address ${source} to ${zone} zone`,
      "addSource",
      [zone, source],
      ["ZONE_ALREADY_SET"],
    );
  }

  /** Removes a source, unless it is in no zone or in another. */
  removeSource(zone: string, address: Address): void {
    const source = sourceText(address);
    const tolerated = ["UNKNOWN_SOURCE", "ZONE_CONFLICT", "INVALID_ZONE"];
    this.#call(`failed to remove the address ${source} from ${zone} zone`, "removeSource", [zone, source], tolerated);
  }

  /** Lists a zone's sources. A zone that does not exist has none. */
  sources(zone: string): string[] {
    const reply = this.#call(`failed to list ${zone} zone`, "getSources", [zone], ["INVALID_ZONE"]);
    return reply.errorName === "" ? reply.strings() : [];
  }

  isInAnyZone(address: Address): boolean {
    const source = sourceText(address);
    return this.#call(`failed to look up the zone of ${source}`, "getZoneOfSource", [source], []).string() !== "";
  }
}
