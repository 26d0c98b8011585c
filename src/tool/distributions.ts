// Finds the runtime's directories under a Kubernetes distribution that does not use the default ones.
import { type ConfigFile, readConfDir, withDelegates } from "../node/spec/conf-dir.ts";
import { DEFAULT_BIN_DIR, DEFAULT_CONF_DIR } from "../node/spec/directories.ts";
import { K3S_HOME, MICROK8S_HOME, RKE2_HOME } from "../node/spec/setup.ts";
import { EACCES, errnoOf } from "../sys/errno.ts";
import { nameExists } from "../sys/files.ts";

interface Distribution {
  readonly name: string;
  readonly conf: string;
  readonly bin: string;
}

/** Returns `fallback` if `read` fails with EACCES, so that commands that need no root still work without it. */
function ignoringEacces<T>(fallback: T, read: () => T): T {
  try {
    return read();
  } catch (error) {
    if (errnoOf(error) === EACCES) return fallback;
    throw error;
  }
}

function configsIn(directory: string): ConfigFile[] {
  return ignoringEacces<ConfigFile[]>([], () => readConfDir(directory));
}

function knownDistributions(): Distribution[] {
  // Releases of k3s from before October 2024 have no data/cni.
  const isOldK3s = ignoringEacces(
    false,
    () => !nameExists(`${K3S_HOME}/data/cni`) && nameExists(`${K3S_HOME}/data/current`),
  );
  return [
    {
      name: "k3s",
      conf: `${K3S_HOME}/agent/etc/cni/net.d`,
      bin: `${K3S_HOME}/data/${isOldK3s ? "current/bin" : "cni"}`,
    },
    // RKE2's own charts write to the default directories. A network that was added to it may use this one.
    { name: "RKE2", conf: `${RKE2_HOME}/agent/etc/cni/net.d`, bin: DEFAULT_BIN_DIR },
    { name: "MicroK8s", conf: `${MICROK8S_HOME}/args/cni-network`, bin: `${MICROK8S_HOME}/opt/cni/bin` },
  ];
}

/** Returns a distribution that has a config, preferably flannel's, unless the default directory has a config. */
export function findDistribution(): Distribution | undefined {
  if (ignoringEacces(true, () => readConfDir(DEFAULT_CONF_DIR).length > 0)) return undefined;
  const configured = knownDistributions().filter(({ conf }) => configsIn(conf).length > 0);
  const withFlannel = configured.filter(({ conf }) => withDelegates(configsIn(conf)).some((file) => file.isFlannel()));
  return [...withFlannel, ...configured].at(0);
}
