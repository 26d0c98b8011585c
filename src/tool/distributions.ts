// Finding the runtime's directories on a node whose Kubernetes distribution keeps them in places of its own.
import { type ConfigFile, readConfDir, withDelegates } from "../node/spec/conf-dir.ts";
import { DEFAULT_BIN_DIR, DEFAULT_CONF_DIR } from "../node/spec/directories.ts";
import { EACCES, errnoOf } from "../sys/errno.ts";
import { nameExists } from "../sys/files.ts";

export interface Distribution {
  readonly name: string;
  readonly conf: string;
  readonly bin: string;
}

const K3S = "/var/lib/rancher/k3s";
const MICROK8S = "/var/snap/microk8s/current";

/** What only root may read is no reason to fail a command that needs no root. */
function unlessForbidden<T>(forbidden: T, read: () => T): T {
  try {
    return read();
  } catch (error) {
    if (errnoOf(error) === EACCES) return forbidden;
    throw error;
  }
}

function configsIn(directory: string): ConfigFile[] {
  return unlessForbidden<ConfigFile[]>([], () => readConfDir(directory));
}

function knownDistributions(): Distribution[] {
  // Releases of k3s from before October 2024 have no data/cni.
  const isOldK3s = unlessForbidden(false, () => !nameExists(`${K3S}/data/cni`) && nameExists(`${K3S}/data/current`));
  return [
    { name: "k3s", conf: `${K3S}/agent/etc/cni/net.d`, bin: `${K3S}/data/${isOldK3s ? "current/bin" : "cni"}` },
    // RKE2's own charts write to the default directories. A network that was added to it may use this one.
    { name: "RKE2", conf: "/var/lib/rancher/rke2/agent/etc/cni/net.d", bin: DEFAULT_BIN_DIR },
    { name: "MicroK8s", conf: `${MICROK8S}/args/cni-network`, bin: `${MICROK8S}/opt/cni/bin` },
  ];
}

/** Undefined if the default directory has a config, or no other has. One with flannel's config comes first. */
export function findDistribution(): Distribution | undefined {
  if (unlessForbidden(true, () => readConfDir(DEFAULT_CONF_DIR).length > 0)) return undefined;
  const configured = knownDistributions().filter(({ conf }) => configsIn(conf).length > 0);
  const withFlannel = configured.filter(({ conf }) => withDelegates(configsIn(conf)).some((file) => file.isFlannel()));
  return [...withFlannel, ...configured].at(0);
}
