import { quoted } from "../cni/messages.ts";
import { parsePrefix, type Prefix } from "../ip/prefix.ts";
import { UsageError } from "./report/report.ts";

/** The networks of an option that may be repeated, or hold a list with commas as kubeadm's do. */
export function parseCidrs(option: string, values: readonly string[]): Prefix[] {
  const texts = values.flatMap((value) => value.split(","));
  return texts.map((text) => {
    const prefix = parsePrefix(text.trim());
    if (prefix !== undefined) return prefix.network();
    throw new UsageError(`${option} ${quoted(text)} is not a CIDR, such as 10.244.0.0/16 or fd00:10:244::/56`);
  });
}
