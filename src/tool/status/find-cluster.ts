// Finds the cluster where kubectl would: in the named kubeconfig, else in those of KUBECONFIG, else in ~/.kube/config,
// and else in what a pod is given.
import { anonymousAccess, type ApiAccess, inClusterAccess } from "../../cluster/api-access.ts";
import { accessOf, contextNamed, readKubeconfig, type Section } from "../../cluster/kubeconfig.ts";
import { UsageError } from "../../node/spec/directories.ts";
import { distinctNonEmpty } from "../../node/wording.ts";
import { statusIfPresent } from "../../sys/files.ts";
import { environment } from "../../sys/outside-text.ts";
import { withPluginCredentials } from "./credential-plugin.ts";

/** Each is empty if it is not given. */
export interface ClusterChoice {
  readonly kubeconfig: string;
  readonly context: string;
  readonly server: string;
}

/** Only a file that is named by the option has to exist. */
function kubeconfigPaths(named: string): string[] {
  if (named !== "") return [named];
  const listed = environment("KUBECONFIG");
  const paths = listed === "" ? [`${environment("HOME")}/.kube/config`] : distinctNonEmpty(listed.split(":"));
  return paths.filter((path) => statusIfPresent(path) !== undefined);
}

/** Runs a reader of kubeconfigs, and names the files in its error. */
function inKubeconfig<T>(paths: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    if (error instanceof Error) throw new Error(`the kubeconfig ${paths}: ${error.message}`);
    throw error;
  }
}

function withServer(access: ApiAccess, server: string): ApiAccess {
  return server === "" ? access : { server, credentials: access.credentials };
}

function accessWithoutKubeconfig({ context, server }: ClusterChoice): ApiAccess {
  const inCluster = inClusterAccess();
  if (context === "" && server !== "") return anonymousAccess(server);
  if (context === "" && inCluster.server !== "") return inCluster;
  throw new UsageError("there is no kubeconfig in KUBECONFIG or at ~/.kube/config: name one with --kubeconfig");
}

export function findCluster(choice: ClusterChoice): ApiAccess {
  const paths = kubeconfigPaths(choice.kubeconfig);
  if (paths.length === 0) return accessWithoutKubeconfig(choice);
  // The proxy has the credentials, so a kubeconfig that cannot be used here does not matter.
  if (choice.server.startsWith("http://")) return anonymousAccess(choice.server);
  const files: Section[] = [];
  for (const path of paths) files.push(inKubeconfig(path, () => readKubeconfig(path)));
  const context = inKubeconfig(paths.join(":"), () => contextNamed(files, choice.context));
  const access = inKubeconfig(paths.join(":"), () => accessOf(context));
  return withPluginCredentials(context, withServer(access, choice.server));
}
