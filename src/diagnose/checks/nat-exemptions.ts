// Warns of iptables' exemptions from NAT, which masquerade ignores when the config asks for nftables.
import { FAMILIES } from "../../ip/address.ts";
import type { Findings } from "../../node/findings/findings.ts";
import type { Network } from "../../node/spec/network.ts";
import { someOf } from "../../node/wording.ts";
import type { Firewall } from "../firewall/firewall.ts";
import { quoteRule } from "../fixes/raw-rules.ts";

function masqueradesWithNftables(network: Network): boolean {
  // Before flanneld has written subnet.env, only the config can tell.
  const isUndecided = network.isFlannel && network.env === undefined;
  const options = isUndecided ? network.entry.peek("delegate") : network.delegate.root;
  const backend = options.peek("ipMasqBackend").stringOr("");
  return network.usesBridge() && options.peek("ipMasq").isTrue() && backend === "nftables";
}

export function checkNatExemptions(findings: Findings, network: Network, firewall: Firewall): void {
  if (!masqueradesWithNftables(network)) return;
  const subnets = network.subnets();
  for (const family of FAMILIES) {
    const subnet = subnets.find((candidate) => candidate.address.family === family);
    if (subnet === undefined && subnets.length > 0) continue;
    const rules = firewall.natExemptions(family, subnet, network.bridge());
    if (rules.length === 0) continue;
    findings.warning(
      "nat-exemption",
      "iptables exempts traffic from NAT, but the plugin's nftables table masquerades it all the same",
      someOf(rules.map((rule) => quoteRule(rule))),
      `remove the option, or set ipMasqBackend: "iptables" (${network.optionPath("ipMasqBackend")} in ${network.entryPath()}), then recreate the pods`,
    );
  }
}
