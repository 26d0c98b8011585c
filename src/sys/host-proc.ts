// Where the host's /proc is. A pod's own will not do for the daemon, nor for a plugin that it runs: its sysctls are
// read-only, and on a node that is a container, as under LXD, it shows another boot id than the plugin's records have.
import { environment } from "./outside-text.ts";

export const HOST_PROC_VARIABLE = "FLANNELETTE_HOST_PROC";

const HOST_PROC = environment(HOST_PROC_VARIABLE) || "/proc";

export const NETWORK_SYSCTLS = `${HOST_PROC}/sys/net`;
export const BOOT_ID_FILE = `${HOST_PROC}/sys/kernel/random/boot_id`;
