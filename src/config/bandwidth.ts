// bandwidth's options. Ingress is traffic to the pod, and egress is traffic from it.
import type { NetConf } from "../cni/call.ts";
import type { Field } from "../cni/config-field.ts";
import { UINT32_MAX } from "../ip/digits.ts";

export const BANDWIDTH_OPTIONS = "ingressRate ingressBurst egressRate egressBurst";

/** The kernel holds a burst's bytes in 32 bits, and upstream refuses the very last value too. */
const BURST_LIMIT_BITS = UINT32_MAX * 8;

/**
 * Recognises the bursts that cri-dockerd, containerd and CRI-O send for "unset". Kubernetes has no burst, and
 * upstream's plugin demands one.
 */
function meansUnset(burst: number): boolean {
  return burst === 0x7fffffff || burst === UINT32_MAX || burst === BURST_LIMIT_BITS - 1;
}

export interface BandwidthLimit {
  /** The rate is in bytes per second, and the burst in bytes. */
  readonly rate: number;
  readonly burst: number;
  readonly isBurstUnset: boolean;
  readonly burstPath: string;
}

export interface Limits {
  readonly ingress: BandwidthLimit | undefined;
  readonly egress: BandwidthLimit | undefined;
}

function parseLimit(section: Field, direction: string): BandwidthLimit | undefined {
  const rateField = section.get(`${direction}Rate`);
  const burstField = section.get(`${direction}Burst`);
  const rate = rateField.unsigned64();
  const burst = burstField.unsigned64();
  if (rate === 0 && burst === 0) return undefined;
  if (burst === 0)
    throw burstField.invalid("if rate is set, burst must also be set", "give the bits that may be sent at once");
  if (rate === 0) throw rateField.invalid("if burst is set, rate must also be set", "give the rate in bits per second");
  if (burst >= BURST_LIMIT_BITS)
    throw burstField.invalid("burst cannot be more than 4GB", `give fewer than ${BURST_LIMIT_BITS} bits`);
  if (rate < 8) throw rateField.invalid("rate is less than one byte per second", "give at least 8 bits per second");
  return {
    rate: Math.floor(rate / 8),
    burst: Math.floor(burst / 8),
    isBurstUnset: meansUnset(burst),
    burstPath: burstField.path,
  };
}

/** Reads the limits. Any option at the top level, even 0, overrides all that the runtime asks for. */
export function parseLimits(conf: NetConf): Limits {
  const isStatic = BANDWIDTH_OPTIONS.split(" ").some((name) => conf.root.get(name).isPresent());
  const section = isStatic ? conf.root : conf.root.get("runtimeConfig").get("bandwidth");
  return { ingress: parseLimit(section, "ingress"), egress: parseLimit(section, "egress") };
}

export function hasLimit(limits: Limits): boolean {
  return limits.ingress !== undefined || limits.egress !== undefined;
}
