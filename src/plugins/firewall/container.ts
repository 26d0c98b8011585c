// Reads what the earlier plugins' result says of the container.
import { interfaceNameProblem } from "../../cni/attachment.ts";
import type { Result } from "../../cni/result.ts";
import { isPlainIptablesWord } from "../../config/firewall.ts";
import type { Address } from "../../ip/address.ts";

export function addressesIn(result: Result): Address[] {
  return result.ips.map((ip) => ip.address.address);
}

/** Returns the first link on the host, or "" if there is none that a rule can name. iptables reads a final "+" as a wildcard. */
export function bridgeIn(result: Result): string {
  const name = result.interfaces.find((entry) => entry.sandbox === "")?.name ?? "";
  return interfaceNameProblem(name) === "" && isPlainIptablesWord(name) && !name.endsWith("+") ? name : "";
}
