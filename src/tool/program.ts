// Defines the tool's commands and options, and runs the command that the arguments name.
import { Command } from "commander";
import { withDaemonFacts } from "../diagnose/daemon-facts.ts";
import { DEFAULT_BIN_DIR, DEFAULT_CONF_DIR, UsageError } from "../node/spec/directories.ts";
import { type KubernetesNode, readNodeList } from "../node/spec/node-list.ts";
import { reasonOf } from "../node/wording.ts";
import { environment } from "../sys/outside-text.ts";
import { writeStderr } from "../sys/process.ts";
import { VERSION } from "../version.ts";
import { doctor } from "./commands/doctor.ts";
import { gc } from "./commands/gc.ts";
import { install } from "./commands/install.ts";
import { leases } from "./commands/leases.ts";
import { listenForScrapes, metrics } from "./commands/metrics.ts";
import { probe } from "./commands/probe.ts";
import { repair } from "./commands/repair.ts";
import { status, type StatusOptions } from "./commands/status.ts";
import { uninstall } from "./commands/uninstall.ts";
import { requestedNames } from "./install/plugins.ts";
import { staticSubnetEnv } from "./install/static-subnet.ts";
import { locateNode, type PathOptions } from "./locate.ts";
import { parseCidrs } from "./options.ts";
import { EXIT_FINE, EXIT_PROBLEM, EXIT_USAGE, Report } from "./report.ts";

/** The options of all commands. Each command accepts only some. */
interface ToolOptions extends PathOptions {
  readonly json?: boolean;
  readonly dryRun?: boolean;
  readonly allNames?: boolean;
  readonly plugins?: string[];
  readonly config?: boolean;
  readonly subnet?: string[];
  readonly network?: string[];
  readonly mtu?: string;
  readonly clusterCidr?: string[];
  readonly nodes?: string;
  readonly target?: string[];
  readonly output?: string;
  readonly listen?: string;
}

type Handler = (report: Report, options: ToolOptions) => void;

const DRY_RUN_HELP = "say what would change, and change nothing";
const ROOT_HELP = "read the node's files below this directory, as in kubectl debug node";

/** Runs a command and returns its exit status. An error would lose its class if it passed through commander. */
function runCommand(handler: Handler, options: ToolOptions): number {
  const report = new Report();
  try {
    handler(report, options);
  } catch (error) {
    report.print(options.json === true, reasonOf(error));
    return error instanceof UsageError ? EXIT_USAGE : EXIT_PROBLEM;
  }
  return report.print(options.json === true, "") && report.isFine ? EXIT_FINE : EXIT_PROBLEM;
}

function addCommand(program: Command, name: string, description: string, handler: Handler): Command {
  return program
    .command(name)
    .description(description)
    .option(
      "--bin-dir <dir>",
      `the runtime's plugin directory; repeat it for several (default: "${DEFAULT_BIN_DIR}")`,
      (path: string, earlier: string[] | undefined): string[] => [...(earlier ?? []), path],
    )
    .option(
      "--conf-dir <dir>",
      `the runtime's config directory (default: "${DEFAULT_CONF_DIR}", or that of k3s, RKE2 or MicroK8s)`,
    )
    .option("--json", "print one JSON object")
    .action((options: ToolOptions) => {
      const exitStatus = runCommand(handler, options);
      // `metrics --listen` has only set its server up, which runs after this callback returns.
      if (exitStatus !== EXIT_FINE || options.listen === undefined) process.exit(exitStatus);
    });
}

