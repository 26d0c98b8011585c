// The command line.
import { Command } from "commander";
import { reasonOf } from "../node/wording.ts";
import { DEFAULT_BIN_DIR, DEFAULT_CONF_DIR, UsageError } from "../node/spec/directories.ts";
import { type KubernetesNode, readNodeList } from "../node/spec/node-list.ts";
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
import { uninstall } from "./commands/uninstall.ts";
import { requestedNames } from "./install/plugins.ts";
import { staticSubnetEnv } from "./install/static-subnet.ts";
import { locateNode, type Places } from "./locate.ts";
import { parseCidrs } from "./options.ts";
import { EXIT_FINE, EXIT_PROBLEM, EXIT_USAGE, Report } from "./report.ts";

/** Of every command: each has only some. */
interface Options {
  readonly binDir?: string[];
  readonly confDir?: string;
  readonly root?: string;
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

type Work = (report: Report, places: Places, options: Options) => void;

const DRY_RUN_HELP = "say what would change, and change nothing";
const ROOT_HELP = "read the node's files below this directory, as in kubectl debug node";

/** Returns the exit status. Errors are caught here, since they lose their class on the way through commander. */
function perform(work: Work, options: Options): number {
  const report = new Report();
  try {
    work(report, { root: options.root, bins: options.binDir ?? [], conf: options.confDir }, options);
  } catch (error) {
    report.print(options.json === true, reasonOf(error));
    return error instanceof UsageError ? EXIT_USAGE : EXIT_PROBLEM;
  }
  return report.print(options.json === true, "") && report.isFine ? EXIT_FINE : EXIT_PROBLEM;
}

function addCommand(program: Command, name: string, description: string, work: Work): Command {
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
    .action((options: Options) => {
      const status = perform(work, options);
      // A server has only been set up by now, and runs once we have returned.
      if (status !== EXIT_FINE || options.listen === undefined) process.exit(status);
    });
}

function addCommands(program: Command): void {
  addCommand(program, "install", "put the plugin that lies beside this tool in place", (report, places, options) => {
    install(report, locateNode(report, places), {
      isDryRun: options.dryRun === true,
      names: requestedNames(options.plugins ?? [], options.allNames === true),
      writesConfig: options.config !== false,
      // A variable, since the same manifest must also run releases that would refuse an option.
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

  addCommand(
    program,
    "uninstall",
    "restore the plugins that install replaced, and hand host ports back",
    (report, places, options) => {
      uninstall(report, locateNode(report, places), options.dryRun === true);
    },
  ).option("--dry-run", DRY_RUN_HELP);

  addCommand(program, "doctor", "tell why pods have no network; changes nothing", (report, places, options) => {
    const cidrs = parseCidrs("--cluster-cidr", options.clusterCidr ?? []);
    const file = options.nodes;
    const nodes: KubernetesNode[] = file === undefined ? [] : readNodeList(file);
    doctor(report, locateNode(report, places), { cidrs, nodes });
  })
    .option("--cluster-cidr <cidr...>", "the cluster's pod network, to compare flannel's with")
    .option("--nodes <file>", "the output of kubectl get nodes -o json, to compare this node with; - for stdin")
    .option("--root <dir>", ROOT_HELP);

  addCommand(program, "probe", "send packets from a throwaway pod to every node", (report, places, options) => {
    probe(report, locateNode(report, places), options.target ?? []);
  }).option("--target <host:port...>", "also open a TCP connection to this IP address, such as a Service's");

  addCommand(program, "repair", "mend the bridge and our rules; restarts no pod", (report, places, options) => {
    repair(report, locateNode(report, places), options.dryRun === true);
  }).option("--dry-run", DRY_RUN_HELP);

  addCommand(program, "leases", "list the addresses in use, and whose they are", (report, places, _options) => {
    leases(report, locateNode(report, places));
  }).option("--root <dir>", ROOT_HELP);

  addCommand(program, "metrics", "print the node's state for Prometheus", (report, places, options) => {
    const address = options.listen;
    if (address === undefined) metrics(report, places, options.output);
    else if (options.output === undefined && options.json !== true) listenForScrapes(places, address);
    else throw new UsageError("--listen cannot go with --output or --json: leave one of them out");
  })
    .option("--output <file>", "write this file atomically, for node-exporter's textfile collector")
    .option("--listen <address:port>", "serve /metrics until stopped")
    .option("--root <dir>", ROOT_HELP);

  addCommand(program, "gc", "take back the addresses of pods that are proven dead", (report, places, options) => {
    gc(report, locateNode(report, places), options.dryRun === true);
  }).option("--dry-run", DRY_RUN_HELP);
}

function newProgram(): Command {
  return new Command()
    .name("flannelette")
    .description("Installs the flannelette CNI plugin, and tells why pods have no network.")
    .version(VERSION)
    .addHelpText("after", "\nExit status: 0 fine, 1 a problem found or a failure, 2 wrong usage.");
}

/** Every command and option, for the scripts that write the man page and the shell completions. */
export function describeTool(): Command {
  const program = newProgram();
  addCommands(program);
  return program;
}

export function runTool(args: string[]): void {
  // Commander fails before there are any options to look at.
  const wantsJson = args.includes("--json");
  let complaint = "name a command";
  const program = newProgram()
    .configureOutput({
      outputError: (text: string) => {
        complaint = text.trim().split("\n").join(" ").slice("error: ".length);
      },
      // Only the help that stands in for a missing command comes this way.
      writeErr: (text: string) => {
        if (!wantsJson) writeStderr(text);
      },
    })
    .exitOverride((error: { exitCode: number }) => {
      if (error.exitCode === 0) process.exit(EXIT_FINE);
      new Report().print(wantsJson, `${complaint}; see flannelette --help`);
      process.exit(EXIT_USAGE);
    });
  addCommands(program);
  program.parse(args, { from: "user" });
}
