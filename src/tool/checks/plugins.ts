// The programs that a config needs.
import { quoted } from "../../cni/messages.ts";
import { BUILT_IN_IPAM, FLANNEL, keptPath } from "../../cni/plugin-names.ts";
import { findProgram } from "../../sys/process.ts";
import { isExecutable, nameExists } from "../install/atomic-files.ts";
import { isOursAt, TOOL } from "../node/binaries.ts";
import { type ConfigFile, typeOf } from "../node/conf-dir.ts";
import { type Directories, toolCommand } from "../node/directories.ts";
import type { Network } from "../node/network.ts";
import type { Findings } from "../report/findings.ts";
import { shellWord } from "../report/wording.ts";

/** The delegate and IPAM, apart from those that our binary has built in. */
function indirectPlugins(binDir: string, network: Network): string[] {
  const attacher = typeOf(network.entry);
  const all = [network.delegateType(), network.ipamType()].filter((type) => type !== attacher);
  if (!network.usesBridge()) return all;
  const path = `${binDir}/${attacher}`;
  // With no flannel at all, the remedy is ours, which needs neither.
  if (findProgram(attacher, [binDir]) !== undefined && !isOursAt(path)) return all;
  return [network.ipamType()].filter((type) => type !== BUILT_IN_IPAM);
}

function remedyForMissing(directories: Directories, type: string): string {
  if (type === FLANNEL) return `run \`${toolCommand(directories, "install")}\`, or pass the runtime's --bin-dir`;
  return `install it into ${directories.bin} (containernetworking-plugins has the standard ones), or correct the config`;
}

export function checkPluginsExist(
  findings: Findings,
  directories: Directories,
  file: ConfigFile,
  network: Network | undefined,
): void {
  const named = file.entries().map((entry) => typeOf(entry));
  const indirect: string[] = network === undefined ? [] : indirectPlugins(directories.bin, network);
  for (const type of [...named, ...indirect].filter((name) => name !== "")) {
    const path = `${directories.bin}/${type}`;
    if (type.includes("/") || findProgram(type, [directories.bin]) === undefined) {
      const evidence = `${file.path} needs it, and ${directories.bin} has no such file`;
      findings.problem(
        "plugin-missing",
        `the plugin ${quoted(type)} is missing`,
        evidence,
        remedyForMissing(directories, type),
      );
    } else if (!isExecutable(path)) {
      const fix = `chmod +x ${shellWord(path)}, or remount its filesystem without noexec`;
      findings.problem("plugin-missing", `the plugin ${quoted(type)} cannot be run`, `${path} is not executable`, fix);
    }
  }
}

/** Pods still start with upstream's, so this is a warning. */
export function checkOurBinary(findings: Findings, directories: Directories, file: ConfigFile): void {
  const path = `${directories.bin}/${FLANNEL}`;
  if (!file.isFlannel() || findProgram(FLANNEL, [directories.bin]) === undefined || isOursAt(path)) return;
  const install = `run \`${toolCommand(directories, "install")}\` from a directory that holds both files of a release`;
  const trace = [keptPath(path), `${directories.bin}/${TOOL}`].find((candidate) => nameExists(candidate));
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