function addCommands(program: Command): void {
  addCommand(program, "install", "put the plugin that lies beside this tool in place", (report, options) => {
    install(report, locateNode(report, options), {
      isDryRun: options.dryRun === true,
      names: requestedNames(options.plugins ?? [], options.allNames === true),
      writesConfig: options.config !== false,
      // This is not an option, because the same manifest must also run older releases, which would refuse one.
      isInitContainer: environment("FLANNELETTE_INIT_CONTAINER") === "1",
      subnetEnv: staticSubnetEnv(options.subnet ?? [], options.network ?? [], options.mtu),
    });
  })
    .option("--dry-run", DRY_RUN_HELP)
    .option("--plugins <list...>", "what to replace besides flannel: names with commas, or all")
    .option("--all-names", "also install it as bridge and host-local")
    .option("--no-config", "write nothing into the config directory")
    .option("--subnet <cidr...>", "without flanneld: this node's pod subnet, one for each family")
    .option("--network <cidr...>", "without flanneld: the pod network that holds the subnet")
    .option("--mtu <bytes>", "without flanneld: the pods' MTU (default: 1500)");

  const uninstallHelp = "restore the plugins that install replaced, and hand host ports back";
  addCommand(program, "uninstall", uninstallHelp, (report, options) => {
    uninstall(report, locateNode(report, options), options.dryRun === true);
  }).option("--dry-run", DRY_RUN_HELP);

  addCommand(program, "doctor", "tell why pods have no network; changes nothing", (report, options) => {
    const cidrs = parseCidrs("--cluster-cidr", options.clusterCidr ?? []);
    const nodes: KubernetesNode[] = options.nodes === undefined ? [] : readNodeList(options.nodes);
    const directories = locateNode(report, options);
    doctor(report, directories, withDaemonFacts(directories, { cidrs, nodes, ownName: "", notices: [] }));
  })
    .option("--cluster-cidr <cidr...>", "the cluster's pod network, to compare flannel's with")
    .option("--nodes <file>", "the output of kubectl get nodes -o json, to compare this node with; - for stdin")
    .option("--root <dir>", ROOT_HELP);

  addCommand(program, "probe", "send packets from a throwaway pod to every node", (report, options) => {
    probe(report, locateNode(report, options), options.target ?? []);
  }).option("--target <host:port...>", "also open a TCP connection to this IP address, such as a Service's");

  addCommand(program, "repair", "mend the bridge and our rules; restarts no pod", (report, options) => {
    repair(report, locateNode(report, options), options.dryRun === true);
  }).option("--dry-run", DRY_RUN_HELP);

  addCommand(program, "leases", "list the addresses in use, and whose they are", (report, options) => {
    leases(report, locateNode(report, options));
  }).option("--root <dir>", ROOT_HELP);

  addCommand(program, "metrics", "print the node's state for Prometheus", (report, options) => {
    const address = options.listen;
    if (address === undefined) metrics(report, options, options.output);
    else if (options.output === undefined && options.json !== true) listenForScrapes(options, address);
    else throw new UsageError("--listen cannot go with --output or --json: leave one of them out");
  })
    .option("--output <file>", "write this file atomically, for node-exporter's textfile collector")
    .option("--listen <address:port>", "serve /metrics until stopped")
    .option("--root <dir>", ROOT_HELP);

  addCommand(program, "gc", "take back the addresses of pods that are proven dead", (report, options) => {
    gc(report, locateNode(report, options), options.dryRun === true);
  }).option("--dry-run", DRY_RUN_HELP);

  // It looks at no node's files, so it lacks the options that the others share.
  program
    .command("status")
    .description("ask Kubernetes how every node's network is; runs anywhere")
    .option("--kubeconfig <file>", "the kubeconfig (default: $KUBECONFIG, ~/.kube/config, or the pod's account)")
    .option("--context <name>", "use this context instead of the current one")
    .option("--server <url>", "use this address of the API, such as that of kubectl proxy")
    .option("--annotation-prefix <prefix>", "flanneld's --kube-annotation-prefix, if it has one")
    .option("--json", "print one JSON object")
    .action((options: StatusOptions) => status(options));
}

function newProgram(): Command {
  return new Command()
    .name("flannelette")
    .description("Installs the flannelette CNI plugin, and tells why pods have no network.")
    .version(VERSION)
    .addHelpText("after", "\nExit status: 0 fine, 1 a problem found or a failure, 2 wrong usage.");
}

/** Returns the commands and options, for the scripts that write the man page and the shell completions. */
export function describeTool(): Command {
  const program = newProgram();
  addCommands(program);
  return program;
}

/** kubectl's plugins act on the cluster, so as one of them the tool has only `status`, which need not be named. */
export function runAsKubectlPlugin(args: string[]): void {
  const first = args[0] ?? "";
  runTool(["status", "--version", "-V"].includes(first) ? args : ["status", ...args]);
}

export function runTool(args: string[]): void {
  // commander reports wrong usage before it hands over any parsed option.
  const wantsJson = args.includes("--json");
  let usageError = "name a command";
  const program = newProgram()
    .configureOutput({
      outputError: (text: string) => {
        usageError = text.trim().split("\n").join(" ").slice("error: ".length);
      },
      // commander calls this only with the help that it prints when no command is given.
      writeErr: (text: string) => {
        if (!wantsJson) writeStderr(text);
      },
    })
    .exitOverride((error: { exitCode: number }) => {
      if (error.exitCode === 0) process.exit(EXIT_FINE);
      new Report().print(wantsJson, `${usageError}; see flannelette --help`);
      process.exit(EXIT_USAGE);
    });
  addCommands(program);
  program.parse(args, { from: "user" });
}
