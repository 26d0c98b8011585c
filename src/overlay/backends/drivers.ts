// The driver of each backend. A driver is pure: it turns this node and its peers into wanted devices and entries.
import type { BackendType } from "../network.ts";
import type { OverlayDriver } from "../wanted.ts";
import { allocDriver } from "./alloc.ts";
import { hostGwDriver } from "./host-gw.ts";
import { ipipDriver } from "./ipip.ts";
import { vxlanDriver } from "./vxlan.ts";
import { wireguardDriver } from "./wireguard.ts";

export function driverOf(type: BackendType): OverlayDriver {
  switch (type) {
    case "vxlan":
      return vxlanDriver();
    case "host-gw":
      return hostGwDriver();
    case "wireguard":
      return wireguardDriver();
    case "ipip":
      return ipipDriver();
    case "alloc":
      return allocDriver();
  }
}
