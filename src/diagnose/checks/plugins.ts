// Checks that the plugins which a config needs are installed.
import { quoted } from "../../cni/messages.ts";
import { BUILT_IN_IPAM, FLANNEL, backupPath } from "../../cni/plugin-names.ts";
import { PLUGINS } from "../../config/plugins.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { shellWord } from "../../node/wording.ts";
import { isOursAt, TOOL } from "../../node/spec/binaries.ts";
import { type ConfigFile, typeOf } from "../../node/spec/conf-dir.ts";
import { type Directories, toolCommand } from "../../node/spec/directories.ts";
import type { Network } from "../../node/spec/network.ts";
import { isExecutable, nameExists, readTextIfPresent } from "../../sys/files.ts";
import { findProgram } from "../../sys/process.ts";

/** Returns the delegate and IPAM, apart from those that our binary has built in. */
function indirectPlugins(bins: readonly string[], network: Network): string[] {
  const attacher = typeOf(network.entry);
  const all = [network.delegateType(), network.ipamType()].filter((type) => type !== attacher);
  if (!network.usesBridge()) return all;
  const path = findProgram(attacher, bins);
  // With no flannel at all, the remedy is ours, which needs neither.
  if (path !== undefined && !isOursAt(path)) return all;
  return [network.ipamType()].filter((type) => type !== BUILT_IN_IPAM);
}

function remedyForMissing(directories: Directories, type: string): string {
  const isBuiltIn = PLUGINS.some((plugin) => plugin.name === type && plugin.installation !== "all-names");
  if (isBuiltIn)
    return `${toolCommand(directories, "install")}  # or pass each of the runtime's directories as --bin-dir`;
  return `install it into ${directories.bin} (containernetworking-plugins has the standard ones), or correct the config`;
}

export function checkPluginsExist(
  findings: Findings,
  directories: Directories,
  file: ConfigFile,
  network: Network | undefined,
): void {
  const named = file.entries().map((entry) => typeOf(entry));
  const indirect: string[] = network === undefined ? [] : indirectPlugins(directories.bins, network);
  for (const type of [...named, ...indirect].filter((name) => name !== "")) {
    const path = type.includes("/") ? undefined : findProgram(type, directories.bins);
    if (path === undefined) {
      const evidence = `${file.fileWith(type).path} needs it, and it is not in ${directories.bins.join(" or ")}`;
      const fix = remedyForMissing(directories, type);
      findings.problem("plugin-missing", `the plugin ${quoted(type)} is missing`, evidence, fix);
    } else if (!isExecutable(path)) {
      const fix = `chmod +x ${shellWord(path)}, or remount its filesystem without noexec`;
      findings.problem("plugin-missing", `the plugin ${quoted(type)} cannot be run`, `${path} is not executable`, fix);
    }
  }
}

/** Warns if the flannel plugin is not ours. Pods still start with upstream's. */
export function checkOurBinary(findings: Findings, directories: Directories, file: ConfigFile): void {
  const path = findProgram(FLANNEL, directories.bins);
  if (!file.isFlannel() || path === undefined || isOursAt(path)) return;
  const install = `run \`${toolCommand(directories, "install")}\` from a directory that holds both files of a release`;
  const trace = [backupPath(path), `${directories.bin}/${TOOL}`].find((candidate) => nameExists(candidate));
  if (trace === undefined) {
    findings.warning("not-installed", "flannelette is not installed", `${path} is another plugin`, install);
    return;
  }
  findings.warning(
    "binary-replaced",
    "upstream's flannel has been copied back over flannelette",
    `${path} is another plugin, although ${trace} shows an earlier install`,
    `${install}; on Kubernetes, replace the install-cni-plugin init container, which copies it at every start`,
  );
}

const CONTAINERD_SOCKETS = ["/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock"];
const CONTAINERD_CONFIG = "/etc/containerd/config.toml";
const CRIO_SOCKET = "/run/crio/crio.sock";

function containerdSetsUpLoopback(): boolean {
  const lines = (readTextIfPresent(CONTAINERD_CONFIG, 1024 * 1024) ?? "").split("\n");
  return lines.some((line) => line.split(" ").join("").trim().startsWith("use_internal_loopback=true"));
}

/** Checks for the loopback plugin. containerd runs it for every pod although no config names it, and CRI-O does not. */
export function checkLoopback(findings: Findings, directories: Directories): void {
  if (findProgram("loopback", directories.bins) !== undefined || nameExists(CRIO_SOCKET) || containerdSetsUpLoopback())
    return;
  const socket = CONTAINERD_SOCKETS.find((path) => nameExists(path));
  const runtime = socket === undefined ? "other runtimes do without" : `${socket} shows that it runs here`;
  findings.add({
    severity: socket === undefined ? "warning" : "problem",
    id: "plugin-missing",
    summary: 'the plugin "loopback" is missing',
    evidence: `it is not in ${directories.bins.join(" or ")}, and containerd needs it for every pod; ${runtime}`,
    fix: remedyForMissing(directories, "loopback"),
    isRepairable: false,
  });
}
