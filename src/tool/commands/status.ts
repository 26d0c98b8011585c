// `flannelette status`: how the network of every node is, as the daemons have told Kubernetes.
import { DEFAULT_ANNOTATION_PREFIX, NodeFormat } from "../../cluster/node-object.ts";
import { quoted } from "../../cni/messages.ts";
import { UsageError } from "../../node/spec/directories.ts";
import { reasonOf } from "../../node/wording.ts";
import { EventLoop } from "../../sys/event-loop.ts";
import { writeStdout } from "../../sys/process.ts";
import { handleSignals } from "../../sys/signals.ts";
import { EXIT_FINE, EXIT_PROBLEM, EXIT_USAGE, Report } from "../report.ts";
import { findCluster } from "../status/find-cluster.ts";
import { foldOutages } from "../status/outages.ts";
import { statusJson } from "../status/status-json.ts";
import { sayStatus } from "../status/status-text.ts";
import { Survey } from "../status/survey.ts";

export interface StatusOptions {
  readonly kubeconfig?: string;
  readonly context?: string;
  readonly server?: string;
  readonly annotationPrefix?: string;
  readonly json?: boolean;
}

const EXIT_INTERRUPTED = 130;

function fail(asJson: boolean, failure: string, exitStatus: number): void {
  new Report().print(asJson, failure);
  process.exit(exitStatus);
}

/** Nodes without flannel are no problem as long as some have it, since a cluster may have virtual ones. */
function printAndExit(survey: Survey, asJson: boolean): void {
  const { nodes } = survey;
  const outages = foldOutages(nodes);
  const hasFlannel = nodes.some((node) => node.state !== "absent");
  const hasProblem = nodes.some((node) => node.state === "trouble" || node.state === "unknown");
  const report = new Report();
  report.isFine = hasFlannel && !hasProblem && outages.length === 0;
  if (!hasFlannel) survey.warnings.push("no Node has flannel's annotations; check the context and --annotation-prefix");
  if (!asJson) sayStatus(report, survey, outages);
  const isDelivered = asJson ? writeStdout(statusJson(survey, outages, report.isFine)) : report.print(false, "");
  process.exit(isDelivered && report.isFine ? EXIT_FINE : EXIT_PROBLEM);
}

function formatFor(prefix: string): NodeFormat {
  try {
    return new NodeFormat(prefix);
  } catch {
    throw new UsageError(
      `--annotation-prefix is ${quoted(prefix)}: give a DNS name in lower case, and at most one slash`,
    );
  }
}

/** Ends the process. */
export function status(options: StatusOptions): void {
  const asJson = options.json === true;
  const choice = { kubeconfig: options.kubeconfig ?? "", context: options.context ?? "", server: options.server ?? "" };
  try {
    const format = formatFor(options.annotationPrefix ?? DEFAULT_ANNOTATION_PREFIX);
    const access = findCluster(choice);
    const loop = new EventLoop();
    handleSignals(loop, () => process.exit(EXIT_INTERRUPTED));
    new Survey(loop, access, format, (survey, failure) => {
      if (failure === "") printAndExit(survey, asJson);
      else fail(asJson, failure, EXIT_PROBLEM);
    }).start();
    loop.run();
  } catch (error) {
    const failure = reasonOf(error);
    fail(asJson, failure, error instanceof UsageError ? EXIT_USAGE : EXIT_PROBLEM);
  }
}
